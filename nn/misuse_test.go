package nn_test

import (
	"math"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

// Each of these gets an input [2, 4, 5, 6], and must fail with a message of its own that names the caller's file.
func TestMisuseOfLayers(t *testing.T) {
	type T = kiln.Tensor
	f := func(f func(x T) T) nn.Layer { return nn.Func(f) }
	sequences := func(r *nn.Recurrent, run func(x T) (nn.RecurrentState, T)) nn.Layer {
		return f(func(x T) T {
			state, lengths := run(x)
			y, _ := r.Run(x.At(0, 0), state, lengths)
			return y
		})
	}
	ints := func(x T, shape ...int) T { return x.Graph().Full(kiln.Int32, 1, shape...) }
	eng := enginetest.Open(t, "cpu")
	for _, c := range []struct {
		want  string
		layer nn.Layer
	}{
		{"layer 1 of the Sequential is nil", nn.Sequential{nn.ReLU, nil}},
		{"not an activation", nn.Activation(99)},
		{"is empty", nn.Hardtanh{Min: 1}},
		{"one channel for each", nn.NewPReLU(3)},
		{"axis 4", nn.Softmax(4)},
		{"not between 0 and 1", nn.Dropout(1.5)},
		{"last axes must agree", nn.NewLinear(5, 2)},
		{"no option Stride", nn.NewLinear(6, 2, nn.Stride(2))},
		{"negative", nn.NewLinear(6, -2)},
		{"the weight is missing", &nn.Linear{}},
		{"not an integer", nn.NewEmbedding(3, 2)},
		{"not among 3 rows", f(func(x T) T { return nn.NewEmbedding(3, 2, nn.PaddingIndex(3)).Forward(ints(x, 2)) })},

		{"has 4 channels", nn.NewConv2d(3, 2, 1)},
		{"both need 3, 4 or 5 axes", nn.NewConv1d(4, 2, 1)},
		{"both need 3, 4 or 5 axes", nn.NewConv3d(4, 2, 1)},
		{"negative", nn.NewConv2d(4, -2, 1)},
		{"does not fit", nn.NewConv2d(4, 2, 6)},
		{"does not fit", nn.NewConv2d(4, 2, 3, nn.Dilation(3))},
		{"Kernel is [0 0]", nn.NewConv2d(4, 2, 0)},
		{"Stride is [0 0]", nn.NewConv2d(4, 2, 1, nn.Stride(0))},
		{"Stride is [1 2 3]", nn.NewConv2d(4, 2, 1, nn.Stride(1, 2, 3))},
		{"Padding is [-1 -1]", nn.NewConv2d(4, 2, 1, nn.Padding(-1))},
		{"Dilation is []", nn.NewConv2d(4, 2, 1, nn.Dilation())},
		{"into 3 groups", nn.NewConv2d(4, 6, 1, nn.Groups(3))},
		{"into 0 groups", nn.NewConv2d(4, 6, 1, nn.Groups(0))},
		{"SamePadding goes with neither", nn.NewConv2d(4, 2, 3, nn.SamePadding(), nn.Stride(2))},
		{"no option OutputPadding", nn.NewConv2d(4, 2, 3, nn.OutputPadding(1))},
		{"too short for PadReflect", nn.NewConv2d(4, 2, 3, nn.Padding(5), nn.PadReflect())},
		{"no option PadReflect", nn.NewConvTranspose2d(4, 2, 3, nn.PadReflect())},
		{"less than the stride", nn.NewConvTranspose2d(4, 2, 3, nn.OutputPadding(1))},
		{"leaves nothing", nn.NewConvTranspose2d(4, 2, 1, nn.Padding(3))},
		{"a weight is a Tensor or a *Var", f(func(x T) T { return nn.Convolve(x, 1.0, nil) })},
		{"one channel for each", f(func(x T) T { return nn.Convolve(x, x, ints(x, 3)) })},

		{"does not fit", nn.MaxPool(6)},
		{"more than half", nn.MaxPool(2, nn.Padding(2))},
		{"no option Dilation", nn.AvgPool(2, nn.Dilation(2))},
		{"[N, C, ...]", nn.Sequential{nn.Flatten{}, nn.AvgPool(2)}},
		{"[N, C, ...]", nn.Sequential{nn.Flatten{}, nn.AdaptiveAvgPool(2)}},
		{"no empty axis", nn.Sequential{nn.Pad([]int{-6, 0}), nn.AdaptiveMaxPool(2)}},
		{"the output size is []", nn.AdaptiveAvgPool()},
		{"the output size is [2 0]", nn.AdaptiveMaxPool(2, 0)},
		{"either OutputSize or ScaleFactor", nn.Upsample()},
		{"either OutputSize or ScaleFactor", nn.Upsample(nn.OutputSize(3), nn.ScaleFactor(2))},
		{"AlignCorners needs Interpolate", nn.Upsample(nn.OutputSize(3), nn.AlignCorners())},
		{"one value or 2", nn.Upsample(nn.ScaleFactor(1, 2, 3))},
		{"a length of 0", nn.Upsample(nn.ScaleFactor(0.1))},
		{"a length of NaN", nn.Upsample(nn.ScaleFactor(math.NaN()))},
		{"not a pair", nn.Pad([]int{1})},
		{"not a pair", nn.Pad(make([]int, 10))},
		{"PadValue does not go with PadCircular", nn.Pad([]int{1, 1}, nn.PadValue(1), nn.PadCircular())},
		{"too short for PadReflect", nn.Pad([]int{6, 0}, nn.PadReflect())},
		{"too short for PadCircular", nn.Pad([]int{0, 7}, nn.PadCircular())},

		{"shape [4], not f32[3]", nn.NewBatchNorm(3)},
		{"one channel for each", nn.NewBatchNorm(3, nn.NoAffine())},
		{"momentum 2", nn.NewBatchNorm(4, nn.Momentum(2))},
		{"fewer than 2 values", f(func(x T) T { return nn.NewBatchNorm(240).Forward(x.Reshape(1, -1)) })},
		{"epsilon is -1", nn.NewLayerNorm(6, nn.Epsilon(-1))},
		{"must end in [5]", nn.NewLayerNorm(5)},
		{"must end in [6 5]", nn.NewRMSNorm(0, nn.Over(6, 5))},
		{"into 3 groups", nn.NewGroupNorm(3, 4)},
		{"shape [4], not i32[6]", f(func(x T) T { return nn.NormalizeGroups(x, 2, ints(x, 6), nil) })},
		{"has 4 channels", nn.NewGroupNorm(2, 6, nn.NoAffine())},
		{"no option Momentum", nn.NewGroupNorm(2, 4, nn.Momentum(0.1))},
		{"the size 0", nn.LocalResponseNorm(0, 1e-4, 0.75, 1)},
		{"beta NaN", nn.LocalResponseNorm(3, 1e-4, math.NaN(), 1)},

		{"needs three axes", nn.NewLSTM(6, 3)},
		{"0 layers", nn.NewGRU(6, 3, nn.Layers(0))},
		{"there is only one", nn.NewGRU(6, 3, nn.DropoutRate(0.5))},
		{"no option Projection", nn.NewGRU(6, 3, nn.Projection(2))},
		{"no option Nonlinearity", nn.NewLSTM(6, 3, nn.Nonlinearity(nn.ReLU))},
		{
			"only an LSTM", sequences(nn.NewRNN(6, 3), func(x T) (nn.RecurrentState, T) {
				return nn.RecurrentState{C: x}, T{}
			}),
		},
		{
			"should be f32[1 5 3]", sequences(nn.NewRNN(6, 3), func(x T) (nn.RecurrentState, T) {
				return nn.RecurrentState{H: x}, T{}
			}),
		},
		{
			"each of 5 sequences", sequences(nn.NewRNN(6, 3), func(x T) (nn.RecurrentState, T) {
				return nn.RecurrentState{}, ints(x, 4)
			}),
		},
		{
			"outside 0 to 4", sequences(nn.NewRNN(6, 3), func(x T) (nn.RecurrentState, T) {
				return nn.RecurrentState{}, ints(x, 5).Mul(5)
			}),
		},

		{"same number of axes", f(func(x T) T { return nn.Attention(x, x.At(0, 0), x) })},
		{"do not fit", f(func(x T) T { return nn.Attention(x, x.T(), x.T()) })},
		{"do not fit", f(func(x T) T { return nn.Attention(x, x.Slice(1, 0, 3), x.Slice(1, 0, 3)) })},
		{"do not fit", f(func(x T) T { return nn.Attention(x.Unsqueeze(0), x.Unsqueeze(1), x.Unsqueeze(1)) })},
		{"[2 4 5 5]", f(func(x T) T { return nn.Attention(x, x, x, nn.Mask(x)) })},
		{"must be Bool or a float", f(func(x T) T { return nn.Attention(x, x, x, nn.Mask(x.Cast(kiln.Int64))) })},
		{"scale NaN is not finite", f(func(x T) T { return nn.Attention(x, x, x, nn.Scale(math.NaN())) })},
		{"dropout rate 1", f(func(x T) T { return nn.Attention(x, x, x, nn.DropoutRate(1)) })},
		{"window -1 is negative", f(func(x T) T { return nn.Attention(x, x, x, nn.Window(-1)) })},
		{"an integer for each position: [2 5]", f(func(x T) T { return nn.Attention(x, x, x, nn.Packed(x)) })},
		{"as many keys as queries", f(func(x T) T { return nn.Attention(x.Slice(2, 0, 1), x, x, nn.Packed(x)) })},
		{"Packed cannot be used with Cached", f(func(x T) T {
			return nn.Attention(x, x, x, nn.Packed(x), nn.Cached(nn.NewCache(kiln.Float32, 2, 4, 5, 6)))
		})},

		{"shapes must be the same", f(func(x T) T { return nn.MSE(x, x.At(0, 0)) })},
		{"no option Delta", f(func(x T) T { return nn.L1(x, x, nn.Delta(1)) })},
		{"delta is 0", f(func(x T) T { return nn.Huber(x, x, nn.Delta(0)) })},
		{"shapes must be the same", f(func(x T) T { return nn.BinaryCrossEntropy(x, x.T()) })},
		{"integers of shape [2 5 6]", f(func(x T) T { return nn.CrossEntropy(x, ints(x, 2)) })},
		{"smoothing 2", f(func(x T) T { return nn.CrossEntropy(x, x, nn.LabelSmoothing(2)) })},
		{"have 4 classes", f(func(x T) T { return nn.NLL(x, ints(x, 2, 5, 6), nn.Weights(ints(x, 3))) })},
		{"[T, N, C]", f(func(x T) T { return nn.CTC(x, ints(x, 4, 2), ints(x, 4), ints(x, 4)) })},
		{"each of 5 sequences", f(func(x T) T { return nn.CTC(x.At(0, 0), ints(x, 5, 2), ints(x, 5), ints(x, 4)) })},
		{
			"not among 6 classes", f(func(x T) T {
				return nn.CTC(x.At(0, 0), ints(x, 5, 2), ints(x, 5), ints(x, 5), nn.Blank(6))
			}),
		},
	} {
		err := runError(eng, func(in ...T) T { return c.layer.Forward(in[0]) }, enginetest.Random(1, 2, 4, 5, 6))
		if err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), "misuse_test.go") ||
			strings.Contains(err.Error(), "panic") {
			t.Errorf("%T: got %v, want an error from this file with %q", c.layer, err, c.want)
		}
	}
}
