package onnx_test

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/onnx/arrays"
	"github.com/kiln/kiln/internal/onnx/wire"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/testenv"
	"github.com/kiln/kiln/onnx"
)

// suitePasses is how many of the cases of ONNX 1.21 must pass. Raise it with each new op.
const suitePasses = 1525

// drawn holds the cases whose outputs are the draws of NumPy's generator. Only their types and shapes can be compared.
var drawn = []string{"test_bernoulli_expanded", "test_bernoulli_double_expanded"}

// rounded holds the cases in which exact zeros are recorded as 1.9e-7, the error of a float32 FFT, which is above the
// suite's own tolerance. They are compared with the zeros, and do not count as passes.
var rounded = []string{"test_dft_inverse", "test_dft_inverse_opset19"}

// wrapped reports whether a case records results that overflow as their low bits, where the op's definition, and ONNX
// Runtime, saturate. Its other elements are compared, and it does not count as a pass.
func wrapped(folder string) bool {
	return strings.HasPrefix(filepath.Base(folder), "test_qlinearmatmul") && strings.Contains(folder, "D_int8_")
}

func suiteRoot() string { return os.Getenv("KILN_ONNX_SUITE") }

func suiteFolders(tb testing.TB) (folders []string) {
	root := suiteRoot()
	for _, group := range []string{"node", "pytorch-converted", "pytorch-operator"} {
		entries, err := os.ReadDir(filepath.Join(root, group))
		if err != nil {
			testenv.Need(tb, "onnx", fmt.Errorf("KILN_ONNX_SUITE names no onnx/backend/test/data: %w", err))
		}
		for _, e := range entries {
			folders = append(folders, filepath.Join(root, group, e.Name()))
		}
	}
	return folders
}

func TestONNXSuite(t *testing.T) {
	folders, ran, passed := suiteFolders(t), map[string]int{}, map[string]int{}
	engines, missing := map[string]*kiln.Engine{}, map[string]error{}
	devices := []string{"cpu", "cuda"}
	for _, device := range devices {
		engines[device], missing[device] = kiln.Open(device)
		if missing[device] == nil {
			defer engines[device].Close()
		}
	}
	if missing["cpu"] != nil {
		t.Fatal(missing["cpu"])
	}
	for i, folder := range folders {
		if testing.Short() && i%8 != 0 {
			continue
		}
		t.Run(filepath.Base(folder), func(t *testing.T) {
			for _, device := range devices {
				t.Run(device, func(t *testing.T) {
					testenv.Need(t, "gpu", missing[device])
					ran[device]++
					runCase(t, engines[device], folder)
					passed[device]++
				})
			}
		})
	}
	for _, device := range devices {
		t.Logf("%s: %d of %d cases pass", device, passed[device], ran[device])
		if ran[device] == len(folders) && passed[device] < suitePasses {
			t.Errorf("%s: %d cases pass, and %d should", device, passed[device], suitePasses)
		}
	}
}

func runCase(t *testing.T, eng *kiln.Engine, folder string) {
	model, err := onnx.Load(filepath.Join(folder, "model.onnx"))
	if _, refused := errors.AsType[*onnx.UnsupportedError](err); refused {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	program := model.Compile(eng)
	defer program.Close()
	sets, _ := filepath.Glob(filepath.Join(folder, "test_data_set_*"))
	if len(sets) == 0 {
		t.Fatal("the case has no data")
	}
	for _, set := range sets {
		got, err := program.Run(t.Context(), readTensors(t, set, "input", model.Inputs()))
		if err != nil {
			t.Fatal(err)
		}
		for name, want := range readTensors(t, set, "output", model.Outputs()) {
			if got[name].DType() != want.DType() || !slices.Equal(got[name].Shape(), want.Shape()) {
				t.Fatalf("%s is %v, want %v", name, got[name], want)
			}
			if slices.Contains(drawn, filepath.Base(folder)) {
				t.Skip("it runs, but its recorded outputs are random")
			}
			values := enginetest.Floats(t, got[name])
			for i, w := range enginetest.Floats(t, want) {
				g := values[i]
				if math.Abs(w) < 2e-7 && slices.Contains(rounded, filepath.Base(folder)) {
					w = 0
				}
				if wrapped(folder) && (g == math.MinInt8 || g == math.MaxInt8) {
					continue
				}
				near := !math.IsInf(w, 0) && math.Abs(g-w) <= 1e-7+1e-3*math.Abs(w)
				if !near && g != w && (!math.IsNaN(g) || !math.IsNaN(w)) {
					t.Fatalf("element %d of %s is %v, want %v", i, name, g, w)
				}
			}
		}
	}
	if slices.Contains(rounded, filepath.Base(folder)) || wrapped(folder) {
		t.Skip("it is right, but its recorded output is not")
	}
}

func readTensors(t *testing.T, set, kind string, values []onnx.Value) map[string]*kiln.Array {
	named := map[string]*kiln.Array{}
	for i, v := range values {
		data, err := os.ReadFile(filepath.Join(set, fmt.Sprintf("%s_%d.pb", kind, i)))
		if err != nil {
			t.Fatal(err)
		}
		tensor, err := wire.ParseTensor(data)
		if err != nil {
			t.Fatal(err)
		}
		named[v.Name] = arrays.New(tensor.Type, tensor.Data)
	}
	return named
}
