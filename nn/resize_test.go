package nn_test

import (
	"math"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

func TestResizingOneRow(t *testing.T) {
	inf := math.Inf(1)
	row := []float64{1, 2, 4, 8, 16}
	cases := []struct {
		name     string
		layer    nn.Layer
		in, want []float64
	}{
		{"constant", nn.Pad([]int{2, -1}, nn.PadValue(7)), row, []float64{7, 7, 1, 2, 4, 8}},
		{"reflect", nn.Pad([]int{4, 1}, nn.PadReflect()), row, []float64{16, 8, 4, 2, 1, 2, 4, 8, 16, 8}},
		{"reflect and cut", nn.Pad([]int{-3, 3}, nn.PadReflect()), row, []float64{8, 16, 8, 4, 2}},
		{"replicate", nn.Pad([]int{3, 1}, nn.PadReplicate()), row[:2], []float64{1, 1, 1, 1, 2, 2}},
		{"circular", nn.Pad([]int{2, 1}, nn.PadCircular()), row[:2], []float64{1, 2, 1, 2, 1}},
		{"cut and wrap", nn.Pad([]int{-1, 2}, nn.PadCircular()), row, []float64{2, 4, 8, 16, 2, 4}},
		{"uneven means", nn.AdaptiveAvgPool(3), row, []float64{1.5, 14. / 3, 12}},
		{"means with an infinity", nn.AdaptiveAvgPool(3), []float64{1, 2, 4, 8, inf}, []float64{1.5, 14. / 3, inf}},
		{"more means than elements", nn.AdaptiveAvgPool(3), row[:2], []float64{1, 1.5, 2}},
		{"even means", nn.AdaptiveAvgPool(2), row[:4], []float64{1.5, 6}},
		{"uneven maxima", nn.AdaptiveMaxPool(3), row, []float64{2, 8, 16}},
		{"nearest, whole", nn.Upsample(nn.ScaleFactor(3)), row[:2], []float64{1, 1, 1, 2, 2, 2}},
		{"nearest, down", nn.Upsample(nn.OutputSize(2)), row, []float64{1, 4}},
		{"nearest, by the factor itself", nn.Upsample(nn.ScaleFactor(0.5)), row, []float64{1, 4}},
		{"linear", nn.Upsample(nn.OutputSize(4), nn.Interpolate()), row[:2], []float64{1, 1.25, 1.75, 2}},
		{"linear, by the factor itself", nn.Upsample(nn.ScaleFactor(0.5), nn.Interpolate()), row, []float64{1.5, 6}},
		{
			"corners", nn.Upsample(nn.OutputSize(5), nn.Interpolate(), nn.AlignCorners()), row[:3],
			[]float64{1, 1.5, 2, 3, 4},
		},
		{"one corner", nn.Upsample(nn.OutputSize(1), nn.Interpolate(), nn.AlignCorners()), row, []float64{1}},
	}
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		for _, c := range cases {
			out := evaluate(t, eng, func(in ...kiln.Tensor) tensors {
				return tensors{c.layer.Forward(in[0])}
			}, kiln.NewArray(c.in, 1, 1, len(c.in)).Cast(kiln.Float32))
			hasElements(t, c.name, out[0], c.want...)
		}
	})
}

func TestResizingKeepsSixteenBits(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		for _, layer := range []nn.Layer{
			nn.AdaptiveAvgPool(3), nn.AdaptiveAvgPool(1), nn.AdaptiveMaxPool(3),
			nn.Upsample(nn.OutputSize(7), nn.Interpolate()),
			nn.LocalResponseNorm(3, 0.5, 0.75, 1),
		} {
			out := evaluate(t, eng, func(in ...kiln.Tensor) tensors {
				return tensors{layer.Forward(in[0]), layer.Forward(in[0].Cast(kiln.Float32))}
			}, enginetest.Random(1, 2, 3, 5, 4).Cast(kiln.BFloat16))
			enginetest.Near(t, "the result", out[0], out[1], enginetest.TolBF16)
			if out[0].DType() != kiln.BFloat16 {
				t.Errorf("the result is %v, want bf16", out[0].DType())
			}
		}
	})
}

func TestFirstOfEqualMaximaGetsTheGradient(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		out := evaluate(t, eng, func(in ...kiln.Tensor) tensors {
			return kiln.Grad(nn.AdaptiveMaxPool(1, 3).Forward(in[0]).Sum(), in[0])
		}, kiln.NewArray([]float32{0, 1, 0, 0, 1, 1, 1, 1, 1, 1}, 1, 1, 2, 5))
		hasElements(t, "the gradient", out[0], 0, 2, 0, 0, 1, 0, 0, 0, 0, 0)
	})
}

func TestConvolutionPadsByItsMode(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		for _, mode := range (options{nn.PadValue(2), nn.PadReflect(), nn.PadReplicate(), nn.PadCircular()}) {
			agree(t, evaluate(t, eng, func(in ...kiln.Tensor) tensors {
				whole := nn.Convolve(in[0], in[1], nil, nn.SamePadding(), mode)
				apart := nn.Convolve(nn.Pad([]int{1, 2, 1, 1}, mode).Forward(in[0]), in[1], nil)
				return append(andGradients(tensors{whole}, in[0], in[1]), andGradients(tensors{apart}, in[0], in[1])...)
			}, enginetest.Random(1, 2, 2, 4, 5), enginetest.Random(2, 3, 2, 3, 4)))
		}
	})
}
