package conformance

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/nv/sim"
	et "github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

type layerCase struct {
	f      formula
	shapes [][]int
}

func (c layerCase) inputs() (in arrays) {
	for i, shape := range c.shapes {
		in = append(in, et.Random(i, shape...))
	}
	return in
}

func one(f func(in ...tensor) tensor) formula {
	return func(in ...tensor) tensors { return tensors{f(in...)} }
}

func convolution(opts ...nn.Option) formula {
	return one(func(in ...tensor) tensor { return nn.Convolve(in[0], in[1].Mul(0.1), nil, opts...).Mul(0.2) })
}

func attention(opts ...nn.Option) formula {
	return one(func(in ...tensor) tensor { return nn.Attention(in[0], in[1], in[2], opts...) })
}

// recurrence has two states, a sequence whose slices are not whole vectors, and weights from outside.
func recurrence(in ...tensor) tensors {
	last, ys := kiln.Scan(tensors{in[1], in[1].Sum(), in[1].Graph().Full(kiln.Int32, 0)}, tensors{in[0]},
		func(state, x tensors) (next, y tensors) {
			h := nn.Affine(state[0], in[2].Mul(0.3), in[2].At(0, 0)).Add(x[0]).Tanh()
			return tensors{h, state[1].Mul(0.5).Add(h.Take(1, state[2].Rem(2)).Mean()), state[2].Add(1)}, tensors{
				h, h.Softmax(1).Mul(state[1]), x[0],
			}
		})
	return append(last, ys...)
}

var layers = map[string]layerCase{
	"conv 1d":      {convolution(nn.Stride(2), nn.Padding(2), nn.Dilation(2)), [][]int{{2, 3, 11}, {4, 3, 3}}},
	"conv 2d":      {convolution(nn.Padding(1)), [][]int{{2, 8, 6, 5}, {16, 8, 3, 3}}},
	"conv 1x1":     {convolution(nn.Stride(2)), [][]int{{2, 8, 6, 5}, {16, 8, 1, 1}}},
	"conv dense":   {convolution(), [][]int{{2, 8, 6, 5}, {16, 8, 1, 1}}},
	"conv image":   {convolution(nn.Stride(2), nn.Padding(3)), [][]int{{2, 3, 12, 10}, {8, 3, 7, 7}}},
	"conv patches": {convolution(nn.Stride(3, 2), nn.Dilation(1, 2)), [][]int{{2, 3, 11, 9}, {8, 3, 3, 2}}},
	"conv grey":    {convolution(nn.Padding(1, 2), nn.Dilation(2, 1)), [][]int{{2, 1, 7, 6}, {20, 1, 3, 5}}},
	"conv video":   {convolution(nn.Padding(1), nn.Stride(1, 2, 1)), [][]int{{1, 3, 4, 5, 6}, {32, 3, 3, 1, 3}}},
	"conv stem":    {convolution(nn.Stride(2), nn.Padding(3)), [][]int{{1, 3, 9, 12}, {48, 3, 7, 7}}},
	"conv uneven":  {convolution(nn.SamePadding()), [][]int{{2, 16, 9, 9}, {32, 16, 2, 4}}},
	"sum of products": {one(func(in ...tensor) tensor {
		return in[0].MatMul(in[1]).Add(in[1].MatMul(in[0])).Add(in[0].MatMul(in[0].T())).Mul(0.1)
	}), [][]int{{16, 16}, {16, 16}}},
	"conv depthwise": {convolution(nn.Groups(24), nn.Padding(1)), [][]int{{3, 24, 6, 7}, {24, 1, 3, 3}}},
	"conv depthwise strided": {
		convolution(nn.Groups(6), nn.Stride(2, 3), nn.Dilation(1, 2), nn.Padding(2, 5)),
		[][]int{{2, 6, 8, 13}, {6, 1, 5, 4}},
	},
	"conv depthwise 1d": {convolution(nn.Groups(35), nn.Stride(2)), [][]int{{2, 35, 40}, {35, 1, 7}}},
	"conv grouped":      {convolution(nn.Groups(2), nn.SamePadding()), [][]int{{2, 4, 5, 5}, {6, 2, 2, 3}}},
	"conv 3d":           {convolution(nn.Groups(3), nn.Stride(1, 2, 3)), [][]int{{1, 3, 4, 5, 7}, {3, 1, 2, 2, 2}}},
	"conv transposed": {one(func(in ...tensor) tensor {
		return nn.ConvolveTransposed(in[0], in[1].Mul(0.1), nil, nn.Stride(2, 1), nn.Dilation(1, 2),
			nn.OutputPadding(1), nn.Padding(1))
	}), [][]int{{2, 4, 3, 4}, {4, 3, 3, 2}}},
	"conv of views": {one(func(in ...tensor) tensor {
		return nn.Convolve(in[0].Flip(3), in[1].Slice(1, 1, 2).Stride(3, 2).Broadcast(4, 3, 3, 3).Mul(0.1), nil)
	}), [][]int{{2, 3, 5, 5}, {4, 2, 3, 6}}},
	"conv block": {one(func(in ...tensor) tensor {
		x := nn.NormalizeBatch(nn.Convolve(in[0], in[1], nil, nn.Padding(1)), in[2], in[2].Flip(0), nil, nil)
		return nn.MaxPool(3, nn.Stride(2), nn.Padding(1)).Forward(nn.ReLU.Forward(x)).Mul(0.1)
	}), [][]int{{3, 4, 8, 6}, {8, 4, 3, 3}, {8}}},
	"max pool": {one(func(in ...tensor) tensor { return nn.MaxPool(2).Forward(in[0]) }), [][]int{{2, 3, 4, 6, 5}}},
	"avg pool": {one(func(in ...tensor) tensor {
		return nn.AvgPool(3, nn.Stride(2), nn.Padding(1), nn.CeilMode()).Forward(in[0])
	}), [][]int{{2, 3, 6, 7}}},
	"layer norm": {
		one(func(in ...tensor) tensor { return nn.NormalizeLayer(in[0], in[1], in[2]) }),
		[][]int{{3, 5, 40}, {40}, {40}},
	},
	"rms norm": {one(func(in ...tensor) tensor { return nn.NormalizeRMS(in[0], in[1]) }), [][]int{{7, 9}, {9}}},
	"group norm": {
		one(func(in ...tensor) tensor { return nn.NormalizeGroups(in[0], 2, in[1], in[2]) }),
		[][]int{{2, 6, 3, 4}, {6}, {6}},
	},
	"attention": {attention(nn.Causal()), [][]int{{2, 4, 10, 16}, {2, 2, 10, 16}, {2, 2, 10, 16}}},
	"attention with a bias": {
		one(func(in ...tensor) tensor { return nn.Attention(in[0], in[1], in[2], nn.Mask(in[3])) }),
		[][]int{{2, 2, 5, 8}, {2, 2, 16, 8}, {2, 2, 16, 24}, {5, 16}},
	},
	"packed attention": {one(func(in ...tensor) tensor {
		qkv := in[0].Mul(0.5).Permute(2, 0, 3, 1, 4)
		return nn.Attention(qkv.At(0, 0), qkv.At(0, 1), qkv.At(0, 2)).Transpose(1, 2).Flatten(2, 3)
	}), [][]int{{2, 12, 3, 2, 16}}},
	"scan":   {recurrence, [][]int{{6, 3, 5}, {3, 5}, {5, 5}}},
	"cumsum": {one(func(in ...tensor) tensor { return in[0].CumSum(1) }), [][]int{{3, 37, 2}}},
	"sorting": {func(in ...tensor) tensors {
		values, positions := in[0].Sort(0)
		top, where := in[0].Round().TopK(1, 4)
		return tensors{values, positions, top, where}
	}, [][]int{{37, 9}}},
}

