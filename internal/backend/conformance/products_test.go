package conformance

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/backend/gpu"
	"github.com/kiln/kiln/internal/nv/kcache"
	"github.com/kiln/kiln/internal/nv/sim"
	et "github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
)

// epilogues follow a product y [M, N]. They get another such matrix, and a row.
var epilogues = map[string]func(y, other, row tensor) tensors{
	"none":          func(y, _, _ tensor) tensors { return tensors{y} },
	"bias and GELU": func(y, _, row tensor) tensors { return tensors{y.Add(row), nn.GELU.Forward(y.Add(row))} },
	"a gate and its column sums": func(y, other, _ tensor) tensors {
		z := y.Mul(other.Sigmoid())
		return tensors{z, z.Cast(kiln.Float32).Mean(0).Mul(4), z.Max(0)}
	},
	"row sums": func(y, other, row tensor) tensors {
		z := y.Mul(other).Add(row).Cast(kiln.Float32)
		return tensors{z.Tanh(), z.Mean(1).Mul(4), z.Max(1)}
	},
	"a total": func(y, _, _ tensor) tensors { return tensors{y.Cast(kiln.Float32).Square().Mean().Sqrt()} },
	"distances from the first row": func(y, _, _ tensor) tensors {
		return tensors{y, y.Cast(kiln.Float32).Sub(y.Slice(0, 0, 1)).Square().Mean(0)}
	},
	"rotation": func(y, _, _ tensor) tensors {
		return tensors{nn.Rotate(y.Reshape(2, y.Dim(0)/2, -1, 16).Transpose(1, 2), 100).Transpose(1, 2)}
	},
	"dropout": func(y, other, _ tensor) tensors {
		return tensors{kiln.Where(y.Graph().Uniform(y.Shape()...).Less(0.5), y, other)}
	},
}

// tiledProducts calls f with each way that the operands can lie, on whole and ragged tiles of every size.
func tiledProducts(f func(name string, step kiln.Step, inputs func() arrays)) {
	i := 0
	for _, size := range [][3]int{
		{256, 256, 256}, {200, 208, 520}, {1096, 1104, 72}, {40, 1040, 1000}, {3600, 3600, 136},
		{2900, 3088, 776}, // whose epilogues hide behind the multiplying
		{17100, 208, 72},  // whose blocks keep to their columns
	} {
		for _, name := range slices.Sorted(maps.Keys(epilogues)) {
			m, n, k := size[0], size[1], size[2]
			turnA, turnB, d := i%2 == 1, i/2%2 == 1, []kiln.DType{kiln.BFloat16, kiln.BFloat16, kiln.Float16}[i/4%3]
			operand := func(seed, rows, columns int, turned bool) *kiln.Array {
				if turned {
					rows, columns = columns, rows
				}
				values, _ := kiln.Data[float32](et.Random(seed, rows, columns))
				root := float32(math.Pow(float64(k), 0.25))
				for j := range values {
					values[j] /= root
				}
				return kiln.NewArray(values, rows, columns).Cast(d)
			}
			f(fmt.Sprintf("%v %v %s, turned %v and %v", d, size, name, turnA, turnB),
				func(_ *kiln.Graph, in ...tensor) tensors {
					a, b := in[0], in[1]
					if turnA {
						a = a.T()
					}
					if turnB {
						b = b.T()
					}
					return epilogues[name](a.MatMul(b), in[2], in[3])
				}, func() arrays {
					return arrays{
						operand(1, m, k, turnA), operand(2, k, n, turnB), et.Random(3, m, n).Cast(d),
						et.Random(4, n).Cast(d),
					}
				})
			i++
		}
		i++
	}
}

// onEveryTile runs a body for each candidate of one of the tiled implementations, with no tuner to prefer another.
func onEveryTile(t *testing.T, implementation string, body func(t *testing.T)) {
	needWGMMA(t)
	t.Setenv(kcache.DirVar, t.TempDir())
	for choice := range map[string]int{"tiled": 3, "tiled convolution": 2}[implementation] {
		t.Run(fmt.Sprint("tile ", choice), func(t *testing.T) {
			t.Cleanup(gpu.Prefer(implementation, choice))
			body(t)
		})
	}
}

func TestTiledProducts(t *testing.T) {
	onEveryTile(t, "tiled", func(t *testing.T) {
		tiledProducts(func(name string, step kiln.Step, inputs func() arrays) {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				in := inputs()
				want := et.Run(t, et.Open(t, "cpu"), step, in)
				compare(t, et.Run(t, et.Open(t, "cuda"), step, in), want, et.TolBF16)
			})
		})
	})
}

