package conformance

import (
	"fmt"
	"math"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/backend/gpu"
	"github.com/kiln/kiln/internal/nv/kcache"
	"github.com/kiln/kiln/internal/nv/sim"
	et "github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

// Long attention goes through blocks of queries, where each head alone is short enough not to.
func TestAttentionInBlocks(t *testing.T) {
	t.Parallel()
	const heads, length = 16, 1100
	attend := func(whole bool) formula {
		return func(in ...tensor) tensors {
			mask := in[0].Graph().Arange(kiln.Int32, length).Unsqueeze(1).
				Add(in[0].Graph().Arange(kiln.Int32, length)).Rem(5).Greater(0)
			if whole {
				return tensors{nn.Attention(in[0], in[1], in[2], nn.Causal(), nn.Mask(mask))}
			}
			var parts tensors
			for i, q := range in[0].Split(0, 2) {
				parts = append(parts, nn.Attention(q, in[1].Slice(0, i, i+1), in[2].Slice(0, i, i+1),
					nn.Causal(), nn.Mask(mask)))
			}
			return tensors{kiln.Concat(0, parts...)}
		}
	}
	in := arrays{et.Random(1, heads, length, 4), et.Random(2, 2, length, 4), et.Random(3, 2, length, 4)}
	et.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		if eng.GPU() != nil && sim.Active() {
			t.Skip("it is too large for the simulator")
		}
		got := et.Run(t, eng, formula(attend(true).withGradients).step, in)
		compare(t, got, et.Run(t, eng, formula(attend(false).withGradients).step, in), et.TolF32)

		// With dropout the result is linear in the values, if the gradient draws the same mask.
		out := et.Run(t, eng, func(_ *kiln.Graph, in ...tensor) tensors {
			sum := weighted(tensors{nn.Attention(in[0], in[1], in[2], nn.DropoutRate(0.5))})
			return tensors{sum, kiln.Grad(sum, in[2])[0].Mul(in[2]).Sum()}
		}, in, kiln.Training())
		et.Near(t, "the gradient's sum", out[1], out[0], 1e-3)
	})
}

// A row that sees only padding has scores so far from 0 that their log-sum-exp is their maximum. With queries of 0,
// the same number added to all of them changes nothing, even by rounding.
func TestAttentionGradientUnderALargeMask(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		length int
		opts   []nn.Option
	}{
		"plain": {64, nil}, "causal": {64, []nn.Option{nn.Causal()}}, "a window": {2600, []nn.Option{nn.Window(9)}},
	} {
		in := arrays{et.Random(1, 1, 1, c.length, 16), et.Random(2, 1, 1, c.length, 16)}
		under := func(mask float64) kiln.Step {
			return func(g *kiln.Graph, in ...tensor) tensors {
				q, bias := g.Full(kiln.Float32, 0, in[0].Shape()...), g.Full(kiln.Float32, mask, c.length)
				y := nn.Attention(q, in[0], in[1], append(c.opts, nn.Mask(bias))...)
				return append(kiln.Grad(weighted(tensors{y}), q, in[1], bias), y)
			}
		}
		t.Run(name, func(t *testing.T) {
			et.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
				if c.length > 64 && eng.GPU() != nil && sim.Active() {
					t.Skip("it is too large for the simulator")
				}
				for precision, tol := range map[kiln.Precision]float64{kiln.FP32: et.TolF32, kiln.BF16: et.TolBF16} {
					want := et.Run(t, eng, under(0), in, kiln.WithPrecision(precision))
					for _, mask := range []float64{-1e6, -1e9, -1e30} {
						compare(t, et.Run(t, eng, under(mask), in, kiln.WithPrecision(precision)), want, tol)
					}
				}
			})
		})
	}
}

// The result is linear in the values, and their gradient in the result's, if all three drop the same weights.
func TestASecondDerivativeOfAttentionDropsTheSameWeights(t *testing.T) {
	t.Parallel()
	var in arrays
	for seed := range 4 {
		in = append(in, et.Random(seed, 2, 2, 32, 16))
	}
	et.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		out := et.Run(t, eng, func(_ *kiln.Graph, in ...tensor) tensors {
			y := nn.Attention(in[0], in[1], in[2], nn.DropoutRate(0.5))
			dv := kiln.Grad(y.Mul(in[3]).Sum(), in[2])[0]
			return tensors{y, kiln.Grad(dv.Mul(in[2].Detach()).Sum(), in[3])[0]}
		}, in, kiln.Training(), kiln.WithPrecision(kiln.BF16))
		et.Near(t, "the second derivative", out[1], out[0], et.TolBF16)
	})
}