func TestLayers(t *testing.T) {
	for name, c := range layers {
		conform(t, name, c.f.withGradients, et.TolF32, c.inputs())
		if name != "conv block" { // where rounding would change which element a window picks
			conform(t, name+" bf16", c.f.withGradients, et.TolBF16, c.inputs(), kiln.WithPrecision(kiln.BF16))
		}
	}
}

func TestLayersAgainstDifferences(t *testing.T) {
	for name, c := range layers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			smooth := formula(func(in ...tensor) tensors { return tensors{weighted(c.f(in...)).Mul(0.1).Sin()} })
			eng := et.Open(t, "ref")
			checkGradients(t, eng, smooth, c.inputs())
			checkGradients(t, eng, smooth.gradients, c.inputs())
		})
	}
}

// Under the bf16 precision a maximum must still be found among the values that it was taken of: every window's
// gradient arrives somewhere.
func TestMaximaSurviveRounding(t *testing.T) {
	conform(t, "bf16", func(in ...tensor) tensors {
		x := nn.NormalizeBatch(nn.Convolve(in[0], in[1], nil), nil, nil, nil, nil)
		next := nn.Convolve(nn.MaxPool(2).Forward(x), in[2], nil).Sum().Add(x.Max(3).MatMul(in[2].Reshape(8, 8)).Sum())
		return tensors{kiln.Grad(next, x)[0].Sum(2, 3).Div(64)}
	}, et.TolBF16, arrays{et.Random(1, 4, 8, 8, 8), et.Random(2, 8, 8, 1, 1), et.Random(3, 8, 8, 1, 1)},
		kiln.WithPrecision(kiln.BF16))
}