// Training has products with a bias, with float32 results, and with the update as their epilogue.
func TestTrainingOnTiledProducts(t *testing.T) {
	onEveryTile(t, "tiled", func(t *testing.T) {
		for _, open := range []func(*kiln.VarSet) *optim.Optimizer{
			func(v *kiln.VarSet) *optim.Optimizer { return optim.NewSGD(v, 0.5, optim.Momentum(0.9)) },
			func(v *kiln.VarSet) *optim.Optimizer { return optim.NewSGD(v, 0.5, optim.ClipNorm(0.1)) },
		} {
			model := nn.Sequential{nn.NewLinear(200, 1104), nn.NewLinear(1104, 1096), nn.GELU, nn.NewLinear(1096, 72)}
			opt, in := open(kiln.Vars(model)), arrays{et.Random(1, 328, 200), et.Indexes(2, 72, 328)}
			var losses [2]arrays
			for i, device := range []string{"cuda", "cpu"} {
				p := et.Open(t, device).Compile(func(_ *kiln.Graph, in ...tensor) tensors {
					loss := nn.CrossEntropy(model.Forward(in[0]), in[1])
					opt.Minimize(loss)
					return tensors{loss}
				}, kiln.Training(), kiln.WithPrecision(kiln.BF16))
				for range 6 {
					losses[i] = append(losses[i], et.Call(t, p, in...)[0])
				}
			}
			compare(t, losses[0], losses[1], et.TolTF32)
		}
	})
}

// A few rows go through a norm, three weights at once, a gate, and one more weight.
func TestProductsOfFewRows(t *testing.T) {
	t.Parallel()
	for _, size := range [][3]int{{1, 2048, 4104}, {3, 72, 200}, {4, 904, 24}} {
		for _, d := range []kiln.DType{kiln.BFloat16, kiln.Float16, kiln.Float32} {
			rows, width, inner := size[0], size[1], size[2]
			if sim.Active() && (width > 1000 || d != kiln.BFloat16) {
				continue
			}
			weight := func(out, in int) *kiln.Var {
				return kiln.NewParam(d, kiln.Normal(0, 1/math.Sqrt(float64(in))), out, in)
			}
			gate, up, other, down := weight(inner, width), weight(inner, width), weight(5, width), weight(width, inner)
			conform(t, fmt.Sprint(d, size), func(in ...tensor) tensors {
				sum := in[0].Add(in[1])
				x := sum.Mul(sum.Square().Mean(1).Unsqueeze(1).Rsqrt())
				hidden := nn.SiLU.Forward(nn.Affine(x, gate, nil)).Mul(nn.Affine(x, up, nil))
				return tensors{nn.Affine(hidden, down, nil).Add(sum), nn.Affine(x, other, nil)}
			}, et.TolBF16, arrays{et.Random(1, rows, width).Cast(d), et.Random(2, rows, width).Cast(d)},
				kiln.WithPrecision(kiln.BF16))
		}
	}
}

// A 16-bit right operand beside a left one of either width, with the gradients of both.
func TestProductsWithHalfWeights(t *testing.T) {
	t.Parallel()
	for _, d := range []kiln.DType{kiln.BFloat16, kiln.Float16} {
		f := formula(func(in ...tensor) tensors {
			x, w := in[0], in[1]
			batched := x.Reshape(2, -1, 32).MatMul(w.Reshape(-1, 2, 32).Permute(1, 2, 0))
			return tensors{x.MatMul(w.T()), x.MatMul(w.Slice(0, 3, 67)).Tanh(), batched, x.Cast(d).MatMul(w.T())}
		})
		for _, rows := range []int{1, 20} {
			in := arrays{et.Random(1, rows, 64), et.Random(2, 70, 64).Cast(d)}
			conform(t, fmt.Sprint(d, rows), func(in ...tensor) tensors { return f(in...)[:3] }, et.TolF32, in)
			conform(t, fmt.Sprint(d, rows, "gradients"), f.withGradients, et.TolBF16, in)
		}
	}
}

