package bench

import (
	"math/rand/v2"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
)

type llamaSize struct{ vocabulary, width, heads, keyHeads, inner, depth int }

func trainingLlama(batch, length int, size llamaSize) workload {
	return predictingTokens(batch, length, size.vocabulary, clippedAdamW, func() nn.Layer {
		return newLlama(size, kiln.Float32, 0)
	})
}

// adaptingLlama trains low-rank adapters, and nothing else.
func adaptingLlama(batch, length int, size llamaSize, rank int) workload {
	optimizer := func(vars *kiln.VarSet) *optim.Optimizer {
		return clippedAdamW(vars.Filter(func(name string, _ *kiln.Var) bool {
			return strings.Contains(name, ".a.") || strings.Contains(name, ".b.")
		}))
	}
	return predictingTokens(batch, length, size.vocabulary, optimizer, func() nn.Layer {
		return newLlama(size, kiln.Float32, rank)
	})
}

// decoding picks one greedy token for each sequence, after count more of them at a position in a cache of random keys
// and values.
func decoding(batch, count, position, capacity int, size llamaSize) workload {
	return workload{
		batch: batch, exampleSize: count, quantizes: true,
		build: func(batch int, precision kiln.Precision) task {
			model := newDecoder(size, inferenceType(precision), batch, capacity)
			return task{
				model:  model,
				scores: func(in []kiln.Tensor) kiln.Tensor { return model.Continue(in[0], in[1]) },
				result: func(scores kiln.Tensor, _ []kiln.Tensor) kiln.Tensor { return scores.ArgMax(-1).Sum() },
			}
		},
		data: func(random *rand.Rand, batch int) []*kiln.Array {
			return []*kiln.Array{integers(random, 0, size.vocabulary, batch, count), kiln.Scalar(position)}
		},
	}
}

// adapted is a linear layer with no bias, and perhaps a low-rank adapter.
type adapted struct {
	Base, A, B *nn.Linear
	quantized  *nn.QuantizedWeight // in place of Base, or nil
}

func (l *adapted) Forward(x kiln.Tensor) kiln.Tensor {
	if l.quantized != nil {
		return nn.Affine(x, l.quantized, nil)
	}
	y := l.Base.Forward(x)
	if l.A == nil {
		return y
	}
	return y.Add(l.B.Forward(l.A.Forward(x)).Mul(2))
}

type llamaBlock struct {
	Norm1, Norm2               *nn.RMSNorm
	Q, K, V, O, Gate, Up, Down *adapted

	heads, keyHeads int
}

// attend takes a cache and the position of the first token, or nil and the zero Tensor.
func (b *llamaBlock) attend(x kiln.Tensor, cache *nn.Cache, position kiln.Tensor) kiln.Tensor {
	q := nn.Rotate(splitHeads(b.Q.Forward(x), b.heads), rotaryBase, nn.Offset(position))
	k := nn.Rotate(splitHeads(b.K.Forward(x), b.keyHeads), rotaryBase, nn.Offset(position))
	v := splitHeads(b.V.Forward(x), b.keyHeads)
	return b.O.Forward(joinHeads(nn.Attention(q, k, v, nn.Causal(), nn.Cached(cache), nn.Offset(position))))
}

func (b *llamaBlock) feedForward(x kiln.Tensor) kiln.Tensor {
	return b.Down.Forward(nn.SiLU.Forward(b.Gate.Forward(x)).Mul(b.Up.Forward(x)))
}

// llama is a language model of Llama's form, whose output layer is tied to its table of tokens.
type llama struct {
	Tokens *nn.Embedding
	Norm   *nn.RMSNorm
	Blocks []*llamaBlock

	table *nn.QuantizedWeight // in place of Tokens, or nil
}

