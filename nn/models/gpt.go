package models

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// GPT is a language model of GPT-2's form: learnt positions, normalisation before each part of a block, and an output
// layer tied to the table of tokens.
type GPT struct {
	Tokens    *nn.Embedding
	Positions *kiln.Var     // [length, width]
	Blocks    nn.Sequential // the transformer blocks, and then a layer norm
}

// NewGPT returns a model of sequences of up to length tokens. The smallest GPT-2 is NewGPT(50257, 1024, 768, 12, 12).
func NewGPT(vocabulary, length, width, heads, depth int) *GPT {
	m := &GPT{Tokens: nn.NewEmbedding(vocabulary, width), Positions: kiln.NewParam(kiln.Float32, kiln.Normal(0, 0.02), length, width)}
	m.Tokens.Weight = kiln.NewParam(kiln.Float32, kiln.Normal(0, 0.02), vocabulary, width)
	for range depth {
		m.Blocks = append(m.Blocks, &block{
			Norm1: nn.NewLayerNorm(width), QKV: nn.NewLinear(width, 3*width), Proj: nn.NewLinear(width, width), heads: heads,
			MLP: nn.Sequential{nn.NewLayerNorm(width), nn.NewLinear(width, 4*width), nn.GELUTanh, nn.NewLinear(4*width, width)},
		})
	}
	m.Blocks = append(m.Blocks, nn.NewLayerNorm(width))
	return m
}

// Forward maps tokens [N, T] to the scores [N, T, vocabulary] of the token after each.
func (m *GPT) Forward(tokens kiln.Tensor) kiln.Tensor {
	x := m.Tokens.Forward(tokens).Add(tokens.Graph().Read(m.Positions).Slice(0, 0, tokens.Dim(1)))
	return nn.Affine(m.Blocks.Forward(x), m.Tokens.Weight, nil)
}

type block struct {
	Norm1     *nn.LayerNorm
	QKV, Proj *nn.Linear
	MLP       nn.Sequential
	heads     int
}

func (b *block) Forward(x kiln.Tensor) kiln.Tensor {
	qkv := b.QKV.Forward(b.Norm1.Forward(x)).Reshape(x.Dim(0), x.Dim(1), 3, b.heads, -1).Permute(2, 0, 3, 1, 4)
	x = x.Add(b.Proj.Forward(nn.Attention(qkv.At(0, 0), qkv.At(0, 1), qkv.At(0, 2), nn.Causal()).Transpose(1, 2).Flatten(2, 3)))
	return x.Add(b.MLP.Forward(x))
}
