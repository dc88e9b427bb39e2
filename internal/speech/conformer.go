package speech

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

const (
	subsampling = 4 // of both frames and bins, by the two strided convolutions
	rotaryBase  = 10000
)

// conformer is the encoder of Gulati and others (2020). It has rotary positions, and layer norms in place of batch
// norms, so that an utterance's scores depend neither on its padding nor on the rest of its batch.
type conformer struct {
	Subsample nn.Sequential
	Input     *nn.Linear
	Blocks    []*conformerBlock
	Output    *nn.Linear

	front *frontEnd
}

type conformerBlock struct {
	First, Last                      nn.Sequential
	AttentionNorm, ConvNorm, OutNorm *nn.LayerNorm
	Heads, Joined, Gated             *nn.Linear
	Depthwise                        *nn.Conv
	Pointwise                        nn.Sequential

	heads   int
	dropout nn.Dropout
}

func newConformer(c conformerConfig, front *frontEnd) *conformer {
	w, dropout := c.Width, nn.Dropout(c.Dropout)
	halving := func(in int) nn.Layer { return nn.NewConv2d(in, c.Channels, 3, nn.Stride(2), nn.Padding(1)) }
	feedForward := func() nn.Sequential {
		return nn.Sequential{nn.NewLayerNorm(w), nn.NewLinear(w, c.Inner), nn.SiLU, nn.NewLinear(c.Inner, w), dropout}
	}
	m := &conformer{
		Subsample: nn.Sequential{halving(1), nn.ReLU, halving(c.Channels), nn.ReLU}, front: front,
		Input: nn.NewLinear(ceilDiv(c.Bins, subsampling)*c.Channels, w), Output: nn.NewLinear(w, len(c.Alphabet)),
	}
	for range c.Depth {
		m.Blocks = append(m.Blocks, &conformerBlock{
			First: feedForward(), Last: feedForward(),
			AttentionNorm: nn.NewLayerNorm(w), ConvNorm: nn.NewLayerNorm(w), OutNorm: nn.NewLayerNorm(w),
			Heads: nn.NewLinear(w, 3*w), Joined: nn.NewLinear(w, w), Gated: nn.NewLinear(w, 2*w),
			Depthwise: nn.NewConv1d(w, w, c.Taps, nn.SamePadding(), nn.Groups(w)),
			Pointwise: nn.Sequential{nn.NewLayerNorm(w), nn.SiLU, nn.NewLinear(w, w), dropout},
			heads:     c.Heads, dropout: dropout,
		})
	}
	return m
}

func (b *conformerBlock) forward(x, steps kiln.Tensor) kiln.Tensor {
	x = x.Add(b.First.Forward(x).Mul(0.5))

	qkv := b.Heads.Forward(b.AttentionNorm.Forward(x)).Split(-1, 3)
	q, k := nn.Rotate(splitHeads(qkv[0], b.heads), rotaryBase), nn.Rotate(splitHeads(qkv[1], b.heads), rotaryBase)
	attended := nn.Attention(q, k, splitHeads(qkv[2], b.heads), nn.Mask(keyMask(steps, x.Dim(1))))
	x = x.Add(b.dropout.Forward(b.Joined.Forward(joinHeads(attended))))

	halves := b.Gated.Forward(b.ConvNorm.Forward(x)).Split(-1, 2)
	gated := kiln.Where(within(steps, x.Dim(1)).Unsqueeze(2), halves[0].Mul(halves[1].Sigmoid()), 0)
	x = x.Add(b.Pointwise.Forward(b.Depthwise.Forward(gated.T()).T()))

	return b.OutNorm.Forward(x.Add(b.Last.Forward(x).Mul(0.5)))
}

func (m *conformer) forward(samples, lengths kiln.Tensor) (logits, steps kiln.Tensor) {
	x, frames := m.front.forward(samples, lengths)
	x = m.Input.Forward(m.Subsample.Forward(x.Unsqueeze(1)).Permute(0, 2, 3, 1).Flatten(2, 3))
	steps = frames.Add(subsampling - 1).Div(subsampling)
	for _, b := range m.Blocks {
		x = b.forward(x, steps)
	}
	return m.Output.Forward(x), steps
}

func (m *conformer) stride() int { return subsampling * m.front.Shift }

func (m *conformer) steps(samples int) int { return ceilDiv(samples, m.stride()) }
