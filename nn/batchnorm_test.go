package nn_test

import (
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

func TestBatchNormWithoutBuffersUsesTheBatch(t *testing.T) {
	l := nn.NewBatchNorm(1, nn.Epsilon(0))
	l.RunningMean, l.RunningVar, l.NumBatchesTracked = nil, nil, nil
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		for _, mode := range []kiln.Mode{kiln.Training(), kiln.Inference()} {
			out := enginetest.Run(t, eng, func(_ *kiln.Graph, in ...kiln.Tensor) tensors {
				return tensors{l.Forward(in[0])}
			}, []*kiln.Array{kiln.NewArray([]float32{3, 7}, 2, 1)}, mode)
			hasElements(t, "the result", out[0], -1, 1)
		}
	})
}
