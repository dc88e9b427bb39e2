package onnx_test

import (
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/onnx/arrays"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/hubtest"
	"github.com/kiln/kiln/internal/testing/testenv"
	"github.com/kiln/kiln/onnx"
)

// Each form that ONNX Runtime's tools write gives its results, and runs on the kernel that is meant for it.
func TestQuantizedForms(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	script := exec.CommandContext(t.Context(), hubtest.Python(t), filepath.Join("testdata", "quantize.py"), folder)
	if said, err := script.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, said)
	}
	onRuntime(t, folder)
	inputs, _ := filepath.Glob(filepath.Join(folder, "*.floats.0.in"))
	if len(inputs) == 0 {
		t.Fatal("the script wrote no models")
	}
	for _, input := range inputs {
		stem := strings.TrimSuffix(input, ".floats.0.in")
		form := filepath.Base(stem)
		t.Run(form, func(t *testing.T) {
			model, err := onnx.Load(stem + ".onnx")
			in, inErr := arrays.ReadFile(input)
			want, wantErr := runtimeResult(stem + ".0")
			floats, floatsErr := runtimeResult(stem + ".floats.0")
			must(t, err, inErr, wantErr, floatsErr)
			enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
				var plan strings.Builder
				got, err := model.Compile(eng, kiln.Dump(&plan)).Run(t.Context(), in)
				must(t, err)
				if strings.HasPrefix(form, "bnb") || strings.HasPrefix(form, "nbits") && form != "nbits-rounding" {
					same(t, got["y"], want)
				} else {
					sameButForTies(t, got["y"], want, floats)
				}
				if kernel := kernelOf(form); plan.Len() > 0 && !strings.Contains(plan.String(), kernel) {
					t.Errorf("it has no %s", kernel)
				}
			})
		})
	}
}

// sameButForTies compares the results of a model that rounds its activations, where a near tie may go either way. They
// must be much nearer to each other than to those of the floats.
func sameButForTies(t *testing.T, got, want, floats *kiln.Array) {
	t.Helper()
	distance := func(a *kiln.Array) (sum float64) {
		values := enginetest.Floats(t, a)
		for i, w := range enginetest.Floats(t, want) {
			sum += math.Abs(values[i] - w)
		}
		return sum
	}
	if !slices.Equal(got.Shape(), want.Shape()) {
		t.Fatalf("got %v, want %v", got, want)
	}
	share := distance(got) / distance(floats)
	t.Logf("the difference is %.2g of what quantizing changes", share)
	if !(share < 0.25) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestQuantizedHubModel(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs a whole model")
	}
	folder, results := t.TempDir(), map[string]*kiln.Array{}
	paths := map[string]string{"model": "", "model_quantized": ""}
	for name := range paths {
		paths[name] = hubFile(t, "Xenova/all-MiniLM-L6-v2", "onnx/"+name+".onnx")
		stem := filepath.Join(folder, name)
		must(t, os.Symlink(paths[name], stem+".onnx"), writeArrays(stem+".0.in", twoSentences))
	}
	onRuntime(t, folder)
	for name := range paths {
		var err error
		results[name], err = runtimeResult(filepath.Join(folder, name+".0"))
		must(t, err)
	}
	model, err := onnx.Load(paths["model_quantized"])
	must(t, err)
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		got, err := model.Compile(eng).Run(t.Context(), twoSentences)
		must(t, err)
		sameButForTies(t, got[model.Outputs()[0].Name], results["model_quantized"], results["model"])
	})
}

// These are ONNX Runtime's results on a processor with VNNI. Those that are recorded beside the model are of one
// without, on which its sums of pairs saturate.
func TestQuantizedSumsDoNotSaturate(t *testing.T) {
	folder := testenv.Shared(t, "faults", "onnx", "quantized")
	model, err := onnx.Load(filepath.Join(folder, "model.onnx"))
	in, inErr := arrays.ReadFile(filepath.Join(folder, "in.safetensors"))
	must(t, err, inErr)
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		got, err := model.Compile(eng).Run(t.Context(), in)
		must(t, err)
		same(t, got["y"], of([]float32{-0.03822811, 0.48245403, -0.06322722}, 1, 3))
	})
}

// kernelOf returns the product that a form must use, if any.
func kernelOf(form string) string {
	switch {
	case strings.HasPrefix(form, "bnb"), strings.HasSuffix(form, "16"), strings.HasSuffix(form, "short"):
		return ""
	case strings.HasPrefix(form, "nbits"):
		return "QuantizedMatMul"
	}
	return "IntegerMatMul"
}