func TestHalfWeightsAreNeverWidenedWhole(t *testing.T) {
	t.Parallel()
	const side = 1024
	for _, d := range []kiln.DType{kiln.BFloat16, kiln.Float16} {
		for _, precision := range []kiln.Precision{kiln.FP32, kiln.BF16} {
			for _, input := range []kiln.DType{kiln.Float32, d} {
				eng, w := et.Open(t, "cpu"), kiln.NewParam(d, kiln.Constant(1), side, side)
				et.Run(t, eng, func(g *kiln.Graph, in ...tensor) tensors {
					return tensors{in[0].MatMul(g.Read(w).T()).MatMul(w)}
				}, arrays{et.Random(1, 2, side).Cast(input)}, kiln.WithPrecision(precision))
				most := int64(2 * side * side * 9 / 8)
				if d == kiln.Float16 && precision == kiln.BF16 && input == kiln.Float32 {
					most *= 2 // for the weight rounded to bfloat16
				}
				if _, peak := eng.Memory(); peak > most {
					t.Errorf("%v times %v in %v took %d bytes, want at most %d", input, d, precision, peak, most)
				}
			}
		}
	}
}

// In inference a GPU makes one product of these, and of their biases.
func TestProductsOfTheSameRows(t *testing.T) {
	t.Parallel()
	layers := []*nn.Linear{
		nn.NewLinear(16, 8), nn.NewLinear(16, 24), nn.NewLinear(16, 3),
		nn.NewLinear(16, 5, nn.NoBias()), nn.NewLinear(16, 8, nn.NoBias()), nn.NewLinear(16, 1, nn.NoBias()),
	}
	step := func(_ *kiln.Graph, in ...tensor) (out tensors) {
		for _, l := range layers {
			out = append(out, l.Forward(in[0]))
		}
		return out
	}
	in := arrays{et.Random(1, 4, 70, 16)}
	want := et.Run(t, et.Open(t, "ref"), step, in)
	et.Each(t, func(t *testing.T, eng *kiln.Engine) {
		var dump strings.Builder
		compare(t, et.Run(t, eng, step, in, kiln.Dump(&dump)), want, et.TolF32)
		if stacked := strings.Contains(dump.String(), "[280 35]"); stacked != (eng.GPU() != nil) {
			t.Errorf("stacked is %v:\n%s", stacked, &dump)
		}
	})
}

// An adapter joins its layer's product, and the gradients of their input become one product too.
func TestSumsOfProducts(t *testing.T) {
	onEveryTile(t, "tiled", func(t *testing.T) {
		f := formula(func(in ...tensor) tensors {
			x, scale := in[0], 1/math.Sqrt(1000)
			adapter := x.MatMul(in[2].Mul(scale).T()).MatMul(in[3].Mul(0.1).T()).Mul(1.5)
			y := x.MatMul(in[1].Mul(scale).T()).Add(in[4]).Add(adapter)
			return tensors{y.Tanh().Mul(x.MatMul(in[5].Mul(scale).T()))}
		})
		in := arrays{
			et.Random(1, 3, 370, 1000), et.Random(2, 1096, 1000), et.Random(3, 16, 1000), et.Random(4, 1096, 16),
			et.Random(5, 1096), et.Random(6, 1096, 1000),
		}
		step := formula(f.withGradients).step
		var dump strings.Builder
		got := et.Run(t, et.Open(t, "cuda"), step, in, kiln.WithPrecision(kiln.BF16), kiln.Dump(&dump))
		compareInNorm(t, got, et.Run(t, et.Open(t, "cpu"), step, in), 0.01)
		if strings.Contains(dump.String(), "wgmma") && !strings.Contains(dump.String(), "left2") {
			t.Errorf("no kernel adds three products:\n%s", &dump)
		}
	})
}

// A weight's gradient in tf32 may be made from a transposed copy of whichever operand is smaller.
func TestProductsOfTransposedCopies(t *testing.T) {
	needWGMMA(t)
	t.Cleanup(gpu.Prefer("transposed", 0))
	layer := nn.NewLinear(1100, 1500)
	opt, in := optim.NewSGD(kiln.Vars(layer), 0.5, optim.Momentum(0.9)), arrays{et.Random(1, 2057, 1100)}
	step := func(_ *kiln.Graph, in ...tensor) tensors {
		y := layer.Forward(in[0])
		opt.Minimize(y.Square().Mean(0).Sum().Mul(0.1))
		return tensors{y, in[0].Slice(1, 4, 1097).T().MatMul(y)}
	}
	var dump strings.Builder
	got := et.Open(t, "cuda").Compile(step, kiln.Training(), kiln.WithPrecision(kiln.TF32), kiln.Dump(&dump))
	want := et.Open(t, "cpu").Compile(step, kiln.Training())
	for range 3 {
		compareInNorm(t, et.Call(t, got, in...), et.Call(t, want, in...), 0.003)
	}
	if strings.Count(dump.String(), "tile[64][65]") != 2 {
		t.Errorf("the two products have not one copy each:\n%s", &dump)
	}
}
