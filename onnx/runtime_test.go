package onnx_test

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/arrays"
	"github.com/kiln/kiln/internal/onnx/ops"
	"github.com/kiln/kiln/internal/onnx/wire"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/testenv"
	"github.com/kiln/kiln/onnx"
)

// onRuntime has ONNX Runtime run each MODEL.onnx of a folder on each MODEL.N.in.
func onRuntime(t *testing.T, folder string) {
	python := os.Getenv("KILN_ONNXRUNTIME")
	if python == "" {
		testenv.Need(t, "onnxruntime", errors.New("KILN_ONNXRUNTIME names no Python that has it"))
	}
	said, err := exec.CommandContext(t.Context(), python, filepath.Join("testdata", "ort.py"), folder).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, said)
	}
}

// runtimeResult returns the first output that ONNX Runtime gave for stem.in, or its error.
func runtimeResult(stem string) (*kiln.Array, error) {
	if cause, err := os.ReadFile(stem + ".error"); err == nil {
		return nil, errors.New(string(cause))
	}
	got, err := arrays.ReadFile(stem + ".out")
	return got["output"], err
}

func writeArrays(path string, named map[string]*kiln.Array) error {
	var file bytes.Buffer
	return errors.Join(arrays.Write(&file, named, nil), os.WriteFile(path, file.Bytes(), 0o666))
}

func must(tb testing.TB, errs ...error) {
	tb.Helper()
	if err := errors.Join(errs...); err != nil {
		tb.Fatal(err)
	}
}

// same compares types, floats within a tolerance, and integers exactly.
func same(t *testing.T, got, want *kiln.Array) {
	t.Helper()
	enginetest.Near(t, "y", got, want, enginetest.TolF32)
	gotBytes, gotErr := arrays.Bytes(got)
	wantBytes, wantErr := arrays.Bytes(want)
	must(t, gotErr, wantErr)
	if got.DType() != want.DType() || !want.DType().IsFloat() && !bytes.Equal(gotBytes, wantBytes) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

// example is a small graph whose output is y.
type example struct {
	in    named
	want  *kiln.Array
	nodes []*wire.Node
}

func is(want *kiln.Array, in named, nodes ...*wire.Node) example { return example{in, want, nodes} }

func (e example) file(opset int) []byte {
	g := &wire.Graph{Nodes: e.nodes, Outputs: []wire.Value{{Name: "y"}}}
	for _, name := range slices.Sorted(maps.Keys(e.in)) {
		g.Inputs = append(g.Inputs, shaped(name, ir.DType(e.in[name].DType()), e.in[name].Shape()...))
	}
	return (&wire.Model{Opset: opset, Graph: g}).Marshal()
}

type examples map[string]example

// run checks the examples on every back end.
func (all examples) run(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		for name, e := range all {
			t.Run(name, func(t *testing.T) {
				model, err := onnx.Read(bytes.NewReader(e.file(ops.NewestOpset)))
				must(t, err)
				out, err := model.Compile(eng).Run(t.Context(), e.in)
				must(t, err)
				same(t, out["y"], e.want)
			})
		}
	})
}

// onRuntime returns what ONNX Runtime gives for each example.
func (all examples) onRuntime(t *testing.T) named {
	const opset = 21 // of which it has every op
	folder, results := t.TempDir(), named{}
	for name, e := range all {
		stem := filepath.Join(folder, name)
		must(t, os.WriteFile(stem+".onnx", e.file(opset), 0o666), writeArrays(stem+".0.in", e.in))
	}
	onRuntime(t, folder)
	for name := range all {
		got, err := runtimeResult(filepath.Join(folder, name) + ".0")
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		results[name] = got
	}
	if t.Failed() {
		t.FailNow()
	}
	return results
}

// confirm is run, and also checks that ONNX Runtime gives what the examples want.
func (all examples) confirm(t *testing.T) {
	all.run(t)
	t.Run("ONNXRuntime", func(t *testing.T) {
		for name, got := range all.onRuntime(t) {
			t.Run(name, func(t *testing.T) { same(t, got, all[name].want) })
		}
	})
}
