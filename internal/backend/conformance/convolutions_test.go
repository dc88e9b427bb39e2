package conformance

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
	et "github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

type convCase struct {
	image, weight             []int
	stride, padding, dilation []int
}

func (c convCase) convolve(in ...tensor) tensor {
	scale := 1 / math.Sqrt(float64(ir.Shape(c.weight[1:]).Size()))
	return nn.Convolve(in[0], in[1].Mul(scale), nil,
		nn.Stride(c.stride...), nn.Padding(c.padding...), nn.Dilation(c.dilation...))
}

func (c convCase) inputs(d kiln.DType) arrays {
	return arrays{et.Random(1, c.image...).Cast(d), et.Random(2, c.weight...).Cast(d)}
}

// gatheredConvolutions have every rank, ragged channels and tiles, and axes that differ in each setting.
var gatheredConvolutions = []convCase{
	{[]int{8, 64, 16, 16}, []int{64, 64, 3, 3}, []int{1}, []int{1}, []int{1}},
	{[]int{5, 72, 37, 23}, []int{200, 72, 3, 2}, []int{1}, []int{3, 0}, []int{2, 1}},
	{[]int{7, 40, 45, 38}, []int{136, 40, 2, 5}, []int{3, 2}, []int{0, 2}, []int{1, 3}},
	{[]int{9, 64, 31, 29}, []int{128, 64, 1, 1}, []int{2}, []int{0}, []int{1}},
	{[]int{301, 136, 3, 3}, []int{72, 136, 3, 3}, []int{1}, []int{1}, []int{1}},
	{[]int{3, 24, 150, 100}, []int{16, 24, 3, 3}, []int{1}, []int{1}, []int{1}},
	{[]int{6, 64, 20, 21}, []int{72, 64, 1, 3}, []int{1}, []int{2, 5}, []int{1}}, // some windows are all padding
	{[]int{600, 64, 1, 2}, []int{64, 64, 3, 5}, []int{1}, []int{1, 2}, []int{1}},
	{[]int{6, 80, 333}, []int{144, 80, 5}, []int{1}, []int{7}, []int{4}},
	{[]int{3, 80, 1001}, []int{96, 80, 3}, []int{2}, []int{1}, []int{1}},
	{[]int{3, 32, 9, 14, 17}, []int{72, 32, 3, 1, 2}, []int{1}, []int{1, 0, 2}, []int{1, 1, 3}},
	{[]int{2, 48, 11, 20, 19}, []int{64, 48, 2, 3, 3}, []int{2, 1, 3}, []int{0, 1, 1}, []int{1}},
}

func TestGatheredConvolutions(t *testing.T) {
	onEveryTile(t, "tiled convolution", func(t *testing.T) {
		for i, c := range gatheredConvolutions {
			t.Run(fmt.Sprint(c), func(t *testing.T) {
				t.Parallel()
				f := formula(func(in ...tensor) tensors { return tensors{c.convolve(in...).Tanh()} })
				step, in := formula(f.withGradients).step, c.inputs([]kiln.DType{kiln.BFloat16, kiln.Float16}[i%2])
				var dump strings.Builder
				got := et.Run(t, et.Open(t, "cuda"), step, in, kiln.Dump(&dump))
				compareInNorm(t, got, et.Run(t, et.Open(t, "cpu"), step, widened(in)), 0.01)
				if strings.Contains(dump.String(), "wgmma") && !strings.Contains(dump.String(), "ConvTerm") {
					t.Errorf("no kernel gathers windows:\n%s", &dump)
				}
			})
		}
	})
}

// On a GPU these, and their weights' gradients, are computed element by element.
func TestConvolutionsOfFewTaps(t *testing.T) {
	t.Parallel()
	for _, c := range []convCase{
		{[]int{3, 1, 10, 8}, []int{8, 1, 3, 3}, []int{1}, []int{1}, []int{1}},
		{[]int{2, 1, 13, 11}, []int{5, 1, 2, 3}, []int{3, 2}, []int{2, 0}, []int{1, 2}},
		{[]int{2, 2, 41}, []int{12, 2, 5}, []int{5}, []int{0}, []int{1}},
		{[]int{1, 3, 2, 4, 3}, []int{1, 3, 1, 1, 2}, []int{1}, []int{0, 1, 0}, []int{1}},
	} {
		f := formula(func(in ...tensor) tensors { return tensors{c.convolve(in...).Tanh().Mul(0.2)} })
		conform(t, fmt.Sprint(c), f.withGradients, et.TolF32, c.inputs(kiln.Float32), kiln.WithPrecision(kiln.FP32))
		conform(t, fmt.Sprint(c, " in bf16"), f.withGradients, et.TolBF16, c.inputs(kiln.Float32),
			kiln.WithPrecision(kiln.BF16))
		conform(t, fmt.Sprint(c, " of float16"), f.withGradients, et.TolBF16, c.inputs(kiln.Float16))
	}
}

// Convolutions of one tap are products, with the sums of a batch norm and of its gradient as their epilogues.
func TestPointwiseConvolutions(t *testing.T) {
	onEveryTile(t, "tiled convolution", func(t *testing.T) {
		// About 0, tanh's slope is even, and the gradient of the first norm's bias would cancel down to its rounding.
		tanh := nn.Func(func(x tensor) tensor { return x.Add(0.5).Tanh() })
		model := nn.Sequential{
			nn.NewConv2d(3, 72, 3, nn.Padding(1)), nn.NewConv2d(72, 64, 1, nn.NoBias()), nn.NewBatchNorm(64), tanh,
			nn.NewConv2d(64, 200, 1, nn.NoBias()), nn.NewBatchNorm(200), tanh, nn.NewConv2d(200, 24, 1),
		}
		step := func(_ *kiln.Graph, in ...tensor) tensors {
			y := model.Forward(in[0])
			weights := kiln.Vars(model).Filter(func(name string, _ *kiln.Var) bool { return name != "0.bias" }).Params()
			return append(kiln.Grad(y.Square().Mean(), weights), y)
		}
		in := arrays{et.Random(1, 9, 3, 65, 63)}
		got := et.Run(t, et.Open(t, "cuda"), step, in, kiln.Training(), kiln.WithPrecision(kiln.BF16))
		compareInNorm(t, got, et.Run(t, et.Open(t, "cpu"), step, in, kiln.Training()), 0.01)
	})
}