// A bias has the gradient of a feature that is 1 in each query, and the bias in each key, under any dropout mask.
func TestGradientOfABiasInBlocks(t *testing.T) {
	t.Parallel()
	const heads, queries, keys, width = 12, 600, 2600, 8
	in := arrays{
		et.Random(1, heads, queries, width-1), et.Random(2, heads, keys, width), et.Random(3, heads, keys, width),
		et.Random(4, heads, 1, keys),
	}
	for _, window := range []int{0, 50} {
		et.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
			if eng.GPU() != nil && sim.Active() {
				t.Skip("it is too large for the simulator")
			}
			out := et.Run(t, eng, func(_ *kiln.Graph, in ...tensor) tensors {
				everyRow := in[3].Graph().Full(kiln.Float32, 0, queries, keys).Add(in[3])
				var got tensors
				for _, bias := range (tensors{in[3], everyRow}) {
					y := nn.Attention(in[0].Pad(2, 0, 1, 1), in[1], in[2],
						nn.Mask(bias), nn.Window(window), nn.Scale(1), nn.DropoutRate(0.5))
					grads := kiln.Grad(weighted(tensors{y}), in[1], in[3])
					got = append(got, grads[0].Slice(2, width-1, width).T(), grads[1])
				}
				return got
			}, in, kiln.Training(), kiln.WithPrecision(kiln.FP32))
			compare(t, arrays{out[1], out[3]}, arrays{out[0], out[2]}, et.TolF32)
		})
	}
}

// A few queries at a time attend to a cache: one's own, or places in one that is shared and holds NaN elsewhere.
func TestCachedAttention(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		d                                            kiln.DType
		batch, heads, groups, queries, length, width int
	}{
		{kiln.Float32, 2, 4, 2, 3, 12, 8}, {kiln.BFloat16, 1, 8, 2, 1, 300, 64}, {kiln.Float16, 3, 6, 2, 2, 130, 128},
		{kiln.BFloat16, 40, 14, 2, 1, 70, 64}, {kiln.BFloat16, 2, 3, 3, 1, 33, 32},
	} {
		tolerance := map[bool]float64{false: et.TolBF16 / 2, true: et.TolF32}[c.d == kiln.Float32]
		in := arrays{et.Random(1, c.batch, c.heads, c.length, c.width).Cast(c.d)}
		for seed := range 2 {
			in = append(in, et.Random(2+seed, c.batch, c.groups, c.length, c.width).Cast(c.d))
		}
		first := c.length - c.queries
		want := et.Run(t, et.Open(t, "cpu"), func(_ *kiln.Graph, in ...tensor) tensors {
			return tensors{nn.Attention(in[0], in[1], in[2], nn.Causal()).Slice(2, first, c.length)}
		}, in)
		for _, paged := range []bool{false, true} {
			t.Run(fmt.Sprint(c, paged), func(t *testing.T) {
				et.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
					capacity := 2*c.length + 1
					cache := nn.NewCache(c.d, c.batch, c.groups, capacity, c.width)
					if paged {
						spoilt := func() *kiln.Var {
							return kiln.NewBuffer(c.d, kiln.Constant(math.NaN()), 1, c.groups,
								c.batch*capacity, c.width)
						}
						cache = &nn.Cache{Keys: spoilt(), Values: spoilt()}
					}
					var got arrays
					for _, piece := range [][2]int{{0, first}, {first, c.length}} {
						got = et.Run(t, eng, func(g *kiln.Graph, in ...tensor) tensors {
							var places tensor
							if paged {
								places = g.Arange(kiln.Int32, c.batch*capacity).Flip(0).Reshape(capacity, c.batch).T()
							}
							part := func(i int) tensor { return in[i].Slice(2, piece[0], piece[1]) }
							return tensors{nn.Attention(part(0), part(1), part(2), nn.Causal(), nn.Cached(cache),
								nn.Offset(g.Full(kiln.Int32, float64(piece[0]), c.batch)), nn.Places(places))}
						}, in)
					}
					compare(t, got, want, tolerance)
				})
			})
		}
	}
}

