package kaldi

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/kaldi/nnet"
)

func must[T any](x T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return x
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %v, want one with %q", err, part)
		}
	}
}

// wantNear allows the error that Kaldi's single precision and printed digits leave.
func wantNear(t *testing.T, what string, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateApprox(1e-5, 1e-5), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func writeFile(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
		t.Fatal(err)
	}
	return path
}

func networkOf(t *testing.T, text string) *Network {
	t.Helper()
	return must(ReadNetwork(t.Context(), writeFile(t, "model.nnet", text)))(t)
}

func tablesOf(t *testing.T, features, targets string) (string, string) {
	t.Helper()
	return "ark:" + writeFile(t, "feats.ark", features), "ark:" + writeFile(t, "ali.ark", targets)
}

func open(t *testing.T, features, targets string, opts ...Option) *Corpus {
	t.Helper()
	c := must(OpenCorpus(t.Context(), features, targets, append([]Option{Logger(nil)}, opts...)...))(t)
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Error(err)
		}
	})
	return c
}

// numbered returns a corpus with utterances of the given lengths. A frame's one value and its label are its number.
func numbered(t *testing.T, lengths ...int) *Corpus {
	t.Helper()
	return generated(t, lengths, func(frame int) (string, int) { return fmt.Sprint(frame), frame })
}

// separable returns a corpus of two values a frame, labelled by which is greater.
func separable(t *testing.T, seed uint64, lengths ...int) *Corpus {
	t.Helper()
	random := rand.New(rand.NewPCG(seed, 0))
	return generated(t, lengths, func(int) (string, int) {
		a, b := random.NormFloat64(), random.NormFloat64()
		if a > b {
			return fmt.Sprint(a, b), 0
		}
		return fmt.Sprint(a, b), 1
	})
}

func generated(t *testing.T, lengths []int, frame func(number int) (values string, label int)) *Corpus {
	t.Helper()
	var features, targets strings.Builder
	number := 0
	for i, length := range lengths {
		fmt.Fprintf(&features, "u%d [", i)
		fmt.Fprintf(&targets, "u%d", i)
		for range length {
			values, label := frame(number)
			fmt.Fprint(&features, "\n", values)
			fmt.Fprint(&targets, " ", label)
			number++
		}
		features.WriteString(" ]\n")
		targets.WriteString("\n")
	}
	f, a := tablesOf(t, features.String(), targets.String())
	return open(t, f, a)
}

func weightsOf(t *testing.T, net *Network, eng *kiln.Engine) *nnet.Network {
	t.Helper()
	return must(net.snapshot(eng))(t)
}

const smallProto = `<AffineTransform> <InputDim> 2 <OutputDim> 8 <ParamStddev> 0.5 <BiasMean> 0 <BiasRange> 1
<Sigmoid> <InputDim> 8 <OutputDim> 8
<AffineTransform> <InputDim> 8 <OutputDim> 2 <ParamStddev> 0.5 <BiasMean> 0 <BiasRange> 0
<Softmax> <InputDim> 2 <OutputDim> 2
`
