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

// Scale sets what attention multiplies its scores by. The default is 1 over the root of a head's width.
func Scale(s float64) Option { return option("Scale", s) }

// DropoutRate sets the share that is dropped in training mode: of attention's weights, or of the outputs of each
// recurrent layer but the last. A [TransformerBlock] also drops that share of its two results.
func DropoutRate(p float64) Option { return option("DropoutRate", p) }

// Attention returns softmax(scale * q kᵀ) v, for queries [..., H, T, D], keys [..., G, S, D] and values
// [..., G, S, E]. With fewer heads of keys than of queries, each serves H/G neighbouring ones. A query that can see
// no key gives zeros. Its options are [Causal], [Mask], [Scale] and [DropoutRate].
//
// On a GPU, in 16-bit floats or the BF16 precision, it is one fused call whose memory is linear in the lengths.
func Attention(q, k, v kiln.Tensor, opts ...Option) kiln.Tensor {
	o, g, rank := parse(opts, "Causal", "Mask", "Scale", "DropoutRate"), q.Graph(), q.Rank()
	a := ir.Attention{Causal: o.has("Causal"), Dropout: get(o, "DropoutRate", 0.0)}
	o.require(0 <= a.Dropout && a.Dropout < 1, "the dropout rate %v is not from 0 up to 1", a.Dropout)
	o.require(rank >= 2 && k.Rank() == rank && v.Rank() == rank, "the queries, keys and values are %v, %v and %v, and need the same number of axes, at least 2",
		node(q).Type, node(k).Type, node(v).Type)
	o.check(q)
	d := ir.Promote(node(q).Float().DType, ir.Promote(node(k).DType, node(v).DType))
	in := []*ir.Node{fourAxes(node(q).Cast(d)), fourAxes(node(k).Cast(d)), fourAxes(node(v).Cast(d))}
	batch := batchAxes(q)
	if qs, ks, vs := in[0].Shape, in[1].Shape, in[2].Shape; !batch.Equal(batchAxes(k)) || !batch.Equal(batchAxes(v)) ||
		ks[1] == 0 || qs[1]%ks[1] != 0 || qs[3] != ks[3] || !ks[:3].Equal(vs[:3]) {
		g.Fail("the queries %v, keys %v and values %v do not fit [..., H, T, D], [..., G, S, D] and [..., G, S, E]", node(q).Type, node(k).Type, node(v).Type)
	}
	a.Scale = get(o, "Scale", 1/math.Sqrt(float64(q.Dim(-1))))

	if mask := o.operand(q, "Mask"); mask != nil {
		scores := node(q).Shape.With(rank-1, k.Dim(-2))
		mask.Broadcast(scores) // which fails if it cannot
		fixed := mask.DType == ir.Bool
		if fixed {
			mask = mask.Select(in[0].Scalar(0), in[0].Scalar(minusInf))
		}
		if mask.Rank() > 3 && rank > 4 {
			mask = mask.Broadcast(append(scores[:rank-3:rank-3], mask.Shape[mask.Rank()-3:]...))
		}
		mask = fourAxes(mask.Cast(d))
		if fixed {
			mask = mask.Detach()
		}
		a.Biased, in = true, append(in, mask)
	}
	if !g.Training() {
		a.Dropout = 0
	}
	if a.Dropout > 0 {
		// A library counts on from the offset that it is given, so the step goes into the key.
		key, step := bridge.Draw(g)
		in = append(in, key.Add(step.Scale(0x9e3779b97f4b)), step.Like(0))
	}
	return tensor(a.Of(in...).Reshape(node(q).Shape.With(rank-1, v.Dim(-1))...))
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
