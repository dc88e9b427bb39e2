package nn

import (
	"math"

	"github.com/kiln/kiln"
)

// KeyHeads gives an attention layer fewer heads of keys and values than of queries, which is grouped-query attention.
// It must divide the number of heads.
func KeyHeads(n int) Option { return option("KeyHeads", n) }

// KeyWidths sets the widths of the keys and values that [MultiheadAttention] is given. The default is the queries'.
func KeyWidths(keys, values int) Option { return option("KeyWidths", [2]int{keys, values}) }

// MultiheadAttention projects queries, keys and values, applies [Attention] to each head, and projects the result.
type MultiheadAttention struct {
	// InProjWeight has the rows for the queries, then the keys, then the values. Under [KeyWidths] that differ from
	// the queries' it is nil, and the next three take its place.
	InProjWeight                          *kiln.Var
	QProjWeight, KProjWeight, VProjWeight *kiln.Var
	InProjBias                            *kiln.Var // or nil
	OutProj                               *Linear

	heads attentionHeads
}

// NewMultiheadAttention returns a layer whose width is divided among its heads. Its options are [KeyHeads],
// [KeyWidths], [Rotary], [BatchFirst], [DropoutRate] and [NoBias].
func NewMultiheadAttention(width, heads int, opts ...Option) *MultiheadAttention {
	o := parse(opts, "KeyHeads", "KeyWidths", "Rotary", "BatchFirst", "DropoutRate", "NoBias")
	m := &MultiheadAttention{heads: newAttentionHeads(width, heads, o), OutProj: NewLinear(width, width, NoBias())}
	xavier := func(out, in int) *kiln.Var {
		bound := math.Sqrt(6 / float64(max(out+in, 1)))
		return kiln.NewParam(kiln.Float32, kiln.Uniform(-bound, bound), out, in)
	}
	rows := m.heads.rows()
	if in := get(o, "KeyWidths", [2]int{width, width}); in == [2]int{width, width} {
		m.InProjWeight = xavier(rows[3], width)
	} else {
		m.QProjWeight = xavier(width, width)
		m.KProjWeight, m.VProjWeight = xavier(rows[2]-rows[1], in[0]), xavier(rows[3]-rows[2], in[1])
	}
	if !o.has("NoBias") {
		m.InProjBias = kiln.NewParam(kiln.Float32, kiln.Constant(0), rows[3])
		m.OutProj.Bias = kiln.NewParam(kiln.Float32, kiln.Constant(0), width)
	}
	return m
}

// Forward maps queries [T, N, width] to the same shape, given keys and values [S, N, their widths]. Under
// [BatchFirst], N comes first in all four. For self-attention, pass one tensor three times.
//
// Its options are [Causal], [Window], [Packed], [Mask], [Cached] and [Offset]. A mask broadcasts to [N, heads, T, S],
// so one for padding is [N, 1, 1, S]. As in [Attention] it is true where a key may be seen, which is the opposite of
// PyTorch's layer.
func (m *MultiheadAttention) Forward(query, key, value kiln.Tensor, opts ...Option) kiln.Tensor {
	g, h, in := query.Graph(), m.heads, [3]kiln.Tensor{query, key, value}
	batchFirst := func(x kiln.Tensor) kiln.Tensor {
		h.check(x)
		if h.options.has("BatchFirst") {
			return x
		}
		return x.Transpose(0, 1)
	}
	if m.InProjWeight != nil && node(query) == node(key) && node(key) == node(value) {
		in = h.unpack(Affine(batchFirst(query), m.InProjWeight, m.InProjBias))
	} else {
		rows := h.rows()
		for i, own := range []*kiln.Var{m.QProjWeight, m.KProjWeight, m.VProjWeight} {
			x := batchFirst(in[i])
			var weight, bias kiln.Operand = own, nil
			if m.InProjWeight != nil {
				weight = g.Read(m.InProjWeight).Slice(0, rows[i], rows[i+1])
			}
			if m.InProjBias != nil {
				bias = g.Read(m.InProjBias).Slice(0, rows[i], rows[i+1])
			}
			in[i] = h.split(Affine(x, weight, bias))
		}
	}
	return batchFirst(m.OutProj.Forward(h.attend(in, opts)))
}

// NewCache returns a cache for a batch of sequences of up to capacity positions.
func (m *MultiheadAttention) NewCache(batch, capacity int) *Cache {
	return m.heads.newCache(batch, capacity)
}

// attentionHeads is the part of an attention layer that lies between its projections.
type attentionHeads struct {
	queries, keys int // how many heads each has
	width         int // of one
	options       options
}

func newAttentionHeads(width, heads int, o options) attentionHeads {
	h := attentionHeads{queries: heads, keys: get(o, "KeyHeads", heads), width: width / max(heads, 1)}
	o.require(heads > 0 && width > 0 && width%heads == 0, "a width of %d cannot be divided among %d heads",
		width, heads)
	o.require(h.keys > 0 && heads%h.keys == 0, "%d heads cannot be divided among %d heads of keys", heads, h.keys)
	h.options = o
	return h
}

// rows returns where the queries, keys and values start in a projection of all three, and where the values end.
func (h attentionHeads) rows() [4]int {
	return [4]int{0, h.queries * h.width, (h.queries + h.keys) * h.width, (h.queries + 2*h.keys) * h.width}
}

func (h attentionHeads) check(x kiln.Tensor) {
	h.options.require(h.width > 0, "the layer was not made by its constructor")
	h.options.require(x.Rank() == 3,
		"the input is %v, and needs three axes: for the batch, the positions and the features", node(x).Type)
	h.options.check(x)
}

func (h attentionHeads) newCache(batch, capacity int) *Cache {
	return NewCache(kiln.Float32, batch, h.keys, capacity, h.width)
}

// split views [N, T, heads*D] as [N, heads, T, D].
func (h attentionHeads) split(x kiln.Tensor) kiln.Tensor {
	return x.Reshape(x.Dim(0), x.Dim(1), x.Dim(2)/h.width, h.width).Transpose(1, 2)
}

// unpack views a projection of all three as the heads of the queries, the keys and the values.
func (h attentionHeads) unpack(packed kiln.Tensor) (qkv [3]kiln.Tensor) {
	if h.keys == h.queries {
		parts := packed.Split(2, 3)
		return [3]kiln.Tensor{h.split(parts[0]), h.split(parts[1]), h.split(parts[2])}
	}
	rows := h.rows()
	for i := range qkv {
		qkv[i] = h.split(packed.Slice(2, rows[i], rows[i+1]))
	}
	return qkv
}

// attend returns the heads' results side by side, [N, T, width], under the options of one call.
func (h attentionHeads) attend(qkv [3]kiln.Tensor, opts []Option) kiln.Tensor {
	q, k, v := qkv[0], qkv[1], qkv[2]
	call := parse(opts, "Causal", "Window", "Packed", "Mask", "Cached", "Offset")
	cached, rotary := get[*Cache](call, "Cached", nil) != nil, h.options.has("Rotary")
	call.require(cached || rotary || get(call, "Offset", kiln.Tensor{}).IsZero(),
		"Offset has no effect without Cached or Rotary")
	call.check(q)
	if rotary {
		speeds := rotarySpeeds(q, get(h.options, "Rotary", 0.0))
		q, k = rotate(q, speeds, call.positions(q)), rotate(k, speeds, call.positions(k))
	}
	for _, name := range []string{"Causal", "DropoutRate"} {
		if h.options.has(name) {
			call.given[name] = h.options.given[name]
		}
	}
	return call.attend(q, k, v).Transpose(1, 2).Flatten(2, 3)
}
