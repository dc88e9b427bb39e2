package nnet

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/testing/fuzztest"
)

// loadWithin loads a model or a prototype that may have only so many values.
func loadWithin(t *testing.T, most budget, data []byte, initialize bool) (*Network, error) {
	l := newLoader(t.Context(), 1, kio.Env{Stdin: strings.NewReader("")})
	l.budget = most
	n, _, err := l.either(kio.NewReader(bytes.NewReader(data)), initialize)
	return n, err
}

func TestAllThatANetworkHoldsCounts(t *testing.T) {
	inFolder(t)
	const nested = "<ParallelComponent> <InputDim> 10 <OutputDim> 10000 <NestedNnet> m m m m m m m m m m"
	thousand := strings.Repeat("1 ", 1000)
	for _, c := range []struct{ file, named string }{
		{file: strings.Repeat("<Tanh> 1 1 ", 50)},
		{file: "<ParallelComponent> 1 1 <NestedNnetCount> 50 " + strings.Repeat("<NestedNnet> 1 </Nnet> ", 50)},
		{nested, "<Rbm> 1000 1 bern bern [ " + strings.Repeat("1\n", 1000) + "] [ 1 ] [ " + thousand + "]"},
		{nested, "<Splice> 1000 1 [ " + thousand + "]"},
		{nested, "<KlHmm> 1000 1 [ " + strings.Repeat("1\n", 1000) + "]"},
	} {
		if err := os.WriteFile("m", []byte(c.named), 0o666); err != nil {
			t.Fatal(err)
		}
		if _, err := loadWithin(t, 10_000, []byte(c.file), true); err == nil ||
			!strings.Contains(err.Error(), "would have more than") {
			t.Errorf("%.30q naming %.10q: got %v", c.file, c.named, err)
		}
	}
}

// FuzzLoad reads models and prototypes. Commands are not allowed, and a prototype that could name a file outside
// the test's folder is not initialised.
func FuzzLoad(f *testing.F) {
	for contents := range badFiles {
		f.Add([]byte(contents))
	}
	for line := range strings.Lines(everyType) {
		f.Add([]byte(line))
		if n, _, err := LoadFrom(f.Context(), strings.NewReader(line), 1, kio.Env{}); err == nil {
			f.Add(encoded(f, n, true))
			f.Add(encoded(f, n, false))
		}
	}
	const inner = " <Nnet> <Tanh> 1 1 </Nnet> "
	f.Add([]byte("<ParallelComponent> 1 1 <NestedNnetCount> 1 <NestedNnet> 1" + inner + "</ParallelComponent>"))
	f.Add([]byte("<MultiBasisComponent> 1 2 <Selector>" + inner + "<NumBasis> 1 <Basis> 1" + inner))
	dir := folder(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		const values = 1 << 14
		t.Chdir(dir)
		var n *Network
		var err error
		// A prototype can spend all of its budget on opening files, each with its buffer.
		fuzztest.Bounded(t, 256*len(data)+values/componentCost*128<<10, func() {
			n, err = loadWithin(t, values, data, fuzztest.Confined(data))
		})
		if err != nil {
			return
		}
		if got, want := load(t, string(encoded(t, n, true)), 0).Info(), n.Info(); got != want {
			t.Fatal(cmp.Diff(want, got))
		}
	})
}
