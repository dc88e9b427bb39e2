package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/kiln/kiln"
	et "github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
)

func floats(d kiln.DType, values ...float64) *kiln.Array { return kiln.NewArray(values).Cast(d) }

// same fails unless an array has exactly some elements, with the signs of its zeros.
func same(t et.T, name string, got *kiln.Array, want ...float64) {
	t.Helper()
	equal := func(a, b float64) bool { return math.Float64bits(a) == math.Float64bits(b) || a != a && b != b }
	if !slices.EqualFunc(et.Floats(t, got), want, equal) {
		t.Fatalf("%s is %v, want %v", name, got, want)
	}
}

func TestExactValues(t *testing.T) {
	inf, minusZero := math.Inf(1), math.Copysign(0, -1)
	longRow := make([]float64, 65537)
	longRow[0] = 19
	of := func(f func(x tensor) tensor) func(x tensor) tensor {
		return func(x tensor) tensor { return kiln.Grad(f(x), x)[0] }
	}
	for _, c := range []struct {
		name string
		x    *kiln.Array
		f    func(x tensor) tensor
		want []float64
	}{
		{
			"softmax of a product", floats(kiln.Float32, 1e12, 1),
			func(x tensor) tensor { return x.Mul(0.1).Softmax(0) }, []float64{1, 0},
		},
		{
			"a product less itself", floats(kiln.Float32, 3),
			func(x tensor) tensor { y := x.Mul(0.1); return y.Sub(y) }, []float64{0},
		},
		{"a product less the scaled maximum", floats(kiln.Float32, 1e12), func(x tensor) tensor {
			return kiln.Concat(0, x, x).Mul(0.1).Sub(x.Max().Mul(0.1))
		}, []float64{0, 0}},
		{"gradient of an ignored row of -Inf", floats(kiln.Float32, -inf, -inf, 3, 3), of(func(x tensor) tensor {
			return nn.CrossEntropy(x.Reshape(2, 2), x.Graph().Arange(kiln.Int32, 2), nn.IgnoreIndex(0))
		}), []float64{0, 0, 0.5, -0.5}},
		{
			"gradient of a bf16 maximum", floats(kiln.BFloat16, 19, 3),
			of(func(x tensor) tensor { return x.Square().Max() }), []float64{38, 0},
		},
		{
			"bf16 ArgMax of a long row", floats(kiln.BFloat16, longRow...),
			func(x tensor) tensor { return x.Square().ArgMax(0) }, []float64{0},
		},
		{
			"a bf16 sum is rounded", floats(kiln.BFloat16, 256, 1),
			func(x tensor) tensor { return x.Sum().Sub(256) }, []float64{0},
		},
		{
			"f16 equals its number", floats(kiln.Float16, 0.1),
			func(x tensor) tensor { return x.Equal(0.1) }, []float64{1},
		},
		{
			"f32 equals its number", floats(kiln.Float32, 0.1),
			func(x tensor) tensor { return x.Equal(0.1) }, []float64{1},
		},
		{
			"f16 equals its padding", floats(kiln.Float16, 0.1),
			func(x tensor) tensor { return x.Pad(0, 1, 0, 0.1).Equal(x) }, []float64{1, 1},
		},
		{"f16 less a tensor of its number", floats(kiln.Float16, 0.1), func(x tensor) tensor {
			return x.Sub(x.Graph().Full(kiln.Float16, 0.1))
		}, []float64{0}},
		{"f16 by numbers that it cannot hold", floats(kiln.Float16, 0x1p15), func(x tensor) tensor {
			return x.Mul(0x1p-28).Mul(0x1p20)
		}, []float64{128}},
		{
			"square root as a power", floats(kiln.Float32, -inf, minusZero, 4),
			func(x tensor) tensor { return x.Pow(0.5) }, []float64{inf, 0, 2},
		},
		{
			"its inverse", floats(kiln.Float32, -inf, minusZero, 4), func(x tensor) tensor { return x.Pow(-0.5) },
			[]float64{0, inf, 0.5},
		},
		{
			"adding 0", floats(kiln.Float32, minusZero),
			func(x tensor) tensor { return x.Add(0).Reciprocal() }, []float64{inf},
		},
		{"constants overflow as values do", floats(kiln.Float16, 1), func(x tensor) tensor {
			c := x.Graph().Full(kiln.Float16, 1024)
			return c.Mul(c).Div(c).Mul(x)
		}, []float64{inf}},
		{"gradient of a constant", floats(kiln.Float32, 1, 2, 3), func(x tensor) tensor {
			c := x.Graph().Const(kiln.NewArray([]float32{2}))
			return kiln.Grad(x.Mul(c).Sum(), c)[0]
		}, []float64{6}},
		{"gradient of a view that changes nothing", floats(kiln.Float32, 1, 2), func(x tensor) tensor {
			whole := x.Slice(0, 0, 2)
			return kiln.Grad(whole.Add(x.Mul(10)).Sum(), whole)[0]
		}, []float64{1, 1}},
	} {
		t.Run(c.name, func(t *testing.T) {
			et.Each(t, func(t *testing.T, eng *kiln.Engine) {
				step := func(_ *kiln.Graph, in ...tensor) tensors { return tensors{c.f(in[0])} }
				same(t, "the result", et.Run(t, eng, step, arrays{c.x})[0], c.want...)
				same(t, "the plain result", et.Run(t, eng, step, arrays{c.x}, kiln.Plain())[0], c.want...)
			})
		})
	}
}

