package nn_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/nv/sim"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

func TestCeilModeStartsNoWindowOutside(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		want := kiln.NewArray([]float32{0, 2, 4, 6, 14, 16, 18, 20, 28, 30, 32, 34}, 1, 1, 3, 4)
		for _, got := range enginetest.Run(t, eng, func(g *kiln.Graph, _ ...kiln.Tensor) tensors {
			x := g.Arange(kiln.Float32, 42).Reshape(1, 1, 6, 7)
			return tensors{
				nn.MaxPool(1, nn.Stride(2), nn.CeilMode()).Forward(x),
				nn.AvgPool(1, nn.Stride(2), nn.CeilMode()).Forward(x),
			}
		}, nil) {
			enginetest.Near(t, "the pooled image", got, want, 0)
		}
	})
}

func TestScoresFarFromZero(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		out := evaluate(t, eng, func(in ...kiln.Tensor) tensors {
			loss := nn.CrossEntropy(in[0], in[1])
			return tensors{nn.LogSoftmax(1).Forward(in[0]), loss, kiln.Grad(loss, in[0])[0]}
		}, kiln.NewArray([]float32{-1e7, -1e7, -1e7, 1e30, 1e30, 1e30}, 2, 3), kiln.NewArray([]int32{0, 2}))
		hasElements(t, "log-softmax", out[0], slices.Repeat([]float64{-math.Log(3)}, 6)...)
		hasElements(t, "the loss", out[1], math.Log(3))
		hasElements(t, "its gradient", out[2], -1./3, 1./6, 1./6, 1./6, 1./6, -1./3)
	})
}

func TestEveryLabelIgnored(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		for i, got := range evaluate(t, eng, func(in ...kiln.Tensor) (out tensors) {
			weights := nn.Weights(in[2].Exp())
			for _, loss := range (tensors{
				nn.CrossEntropy(in[0], in[1]), nn.CrossEntropy(in[0], in[1], weights, nn.LabelSmoothing(0.1)),
				nn.CrossEntropy(in[0], in[1], nn.ReduceSum()), nn.NLL(in[0], in[1], weights),
				nn.CrossEntropy(in[0], in[1].Add(101), nn.IgnoreIndex(1)),
			}) {
				out = append(out, loss, kiln.Grad(loss, in[0])[0])
			}
			return out
		}, enginetest.Random(1, 3, 4), kiln.NewArray([]int32{-100, -100, -100}), enginetest.Random(2, 4)) {
			if slices.ContainsFunc(enginetest.Floats(t, got), func(x float64) bool { return x != 0 }) {
				t.Errorf("result %d is %v, want zeros", i, got)
			}
		}
	})
}

// spikedSoftmaxErrors gives each row's worst error, in a softmax whose every row has one high score in a place of its
// own. The matrix exists only on the device, where one run stores it, another its softmax, and a third checks that.
func spikedSoftmaxErrors(t *testing.T, eng *kiln.Engine, rows, columns int) []float64 {
	const high = 8
	spikes := func(g *kiln.Graph) kiln.Tensor {
		return g.Arange(kiln.Int32, rows).Mul(7).Rem(columns - 1).Unsqueeze(1).Equal(g.Arange(kiln.Int32, columns))
	}
	scores := enginetest.Run(t, eng, func(g *kiln.Graph, _ ...kiln.Tensor) tensors {
		return tensors{spikes(g).Cast(kiln.BFloat16).Mul(high)}
	}, nil, kiln.OnDevice())
	shares := enginetest.Run(t, eng, func(_ *kiln.Graph, in ...kiln.Tensor) tensors {
		return tensors{in[0].Softmax(1)}
	}, scores, kiln.OnDevice())
	must(t, scores[0].Free())
	total := math.Exp(high) + float64(columns-1)
	return enginetest.Floats(t, enginetest.Run(t, eng, func(g *kiln.Graph, in ...kiln.Tensor) tensors {
		inverse := kiln.Where(spikes(g), total/math.Exp(high), total)
		return tensors{in[0].Cast(kiln.Float32).Mul(inverse).Sub(1).Abs().Max(1)}
	}, shares)[0])
}

func TestSoftmaxOfEveryRow(t *testing.T) {
	check := func(t *testing.T, eng *kiln.Engine, rows, columns int) {
		for row, e := range spikedSoftmaxErrors(t, eng, rows, columns) {
			if !(e <= enginetest.TolBF16) {
				t.Fatalf("row %d of %d is off by a share of %v", row, rows, e)
			}
		}
	}
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) { check(t, eng, 70, 300) })
	for _, columns := range []int{1024, 50304} {
		t.Run(fmt.Sprint("past 2^31 elements in rows of ", columns), func(t *testing.T) {
			eng := enginetest.Open(t, "cuda")
			if sim.Active() {
				t.Skip("too large for the simulator")
			}
			check(t, eng, 1<<31/columns+1000, columns)
		})
	}
}

func TestZeroOptionDoesNothing(t *testing.T) {
	out := evaluate(t, enginetest.Open(t, "cpu"), func(in ...kiln.Tensor) tensors {
		return tensors{nn.AvgPool(2, nn.Option{}).Forward(in[0])}
	}, kiln.NewArray([]float32{1, 3, 5, 7}, 1, 1, 4))
	hasElements(t, "the means", out[0], 2, 6)
}
