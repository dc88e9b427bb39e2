package conformance

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	et "github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

var (
	floatTypes = []kiln.DType{kiln.Float16, kiln.BFloat16, kiln.Float32, kiln.Float64}
	otherTypes = []kiln.DType{kiln.Bool, kiln.Uint8, kiln.Int32, kiln.Int64}
	codeTypes  = []kiln.DType{kiln.Int4, kiln.Uint4, kiln.Int8, kiln.Int16, kiln.Uint16}
	tolerances = map[kiln.DType]float64{
		kiln.Float16: et.TolTF32, kiln.BFloat16: et.TolBF16, kiln.Float32: et.TolF32, kiln.Float64: et.TolF64,
	}
)

func unaries(x, positive tensor) tensors {
	return tensors{
		x.Neg(), x.Abs(), x.Sign(), x.Square(), x.Exp(), x.Expm1(), x.Tanh(), x.Sigmoid(), x.Erf(), x.Sin(), x.Cos(),
		x.Floor(), x.Ceil(), x.Round(), positive.Log(), positive.Log1p(), positive.Sqrt(), positive.Rsqrt(),
		positive.Reciprocal(),
	}
}

func binaries(x, y tensor) tensors {
	return tensors{
		x.Add(y), x.Sub(y), x.Mul(y), x.Div(y), x.Rem(y), x.Maximum(y), x.Minimum(y), kiln.Where(x.Less(y), x, y),
		x.Equal(y), x.NotEqual(y), x.LessEqual(y), x.Greater(y), x.GreaterEqual(y), x.And(y), x.Or(y), x.Not(),
		x.Neg(), x.Abs(),
	}
}

func TestElementwise(t *testing.T) {
	for _, d := range floatTypes {
		conform(t, d.String(), func(in ...tensor) tensors {
			positive := in[0].Abs().Add(0.25)
			return append(append(unaries(in[0], positive), positive.Pow(in[1])), binaries(in[0], in[1])...)
		}, tolerances[d], arrays{et.Random(1, 5, 24).Cast(d), et.Random(2, 24).Cast(d)})
	}
	edges := []int64{0, 1, -1, 2, -7, 200, 255, math.MaxInt32, math.MinInt32, math.MaxInt64, math.MinInt64}
	for _, d := range slices.Concat(otherTypes[1:], codeTypes) {
		conform(t, d.String(), func(in ...tensor) tensors { return binaries(in[0], in[1]) }, 0,
			arrays{kiln.NewArray(edges, len(edges), 1).Cast(d), kiln.NewArray(edges).Cast(d)})
	}
	inf := float32(math.Inf(1))
	special := []float32{0, 1, -1, 0.5, 1.5, -2.5, 1e-20, 88, -88, 200, -200, inf, -inf, inf - inf}
	conform(t, "special values", func(in ...tensor) tensors {
		return append(unaries(in[0], in[0]), binaries(in[0], in[1])[:3]...)
	},
		et.TolF32, arrays{kiln.NewArray(special), kiln.NewArray(special, len(special), 1)})
	conform(t, "NaN passes through extremes", func(in ...tensor) tensors {
		return tensors{
			in[0].Maximum(in[1]), in[0].Minimum(in[1]), in[0].Max(), in[0].Min(), in[0].ArgMax(0), in[0].Clamp(0, 1),
		}
	}, 0, arrays{kiln.NewArray(special), kiln.NewArray(special, len(special), 1)})
}

func TestCast(t *testing.T) {
	values := kiln.NewArray([]float64{
		0, 1, -1, 0.75, -0.75, 1.00390625, 255, 256, 300, 65519, 1e10, -1e10, 1e30, 6e-8, math.Inf(1), math.NaN(),
	})
	all := slices.Concat(otherTypes, codeTypes, floatTypes)
	for _, from := range all {
		conform(t, from.String(), func(in ...tensor) (out tensors) {
			for _, to := range all {
				out = append(out, in[0].Cast(to), in[0].Cast(to).Cast(kiln.Float64))
			}
			return out
		}, 0, arrays{values.Cast(from)})
	}
}

