package onnx_test

import (
	"maps"
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/wire"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/onnx"
)

type named = map[string]*kiln.Array

func TestWeightsAreVariables(t *testing.T) {
	g := graph(op("y = BatchNormalization x bn.weight bn.bias bn.mean bn.var"))
	g.Initializers = []*wire.Tensor{
		floats("bn.weight", 3), floats("bn.bias", 1), floats("bn.mean", 2), floats("bn.var", 4),
	}
	model, err := kiln.Clone(load(t, g))
	if err != nil {
		t.Fatal(err)
	}
	var names []string
	for name := range kiln.Vars(model).Params().All() {
		names = append(names, name)
	}
	if !slices.Equal(names, []string{"bn.bias", "bn.weight"}) || kiln.Vars(model).Len() != 4 {
		t.Errorf("the parameters are %q, of %d variables", names, kiln.Vars(model).Len())
	}
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		got := enginetest.Run(t, eng, func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			return kiln.Grad(model.Forward(in[0]).Sum(), model.Weights["bn.weight"])
		}, []*kiln.Array{kiln.NewArray([]float32{4, 8}, 2, 1)})
		enginetest.Near(t, "gradient", got[0], kiln.NewArray([]float32{4}), enginetest.TolF32)
	})
}

func TestExportersConstantsAreNotWeights(t *testing.T) {
	g := graph(op("y = Sum x val_1 val_2 mask bias"))
	g.Initializers = []*wire.Tensor{
		floats("val_1", 2), floats("val_2", 1, 2), floats("mask", 0, -math.MaxFloat32), floats("bias", 1),
	}
	if got := slices.Sorted(maps.Keys(load(t, g).Weights)); !slices.Equal(got, []string{"bias", "val_2"}) {
		t.Errorf("the weights are %q", got)
	}
}

func TestInputsThatDecideShapes(t *testing.T) {
	g := graph(op("twice = Add n n"), op("y = Tile x twice"))
	g.Inputs = append(g.Inputs, input("n", ir.I64))
	model, eng, x := load(t, g), enginetest.Open(t, "cpu"), kiln.NewArray([]float32{7})
	program := model.Compile(eng)
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for n := range 40 { // more than the program keeps
				out, err := program.Run(t.Context(), named{"x": x, "n": kiln.NewArray([]int{n})})
				if err != nil || out["y"].Shape()[0] != 2*n {
					t.Errorf("n = %d gave %v, %v", n, out, err)
				}
			}
		})
	}
	callers.Wait()
	_, err := eng.Compile(model.Apply).Run(t.Context(), x, kiln.NewArray([]int{1}))
	wantError(t, err, `"n" decides a shape`)
	program.Close()
	_, err = program.Run(t.Context(), named{"x": x, "n": kiln.NewArray([]int{1})})
	wantError(t, err, "closed")
}

func TestIfOnData(t *testing.T) {
	g := graph(ifElse("y = If c", graph(op("a = Gather x i")), graph(op("b = Neg x"))))
	g.Inputs = append(g.Inputs, input("c", ir.Bool), input("i", ir.I64))
	model, x := load(t, g), kiln.NewArray([]float32{1, 2})
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		run := func(c bool, i ...int) (*kiln.Array, error) {
			out, err := model.Compile(eng).Run(t.Context(), named{"x": x, "c": kiln.Scalar(c), "i": kiln.NewArray(i)})
			if err != nil {
				return nil, err
			}
			return out["y"], out["y"].Wait(t.Context())
		}
		got, _ := run(true, -1, 0)
		enginetest.Near(t, "then", got, kiln.NewArray([]float32{2, 1}), 0)
		got, _ = run(false, 5, 5) // a bad index does not count in the branch that is not taken
		enginetest.Near(t, "else", got, kiln.NewArray([]float32{-1, -2}), 0)
		_, err := run(true, 5, 5)
		wantError(t, err, "index 5")
		_, err = run(true, 0)
		wantError(t, err, "[f32[1]] and [f32[2]]")
	})
}

func TestIfOnShapesFolds(t *testing.T) {
	model := load(t, graph(op("n = Size x"), op("c = Cast n", integer("to", 9)),
		ifElse("y = If c", graph(op("a = Concat x x", integer("axis", 0))), graph(op("b = Neg x")))))
	got := enginetest.Run(t, enginetest.Open(t, "cpu"), model.Apply, []*kiln.Array{kiln.NewArray([]float32{3})})
	enginetest.Near(t, "y", got[0], kiln.NewArray([]float32{3, 3}), 0)
}

func TestComposedFunctions(t *testing.T) {
	x := []float32{-1e30, -50, -1, -0.999, -0.3, -1e-6, 0, 1e-20, 0.7, 1, 1.001, 20, 1e30}
	eng := enginetest.Open(t, "cpu")
	for name, f := range map[string]func(float64) float64{
		"Asin": math.Asin, "Acos": math.Acos, "Atan": math.Atan, "Asinh": math.Asinh, "Acosh": math.Acosh,
		"Atanh": math.Atanh, "Cosh": math.Cosh,
	} {
		want := make([]float32, len(x))
		for i := range x {
			want[i] = float32(f(float64(x[i])))
		}
		got := enginetest.Run(t, eng, load(t, graph(op("y = "+name+" x"))).Apply, []*kiln.Array{kiln.NewArray(x)})
		enginetest.Near(t, name, got[0], kiln.NewArray(want), enginetest.TolF32)
	}
}

func TestWrongInputs(t *testing.T) {
	g := graph(op("y = Relu x"))
	g.Inputs[0].Ranked, g.Inputs[0].Dims = true, []wire.Dim{{Length: -1, Name: "batch"}, {Length: 2}}
	eng, good := enginetest.Open(t, "cpu"), enginetest.Random(0, 3, 2)
	program := load(t, g).Compile(eng)
	for cause, in := range map[string]named{
		`no array for ["x"]`: {"z": good}, `given ["x" "z"]`: {"x": good, "z": good},
		`"x" is f32[3 3], but the model takes f32[batch 2]`: {"x": enginetest.Random(0, 3, 3)},
		`"x" is f32[2]`: {"x": enginetest.Random(0, 2)}, `"x" is f64[3 2]`: {"x": good.Cast(kiln.Float64)},
	} {
		_, err := program.Run(t.Context(), in)
		wantError(t, err, "ONNX model", cause)
	}
	_, err := new(onnx.Model).Compile(eng).Run(t.Context(), nil)
	wantError(t, err, "nil or empty")
}
