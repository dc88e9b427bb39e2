package onnx_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/wire"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/onnx"
)

func TestAllThatIsUnsupportedIsListed(t *testing.T) {
	g := graph(op("a = Relu x"), op("b = StringSplit a"), op("c = Relu b", integer("leak", 1)),
		op("d = Cast c", integer("to", 14)),
		ifElse("y = If d", graph(op("e = ImageDecoder x")), graph(op("f = StringSplit x"))))
	_, err := onnx.Read(bytes.NewReader(encode(g)))
	want := []string{"attribute leak of Relu", "op ImageDecoder", "op StringSplit", "type complex64"}
	if got, ok := errors.AsType[*onnx.UnsupportedError](err); !ok || !slices.Equal(got.Features, want) {
		t.Errorf("got %v, want %q", err, want)
	}
	if got := load(t, g, onnx.Outputs("a")).Outputs(); len(got) != 1 || got[0].Name != "a" {
		t.Errorf("the outputs of the supported part are %v", got)
	}
}

func TestOpsForOneProcessorComeWithARemedy(t *testing.T) {
	_, err := onnx.Read(bytes.NewReader(encode(graph(op("y = com.microsoft.nchwc.ReorderInput x")))))
	wantError(t, err, "com.microsoft.nchwc.", "ORT_ENABLE_EXTENDED or lower")
}

func TestMalformedModels(t *testing.T) {
	deep := graph(op("y = Relu x"))
	for i := range wire.MaxDepth + 1 {
		deep = graph(ifElse(fmt.Sprintf("y%d = If x", i), deep, graph(op("z = Relu x"))))
	}
	huge := graph(op("y = Add x w"))
	huge.Initializers = []*wire.Tensor{floats("w", 1)}
	huge.Initializers[0].Shape = ir.Shape{1 << 40}
	for cause, g := range map[string]*wire.Graph{
		"cycle": graph(op("a = Relu b"), op("b = Relu a")), "nest more than": deep, "but it has 4": huge,
		"defined twice": graph(op("x = Relu x")), "lacks input 1": graph(op("y = Add x")),
		"lacks the attribute to": graph(op("y = Cast x")), "wrong type": graph(op("y = Elu x", integer("alpha", 1))),
	} {
		path := filepath.Join(t.TempDir(), "bad.onnx")
		if err := os.WriteFile(path, encode(g), 0o666); err != nil {
			t.Fatal(err)
		}
		_, err := onnx.Load(path)
		wantError(t, err, path, cause)
	}
	whole := encode(graph(op("y = Relu x")))
	for n := range whole {
		if _, err := onnx.Read(bytes.NewReader(whole[:n])); err == nil {
			t.Errorf("the first %d of %d bytes loaded", n, len(whole))
		}
	}
}

func TestExternalWeights(t *testing.T) {
	outer, w := t.TempDir(), floats("w", 1, 2)
	folder := filepath.Join(outer, "model")
	path := filepath.Join(folder, "model.onnx")
	if err := errors.Join(os.Mkdir(folder, 0o777), os.WriteFile(filepath.Join(outer, "w.bin"), w.Data, 0o666),
		os.WriteFile(filepath.Join(folder, "w.bin"), w.Data, 0o666),
		os.WriteFile(filepath.Join(folder, "short.bin"), w.Data[:7], 0o666)); err != nil {
		t.Fatal(err)
	}
	from := func(location string) (*onnx.Model, error) {
		g := graph(op("y = Add x w"))
		g.Initializers, w.Location = []*wire.Tensor{w}, location
		if err := os.WriteFile(path, encode(g), 0o666); err != nil {
			t.Fatal(err)
		}
		return onnx.Load(path)
	}
	model, err := from("w.bin")
	if err != nil {
		t.Fatal(err)
	}
	got := enginetest.Run(t, enginetest.Open(t, "cpu"), model.Apply, []*kiln.Array{kiln.NewArray([]float32{10, 20})})
	enginetest.Near(t, "y", got[0], kiln.NewArray([]float32{11, 22}), 0)

	causes := map[string]string{"../w.bin": "outside", filepath.Join(outer, "w.bin"): "w.bin", "short.bin": "cut off",
		"absent.bin": "absent.bin"}
	if os.Symlink(filepath.Join("..", "w.bin"), filepath.Join(folder, "link.bin")) == nil {
		causes["link.bin"] = "escapes"
	}
	for location, cause := range causes {
		_, err := from(location)
		wantError(t, err, path, cause)
	}
}

// TestWeightsInTheHubsCache has a model and its weights that are both links into a folder of blobs.
func TestWeightsInTheHubsCache(t *testing.T) {
	root, w, g := t.TempDir(), floats("w", 1, 2), graph(op("y = Add x w"))
	blobs, snapshot := filepath.Join(root, "blobs"), filepath.Join(root, "snapshots", "1")
	must(t, os.Mkdir(blobs, 0o777), os.MkdirAll(snapshot, 0o777))
	must(t, os.WriteFile(filepath.Join(blobs, "b"), w.Data, 0o666),
		os.WriteFile(filepath.Join(root, "c"), w.Data, 0o666))
	for name, target := range map[string]string{"model.onnx": "blobs/a", "model.onnx_data": "blobs/b", "other": "c"} {
		if err := os.Symlink(filepath.Join("..", "..", target), filepath.Join(snapshot, name)); err != nil {
			t.Skipf("needs symbolic links: %v", err)
		}
	}
	short := filepath.Join(root, "short.onnx")
	must(t, os.Symlink(filepath.Join("snapshots", "1", "model.onnx"), short))
	t.Chdir(snapshot)
	for location, cause := range map[string]string{
		"model.onnx_data": "", "./model.onnx_data": "", "other": "escapes", "b": "no such file",
		"../../blobs/b": "outside",
	} {
		g.Initializers, w.Location = []*wire.Tensor{w}, location
		must(t, os.WriteFile(filepath.Join(blobs, "a"), encode(g), 0o666))
		for _, path := range []string{"model.onnx", filepath.Join(snapshot, "model.onnx"), short} {
			model, err := onnx.Load(path)
			if cause != "" {
				wantError(t, err, path, cause)
				continue
			}
			must(t, err)
			same(t, runOn(t, model, named{"x": f32(10, 20)}), f32(11, 22))
		}
	}
}
