package nn

import "github.com/kiln/kiln"

// FeedForward sets the width inside a [TransformerBlock]'s MLP. The default is four times the block's.
func FeedForward(width int) Option { return option("FeedForward", width) }

// TransformerBlock is self-attention and then an MLP, each of which normalises its input and adds its result to it.
// This is GPT-2's form. For another normalisation or another MLP, replace those fields.
type TransformerBlock struct {
	Norm1 Layer      // a [LayerNorm]
	QKV   *Linear    // to the queries, then the keys, then the values
	Proj  *Linear    // from the heads' results
	MLP   Sequential // a [LayerNorm], a [Linear], [GELUTanh] and a [Linear]

	heads attentionHeads
}

// NewTransformerBlock returns a block whose width is divided among its heads. Its options are [Causal], [KeyHeads],
// [Rotary], [FeedForward], [NoBias] and [DropoutRate], which applies to attention's weights and to both results.
func NewTransformerBlock(width, heads int, opts ...Option) *TransformerBlock {
	o := parse(opts, "Causal", "KeyHeads", "Rotary", "FeedForward", "NoBias", "DropoutRate")
	inner := get(o, "FeedForward", 4*width)
	o.require(inner > 0 || !o.has("FeedForward"), "the width of the MLP is %d, and must be at least 1", inner)
	var bias []Option
	if o.has("NoBias") {
		bias = append(bias, NoBias())
	}
	h := newAttentionHeads(width, heads, o)
	return &TransformerBlock{
		Norm1: NewLayerNorm(width, bias...), QKV: NewLinear(width, h.rows()[3], bias...),
		Proj: NewLinear(width, width, bias...),
		MLP: Sequential{
			NewLayerNorm(width, bias...), NewLinear(width, inner, bias...), GELUTanh, NewLinear(inner, width, bias...),
		},
		heads: h,
	}
}

// Forward implements [Layer]. It maps [N, T, width] to the same shape.
func (b *TransformerBlock) Forward(x kiln.Tensor) kiln.Tensor { return b.ForwardWith(x) }

// ForwardWith is [TransformerBlock.Forward] with the options of [MultiheadAttention.Forward].
func (b *TransformerBlock) ForwardWith(x kiln.Tensor, opts ...Option) kiln.Tensor {
	h := b.heads
	h.check(x)
	drop := Dropout(get(h.options, "DropoutRate", 0.0))
	attended := h.attend(h.unpack(b.QKV.Forward(b.Norm1.Forward(x))), opts)
	x = x.Add(drop.Forward(b.Proj.Forward(attended)))
	return x.Add(drop.Forward(b.MLP.Forward(x)))
}

// NewCache returns a cache for a batch of sequences of up to capacity positions.
func (b *TransformerBlock) NewCache(batch, capacity int) *Cache {
	return b.heads.newCache(batch, capacity)
}