func TestShortAttention(t *testing.T) {
	et.Open(t, "cuda")
	t.Setenv(kcache.DirVar, t.TempDir())
	t.Cleanup(gpu.Prefer("short attention", 0))
	for _, c := range []struct{ heads, groups, queries, keys, width int }{
		{3, 3, 128, 128, 32}, {4, 2, 37, 70, 64}, {2, 1, 9, 200, 128},
	} {
		f := formula(func(in ...tensor) tensors {
			g := in[0].Graph()
			lengths := g.Const(kiln.NewArray([]int32{int32(c.keys), 33, 0}, 3, 1, 1, 1))
			return tensors{
				nn.Attention(in[0], in[1], in[2], nn.Mask(g.Arange(kiln.Int32, c.keys).Less(lengths))),
				nn.Attention(in[0], in[1], in[2], nn.Mask(in[3].Detach())), nn.Attention(in[0], in[1], in[2]),
			}
		})
		in := arrays{
			et.Random(1, 3, c.heads, c.queries, c.width), et.Random(2, 3, c.groups, c.keys, c.width),
			et.Random(3, 3, c.groups, c.keys, c.width), et.Random(4, c.heads, c.queries, c.keys),
		}
		got := et.Run(t, et.Open(t, "cuda"), f.step, in, kiln.WithPrecision(kiln.BF16))
		compare(t, got, et.Run(t, et.Open(t, "cpu"), f.step, in), et.TolBF16)
		// The gradient reads the log-sum-exp.
		f = func(in ...tensor) tensors { return tensors{nn.Attention(in[0], in[1], in[2])} }
		got = et.Run(t, et.Open(t, "cuda"), formula(f.gradients).step, in[:3], kiln.WithPrecision(kiln.BF16))
		compare(t, got, et.Run(t, et.Open(t, "cpu"), formula(f.gradients).step, in[:3]), et.TolBF16)
	}
}

// Operands that are views, of mixed types, or under masks that repeat along any axis.
func TestAttentionOperands(t *testing.T) {
	t.Parallel()
	in := arrays{et.Random(1, 2, 19, 3, 4, 8), et.Random(2, 2, 4, 19, 19)}
	for name, f := range map[string]func(q, k, v, bias tensor) tensor{
		"one product's": func(q, k, v, bias tensor) tensor { return nn.Attention(q, k, v, nn.Mask(bias), nn.Causal()) },
		"flipped":       func(q, k, v, _ tensor) tensor { return nn.Attention(q.Flip(2), k.Flip(3), v.Flip(1)) },
		"16-bit keys": func(q, k, v, _ tensor) tensor {
			return nn.Attention(q, k.Cast(kiln.BFloat16), v.Cast(kiln.Float16))
		},
		"whole rows hidden": func(q, k, v, bias tensor) tensor {
			return nn.Attention(q, k, v, nn.Mask(bias.Slice(3, 0, 1).Greater(0)))
		},
		"a transposed bias": func(q, k, v, bias tensor) tensor {
			return nn.Attention(q, k, v, nn.Mask(bias.Slice(1, 1, 2).T()))
		},
	} {
		conform(t, name, formula(func(in ...tensor) tensors {
			part := func(i int) tensor { return in[0].Slice(2, i, i+1).Squeeze(2).Transpose(1, 2) }
			return tensors{f(part(0), part(1), part(2), in[1])}
		}), et.TolF32, in)
	}
}

// On the CPU a cached step makes no copy of a 16-bit cache, even for float32 queries.
func TestCachedAttentionCopiesNothing(t *testing.T) {
	t.Parallel()
	const capacity, width = 1 << 14, 64
	for _, d := range []kiln.DType{kiln.Float32, kiln.BFloat16} {
		eng, cache := et.Open(t, "cpu"), nn.NewCache(kiln.BFloat16, 1, 2, capacity, width)
		et.Run(t, eng, func(g *kiln.Graph, in ...tensor) tensors {
			return tensors{nn.Attention(in[0], in[0], in[0], nn.Cached(cache), nn.Offset(g.Full(kiln.Int32, 5)))}
		}, arrays{et.Random(1, 1, 2, 1, width).Cast(d)})
		const cacheBytes = 2 * 2 * capacity * width * 2
		if _, peak := eng.Memory(); peak > cacheBytes+cacheBytes/8 {
			t.Errorf("with %v queries, a cache of %d bytes took %d", d, cacheBytes, peak)
		}
	}
}
