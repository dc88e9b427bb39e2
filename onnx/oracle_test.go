package onnx_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/arrays"
	"github.com/kiln/kiln/internal/raw"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/testenv"
	"github.com/kiln/kiln/onnx"
)

// rows returns a batch of another size, which goes round the recorded examples.
func rows(t *testing.T, file string, count int) map[string]*kiln.Array {
	named, err := arrays.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	for name, a := range named {
		data, err := arrays.Bytes(a)
		if err != nil {
			t.Fatal(err)
		}
		typ := ir.Type{DType: ir.DType(a.DType()), Shape: ir.Shape(a.Shape()).With(0, count)}
		batch := raw.Make(typ.Bytes())
		for i := range batch {
			batch[i] = data[i%len(data)]
		}
		named[name] = arrays.New(typ, batch)
	}
	return named
}

func TestPyTorchExports(t *testing.T) {
	for name, composite := range map[string]string{
		"resnet": "Conv", "transformer_encoder": "Attention", "lstm_tagger": "Scan",
	} {
		t.Run(name, func(t *testing.T) {
			folder := testenv.Shared(t, "oracle", "onnx", name)
			model, err := onnx.Load(filepath.Join(folder, "model.onnx"))
			if err != nil {
				t.Fatal(err)
			}
			enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
				var dump strings.Builder
				program := model.Compile(eng, kiln.Dump(&dump))
				sizes := []int{3, 1, 2, 8}
				if testing.Short() {
					sizes = sizes[:1]
				}
				for _, size := range sizes {
					got, err := program.Run(t.Context(), rows(t, filepath.Join(folder, "inputs.safetensors"), size))
					if err != nil {
						t.Fatal(err)
					}
					for output, want := range rows(t, filepath.Join(folder, "outputs.safetensors"), size) {
						enginetest.Near(t, output, got[output], want, enginetest.TolF32)
					}
				}
				if !strings.Contains(dump.String(), composite) {
					t.Errorf("the compiler was given no %s", composite)
				}
			})
		})
	}
}
