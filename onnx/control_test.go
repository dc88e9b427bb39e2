package onnx_test

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/wire"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/onnx"
)

// loop makes a Loop whose body takes the turn i, the condition more and the value s, and gives the named values.
func loop(line string, gives []string, nodes ...*wire.Node) *wire.Node {
	body := &wire.Graph{Nodes: nodes, Inputs: []wire.Value{shaped("i", ir.I64), shaped("more", ir.Bool), {Name: "s"}}}
	for _, name := range gives {
		body.Outputs = append(body.Outputs, wire.Value{Name: name})
	}
	return op(line, &wire.Attr{Name: "body", Kind: wire.KindGraph, Graph: body})
}

func runOn(t *testing.T, model *onnx.Model, in named) *kiln.Array {
	t.Helper()
	out, err := model.Compile(enginetest.Open(t, "cpu")).Run(t.Context(), in)
	if err != nil {
		t.Fatal(err)
	}
	return out["y"]
}

func TestLoopOverASequence(t *testing.T) {
	model := load(t, graph(op("rows = SplitToSequence x", integer("keepdims", 0)), op("n = SequenceLength rows"),
		op("none = SequenceEmpty"),
		loop("all = Loop n - none", []string{"more", "longer"}, op("row = SequenceAt rows i"),
			op("longer = SequenceInsert s row")),
		op("fewer = SequenceErase all"), op("y = ConcatFromSequence fewer", integer("axis", 1),
			integer("new_axis", 1))))
	got := runOn(t, model, named{"x": kiln.NewArray([]float32{1, 2, 3, 4, 5, 6}, 3, 2)})
	enginetest.Near(t, "y", got, kiln.NewArray([]float32{1, 3, 2, 4}, 2, 2), 0)
}

func TestLoopUntilACondition(t *testing.T) {
	g := graph(op("limit = Constant", integer("value_int", 20)), op("start = Less x limit"),
		loop("last all = Loop - start x", []string{"again", "twice", "s"}, op("twice = Add s s"),
			op("again = Less twice limit")), op("y = Identity all"))
	model := load(t, g)
	enginetest.Near(t, "y", runOn(t, model, named{"x": kiln.Scalar[float32](3)}), kiln.NewArray([]float32{3, 6, 12}), 0)
	if !testing.Short() {
		_, err := model.Compile(enginetest.Open(t, "cpu")).Run(t.Context(), named{"x": kiln.Scalar[float32](0)})
		wantError(t, err, "has not ended after 65536 turns")
		_, err = onnx.Read(bytes.NewReader(encode(graph(op("n = Constant", integer("value_int", 1<<20)),
			loop("y = Loop n - n", []string{"more", "s"})))))
		wantError(t, err, "loops unroll to more than")
	}
}

func TestIfWithUnlikeBranchesSpecialises(t *testing.T) {
	g := graph(ifElse("y = If c", graph(op("a = Concat x x", integer("axis", 0))), graph(op("b = Neg x"))))
	g.Inputs = []wire.Value{shaped("x", ir.F32, -1), shaped("c", ir.Bool)}
	model, x := load(t, g), kiln.NewArray([]float32{3})
	enginetest.Near(t, "then", runOn(t, model, named{"x": x, "c": kiln.Scalar(true)}), kiln.NewArray([]float32{3, 3}),
		0)
	enginetest.Near(t, "else", runOn(t, model, named{"x": x, "c": kiln.Scalar(false)}), kiln.NewArray([]float32{-3}), 0)
}

func TestWhatATraceLacksIsListedAtLoad(t *testing.T) {
	g := graph(op("a = ImageDecoder x"), op("p = MatMul x x"), op("top = ReduceMax p"), op("c = IsNaN top"),
		ifElse("b = If c", graph(op("d = Concat x x", integer("axis", 0))), graph(op("e = Neg x"))), op("y = Conv w w"))
	g.Inputs = []wire.Value{shaped("x", ir.F32, -1, -1), shaped("w", ir.F32, 1, 1, 2, 2, 2, 2)}
	_, err := onnx.Read(bytes.NewReader(encode(g)))
	want := []string{"a convolution along more than 3 axes", "op ImageDecoder"}
	if got, ok := errors.AsType[*onnx.UnsupportedError](err); !ok || !slices.Equal(got.Features, want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestShapeFaultsAtLoad(t *testing.T) {
	read := func(line string, shape ...int) error {
		g := graph(op("r = Relu x"), op(line))
		g.Inputs[0], g.Initializers = shaped("x", ir.F32, shape...), []*wire.Tensor{floats("w", 1, 2, 3, 4, 5, 6)}
		g.Initializers[0].Shape = ir.Shape{3, 2}
		_, err := onnx.Read(bytes.NewReader(encode(g)))
		return err
	}
	wantError(t, read("y = Add r w", 2, 2), "ONNX model: node 2, Add", "do not broadcast")
	wantError(t, read("y = Gemm r w", -1, 4), "node 2, Gemm", "rows of 4")
	wantError(t, read("y = SequenceLength r", -1), "in place of a sequence")
	if err := errors.Join(read("y = Add r w", -1, 2), read("y = Gemm r w", 5, -1)); err != nil {
		t.Errorf("a model that runs for some lengths was refused: %v", err)
	}
}

func TestAxesThatMustDifferLoad(t *testing.T) {
	g := graph(op("from = Shape past"), op("to = Shape x"), op("fresh = Slice x from to"),
		op("first = Constant", integer("value_int", 0)), op("y = Gather fresh first"))
	g.Inputs = []wire.Value{shaped("x", ir.F32, -1), shaped("past", ir.F32, -1)}
	g.Inputs[1].Dims[0].Name = "seen"
	got := runOn(t, load(t, g), named{"x": kiln.NewArray([]float32{1, 2, 3}), "past": kiln.NewArray([]float32{1, 2})})
	enginetest.Near(t, "y", got, kiln.Scalar[float32](3), 0)
}
