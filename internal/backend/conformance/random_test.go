package conformance

import (
	"flag"
	"fmt"
	"math"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/nv/sim"
	et "github.com/kiln/kiln/internal/testing/enginetest"
)

// TestMain seeds the properties. The flags -rapid.seed and -rapid.checks try others, and more.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true", "rapid.checks": "60"} {
		if name == "rapid.checks" && sim.Active() {
			value = "10"
		}
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// move is one op of a random graph. Its numbers are taken modulo whatever fits.
type move struct{ Kind, X, Y, Axis, N int }

// A kind of move keeps values near 1 and is smooth, so that rounding stays small and differences are accurate.
var kinds = []func(x, y tensor, axis, n int) tensor{
	func(x, _ tensor, _, _ int) tensor { return x.Tanh() },
	func(x, _ tensor, _, _ int) tensor { return x.Square().Add(1).Log() },
	func(x, _ tensor, _, n int) tensor { return x.Sigmoid().Pow(float64(n%7) / 2) },
	func(x, y tensor, _, _ int) tensor { return x.Add(fit(y, x.Shape())).Mul(0.7) },
	func(x, y tensor, _, _ int) tensor { return x.Sin().Mul(fit(y, x.Shape())) },
	func(x, y tensor, _, _ int) tensor { return x.Div(fit(y, x.Shape()).Square().Add(1).Sqrt()) },
	func(x, y tensor, axis, _ int) tensor {
		return kiln.Where(along(x, axis).Rem(3).Equal(0), x, fit(y, x.Shape()))
	},
	func(x, _ tensor, axis, _ int) tensor { return x.Mean(axis).Unsqueeze(axis) },
	func(x, _ tensor, axis, _ int) tensor { return x.Sub(x.Mean(axis).Unsqueeze(axis)) },
	func(x, _ tensor, axis, _ int) tensor { return x.Softmax(axis) },
	func(x, _ tensor, axis, n int) tensor { return x.Transpose(axis, n%x.Rank()) },
	func(x, _ tensor, axis, n int) tensor {
		return x.Slice(axis, n%x.Dim(axis), x.Dim(axis)).Stride(axis, 1+n%2)
	},
	func(x, _ tensor, axis, _ int) tensor { return x.Flip(axis) },
	func(x, _ tensor, axis, n int) tensor { return x.Pad(axis, n%3, n%2, 0.5) },
	func(x, _ tensor, axis, n int) tensor { return x.Window(axis, 1+n%x.Dim(axis), 1+n%3).Mean(-1) },
	func(x, y tensor, axis, _ int) tensor {
		return kiln.Concat(axis, x, fit(y, x.Shape()).Broadcast(x.Shape()...))
	},
	func(x, _ tensor, _, n int) tensor {
		for n = 2 + n%7; x.Size()%n != 0; n-- {
		}
		return x.Reshape(n, -1)
	},
	func(x, y tensor, _, n int) tensor {
		weights := fit(y, []int{x.Dim(-1), 1 + n%9}).Broadcast(x.Dim(-1), 1+n%9)
		return x.MatMul(weights).Div(x.Dim(-1))
	},
	func(x, _ tensor, axis, n int) tensor {
		return x.Take(axis, x.Graph().Arange(kiln.Int32, 1+n%5).Mul(n).Rem(x.Dim(axis)))
	},
	func(x, y tensor, axis, _ int) tensor {
		return x.ScatterAdd(axis, along(x, axis).Div(2), fit(y, x.Shape())).Mul(0.5)
	},
}

// along returns the positions on an axis, shaped to broadcast with x.
func along(x tensor, axis int) tensor {
	shape := slices.Repeat([]int{1}, x.Rank())
	shape[axis] = x.Dim(axis)
	return x.Graph().Arange(kiln.Int32, x.Dim(axis)).Reshape(shape...)
}

