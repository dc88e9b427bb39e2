package onnx_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/wire"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/onnx"
)

func ints(name string, values ...int) *wire.Node {
	return op(name+" = Constant", list("value_ints", values...))
}

// positives is y = 2 * p[p > 0], as PyTorch exports it.
func positives(y string) []*wire.Node {
	return []*wire.Node{
		number(y+"zero", 0), op(y + "keep = Greater p " + y + "zero"), op(y + "at = NonZero " + y + "keep"),
		op(y + "rows = Transpose " + y + "at"), op(y + "few = GatherND p " + y + "rows"),
		op(y + " = Add " + y + "few " + y + "few"),
	}
}

func TestShapesThatDependOnResults(t *testing.T) {
	in := named{"x": of([]float32{1, -2}, 2, 1), "w": of([]float32{1, -1, 2}, 1, 3)} // p is [1 -1 2] [-2 2 -4]
	after := func(want *kiln.Array, nodes ...*wire.Node) example {
		return is(want, in, append([]*wire.Node{op("p = MatMul x w")}, nodes...)...)
	}
	top := []*wire.Node{op("top = ReduceMax p", integer("keepdims", 0)), op("n = Cast top", integer("to", 7))}
	one := op("one = Constant", integer("value_int", 1))
	examples{
		"a mask": after(f32(2, 4, 4), positives("y")...),
		"an empty mask": is(f32(), named{"x": of([]float32{-1}, 1, 1), "w": of([]float32{1, 2}, 1, 2)},
			append([]*wire.Node{op("p = MatMul x w")}, positives("y")...)...),
		"a mask of an input": is(f32(6), named{"p": f32(-1, 3)}, positives("y")...),
		"Compress": after(f32(-1, -2, -4), number("zero", 0), op("m = Less p zero"), ints("flat", -1),
			op("c = Reshape m flat"), op("y = Compress p c")),
		"Unique":   after(f32(1, 2, 4), op("a = Abs p"), op("y = Unique a")),
		"a length": after(i64(-2, -1, 0, 1), append(top, one, op("start = Neg n"), op("y = Range start n one"))...),
		"a shape from before a cut": after(of([]int{2, 2, 2, 2, 2, 2}, 2, 3), append(top, op("shape = Shape p"), one,
			op("r = Range one n one"), op("twice = Add r r"), op("y = Expand twice shape"))...),
		"in a branch": after(f32(2, 4, 4), append(top, op("c = Cast n", integer("to", 9)),
			ifElse("y = If c", graph(positives("a")...), graph(ints("flat", -1), op("b = Reshape p flat"))))...),
		"a branch": after(f32(1, -1, 2, -2, 2, -4), append(top, one, op("c = Less n one"),
			ifElse("y = If c", graph(op("a = Neg top")), graph(ints("flat", -1), op("b = Reshape p flat"))))...),
		"a loop's count": after(kiln.Scalar[float32](8), append(top,
			loop("y = Loop n - top", []string{"more", "twice"}, op("twice = Add s s")))...),
		"a loop's condition": after(f32(2, 4, 8), append(top, number("limit", 9), op("start = Less top limit"),
			loop("last y = Loop - start top", []string{"again", "twice", "s"}, op("twice = Add s s"),
				op("again = Less twice limit")))...),
		"a sequence across a cut": after(f32(1, -1, 2, -2, 2, -4, 2, 4, 4), slices.Concat(
			[]*wire.Node{op("rows = SplitToSequence p", integer("keepdims", 0))}, positives("a"),
			[]*wire.Node{op("all = SequenceInsert rows a"), op("y = ConcatFromSequence all", integer("axis", 0))})...),
		"NonMaxSuppression": is(of([]int{0, 0, 1, 0, 0, 2}, 2, 3), named{
			"boxes": of([]float32{0, 0, 2, 2, 2, 2.1, 0, 0, 5, 5, 6, 6, 8, 8, 9, 9}, 1, 4, 4),
			"x":     of([]float32{1}, 1, 1, 1), "w": of([]float32{0.8, 0.9, 0.5, 0.1}, 1, 4),
		}, op("p = MatMul x w"), ints("most", 9), number("overlap", 0.5), number("least", 0.2),
			op("y = NonMaxSuppression boxes p most overlap least")),
	}.confirm(t)
}