func TestReductions(t *testing.T) {
	cases := []struct{ shape, axes []int }{
		{[]int{3, 1}, []int{1}}, {[]int{5, 2}, []int{1}}, {[]int{9, 10}, []int{1}}, {[]int{3, 31}, []int{1}},
		{[]int{300, 32}, []int{1}}, {[]int{3, 33}, []int{1}}, {[]int{7, 1000}, []int{1}}, {[]int{2, 4097}, []int{1}},
		{[]int{2, 20000}, []int{1}}, {[]int{70001}, []int{0}}, {[]int{33, 3}, []int{0}}, {[]int{8, 260}, []int{0}},
		{[]int{256, 520}, []int{0}}, {[]int{9000, 8}, []int{0}}, {[]int{70000, 2}, []int{0}},
		{[]int{40, 3000}, []int{0}},
		{[]int{6, 5, 36}, []int{0, 2}}, {[]int{4, 50, 12}, []int{1}}, {[]int{3, 7, 5, 6}, []int{1, 3}},
		{[]int{0, 4}, []int{0}},
	}
	for _, c := range cases {
		conform(t, fmt.Sprint(c.shape, c.axes), formula(func(in ...tensor) tensors {
			x := in[0]
			out := tensors{
				x.Mul(0.01).Sum(c.axes...), x.Max(c.axes...), x.Greater(0).Sum(c.axes...), x.Less(2).Min(c.axes...),
			}
			if x.Size() == 0 {
				return out
			}
			axis := c.axes[0]
			return append(out, x.Variance(c.axes...), x.ArgMin(axis), x.Softmax(axis), x.LogSoftmax(axis).Mul(0.01),
				x.LogSumExp(c.axes...))
		}).withGradients, et.TolF32, arrays{et.Random(3, c.shape...)})
	}
	for _, d := range floatTypes {
		conform(t, d.String(), func(in ...tensor) tensors {
			return tensors{in[0].Sum(0), in[0].Mean(1), in[0].Min(1), in[0].Softmax(1), in[0].Slice(1, 0, 5).Prod(1)}
		}, tolerances[d], arrays{et.Random(4, 40, 48).Cast(d)})
	}
}

var views = map[string]func(x tensor) tensor{ // of [4, 6, 8]
	"transposed": func(x tensor) tensor { return x.Permute(2, 0, 1) },
	"sliced":     func(x tensor) tensor { return x.Slice(1, 1, 4).Slice(2, 3, 8).At(0, -1) },
	"strided":    func(x tensor) tensor { return x.Stride(2, 3).Flip(1).Stride(1, 2) },
	"broadcast":  func(x tensor) tensor { return x.Slice(1, 2, 3).Broadcast(2, 4, 5, 8) },
	"reshaped crosswise": func(x tensor) tensor {
		return x.Transpose(0, 1).Reshape(16, 12).Add(x.At(0, 0).Reshape(4, 12).At(0, 1))
	},
	"reshaped unevenly": func(x tensor) tensor { return x.Slice(2, 1, 6).Exp().Reshape(10, 12).T().Reshape(3, 40) },
	"padded":            func(x tensor) tensor { return x.Pad(1, 2, 1, -3).Exp().Pad(2, -2, 3, 0).Pad(0, 1, 0, 2) },
	"padded reshape":    func(x tensor) tensor { return x.T().Reshape(4, 48).Pad(1, 5, 3, 1) },
	"windows":           func(x tensor) tensor { return x.Pad(1, 1, 1, 0).Window(1, 3, 2).Window(2, 2, 3) },
	"pooled":            func(x tensor) tensor { return x.Window(1, 3, 1).Window(0, 2, 2).Max(3, 4) },
	"joined": func(x tensor) tensor {
		return kiln.Concat(1, x.Tanh(), x.Slice(1, 0, 0), x.Slice(1, 2, 5), x)
	},
	"stacked": func(x tensor) tensor { return kiln.Stack(-1, x.Split(1, 3)...) },
}

func TestViews(t *testing.T) {
	for name, view := range views {
		conform(t, name, formula(func(in ...tensor) tensors {
			return tensors{view(in[0]), view(in[0].Sin()).Square().Sum(0)}
		}).withGradients, et.TolF32, arrays{et.Random(5, 4, 6, 8)})
	}
}

func TestIndexing(t *testing.T) {
	for _, width := range []int{1, 7, 64} {
		for _, tuning := range []kiln.Tuning{kiln.Measured, kiln.Deterministic} {
			conform(t, fmt.Sprint(width, tuning), formula(func(in ...tensor) tensors {
				table, rows, each, source := in[0], in[1], in[2], in[3]
				distinct := table.Graph().Arange(kiln.Int64, 3).Mul(2).Add(rows.At(0, 0).At(0, 0).Rem(2))
				return tensors{
					table.Take(0, rows), table.T().Take(1, rows), table.Exp().Gather(0, each),
					table.Gather(0, each.Slice(0, 0, 1)),
					table.ScatterAdd(0, each, source), table.Put(0, distinct, source.Slice(0, 0, 3)),
					table.Scatter(0, each.Slice(0, 0, 1), 5),
					each.ScatterAdd(0, each, 1),
				}
			}).withGradients, et.TolF32, arrays{
				et.Random(6, 9, width), et.Indexes(7, 9, 5, 60), et.Indexes(8, 9, 12, width), et.Random(9, 12, width),
			}, tuning)
		}
	}
}