// Ops that keep finite values finite, and whose results need rounding.
var inexact = []func(x, y tensor) tensor{
	func(x, _ tensor) tensor { return x.Mul(0.1) },
	func(x, y tensor) tensor { return x.Mul(0.3).Add(y.Mul(0.7)) },
	func(x, y tensor) tensor { return x.Mul(y.Tanh()) },
	func(x, y tensor) tensor { return x.Div(y.Sigmoid().Add(1)) },
	func(x, _ tensor) tensor { return x.Abs().Sqrt().Square() },
	func(x, _ tensor) tensor { return x.Sub(x.Mean(-1).Unsqueeze(-1)).Mul(0.5) },
	func(x, y tensor) tensor { return x.Maximum(y.Mul(0.9)) },
	func(x, _ tensor) tensor { return x.Cast(kiln.BFloat16).Mul(0.7).Cast(x.DType()) },
	func(x, _ tensor) tensor { return nn.GELU.Forward(x) },
	func(x, _ tensor) tensor { return x.Flip(1).Mul(0.6) },
	func(x, y tensor) tensor {
		return x.MatMul(y.Slice(1, 0, 1).Tanh().T().MatMul(y.Tanh()).T().Broadcast(x.Dim(1), 1)).Mul(1e-7).Add(x)
	},
}

// A value is one number to all of its readers, whatever its type and scale and however the kernels are cut.
func TestExactInvariants(t *testing.T) {
	t.Parallel()
	et.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		t.Parallel()
		rapid.Check(t, func(t *rapid.T) {
			d := rapid.SampledFrom(floatTypes).Draw(t, "type")
			scale := math.Pow(10, float64(rapid.IntRange(0, 11).Draw(t, "digits")))
			ops := rapid.SliceOfN(rapid.IntRange(0, len(inexact)-1), 1, 4).Draw(t, "ops")
			if d == kiln.Float16 {
				scale, ops = min(scale, 1e3), slices.DeleteFunc(ops, func(op int) bool { return op == len(inexact)-1 })
			}
			shape := rapid.SampledFrom([][]int{{2, 3}, {5, 40}, {70, 300}, {2, 70000}}).Draw(t, "shape")
			precision := rapid.SampledFrom([]kiln.Precision{kiln.FP32, kiln.BF16}).Draw(t, "precision")
			out := et.Run(t, eng, func(_ *kiln.Graph, in ...tensor) tensors {
				y, other := in[0].Mul(scale).Cast(d), in[1].Mul(scale).Cast(d)
				for _, op := range ops {
					y = inexact[op](y, other)
				}
				top, bottom := y.Max(1).Unsqueeze(1), y.Min(0)
				share := kiln.Grad(top.Sum(), y)[0].Cast(kiln.Float32)
				return tensors{
					y.Equal(top).Max(1).Min(),
					y.Sub(bottom).GreaterEqual(0).Min(),
					y.Sub(bottom).Min(0).Equal(0).Min(),
					y.Sub(y).Equal(0).Min(),
					y.Gather(1, y.ArgMax(1).Unsqueeze(1)).Equal(top).Min(),
					share.Sum(1).Sub(1).Abs().Less(0.02).Min(),
					y.Softmax(1).IsNaN().Not().Min(),
				}
			}, arrays{et.Random(1, shape...), et.Random(2, shape...)}, kiln.WithPrecision(precision))
			for i, holds := range out {
				same(t, fmt.Sprint("invariant ", i), holds, 1)
			}
		})
	})
}

// Under the bf16 precision a maximum that feeds a product is rounded, and its inputs may not be.
func TestGradientOfARoundedMaximum(t *testing.T) {
	f := formula(func(in ...tensor) tensors {
		return tensors{in[0].MatMul(in[1]).Add(in[2]).Maximum(-100).MatMul(in[1])}
	})
	in := arrays{et.Random(1, 8, 16), et.Random(2, 16, 16), et.Random(3, 16)}
	conform(t, "bf16", f.gradients, 3*et.TolBF16, in, kiln.WithPrecision(kiln.BF16))
}