func maskedProduct(t *testing.T, opts ...onnx.Option) *onnx.Model {
	g := graph(append([]*wire.Node{op("a = MatMul x w"), op("p = Add a bias")}, positives("y")...)...)
	g.Inputs[0], g.Initializers = shaped("x", ir.F32, -1, 1), []*wire.Tensor{floats("w", 1, -1), floats("bias", 0, 0)}
	g.Initializers[0].Shape = ir.Shape{1, 2}
	return load(t, g, opts...)
}

func TestPartsAreCompiledForShapesAlone(t *testing.T) {
	var dump strings.Builder
	program := maskedProduct(t).Compile(enginetest.Open(t, "cpu"), kiln.Dump(&dump), kiln.OnDevice())
	for i, x := range []float32{1, -3, 5} {
		dump.Reset()
		out, err := program.Run(t.Context(), named{"x": of([]float32{x}, 1, 1)})
		must(t, err)
		same(t, out["y"], f32(2*max(x, -x)))
		if compiled := dump.Len() > 0; compiled != (i == 0) {
			t.Errorf("run %d: compiled is %v", i, compiled)
		}
	}
}

func TestModelsInParts(t *testing.T) {
	model, eng, x := maskedProduct(t), enginetest.Open(t, "cpu"), of([]float32{3}, 1, 1)
	if got := slices.Sorted(maps.Keys(model.Weights)); !slices.Equal(got, []string{"bias", "w"}) {
		t.Errorf("the weights are %q", got)
	}
	must(t, eng.Set(model.Weights["bias"], f32(1, 5)))
	out, err := model.Compile(eng).Run(t.Context(), named{"x": x})
	must(t, err)
	same(t, out["y"], f32(8, 4))

	_, err = model.Compile(eng).Run(t.Context(), named{"x": f32(1)})
	wantError(t, err, `"x" is f32[1], but the model takes`)
	_, err = eng.Compile(model.Apply).Run(t.Context(), x)
	wantError(t, err, "result of MatMul", "Model.Compile")
	_, err = model.Compile(eng, kiln.Bucket{Sizes: []int{4}, Inputs: map[int]int{0: 0}}).Run(t.Context(), named{"x": x})
	wantError(t, err, "no Bucket")
	body := maskedProduct(t, onnx.Outputs("p"))
	same(t, enginetest.Run(t, eng, body.Apply, []*kiln.Array{x})[0], of([]float32{3, -3}, 1, 2))
}

func TestALoopOnTheHostEnds(t *testing.T) {
	g := graph(op("start = Equal x x"), loop("y = Loop n start x", []string{"again", "s"}, op("again = Equal s s")))
	g.Inputs = append(g.Inputs, input("n", ir.I64))
	program, x := load(t, g).Compile(enginetest.Open(t, "cpu")), f32(1)
	out, err := program.Run(t.Context(), named{"x": x, "n": kiln.Scalar(0)})
	must(t, err)
	same(t, out["y"], x)
	if out["y"] == x {
		t.Error("the result is the caller's own array")
	}
	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	_, err = program.Run(ctx, named{"x": x, "n": kiln.Scalar(1 << 60)})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got the error %v", err)
	}
}

func TestOrderAndScope(t *testing.T) {
	in := named{"x": f32(1, 2), "s": f32(10, 20)}
	three := op("three = Constant", integer("value_int", 3))
	examples{
		"out of order": is(f32(-1, -4), in, op("y = Mul a x"), op("a = Neg x")),
		"a branch reads a later value": is(f32(1, 2), in,
			ifElse("y = If c", graph(op("b = Neg a")), graph(op("d = Abs s"))),
			op("a = Neg x"), op("c = Equal three three"), three),
		"a loop's input hides a value": is(f32(18, 36), in, three,
			loop("z = Loop three - x", []string{"more", "twice"}, op("twice = Add s s")), op("y = Add z s")),
	}.confirm(t)
}
