package bench

import (
	"math/rand/v2"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

type bertSize struct {
	vocabulary, length, width, heads, depth int
	dropout                                 float64
}

const bertClasses = 2

// trainingBert is training a classifier of padded sequences.
func trainingBert(batch int, size bertSize) workload {
	return workload{
		batch: batch, exampleSize: size.length + 2, optimizer: clippedAdamW,
		build: func(int, kiln.Precision) task {
			model := newBert(size, kiln.Float32)
			return task{model: model, scores: model.scores, result: crossEntropy}
		},
		data: func(random *rand.Rand, batch int) []*kiln.Array {
			return append(size.sequences(random, batch), integers(random, 0, bertClasses, batch))
		},
	}
}

// embedding is the same model's forward pass.
func embedding(batch int, size bertSize) workload {
	return workload{
		batch: batch, exampleSize: size.length + 1, data: size.sequences, quantizes: true,
		build: func(_ int, precision kiln.Precision) task {
			model := newBert(size, inferenceType(precision))
			return task{model: model, scores: model.scores, result: mean}
		},
	}
}

// sequences returns padded tokens and their lengths.
func (s bertSize) sequences(random *rand.Rand, batch int) []*kiln.Array {
	return []*kiln.Array{integers(random, 0, s.vocabulary, batch, s.length), spreadLengths(batch, s.length)}
}

type bertBlock struct {
	Q, K, V, O, Up, Down nn.Layer
	Norm1, Norm2         *nn.LayerNorm

	heads   int
	dropout float64
}

func (b *bertBlock) Forward(x, mask kiln.Tensor) kiln.Tensor {
	drop := nn.Dropout(b.dropout)
	q := splitHeads(b.Q.Forward(x), b.heads)
	k := splitHeads(b.K.Forward(x), b.heads)
	v := splitHeads(b.V.Forward(x), b.heads)
	attended := joinHeads(nn.Attention(q, k, v, nn.Mask(mask), nn.DropoutRate(b.dropout)))
	x = b.Norm1.Forward(x.Add(drop.Forward(b.O.Forward(attended))))
	return b.Norm2.Forward(x.Add(drop.Forward(b.Down.Forward(nn.GELU.Forward(b.Up.Forward(x))))))
}

// bert is an encoder of BERT's form, which classifies a sequence by its first position.
type bert struct {
	Tokens    nn.Layer
	Positions *kiln.Var
	Norm      *nn.LayerNorm
	Out       *nn.Linear
	Blocks    []*bertBlock
}

func newBert(s bertSize, d kiln.DType) *bert {
	m := &bert{
		Tokens:    newTable(d, s.vocabulary, s.width),
		Positions: kiln.NewParam(d, kiln.Normal(0, 0.02), s.length, s.width),
		Norm:      newLayerNorm(d, s.width), Out: newLinear(d, s.width, bertClasses),
	}
	square := func() *nn.Linear { return newLinear(d, s.width, s.width) }
	for range s.depth {
		m.Blocks = append(m.Blocks, &bertBlock{
			Q: square(), K: square(), V: square(), O: square(),
			Up: newLinear(d, s.width, 4*s.width), Down: newLinear(d, 4*s.width, s.width),
			Norm1: newLayerNorm(d, s.width), Norm2: newLayerNorm(d, s.width),
			heads: s.heads, dropout: s.dropout,
		})
	}
	return m
}

// scores maps tokens [N, T] and their lengths [N] to [N, classes].
func (m *bert) scores(in []kiln.Tensor) kiln.Tensor {
	tokens, lengths := in[0], in[1]
	x, mask := m.Norm.Forward(m.Tokens.Forward(tokens).Add(m.Positions)), paddingMask(lengths, tokens.Dim(1))
	for _, b := range m.Blocks {
		x = b.Forward(x, mask)
	}
	return m.Out.Forward(x.At(1, 0))
}
