package onnx_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/onnx/wire"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/fuzztest"
	"github.com/kiln/kiln/onnx"
)

const (
	// perByte bounds the memory that parsing takes: two bytes of a file can be a node or a tensor.
	perByte = 512
	// traced is what loading may take besides, since it computes the values that decide shapes.
	traced = 1 << 30
)

func TestManyWeightsOfOneName(t *testing.T) {
	g := graph(op("y = Relu x"))
	g.Initializers = slices.Repeat([]*wire.Tensor{floats("", 1)}, 3000)
	fuzztest.Bounded(t, perByte*len(encode(g)), func() {
		if got := len(load(t, g).Weights); got != len(g.Initializers) {
			t.Errorf("got %d weights", got)
		}
	})
}

func TestNumbersInAttributesCount(t *testing.T) {
	if testing.Short() {
		t.Skip("it writes two million numbers")
	}
	_, err := onnx.Read(bytes.NewReader(encode(graph(op("y = Constant",
		&wire.Attr{Name: "value_ints", Kind: wire.KindInts, Ints: make([]int, wire.MaxItems)})))))
	wantError(t, err, "numbers in attributes")
}

// FuzzLoad loads any bytes beside a file of weights, and traces what loads. Only errors that name the model may
// come of it.
func FuzzLoad(f *testing.F) {
	external, w := graph(op("y = Add x w")), floats("w", 1, 2)
	external.Initializers, w.Location = []*wire.Tensor{w}, "w.bin"
	f.Add(encode(external))
	f.Add(encode(graph(op("s = Shape x"), op("r = Reshape x s"), op("y = Softmax r", integer("axis", 0)))))
	f.Add(encode(graph(op("c = IsNaN x"), ifElse("y = If c", graph(op("a = Neg x")), graph(op("b = Relu x"))))))
	f.Add(encode(graph(append([]*wire.Node{op("p = MatMul x x")}, positives("y")...)...)))
	f.Add(encode(graph(op("c = IsNaN x"), loop("y = Loop - c x", []string{"again", "s"}, op("again = IsNaN s")))))
	suite, _ := filepath.Glob(filepath.Join(suiteRoot(), "node", "*", "model.onnx"))
	for i := 0; i < len(suite); i += 10 {
		if data, err := os.ReadFile(suite[i]); err == nil {
			f.Add(data)
		}
	}
	eng, dir := enginetest.Open(f, "ref"), f.TempDir()
	path := filepath.Join(dir, "fuzzed.onnx")
	if err := os.WriteFile(filepath.Join(dir, w.Location), w.Data, 0o666); err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		err := os.WriteFile(path, data, 0o666)
		if err != nil {
			t.Fatal(err)
		}
		fuzztest.Bounded(t, perByte*len(data), func() { _, _ = wire.ReadFile(path) })
		var model *onnx.Model
		fuzztest.Bounded(t, perByte*len(data)+traced, func() { model, err = onnx.Load(path) })
		if err == nil {
			program := eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
				for _, v := range model.Inputs() {
					in = append(in, g.Full(v.DType, 1, slices.DeleteFunc(v.Shape, func(length int) bool {
						return length < 0 || length > 64
					})...))
				}
				model.Apply(g, in...)
				return nil
			})
			defer program.Close()
			err = program.Prepare(t.Context())
		}
		if err != nil && (!strings.Contains(err.Error(), "fuzzed.onnx") || strings.Contains(err.Error(), ": panic: ")) {
			t.Error(err)
		}
	})
}
