package bench

import (
	"math/rand/v2"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

type conformerSize struct {
	width, heads, taps, depth, classes int
	dropout                            float64
}

const (
	melBins     = 80
	subsampling = 4 // of both frames and bins, by the two strided convolutions
)

// recognizing is training by CTC on padded frames of speech features, with up to so many labels for each utterance.
func recognizing(batch, frames, labels int, size conformerSize) workload {
	return workload{
		batch: batch, exampleSize: frames*melBins + labels + 2, optimizer: clippedAdamW,
		build: func(int, kiln.Precision) task {
			model := newConformer(size)
			return task{
				model:  model,
				scores: func(in []kiln.Tensor) kiln.Tensor { return model.Forward(in[0], in[1]) },
				result: func(scores kiln.Tensor, in []kiln.Tensor) kiln.Tensor {
					return nn.CTC(scores, in[2], in[1], in[3])
				},
			}
		},
		data: func(random *rand.Rand, batch int) []*kiln.Array {
			return []*kiln.Array{
				normals(random, batch, frames, melBins), spreadLengths(batch, frames/subsampling),
				integers(random, 1, size.classes, batch, labels), spreadLengths(batch, labels),
			}
		},
	}
}

type conformerBlock struct {
	First, Last, Conv   nn.Sequential
	Norm1, Norm2, Norm3 *nn.LayerNorm
	QKV, O, Gated, Mix  *nn.Linear

	heads int
}

func newConformerBlock(s conformerSize) *conformerBlock {
	w := s.width
	feedForward := func() nn.Sequential {
		return nn.Sequential{
			nn.NewLayerNorm(w), nn.NewLinear(w, 4*w), nn.SiLU, nn.Dropout(s.dropout), nn.NewLinear(4*w, w),
		}
	}
	depthwise := nn.NewConv1d(w, w, s.taps, nn.Padding(s.taps/2), nn.Groups(w))
	return &conformerBlock{
		First: feedForward(), Last: feedForward(),
		Conv:  nn.Sequential{depthwise, nn.NewBatchNorm(w), nn.SiLU},
		Norm1: nn.NewLayerNorm(w), Norm2: nn.NewLayerNorm(w), Norm3: nn.NewLayerNorm(w),
		QKV: nn.NewLinear(w, 3*w), O: nn.NewLinear(w, w), Gated: nn.NewLinear(w, 2*w), Mix: nn.NewLinear(w, w),
		heads: s.heads,
	}
}

func (b *conformerBlock) Forward(x, mask kiln.Tensor) kiln.Tensor {
	x = x.Add(b.First.Forward(x).Mul(0.5))

	qkv := b.QKV.Forward(b.Norm1.Forward(x)).Split(-1, 3)
	q := nn.Rotate(splitHeads(qkv[0], b.heads), rotaryBase)
	k := nn.Rotate(splitHeads(qkv[1], b.heads), rotaryBase)
	x = x.Add(b.O.Forward(joinHeads(nn.Attention(q, k, splitHeads(qkv[2], b.heads), nn.Mask(mask)))))

	halves := b.Gated.Forward(b.Norm2.Forward(x)).Split(-1, 2)
	gated := halves[0].Mul(halves[1].Sigmoid())
	x = x.Add(b.Mix.Forward(b.Conv.Forward(gated.Transpose(1, 2)).Transpose(1, 2)))

	return b.Norm3.Forward(x.Add(b.Last.Forward(x).Mul(0.5)))
}

// conformer is a speech encoder after Gulati and others (2020), with rotary positions.
type conformer struct {
	Front     nn.Sequential
	Into, Out *nn.Linear
	Blocks    []*conformerBlock
}

func newConformer(s conformerSize) *conformer {
	halving := func(in int) nn.Layer { return nn.NewConv2d(in, s.width, 3, nn.Stride(2), nn.Padding(1)) }
	m := &conformer{
		Front: nn.Sequential{halving(1), nn.ReLU, halving(s.width), nn.ReLU},
		Into:  nn.NewLinear(melBins/subsampling*s.width, s.width), Out: nn.NewLinear(s.width, s.classes),
	}
	for range s.depth {
		m.Blocks = append(m.Blocks, newConformerBlock(s))
	}
	return m
}

// Forward maps features [N, T, bins], and their lengths after subsampling, to log-probabilities [T/4, N, classes].
func (m *conformer) Forward(features, lengths kiln.Tensor) kiln.Tensor {
	x := m.Into.Forward(m.Front.Forward(features.Unsqueeze(1)).Permute(0, 2, 3, 1).Flatten(2, 3))
	mask := paddingMask(lengths, x.Dim(1))
	for _, b := range m.Blocks {
		x = b.Forward(x, mask)
	}
	return m.Out.Forward(x).LogSoftmax(-1).Transpose(0, 1)
}