// fit makes y broadcast to a shape, changing it as little as it can.
func fit(y tensor, shape []int) tensor {
	size := 1
	for _, n := range shape {
		size *= n
	}
	if y.Size() == size {
		return y.Reshape(shape...)
	}
	for y.Rank() > len(shape) {
		y = y.At(0, 0)
	}
	for axis := -y.Rank(); axis < 0; axis++ {
		if want := shape[len(shape)+axis]; y.Dim(axis) >= want {
			y = y.Slice(axis, 0, want)
		} else {
			y = y.Slice(axis, 0, 1)
		}
	}
	return y
}

func drawFormula(t *rapid.T, lengths []int, most int) (formula, arrays) {
	number := rapid.IntRange(0, 1000)
	moves := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) move {
		return move{
			number.Draw(t, "kind") % len(kinds), number.Draw(t, "x") % 3, number.Draw(t, "y"), number.Draw(t, "axis"),
			number.Draw(t, "n"),
		}
	}), most/2, most).Draw(t, "moves")
	shape := rapid.SliceOfN(rapid.SampledFrom(lengths), 2, 3).Draw(t, "shape")
	return func(in ...tensor) tensors {
		values := slices.Clone(in)
		for _, m := range moves {
			x, y := values[max(len(values)-1-m.X, 0)], values[m.Y%len(values)]
			if z := kinds[m.Kind](x, y, m.Axis%x.Rank(), m.N); z.Size() <= 1<<15 {
				values = append(values, z)
			}
		}
		return tensors{values[len(values)-1], values[len(values)/2]}
	}, arrays{et.Random(1, shape[1:]...), et.Random(2, shape...), et.Random(3, shape...)}
}

func TestRandomGraphsFusedAndUnfused(t *testing.T) {
	t.Parallel()
	reference := et.Open(t, "ref")
	et.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		t.Parallel()
		checked := 0
		rapid.Check(t, func(t *rapid.T) {
			f, in := drawFormula(t, []int{4, 8, 1, 3, 6, 16, 33}, 12)
			step := formula(f.withGradients).step
			want := et.Run(t, reference, step, in)
			fused := eng.Compile(step)
			defer fused.Close()
			for range 2 {
				compare(t, et.Call(t, fused, in...), want, et.TolF32)
			}
			checked++
			if eng.Device() == "cpu" || checked%10 == 0 { // a GPU compiles a kernel for every op
				compare(t, et.Run(t, eng, step, in, kiln.Plain()), want, et.TolF32)
			}
		})
	})
}

// Assignments that read each other, swap and alias must see the values that the order of the trace gives them.
func TestRandomUpdates(t *testing.T) {
	t.Parallel()
	reference := et.Open(t, "ref")
	updates := []func(old, x, y tensor) tensor{
		func(_, x, _ tensor) tensor { return x },
		func(old, _, _ tensor) tensor { return old.T() },
		func(old, x, _ tensor) tensor { return old.Mul(0.5).Add(x.Flip(0).Sin()) },
		func(old, x, y tensor) tensor { return old.Mul(0.9).Sub(x.T().MatMul(y).Mul(0.05)) },
		func(old, x, _ tensor) tensor { return old.Sub(old.Mean(1).Unsqueeze(1)).Add(x.Mean(0)) },
		func(old, x, _ tensor) tensor {
			return old.Put(0, old.Graph().Arange(kiln.Int32, 2).Mul(3), x.Slice(0, 1, 3))
		},
		func(old, x, _ tensor) tensor { return kiln.Concat(0, old.Slice(0, 2, 8), x.Slice(0, 0, 2)) },
		func(_, x, y tensor) tensor { return x.MatMul(y).Tanh() },
	}
	et.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		t.Parallel()
		rapid.Check(t, func(t *rapid.T) {
			var vars []*kiln.Var
			for i := range 3 {
				vars = append(vars, kiln.NewBuffer(kiln.Float32, kiln.Values(et.Random(i, 8, 8)), 8, 8))
			}
			moves := rapid.SliceOfN(rapid.SliceOfN(rapid.IntRange(0, 839), 4, 4), 1, 6).Draw(t, "moves")
			step := func(g *kiln.Graph, in ...tensor) tensors {
				seen := tensors{g.Read(vars[0]), g.Read(vars[1]), g.Read(vars[2]), in[0]}
				for _, m := range moves {
					v := vars[m[1]%len(vars)]
					g.Assign(v, updates[m[0]%len(updates)](g.Read(v), seen[m[2]%len(seen)], seen[m[3]%len(seen)]))
					seen = append(seen, g.Read(v))
				}
				return tensors{seen[moves[0][2]%len(seen)], seen[0].Add(seen[len(seen)-1].T())}
			}
			got, want := eng.Compile(step), reference.Compile(step)
			defer got.Close()
			for run := range 3 {
				in := et.Random(10+run, 8, 8)
				compare(t, et.Call(t, got, in), et.Call(t, want, in), et.TolF32)
			}
			for i, v := range vars {
				a, _ := eng.Get(v)
				b, _ := reference.Get(v)
				et.Near(t, fmt.Sprint("variable ", i), a, b, et.TolF32)
			}
		})
	})
}