func TestMatMul(t *testing.T) {
	shapes := [][2][]int{
		{{1, 1}, {1, 1}}, {{5}, {5}}, {{7, 5}, {5}}, {{5}, {2, 5, 3}}, {{33, 17}, {17, 9}}, {{64, 96}, {96, 200}},
		{{2, 3, 4, 5}, {5, 6}}, {{2, 1, 4, 8}, {3, 8, 16}}, {{4, 0}, {0, 3}}, {{4, 8}, {3, 8, 2}},
	}
	product := formula(func(in ...tensor) tensors { return tensors{in[0].MatMul(in[1]).Mul(0.1)} })
	for _, s := range shapes {
		conform(t, fmt.Sprint(s), product.withGradients, et.TolF32,
			arrays{et.Random(1, s[0]...), et.Random(2, s[1]...)})
	}
	in := arrays{et.Random(1, 40, 24), et.Random(2, 24, 56)}
	conform(t, "tf32", product.withGradients, et.TolTF32, in, kiln.WithPrecision(kiln.TF32))
	conform(t, "bf16 precision", product.withGradients, et.TolBF16, in, kiln.WithPrecision(kiln.BF16))
	for _, d := range floatTypes {
		conform(t, d.String(), product.withGradients, tolerances[d], arrays{in[0].Cast(d), in[1].Cast(d)})
	}
	conform(t, "integers", func(in ...tensor) tensors { return tensors{in[0].MatMul(in[1])} }, 0,
		arrays{et.Indexes(1, 9, 3, 40), et.Indexes(2, 9, 40, 5)})
	conform(t, "views as operands", formula(func(in ...tensor) tensors {
		a, b := in[0], in[1]
		return tensors{
			b.T().MatMul(a.T()), a.Slice(1, 1, 20).MatMul(b.Slice(0, 3, 22).Stride(1, 2)),
			a.Flip(0).MatMul(b.Slice(0, 0, 1).Broadcast(24, 56)),
			a.Reshape(4, 10, 3, 8).Transpose(1, 2).MatMul(b.Reshape(3, 8, 56)).Transpose(1, 2).Flatten(2, 3),
		}
	}).withGradients, et.TolF32, in)
}

// Every back end draws the same numbers, whatever the shape lets a kernel do.
func TestRandom(t *testing.T) {
	step := func(g *kiln.Graph, _ ...tensor) tensors {
		u, n := g.Uniform(300, 64), g.Normal(5, 7)
		return tensors{u, u.T().Slice(1, 1, 8), n, n.Sum(1), g.Uniform()}
	}
	reference := et.Open(t, "ref").Compile(step)
	want := []arrays{et.Call(t, reference), et.Call(t, reference), et.Call(t, reference)}
	if et.Floats(t, want[0][4])[0] == et.Floats(t, want[1][4])[0] {
		t.Fatal("two runs drew the same number")
	}
	et.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		p := eng.Compile(step)
		for _, run := range want {
			compare(t, et.Call(t, p), run, et.TolF32)
		}
	})
	moments := et.Run(t, et.Open(t, "cpu"), func(g *kiln.Graph, _ ...tensor) tensors {
		u, n := g.Uniform(1<<18), g.Normal(1<<18)
		return tensors{kiln.Stack(0, u.Mean(), u.Variance(), n.Mean(), n.Variance(), n.Mul(u).Mean())}
	}, nil)
	et.Near(t, "moments", moments[0], kiln.NewArray([]float32{0.5, 1.0 / 12, 0, 1, 0}), 0.01)
}

// A kernel this large keeps a layer's parameters in registers for several rows.
func TestLargeBroadcast(t *testing.T) {
	for _, width := range []int{24, 2200} {
		conform(t, fmt.Sprint(width), func(in ...tensor) tensors { return tensors{in[0].Add(in[1])} }, et.TolF32,
			arrays{et.Random(1, 1<<21/width+3, width), et.Random(2, width)})
	}
}

// A GPU pads these. The CPU stands in for the reference, which would take too long.
func TestLargeProductsOfOddSizes(t *testing.T) {
	f := formula(func(in ...tensor) tensors { return tensors{nn.Affine(in[0].Mul(0.1), in[1], nil).Tanh().Mul(0.1)} }).
		withGradients
	in := arrays{et.Random(1, 523, 501), et.Random(2, 515, 501)}
	gpu := et.Open(t, "cuda")
	for precision, tolerance := range map[kiln.Precision]float64{kiln.FP32: et.TolF32, kiln.BF16: et.TolBF16} {
		run := func(eng *kiln.Engine) arrays {
			return et.Run(t, eng, formula(f).step, in, kiln.WithPrecision(precision), kiln.Heuristic)
		}
		compare(t, run(gpu), run(et.Open(t, "cpu")), tolerance)
	}
}
