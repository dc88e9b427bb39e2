package nn_test

import (
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

func TestTransformerBlock(t *testing.T) {
	b := nn.NewTransformerBlock(16, 4, nn.Causal(), nn.KeyHeads(2), nn.Rotary(100), nn.FeedForward(24),
		nn.DropoutRate(0.5))
	if got := b.MLP[1].(*nn.Linear).Weight.Shape(); !slices.Equal(got, []int{24, 16}) {
		t.Errorf("the MLP's first weight is %v", got)
	}
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		agreeWithGradients(t, eng, b, func(in []kiln.Tensor) kiln.Tensor {
			return b.ForwardWith(in[0], nn.Mask(in[1]))
		},
			func(in []kiln.Tensor) kiln.Tensor {
				p, bias := b.QKV.Forward(b.Norm1.Forward(in[0])), futureBias(in[0].Graph(), 5).Add(in[1])
				x := in[0].Add(b.Proj.Forward(headByHead(p.Slice(2, 0, 16), p.Slice(2, 16, 24), p.Slice(2, 24, 32),
					bias, turnBy100)))
				return x.Add(b.MLP.Forward(x))
			}, enginetest.Random(1, 2, 5, 16), enginetest.Random(2, 5, 5))
	})
}

func TestTransformerBlockWithNoBias(t *testing.T) {
	var names []string
	for name := range kiln.Vars(nn.NewTransformerBlock(8, 2, nn.NoBias())).All() {
		names = append(names, name)
	}
	if want := []string{"norm1.weight", "qkv.weight", "proj.weight", "mlp.0.weight", "mlp.1.weight",
		"mlp.3.weight"}; !slices.Equal(names, want) {
		t.Errorf("got %v, want %v", names, want)
	}
}

func TestAttentionLayersDropInTraining(t *testing.T) {
	b, m := nn.NewTransformerBlock(16, 2, nn.DropoutRate(0.5)), nn.NewMultiheadAttention(16, 2, nn.DropoutRate(0.5))
	out := enginetest.Run(t, enginetest.Open(t, "cpu"), func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		x := in[0]
		return []kiln.Tensor{
			b.Forward(x).Equal(x).Cast(kiln.Float32).Mean(), m.Forward(x, x, x).Sub(m.Forward(x, x, x)).Abs().Max(),
		}
	}, []*kiln.Array{enginetest.Random(1, 8, 32, 16)}, kiln.Training())
	if share := enginetest.Floats(t, out[0])[0]; !(0.22 < share && share < 0.28) {
		t.Errorf("both of the block's results were dropped for a share of %v, want a quarter", share)
	}
	if difference := enginetest.Floats(t, out[1])[0]; !(difference > 0.01) {
		t.Errorf("two passes of attention differ by only %v", difference)
	}
}