// checkGradients compares a formula's gradients with central differences along a random direction for each input.
func checkGradients(t et.T, eng *kiln.Engine, f formula, in arrays) {
	t.Helper()
	const h = 1e-6
	in = slices.Clone(in)
	for i, a := range in {
		if a.DType().IsFloat() {
			in[i] = a.Cast(kiln.Float64)
		}
	}
	out := et.Run(t, eng, func(g *kiln.Graph, in ...tensor) (out tensors) {
		grads := f.gradients(in...)
		for i, x := range in {
			if !x.DType().IsFloat() {
				continue
			}
			direction := g.Const(et.Random(20+i, x.Shape()...)).Cast(kiln.Float64)
			moved := func(by float64) tensor {
				return weighted(f(slices.Replace(slices.Clone(in), i, i+1, x.Add(direction.Mul(by)))...))
			}
			out = append(out, kiln.Stack(0, grads[len(out)].Mul(direction).Sum(), moved(h).Sub(moved(-h)).Div(2*h)))
		}
		return out
	}, in)
	for i, pair := range out {
		if v := et.Floats(t, pair); !(math.Abs(v[0]-v[1]) <= 1e-6*(1+math.Abs(v[1]))) {
			t.Fatalf("gradient %d gives a slope of %v, and differences %v", i, v[0], v[1])
		}
	}
}

func TestRandomGradientsAgainstDifferences(t *testing.T) {
	t.Parallel()
	eng := et.Open(t, "ref")
	rapid.Check(t, func(t *rapid.T) {
		f, in := drawFormula(t, []int{3, 1, 2, 4, 6}, 8)
		checkGradients(t, eng, f, in)
		checkGradients(t, eng, f.gradients, in) // second order
	})
}

func TestEveryRuleAgainstDifferences(t *testing.T) {
	formulas := map[string]formula{
		"unary": func(in ...tensor) tensors { return unaries(in[0], in[0].Abs().Add(0.25)) },
		"binary": func(in ...tensor) tensors {
			return append(binaries(in[0], in[1].Abs().Add(0.5)), in[0].Exp().Pow(in[1]), in[0].Clamp(-0.5, in[1].Abs()))
		},
		"reductions": func(in ...tensor) tensors {
			x := in[0]
			return tensors{x.Prod(0), x.Max(1), x.Min(0, 2), x.Variance(2), x.LogSumExp(1), x.LogSoftmax(0)}
		},
		"a product with zeros": func(in ...tensor) tensors {
			return tensors{in[0].Pad(0, 1, 0, 0).Prod(0), in[0].Prod(1)}
		},
		"scatter": func(in ...tensor) tensors {
			return tensors{in[0].Put(1, in[0].Graph().Arange(kiln.Int32, 2).Mul(3), in[1].Slice(1, 0, 2)).Square()}
		},
	}
	for name, view := range views {
		formulas[name] = func(in ...tensor) tensors { return tensors{view(in[0]).Sin()} }
	}
	for name, f := range formulas {
		t.Run(name, func(t *testing.T) {
			eng, in := et.Open(t, "ref"), arrays{et.Random(1, 4, 6, 8), et.Random(2, 4, 6, 8)}
			checkGradients(t, eng, f, in)
			checkGradients(t, eng, f.gradients, in)
		})
	}
}
