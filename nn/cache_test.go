package nn_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

func TestCachedPiecesEqualTheWhole(t *testing.T) {
	const length, capacity = 6, 8
	m := nn.NewMultiheadAttention(16, 4, nn.BatchFirst(), nn.KeyHeads(2), nn.Rotary(100))
	x := enginetest.Random(1, 2, length, 16)
	for name, options := range map[string]func(keys kiln.Tensor) []nn.Option{
		"causal": func(kiln.Tensor) []nn.Option { return []nn.Option{nn.Causal()} },
		"causal, masked": func(keys kiln.Tensor) []nn.Option {
			return []nn.Option{nn.Causal(), nn.Mask(keys.NotEqual(1))}
		},
		"causal, weighted": func(keys kiln.Tensor) []nn.Option {
			return []nn.Option{nn.Causal(), nn.Mask(keys.Mul(-0.5))}
		},
	} {
		t.Run(name, func(t *testing.T) {
			enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
				cache := m.NewCache(2, capacity)
				scramble(t, eng, cache) // as an earlier sequence would leave it
				step := eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
					rows := g.Arange(kiln.Int32, 2).Add(in[1].Unsqueeze(-1)).Reshape(-1, 2, 1)
					piece := in[0].Gather(1, rows)
					whole := m.Forward(in[0], in[0], in[0], options(g.Arange(kiln.Int32, length))...)
					opts := append(options(g.Arange(kiln.Int32, capacity)), nn.Cached(cache), nn.Offset(in[1]))
					return []kiln.Tensor{m.Forward(piece, piece, piece, opts...), whole.Gather(1, rows)}
				})
				for _, offset := range []*kiln.Array{
					kiln.Scalar(0), kiln.Scalar(2), kiln.NewArray([]int{4, 3}), kiln.NewArray([]int{1, 4}),
				} {
					out := enginetest.Call(t, step, x, offset)
					enginetest.Near(t, fmt.Sprint("from ", offset), out[0], out[1], enginetest.TolF32)
				}
			})
		})
	}
}

func TestCacheWithoutCausalShowsAllThatWasWritten(t *testing.T) {
	b, x := nn.NewTransformerBlock(8, 2), enginetest.Random(1, 1, 3, 8)
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		cache := b.NewCache(1, 5)
		scramble(t, eng, cache)
		step := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			return []kiln.Tensor{b.ForwardWith(in[0], nn.Cached(cache), nn.Offset(in[1])), b.Forward(in[0])}
		})
		out := enginetest.Call(t, step, x, kiln.Scalar(0))
		enginetest.Near(t, "the result", out[0], out[1], enginetest.TolF32)

		state, err := eng.NewState(kiln.Vars(cache))
		must(t, err)
		defer state.Close()
		for _, outside := range []int{-1, 3} {
			_, err := step.RunWith(t.Context(), state, x, kiln.Scalar(outside))
			if _, ok := errors.AsType[*kiln.DataError](err); !ok {
				t.Errorf("at offset %d: got %v, want a DataError", outside, err)
			}
		}
	})
}

func TestSamplingFromACacheMakesNoCopyOfIt(t *testing.T) {
	const capacity, width = 4096, 64
	eng, b := enginetest.Open(t, "cpu"), nn.NewTransformerBlock(width, 1, nn.Causal())
	cache := b.NewCache(1, capacity)
	enginetest.Run(t, eng, func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		return []kiln.Tensor{nn.Sample(b.ForwardWith(in[0], nn.Cached(cache), nn.Offset(in[1])), nn.TopK(5))}
	}, []*kiln.Array{enginetest.Random(1, 1, 1, width), kiln.Scalar(7)})
	if _, peak := eng.Memory(); peak >= 3*capacity*width*4 {
		t.Errorf("the engine held %d bytes, with keys and values of %d each", peak, capacity*width*4)
	}
}
