package models

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// GPT is a language model of GPT-2's form: learnt positions, normalisation before each part of a block, and an output
// layer tied to the table of tokens. A [Generator] writes with one.
type GPT struct {
	Tokens    *nn.Embedding
	Positions *kiln.Var     // [length, width]
	Blocks    nn.Sequential // the transformer blocks, and then a layer norm
}

// NewGPT returns a model of sequences of up to length tokens. The smallest GPT-2 is NewGPT(50257, 1024, 768, 12, 12).
// Its options go to each [nn.NewTransformerBlock].
func NewGPT(vocabulary, length, width, heads, depth int, opts ...nn.Option) *GPT {
	m := &GPT{
		Tokens:    nn.NewEmbedding(vocabulary, width),
		Positions: kiln.NewParam(kiln.Float32, kiln.Normal(0, 0.02), length, width),
	}
	m.Tokens.Weight = kiln.NewParam(kiln.Float32, kiln.Normal(0, 0.02), vocabulary, width)
	for range depth {
		m.Blocks = append(m.Blocks, nn.NewTransformerBlock(width, heads, append([]nn.Option{nn.Causal()}, opts...)...))
	}
	m.Blocks = append(m.Blocks, nn.NewLayerNorm(width))
	return m
}

// Forward maps tokens [N, T] to the scores [N, T, vocabulary] of the token after each.
func (m *GPT) Forward(tokens kiln.Tensor) kiln.Tensor {
	m.check(tokens)
	x := m.Tokens.Forward(tokens).Add(tokens.Graph().Read(m.Positions).Slice(0, 0, tokens.Dim(1)))
	return m.scores(m.Blocks.Forward(x))
}

// NewCache returns what [GPT.Continue] needs for a batch of sequences: a cache for each block.
func (m *GPT) NewCache(batch int) []*nn.Cache {
	var caches []*nn.Cache
	for _, layer := range m.Blocks {
		if block, ok := layer.(*nn.TransformerBlock); ok {
			caches = append(caches, block.NewCache(batch, m.length()))
		}
	}
	return caches
}

// Continue is [GPT.Forward] for tokens that come after those in a cache, to which it adds them. The offset is how
// many come before, as [nn.Offset] takes it: 0 for a prompt. Going past the model's length fails the run with a
// [*kiln.DataError].
func (m *GPT) Continue(cache []*nn.Cache, tokens, offset kiln.Tensor) kiln.Tensor {
	return m.scores(m.features(cache, tokens, offset))
}

// features is Continue without the output layer.
func (m *GPT) features(cache []*nn.Cache, tokens, offset kiln.Tensor) kiln.Tensor {
	m.check(tokens)
	g := tokens.Graph()
	positions := g.Arange(kiln.Int32, tokens.Dim(1))
	if !offset.IsZero() {
		positions = positions.Add(offset.Unsqueeze(-1))
	}
	x, blocks := m.Tokens.Forward(tokens).Add(g.Read(m.Positions).Take(0, positions)), 0
	for _, layer := range m.Blocks {
		block, ok := layer.(*nn.TransformerBlock)
		if !ok {
			x = nn.Sequential{layer}.Forward(x)
			continue
		}
		if blocks >= len(cache) || cache[blocks] == nil {
			g.Fail("there is no cache for block %d: make them with the model's NewCache", blocks)
		}
		x = block.ForwardWith(x, nn.Cached(cache[blocks]), nn.Offset(offset))
		blocks++
	}
	return x
}

func (m *GPT) scores(features kiln.Tensor) kiln.Tensor {
	return nn.Affine(features, m.Tokens.Weight, nil)
}

// length returns the most tokens that a sequence can have, or 0 if the model has no table of positions.
func (m *GPT) length() int {
	if m.Positions == nil || len(m.Positions.Shape()) != 2 {
		return 0
	}
	return m.Positions.Shape()[0]
}

func (m *GPT) check(tokens kiln.Tensor) {
	if tokens.Rank() != 2 || tokens.Dim(1) > m.length() {
		tokens.Graph().Fail("the tokens have shape %v, and must be [N, T] with T at most %d",
			tokens.Shape(), m.length())
	}
}

// String lists the variables.
func (m *GPT) String() string { return "GPT:\n" + kiln.Vars(m).String() }
