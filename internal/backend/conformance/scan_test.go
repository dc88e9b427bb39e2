package conformance

import (
	"context"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/kiln/kiln"
	et "github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

// looper is [kiln.Scan], or the Go loop that it stands for.
type looper func(state, xs tensors, body func(state, x tensors) (next, y tensors)) (last, ys tensors)

func goLoop(state, xs tensors, body func(state, x tensors) (next, y tensors)) (last, ys tensors) {
	var steps []tensor
	for i := range xs[0].Dim(0) {
		var y tensors
		state, y = body(state, tensors{xs[0].At(0, i)})
		steps = append(steps, y[0])
	}
	return state, tensors{kiln.Stack(0, steps...)}
}

// outside makes, from a [4 4] input, the kinds of [4 4] tensor that a body can take from outside.
var outside = []func(w tensor) tensor{
	func(w tensor) tensor { return w.Tanh() },
	func(w tensor) tensor { return w.T() },
	func(w tensor) tensor { return w.Flip(0).Reshape(2, 8).Reshape(4, 4) },
	func(w tensor) tensor { return w.At(0, 1).Broadcast(4, 4) },
	func(w tensor) tensor { return w.Graph().Full(kiln.Float64, 0.5, 4, 4) },
	func(w tensor) tensor { return w.Graph().Const(kiln.NewArray([]float64{0.25})) },
	func(w tensor) tensor { return w.Graph().Arange(kiln.Float64, 4) },
}

// inside combines a state, a slice and a tensor from outside, on a way of looping.
var inside = []func(loop looper, h, x, c tensor) tensor{
	func(_ looper, h, x, c tensor) tensor { return h.Mul(c).Add(x).Tanh() },
	func(_ looper, h, x, c tensor) tensor { return h.MatMul(c.Broadcast(4, 4)).Sigmoid().Mul(x) },
	func(_ looper, h, x, c tensor) tensor {
		return c.Broadcast(2, 4, 4).MatMul(kiln.Stack(0, h, x)).Sum(0).Sin()
	},
	func(_ looper, h, x, c tensor) tensor { return c.Broadcast(4, 4).Take(0, x.ArgMax(1)).Add(h).Sin() },
	func(_ looper, h, _, c tensor) tensor {
		return nn.Convolve(h.Reshape(2, 2, 4), c.Broadcast(4, 4).Slice(1, 0, 3).Reshape(2, 2, 3), nil,
			nn.Padding(1)).Reshape(4, 4).Tanh()
	},
	func(_ looper, h, x, c tensor) tensor { // a gradient that reads the body's tensors
		z := h.Mul(c)
		y := z.Tanh()
		return y.WithGrad(func(dy tensor) tensors { return tensors{dy.Mul(y.Square().Neg().Add(1)).Add(x.Mul(0))} }, z)
	},
	func(_ looper, h, x, _ tensor) tensor { // and one that checks an index
		at := x.ArgMin(1)
		return h.WithGrad(func(dy tensor) tensors { return tensors{dy.Take(0, at)} }, h)
	},
	func(loop looper, h, x, c tensor) tensor {
		last, _ := loop(tensors{h}, tensors{x}, func(state, row tensors) (next, y tensors) {
			z := state[0].Mul(row[0]).Add(c)
			next = tensors{
				z.Sin().WithGrad(func(dy tensor) tensors { return tensors{dy.Mul(z.Cos()).Add(h.Mul(0))} }, z),
			}
			return next, next
		})
		return last[0]
	},
}

func TestScanAgainstAGoLoop(t *testing.T) {
	t.Parallel()
	reference := et.Open(t, "ref")
	et.Each(t, func(t *testing.T, eng *kiln.Engine) {
		t.Parallel()
		rapid.Check(t, func(t *rapid.T) {
			number := rapid.IntRange(0, len(inside)*len(outside)-1)
			moves := rapid.SliceOfN(number, 1, 3).Draw(t, "moves")
			steps := rapid.SampledFrom([]int{1, 2, 10}).Draw(t, "steps")
			second := rapid.Bool().Draw(t, "second order")
			step := func(loop looper) kiln.Step {
				return func(_ *kiln.Graph, in ...tensor) tensors {
					first, xs := in[0].T(), in[1].Flip(0)
					wrt := []any{in[0], in[1], in[2], first, xs}
					for _, m := range moves {
						wrt = append(wrt, outside[m%len(outside)](in[2]))
					}
					last, ys := loop(tensors{first}, tensors{xs}, func(state, x tensors) (next, y tensors) {
						h := state[0]
						for i, m := range moves {
							h = inside[m/len(outside)](loop, h, x[0], wrt[5+i].(tensor))
						}
						return tensors{h}, tensors{h.Mul(x[0])}
					})
					grads := kiln.Grad(weighted(slices.Concat(last, ys)), wrt...)
					if second {
						grads = kiln.Grad(weighted(grads), wrt...)
					}
					return slices.Concat(last, ys, grads)
				}
			}
			in := arrays{et.Random(1, 4, 4), et.Random(2, steps, 4, 4), et.Random(3, 4, 4)}
			for i, a := range in {
				in[i] = a.Cast(kiln.Float64)
			}
			compare(t, et.Run(t, eng, step(kiln.Scan), in), et.Run(t, reference, step(goLoop), in), 1e-8)
		})
	})
}

// Clipping is not linear, so it matters that it is applied at each step, though the tensor is the same at all.
func TestAUsersGradientInAScanAppliesAtEachStep(t *testing.T) {
	et.Each(t, func(t *testing.T, eng *kiln.Engine) {
		out := et.Run(t, eng, func(_ *kiln.Graph, in ...tensor) tensors {
			_, ys := kiln.Scan(nil, in[:1], func(_, x tensors) (next, y tensors) {
				clipped := in[1].WithGrad(func(dy tensor) tensors { return tensors{dy.Clamp(-1, 1)} }, in[1])
				return nil, tensors{clipped.Mul(x[0])}
			})
			return kiln.Grad(ys[0].Sum(), in[1])
		}, arrays{kiln.NewArray([]float32{5, 0.5, 7}, 3, 1), kiln.NewArray([]float32{2})})
		same(t, "the gradient", out[0], 2.5)
	})
}

func TestAConvolutionInAScanTrains(t *testing.T) {
	et.Each(t, func(t *testing.T, eng *kiln.Engine) {
		conv := nn.NewConv1d(2, 1, 2)
		out := et.Run(t, eng, func(_ *kiln.Graph, in ...tensor) tensors {
			_, ys := kiln.Scan(nil, in, func(_, x tensors) (next, y tensors) {
				return nil, tensors{conv.Forward(x[0])}
			})
			return kiln.Grad(ys[0].Sum(), conv.Weight)
		}, arrays{kiln.NewArray([]float32{1, 2, 3, 4}, 1, 1, 2, 2)})
		same(t, "the weight's gradient", out[0], 1, 2, 3, 4)
	})
}

func TestNoGradientOfATensorOfABodyFromOutside(t *testing.T) {
	_, err := et.Open(t, "ref").Compile(func(_ *kiln.Graph, in ...tensor) tensors {
		var inner tensor
		_, ys := kiln.Scan(nil, in, func(_, x tensors) (next, y tensors) {
			inner = x[0].Tanh()
			return nil, tensors{inner}
		})
		return kiln.Grad(ys[0].Sum(), inner)
	}).Run(context.Background(), et.Random(1, 3, 2))
	if err == nil || !strings.Contains(err.Error(), "inside the body is used outside") {
		t.Fatal(err)
	}
}

// The terms of such gradients are joined, or scattered into each other.
func TestGradientsOfManySmallParts(t *testing.T) {
	conform(t, "slices", formula(func(in ...tensor) (out tensors) {
		for i := range 30 {
			out = append(out, in[0].Slice(0, i, i+1+i%3).Sin(), in[0].At(1, i%12).Mul(i))
		}
		return out
	}).gradients, et.TolF32, arrays{et.Random(1, 40, 12)})
	f := formula(func(in ...tensor) (out tensors) {
		for i := range 5 {
			out = append(out, in[0].Take(0, in[1].At(0, i)).Sin(), in[0].Reshape(-1).Take(0, in[1].At(1, i)),
				in[0].Split(1, 3)[i%2].Take(0, in[1].At(0, i)), in[0].Slice(1, 1, 3).Take(0, in[1].At(0, i)))
		}
		return append(out, in[0].Square())
	})
	in := arrays{et.Random(1, 20, 3), et.Indexes(2, 20, 5, 5)}
	conform(t, "takes", f.gradients, et.TolF32, in)
	checkGradients(t, et.Open(t, "ref"), f, in)
}

// Where a Go loop has no gradient, a Scan has none either, and not 0 times an infinite slope.
func TestStatesThatGoUnused(t *testing.T) {
	xs := kiln.NewArray([]float32{0, 1, 4, 0, 0}, 5, 1)
	for name, f := range map[string]func(loop looper, first, xs tensor) tensor{
		"never read": func(loop looper, first, xs tensor) tensor {
			_, ys := loop(tensors{first}, tensors{xs}, func(s, x tensors) (next, y tensors) {
				return tensors{s[0].Add(x[0].Square()).Sqrt()}, tensors{x[0].Square()}
			})
			return ys[0]
		},
		"read two steps later": func(loop looper, first, xs tensor) tensor {
			_, ys := loop(tensors{first, first}, tensors{xs.Slice(0, 1, 5)}, func(s, x tensors) (next, y tensors) {
				return tensors{x[0].Sqrt(), s[0].Sin()}, tensors{s[1].Mul(x[0].Add(1))}
			})
			return ys[0]
		},
		"written over": func(loop looper, first, xs tensor) tensor {
			last, _ := loop(tensors{first}, tensors{xs.Slice(0, 0, 3)}, func(_, x tensors) (next, y tensors) {
				return tensors{x[0].Sqrt()}, x
			})
			return last[0]
		},
		"read once": func(loop looper, first, xs tensor) tensor {
			_, ys := loop(tensors{first}, tensors{xs.Slice(0, 0, 1)}, func(s, x tensors) (next, y tensors) {
				return tensors{x[0].Sqrt()}, tensors{s[0].Mul(3)}
			})
			return ys[0]
		},
	} {
		step := func(loop looper) kiln.Step {
			return func(_ *kiln.Graph, in ...tensor) tensors {
				return kiln.Grad(f(loop, in[0], in[1]).Sum(), in[0], in[1])
			}
		}
		t.Run(name, func(t *testing.T) {
			et.Each(t, func(t *testing.T, eng *kiln.Engine) {
				in := arrays{kiln.NewArray([]float32{0}), xs}
				compare(t, et.Run(t, eng, step(kiln.Scan), in), et.Run(t, eng, step(goLoop), in), et.TolF32)
			})
		})
	}
}
