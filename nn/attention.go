package nn

import (
	"math"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// Causal lets each query see only the keys up to its own position, both counted from the first.
func Causal() Option { return option("Causal", true) }

// Mask restricts attention. A Bool tensor is true where a query may see a key; a float one is added to the scores.
// It broadcasts to [..., heads, queries, keys]. The zero Tensor is no mask.
func Mask(mask kiln.Tensor) Option { return option("Mask", []kiln.Operand{mask}) }

// Window lets each query see only the keys that are fewer than n positions from its own: under [Causal], n keys with
// its own. Time then grows with n times the length, and not with the length's square. A window of 0 is none.
func Window(n int) Option { return option("Window", n) }

// Packed lets a row hold several sequences of any lengths, none of which sees another. The integers [N, T] give each
// position its sequence's number, and a query sees only the keys with its own. Give padding a number too. It is for
// self-attention, with no cache. The zero Tensor is one sequence a row.
func Packed(sequences kiln.Tensor) Option { return option("Packed", sequences) }

// Scale sets what attention multiplies its scores by. The default is 1 over the root of a head's width.
func Scale(s float64) Option { return option("Scale", s) }

// DropoutRate sets the share that is dropped in training mode: of attention's weights, or of the outputs of each
// recurrent layer but the last. A [TransformerBlock] also drops that share of its two results.
func DropoutRate(p float64) Option { return option("DropoutRate", p) }

// Attention returns softmax(scale * q kᵀ) v, for queries [..., H, T, D], keys [..., G, S, D] and values
// [..., G, S, E]. With fewer heads of keys than of queries, each serves H/G neighbouring ones. A query that can see
// no key gives zeros. Its options are [Causal], [Window], [Packed], [Mask], [Scale], [DropoutRate], and [Cached] with
// [Offset] and [Places].
//
// Its memory is linear in the lengths, apart from any mask. It is fastest on a GPU in 16-bit floats or the BF16
// precision, and on the CPU in a forward pass with no dropout. To train on a GPU, prefer a Bool mask: under a float
// one, the gradient and any pass with dropout take a much slower way.
func Attention(q, k, v kiln.Tensor, opts ...Option) kiln.Tensor {
	o := parse(opts, "Causal", "Window", "Packed", "Mask", "Scale", "DropoutRate", "Cached", "Offset", "Places")
	o.require(get[*Cache](o, "Cached", nil) != nil || get(o, "Offset", kiln.Tensor{}).IsZero(),
		"Offset has no effect without Cached")
	return o.attend(q, k, v)
}

func (o options) attend(q, k, v kiln.Tensor) kiln.Tensor {
	g, rank := q.Graph(), q.Rank()
	a := ir.Attention{Causal: o.has("Causal"), Dropout: get(o, "DropoutRate", 0.0)}
	cache, places := get[*Cache](o, "Cached", nil), get(o, "Places", kiln.Tensor{})
	o.require(0 <= a.Dropout && a.Dropout < 1, "the dropout rate %v is not from 0 up to 1", a.Dropout)
	o.require(cache != nil || places.IsZero(), "Places has no effect without Cached")
	o.require(places.IsZero() || a.Dropout == 0 || !g.Training(), "Places cannot be used with dropout")
	window, sequences := get(o, "Window", 0), get(o, "Packed", kiln.Tensor{})
	o.require(window >= 0, "the window %d is negative", window)
	o.require(cache == nil || sequences.IsZero(), "Packed cannot be used with Cached")
	o.check(q)
	checkHeads(q, k, v)
	d := ir.Promote(node(q).Float().DType, ir.Promote(node(k).DType, node(v).DType))
	mask, keys := o.operand(q, "Mask"), k.Dim(-2)
	if mask != nil && mask.DType.IsInt() {
		g.Fail("the mask is %v, and must be Bool or a float: for ones and zeros, give mask.NotEqual(0)", mask.Type)
	}
	if cache != nil {
		last := o.positions(k)
		k, v = cache.extend(k, v, last, places)
		keys = k.Dim(2)
		if !places.IsZero() {
			keys = places.Dim(1)
		}
		last = last.Slice(-2, -1, last.Dim(-2))
		if a.Causal {
			last = last.Minimum(o.positions(q))
		}
		along := g.Arange(kiln.Int32, keys)
		mask, a.Causal = restrict(mask, along.LessEqual(last)), false
		if 0 < window && window < keys {
			mask = restrict(mask, along.Sub(o.positions(q)).Abs().Less(window))
		}
	}
	if cache != nil || window >= max(q.Dim(-2), keys) {
		window = 0
	}
	in := []*ir.Node{fourAxes(node(q).Cast(d)), fourAxes(node(k).Cast(d)), fourAxes(node(v).Cast(d))}
	a.Scale = get(o, "Scale", 1/math.Sqrt(float64(q.Dim(-1))))
	if o.has("Scale") && (math.IsNaN(a.Scale) || math.IsInf(a.Scale, 0)) {
		g.Fail("the scale %v is not finite", a.Scale)
	}
	if mask != nil {
		a.Biased, a.OnlyHides = true, mask.DType == ir.Bool
		in = append(in, asBias(mask, node(q).Shape.With(rank-1, keys), d))
	}
	if !places.IsZero() {
		return tensor(ir.PagedAttention{Scale: a.Scale}.Of(in[0], in[1], in[2], in[3], node(places)))
	}
	if !g.Training() {
		a.Dropout = 0
	}
	if a.Dropout > 0 {
		// A library counts on from the offset that it is given, so the step goes into the key.
		key, step := bridge.Draw(g)
		a.Mask = new(ir.DropoutMask)
		in = append(in, key.Add(step.Scale(0x9e3779b97f4b)), step.Like(0))
	}
	attend := a.Of
	if !sequences.IsZero() {
		in = append(in, sequenceNumbers(sequences, q, k))
	}
	if window > 0 || !sequences.IsZero() {
		attend = ir.LocalAttention{Plain: a, Window: window, Packed: !sequences.IsZero()}.Of
	}
	return tensor(attend(in...).Reshape(node(q).Shape.With(rank-1, v.Dim(-1))...))
}

// sequenceNumbers returns what [Packed] was given as [B, 1, T, 1].
func sequenceNumbers(sequences, q, k kiln.Tensor) *ir.Node {
	n, want := node(sequences), append(batchAxes(q), q.Dim(-2))
	if q.Dim(-2) != k.Dim(-2) {
		q.Graph().Fail("Packed needs as many keys as queries, and there are %d and %d", k.Dim(-2), q.Dim(-2))
	}
	if !n.DType.IsInt() || !n.Shape.Equal(want) {
		q.Graph().Fail("Packed was given %v, and needs an integer for each position: %v", n.Type, want)
	}
	return n.Reshape(batchAxes(q).Size(), 1, q.Dim(-2), 1)
}

// restrict adds to a mask, which may be nil, that a query sees no key for which seen is false.
func restrict(mask *ir.Node, seen kiln.Tensor) *ir.Node {
	switch {
	case mask == nil:
		return node(seen)
	case mask.DType == ir.Bool:
		return mask.And(node(seen))
	}
	return node(seen).Select(mask, mask.Scalar(minusInf))
}

func checkHeads(q, k, v kiln.Tensor) {
	types := []any{node(q).Type, node(k).Type, node(v).Type}
	if q.Rank() < 2 || k.Rank() != q.Rank() || v.Rank() != q.Rank() {
		q.Graph().Fail("the queries, keys and values are %v, %v and %v, and need the same number of axes, at least 2",
			types...)
	}
	qs, ks, vs := fourAxes(node(q)).Shape, fourAxes(node(k)).Shape, fourAxes(node(v)).Shape
	if !batchAxes(q).Equal(batchAxes(k)) || !batchAxes(q).Equal(batchAxes(v)) ||
		ks[1] == 0 || qs[1]%ks[1] != 0 || qs[3] != ks[3] || !ks[:3].Equal(vs[:3]) {
		const format = "the queries %v, keys %v and values %v do not fit " +
			"[..., H, T, D], [..., G, S, D] and [..., G, S, E]"
		q.Graph().Fail(format, types...)
	}
}

// asBias returns a mask as what is added to scores of some shape, with four axes.
func asBias(mask *ir.Node, scores ir.Shape, d ir.DType) *ir.Node {
	rank := len(scores)
	mask.Broadcast(scores) // which fails if it cannot
	if mask.DType == ir.Bool {
		mask = mask.Select(mask.Builder().Full(d, 0), mask.Builder().Full(d, minusInf))
	}
	if mask.Rank() > 3 && rank > 4 {
		mask = mask.Broadcast(append(scores[:rank-3:rank-3], mask.Shape[mask.Rank()-3:]...))
	}
	return fourAxes(mask.Cast(d))
}

// batchAxes returns the lengths of the axes before the heads.
func batchAxes(t kiln.Tensor) ir.Shape { return t.Shape()[:max(t.Rank()-3, 0)] }

// fourAxes adds leading axes, or joins them, to leave four.
func fourAxes(n *ir.Node) *ir.Node {
	for n.Rank() < 4 {
		n = n.Unsqueeze(0)
	}
	lead := n.Rank() - 3
	return n.Reshape(append(ir.Shape{n.Shape[:lead].Size()}, n.Shape[lead:]...)...)
}