func TestSequentialPoolsBeforeRectifying(t *testing.T) {
	pool, in := nn.MaxPool(3, nn.Stride(2), nn.Padding(1)), arrays{et.Random(1, 2, 8, 7, 6)}
	ties := func(x tensor) tensor { return x.Sub(x.Detach()).Add(x.Sub(1).Round()) }
	written := one(func(in ...tensor) tensor { return pool.Forward(nn.ReLU.Forward(ties(in[0]))) })
	swapped := one(func(in ...tensor) tensor { return nn.Sequential{nn.ReLU, pool}.Forward(ties(in[0])) })
	et.Each(t, func(t *testing.T, eng *kiln.Engine) {
		compare(t, et.Run(t, eng, formula(swapped.withGradients).step, in),
			et.Run(t, eng, formula(written.withGradients).step, in), 0)
	})
}

func TestSortOrder(t *testing.T) {
	nan := math.NaN()
	et.Each(t, func(t *testing.T, eng *kiln.Engine) {
		out := et.Run(t, eng, formula(func(in ...tensor) tensors {
			_, rising := in[0].Sort(0)
			_, falling := in[0].TopK(0, 7)
			return tensors{rising, falling}
		}).step, arrays{kiln.NewArray([]float64{2, nan, -1, 2, math.Inf(-1), 0, nan})})
		et.Near(t, "rising", out[0], kiln.NewArray([]int{4, 2, 5, 0, 3, 1, 6}), 0)
		et.Near(t, "falling", out[1], kiln.NewArray([]int{1, 6, 0, 3, 5, 2, 4}), 0)
	})
}

func TestBatchNormOverManyRows(t *testing.T) {
	for _, shape := range [][]int{{70000, 3}, {70000, 2, 2}} {
		conform(t, fmt.Sprint(shape), one(func(in ...tensor) tensor {
			return nn.NormalizeBatch(in[0].Add(100), nil, nil, nil, nil)
		}), et.TolF32, arrays{et.Random(1, shape...)})
	}
}

// A group's channels are short runs in a channels-last image, so its statistics are taken in two stages.
func TestGroupNormOfChannelsLastImages(t *testing.T) {
	conform(t, "12 channels in 3 groups", formula(func(in ...tensor) tensors {
		x := in[0].Permute(0, 3, 1, 2)
		grouped := x.Reshape(3, 3, 4, -1)
		return tensors{
			nn.NormalizeGroups(x, 3, in[1], in[2]).Mul(1.0 / 16), grouped.Max(2, 3), grouped.Greater(0).Sum(2, 3),
		}
	}).withGradients, et.TolF32, arrays{et.Random(1, 3, 33, 31, 12), et.Random(2, 12), et.Random(3, 12)})
}

// A GPU writes the gradients of q, k and v side by side only where that is how they are joined.
func TestAttentionOfSplitProjections(t *testing.T) {
	for name, c := range map[string]struct {
		shape  []int
		axis   int
		order  [3]int
		packed bool
	}{
		"by token":        {[]int{2, 12, 96}, 2, [3]int{0, 1, 2}, true},
		"of one sequence": {[]int{1, 130, 48}, 2, [3]int{0, 1, 2}, true},
		"keys first":      {[]int{2, 12, 96}, 2, [3]int{1, 0, 2}, false},
		"by sequence":     {[]int{2, 36, 32}, 1, [3]int{0, 1, 2}, false},
	} {
		f := one(func(in ...tensor) tensor {
			parts := in[0].Mul(0.5).Split(c.axis, 3)
			heads := func(i int) tensor {
				x := parts[c.order[i]]
				return x.Reshape(x.Dim(0), x.Dim(1), -1, 16).Transpose(1, 2)
			}
			return nn.Attention(heads(0), heads(1), heads(2), nn.Causal())
		})
		in, bf16 := arrays{et.Random(1, c.shape...)}, kiln.WithPrecision(kiln.BF16)
		conform(t, name, f.withGradients, et.TolBF16, in, bf16)
		t.Run(name+", the plan", func(t *testing.T) {
			if sim.Active() {
				t.Skip("the simulator has no attention")
			}
			var plan strings.Builder
			et.Run(t, et.Open(t, "cuda"), formula(f.gradients).step, in, bf16, kiln.Dump(&plan))
			if packed := strings.Contains(plan.String(), "Packed:true"); packed != c.packed {
				t.Errorf("packed is %v", packed)
			}
		})
	}
}

// Scores near -128 over a length that is not a multiple of 128 gave NaN in some versions of cuDNN.
func TestAttentionFarBelowZero(t *testing.T) {
	// Whole multiples of 1/8 this small are exact in bfloat16, so the reference sees the same scores.
	exact := func(x tensor, mean float64) tensor { return x.Mul(2).Round().Div(8).Add(mean).Cast(kiln.BFloat16) }
	conform(t, "197 tokens", one(func(in ...tensor) tensor {
		return nn.Attention(exact(in[0], 4).Add(in[0].Sub(in[0].Detach())).Cast(kiln.BFloat16), exact(in[1], -4),
			exact(in[2], 0)).Cast(kiln.Float32)
	}).withGradients, et.TolBF16, arrays{
		et.Random(1, 1, 2, 197, 64), et.Random(2, 1, 2, 197, 64), et.Random(3, 1, 2, 197, 64),
	})
}
