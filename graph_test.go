package kiln_test

import (
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

// accumulateInto is the step that adds its input to a variable, and returns the sum.
func accumulateInto(v *kiln.Var) kiln.Step {
	return func(g *kiln.Graph, in ...kiln.Tensor) tensors {
		g.Assign(v, in[0].Add(v))
		return tensors{g.Read(v)}
	}
}

func TestReadsSeeEarlierAssignments(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		a, b := param(1, 2), param(3, 4)
		swap := eng.Compile(func(g *kiln.Graph, _ ...kiln.Tensor) tensors {
			old := g.Read(a)
			g.Assign(a, 0)
			zero := g.Read(a)
			g.Assign(a, b)
			g.Assign(b, old.Flip(0))
			return tensors{old, zero, g.Read(a)}
		})
		out := enginetest.Call(t, swap)
		holds(t, out[0], 1, 2)
		holds(t, out[1], 0, 0)
		holds(t, out[2], 3, 4)
		enginetest.Call(t, swap)
		holds(t, get(t, eng, a), 2, 1)
		holds(t, get(t, eng, b), 4, 3)
	})
}

func TestGradientUsesTheValuesThatWereRead(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		w := param(3, 4)
		out := enginetest.Run(t, eng, func(g *kiln.Graph, in ...kiln.Tensor) tensors {
			before := g.Read(w).Square().Mul(in[0]).Sum()
			g.Assign(w, in[0].Mul(10))
			after := g.Read(w).Square().Sum()
			return append(kiln.Grad(before, w, in[0]), kiln.Grad(after, w, in[0])...)
		}, arrays(vector(1, 2)))
		holds(t, out[0], 6, 16)
		holds(t, out[1], 9, 16)
		holds(t, out[2], 20, 40)
		holds(t, out[3], 0, 0)
	})
}

func TestVariablesGivenOneValueKeepTheirOwnGradients(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		for _, value := range []func(x kiln.Tensor) kiln.Operand{
			func(x kiln.Tensor) kiln.Operand { return x },
			func(x kiln.Tensor) kiln.Operand { return x.Detach() },
			func(kiln.Tensor) kiln.Operand { return 1 },
		} {
			a, b := param(0, 0), param(0, 0)
			out := enginetest.Run(t, eng, func(g *kiln.Graph, in ...kiln.Tensor) tensors {
				shared := value(in[0])
				g.Assign(a, shared)
				g.Assign(a, shared)
				g.Assign(b, shared)
				return kiln.Grad(g.Read(a).Mul(2).Add(g.Read(b).Mul(5)).Add(shared).Sum(), a, b)
			}, arrays(vector(1, 1)))
			holds(t, out[0], 2, 2)
			holds(t, out[1], 5, 5)
		}
	})
}

func TestDetachAndWithGrad(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		out := enginetest.Run(t, eng, func(_ *kiln.Graph, in ...kiln.Tensor) tensors {
			x := in[0]
			straightThrough := x.Round().WithGrad(func(dy kiln.Tensor) tensors { return tensors{dy} }, x)
			cubic := x.WithGrad(func(dy kiln.Tensor) tensors { return tensors{dy.Mul(x.Square()), {}} }, x, x.Exp())
			slope := kiln.Grad(cubic.Sum(), x)[0]
			return tensors{
				kiln.Grad(x.Mul(x.Detach()).Sum(), x)[0],
				straightThrough, kiln.Grad(straightThrough.Square().Sum(), x)[0],
				slope, kiln.Grad(slope.Sum(), x)[0],
			}
		}, arrays(vector(1.25, 2.75)))
		holds(t, out[0], 1.25, 2.75)
		holds(t, out[1], 1, 3)
		holds(t, out[2], 2, 6)
		holds(t, out[3], 1.5625, 7.5625)
		holds(t, out[4], 2.5, 5.5)
	})
}

func TestTrainingModeAppliesToAPart(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		out := enginetest.Run(t, eng, func(g *kiln.Graph, in ...kiln.Tensor) (out tensors) {
			drop := func() { out = append(out, nn.Dropout(1).Forward(in[0])) }
			g.With(func() {
				g.With(drop, kiln.Training())
				drop()
			}, kiln.Inference())
			drop()
			return out
		}, arrays(vector(1, 2)), kiln.Training())
		holds(t, out[0], 0, 0)
		holds(t, out[1], 1, 2)
		holds(t, out[2], 0, 0)
	})
}

func TestPrecisionAppliesToAPartAndItsGradient(t *testing.T) {
	const n, fine = 16, 1 + 1.0/512 // which is 1 in bfloat16
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		out := enginetest.Run(t, eng, func(g *kiln.Graph, in ...kiln.Tensor) tensors {
			x := in[0]
			var coarse kiln.Tensor
			g.With(func() { coarse = x.MatMul(x) }, kiln.WithPrecision(kiln.BF16))
			exact := x.MatMul(x)
			return tensors{
				coarse.Mean(), kiln.Grad(coarse.Sum(), x)[0].Mean(), exact.Mean(), kiln.Grad(exact.Sum(), x)[0].Mean(),
			}
		}, arrays(kiln.NewArray(slices.Repeat([]float32{fine}, n*n), n, n)))
		holds(t, out[0], n)
		holds(t, out[1], 2*n)
		holds(t, out[2], n*fine*fine)
		holds(t, out[3], 2*n*fine)
	})
}