func TestARefusedBatchChangesNoByte(t *testing.T) {
	t.Parallel()
	optimizers := []func(*kiln.VarSet) *optim.Optimizer{
		func(v *kiln.VarSet) *optim.Optimizer { return optim.NewSGD(v, 0.1) },
		func(v *kiln.VarSet) *optim.Optimizer { return optim.NewSGD(v, 0.1, optim.Momentum(0.9)) },
		func(v *kiln.VarSet) *optim.Optimizer { return optim.NewSGD(v, 0.1, optim.Accumulate(2)) },
		func(v *kiln.VarSet) *optim.Optimizer { return optim.NewAdamW(v, 0.1) },
	}
	et.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		t.Parallel()
		rapid.Check(t, func(t *rapid.T) {
			rows := rapid.SampledFrom([]int{1, 40}).Draw(t, "rows")
			width := rapid.SampledFrom([]int{2, 64}).Draw(t, "width")
			model := nn.Sequential{nn.NewLinear(width, 32), nn.Sigmoid, nn.NewLinear(32, 32), nn.NewLinear(32, 8)}
			opt := optimizers[rapid.IntRange(0, len(optimizers)-1).Draw(t, "optimizer")](kiln.Vars(model))
			p := eng.Compile(func(_ *kiln.Graph, in ...tensor) tensors {
				opt.Minimize(nn.CrossEntropy(model.Forward(in[0]), in[1]))
				return nil
			}, kiln.Training(),
				kiln.WithPrecision(rapid.SampledFrom([]kiln.Precision{kiln.FP32, kiln.BF16}).Draw(t, "precision")))
			defer p.Close()
			saved := func() []byte {
				var file bytes.Buffer
				if err := eng.Save(&file, kiln.Vars([]any{model, opt.State()})); err != nil {
					t.Fatalf("%v", err)
				}
				return file.Bytes()
			}
			x, labels := et.Random(1, rows, width), make([]int32, rows)
			et.Call(t, p, x, kiln.NewArray(labels))
			before := saved()
			values, _ := kiln.Data[float32](x)
			values[0] = float32(rapid.SampledFrom([]float64{math.Inf(1), math.NaN(), 1e38, 1}).Draw(t, "value"))
			labels[rows-1] = 8
			_, err := p.Run(context.Background(), x, kiln.NewArray(labels))
			if _, refused := errors.AsType[*kiln.DataError](errors.Join(err,
				eng.Wait(context.Background()))); !refused {
				t.Fatalf("the batch was taken: %v", err)
			}
			if !bytes.Equal(saved(), before) {
				t.Fatalf("the variables changed")
			}
		})
	})
}

func TestTopKIsTheStartOfASort(t *testing.T) {
	t.Parallel()
	et.Each(t, func(t *testing.T, eng *kiln.Engine) {
		for _, c := range []struct {
			d              kiln.DType
			rows, n, k, of int
		}{
			{kiln.Float32, 1, 50000, 5, 1 << 20}, {kiln.Float32, 3, 5001, 40, 50}, {kiln.BFloat16, 2, 4099, 1, 1000},
			{kiln.Int32, 2, 3000, 7, 3}, {kiln.Bool, 2, 3001, 9, 2}, {kiln.Float32, 2, 100, 3, 10},
			{kiln.Float32, 2, 9, 0, 10},
		} {
			r, values := rand.New(rand.NewPCG(1, 2)), make([]float64, c.rows*c.n)
			for i := range values {
				values[i] = float64(r.IntN(c.of) * min(r.IntN(c.n/4)+c.of/3, 1)) // with ties
				if c.d == kiln.Bool {
					values[i] = float64(1 - min(r.IntN(1000), 1))
				}
			}
			if c.d.IsFloat() {
				values[c.n/2], values[c.n-1], values[0] = math.NaN(), math.Inf(1), math.Inf(-1)
			}
			x := kiln.NewArray(values, c.rows, c.n).Cast(c.d)
			var want []float64
			for row := range slices.Chunk(et.Floats(t, x), c.n) {
				order := make([]float64, c.n)
				for i := range order {
					order[i] = float64(i)
				}
				slices.SortStableFunc(order, func(i, j float64) int { // which puts NaN first
					return slices.Compare([]float64{-row[int(i)]}, []float64{-row[int(j)]})
				})
				want = append(want, order[:c.k]...)
			}
			out := et.Run(t, eng, func(_ *kiln.Graph, in ...tensor) tensors {
				_, positions := in[0].TopK(1, c.k)
				return tensors{positions}
			}, arrays{x})
			same(t, fmt.Sprint(c), out[0], want...)
		}
	})
}
