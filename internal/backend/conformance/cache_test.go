package conformance

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/nv/kcache"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

// entries returns all that the kernel cache holds.
func entries(t *testing.T) map[kcache.Key][]byte {
	files, err := os.ReadDir(os.Getenv(kcache.DirVar))
	if err != nil {
		t.Fatal(err)
	}
	all := map[kcache.Key][]byte{}
	for _, file := range files {
		name, _, _ := strings.Cut(file.Name(), ".")
		key, err := hex.DecodeString(name)
		if err != nil {
			t.Fatal(err)
		}
		all[kcache.Key(key)], _ = kcache.Default().Get(kcache.Key(key))
	}
	return all
}

// foreign returns an entry that is sound in form, but that this driver, cuBLASLt or cuDNN has no use for.
func foreign(entry []byte) (kind string, _ []byte) {
	if engine := regexp.MustCompile(`"Engine":\d+`); engine.Match(entry) {
		by, saved, _ := bytes.Cut(entry, []byte{0})
		line, _, _ := bytes.Cut(saved[sha256.Size:], []byte("\n"))
		plan := append(engine.ReplaceAll(line, []byte(`"Engine":987654`)), '\n')
		sum := sha256.Sum256(plan)
		return "plan", slices.Concat(by, []byte{0}, sum[:], plan)
	}
	if symbols, _, isKernel := bytes.Cut(entry, []byte("\x00\x7fELF")); isKernel {
		return "kernel", slices.Concat(symbols, []byte("\x00a cubin of some other kind"))
	}
	return "algorithm", bytes.Repeat([]byte{0xff}, len(entry))
}

func TestRefusedCacheEntriesOnlyCostTime(t *testing.T) {
	t.Setenv(kcache.DirVar, t.TempDir())
	// Large enough to be tuned.
	in := []*kiln.Array{
		enginetest.Random(1, 2, 16, 32, 32), enginetest.Random(2, 4, 16, 3, 3), enginetest.Random(3, 144, 256),
	}
	step := func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		return []kiln.Tensor{nn.Convolve(in[0].Abs(), in[1].Abs(), nil).Reshape(50, 144).MatMul(in[2].Abs())}
	}
	want := enginetest.Run(t, enginetest.Open(t, "ref"), step, in)[0]
	run := func(when string) {
		got := enginetest.Run(t, enginetest.Open(t, "cuda"), step, in, kiln.WithPrecision(kiln.FP32))[0]
		enginetest.Near(t, when, got, want, 1e-4)
		gpu, err := cuda.Open("auto")
		if err != nil {
			t.Fatal(err)
		}
		defer gpu.Close()
		if err := gpu.Load(cuda.NewKernel("nothing", "__global__ void nothing() {}")); err != nil {
			t.Fatalf("%s: %v", when, err)
		}
	}
	run("with no cache")
	refused, kinds := entries(t), map[string]int{}
	for key, entry := range refused {
		var kind string
		kind, refused[key] = foreign(entry)
		kinds[kind]++
		kcache.Default().Put(key, refused[key])
	}
	t.Logf("entries: %v", kinds)
	if kinds["kernel"] < 2 || kinds["algorithm"] == 0 {
		t.Fatal("too few kinds of entry were kept")
	}
	run("with entries that are refused")
	for key, entry := range entries(t) {
		if kind, _ := foreign(entry); bytes.Equal(entry, refused[key]) {
			t.Errorf("a refused %s was not replaced", kind)
		}
	}
}