// newLlama returns a model with weights of type d. With a rank, each linear layer has an adapter of that type, and
// those layers and the table are in bfloat16.
func newLlama(s llamaSize, d kiln.DType, rank int) *llama {
	base := d
	if rank > 0 {
		base = kiln.BFloat16
	}
	linear := func(in, out int) *adapted {
		l := &adapted{Base: newLinear(base, in, out, nn.NoBias())}
		if rank > 0 {
			l.A, l.B = newLinear(d, in, rank, nn.NoBias()), newLinear(d, rank, out, nn.NoBias())
		}
		return l
	}
	m := &llama{Tokens: newTable(base, s.vocabulary, s.width), Norm: newRMSNorm(d, s.width)}
	keys := s.width / s.heads * s.keyHeads
	for range s.depth {
		m.Blocks = append(m.Blocks, &llamaBlock{
			Norm1: newRMSNorm(d, s.width), Norm2: newRMSNorm(d, s.width),
			Q: linear(s.width, s.width), K: linear(s.width, keys), V: linear(s.width, keys),
			O:    linear(s.width, s.width),
			Gate: linear(s.width, s.inner), Up: linear(s.width, s.inner), Down: linear(s.inner, s.width),
			heads: s.heads, keyHeads: s.keyHeads,
		})
	}
	return m
}

// Forward maps tokens [N, T] to scores [N, T, vocabulary].
func (m *llama) Forward(tokens kiln.Tensor) kiln.Tensor {
	return m.scores(m.hidden(tokens, func(block int, x kiln.Tensor) kiln.Tensor {
		return m.Blocks[block].attend(x, nil, kiln.Tensor{})
	}))
}

func (m *llama) hidden(tokens kiln.Tensor, attend func(block int, x kiln.Tensor) kiln.Tensor) kiln.Tensor {
	lookUp := m.Tokens.Forward
	if m.table != nil {
		lookUp = m.table.Take
	}
	x := lookUp(tokens).Cast(m.Norm.Weight.DType())
	for i, b := range m.Blocks {
		x = x.Add(attend(i, b.Norm1.Forward(x)))
		x = x.Add(b.feedForward(b.Norm2.Forward(x)))
	}
	return x
}

func (m *llama) scores(hidden kiln.Tensor) kiln.Tensor {
	if m.table != nil {
		return nn.Affine(m.Norm.Forward(hidden), m.table, nil)
	}
	return nn.Affine(m.Norm.Forward(hidden), m.Tokens.Weight, nil)
}

// decoder runs a llama on a cache. Unless it is quantized, each block has an attention layer, tied to the block's own
// four projections.
type decoder struct {
	Model     *llama `kiln:",inline"`
	Attention []*nn.MultiheadAttention
	Caches    []*nn.Cache
}

func newDecoder(s llamaSize, d kiln.DType, batch, capacity int) *decoder {
	m := &decoder{Model: newLlama(s, d, 0)}
	filled := func() *kiln.Var {
		return kiln.NewBuffer(d, kiln.Normal(0, 1), batch, s.keyHeads, capacity, s.width/s.heads)
	}
	for _, b := range m.Model.Blocks {
		a := nn.NewMultiheadAttention(s.width, s.heads,
			nn.KeyHeads(s.keyHeads), nn.Rotary(rotaryBase), nn.BatchFirst(), nn.NoBias())
		a.InProjWeight, a.OutProj = nil, b.O.Base
		a.QProjWeight, a.KProjWeight, a.VProjWeight = b.Q.Base.Weight, b.K.Base.Weight, b.V.Base.Weight
		m.Attention = append(m.Attention, a)
		m.Caches = append(m.Caches, &nn.Cache{Keys: filled(), Values: filled()})
	}
	return m
}

// Continue writes tokens [N, T] into the cache from a position on, and returns the last one's scores.
func (m *decoder) Continue(tokens, position kiln.Tensor) kiln.Tensor {
	hidden := m.Model.hidden(tokens, func(block int, x kiln.Tensor) kiln.Tensor {
		if m.Attention == nil {
			return m.Model.Blocks[block].attend(x, m.Caches[block], position)
		}
		return m.Attention[block].Forward(x, x, x, nn.Causal(), nn.Cached(m.Caches[block]), nn.Offset(position))
	})
	return m.Model.scores(hidden.Slice(1, tokens.Dim(1)-1, tokens.Dim(1)))
}
