package ir

import "github.com/kiln/kiln/internal/raw"

// ArgSort gives, as int32, the positions that put each row of a matrix in order. Equal elements keep their order,
// and NaN is greater than any number.
type ArgSort struct{ Descending bool }

// ArgSort applies the composite of that name along an axis.
func (n *Node) ArgSort(axis int, descending bool) *Node {
	x := n.Swap(axis, -1)
	rows := x.Reshape(x.Shape[:x.Rank()-1].Size(), x.Dim(-1)).Detach()
	return Apply(ArgSort{descending}, []Type{{I32, rows.Shape}}, rows)[0].Reshape(x.Shape...).Swap(axis, -1)
}

// Name implements [Composite].
func (ArgSort) Name() string { return "ArgSort" }

// Expand implements [Composite], as a bitonic network: one kernel, run for each of its stages.
func (s ArgSort) Expand(in []*Node) []*Node {
	x, b, length := in[0], in[0].b, in[0].Shape[1]
	if length < 2 || x.Size() == 0 {
		return []*Node{b.Full(I32, 0, x.Shape...)}
	}
	var stages []int32 // the length of the runs being merged, and the distance between partners
	padded := 1
	for padded < length {
		padded *= 2
		for distance := padded / 2; distance > 0; distance /= 2 {
			stages = append(stages, int32(padded), int32(distance))
		}
	}
	loop := NewLoop(b, len(stages)/2)
	loop.Brief = true
	at := b.Iota(I32, x.Shape.With(1, padded), 1)
	mine, stage := loop.State(at), loop.Slice(b.Literal(Type{I32, Shape{len(stages) / 2, 2}}, raw.Bytes(stages)))
	run, distance := stage.Slice(0, 0, 1, 1), stage.Slice(0, 1, 1, 1)
	even := func(unit *Node) *Node { return at.Div(unit).Binary(OpRem, at.Scalar(2)).Not() }
	theirs := mine.Gather(1, even(distance).Select(at.Add(distance), at.Sub(distance)))

	p, q := x.Gather(1, mine), x.Gather(1, theirs)
	if s.Descending {
		p, q = q, p
	}
	less := func(a, b *Node) *Node { return a.Lt(b).Or(b.IsNaN().And(a.IsNaN().Not())) }
	inside := mine.Binary(OpMax, theirs).Lt(at.Scalar(float64(length))) // padding goes last, by its position
	first := inside.And(less(p, q).Or(less(q, p))).Select(less(p, q), mine.Lt(theirs))
	histories, _ := loop.Finish([]*Node{first.Eq(even(distance).Eq(even(run))).Select(mine, theirs)}, nil, false)
	return []*Node{loop.Last(histories[0]).Slice(1, 0, length, 1)}
}

// CumSum returns running totals along an axis, by doubling: each pass adds what lies twice as far back.
func (n *Node) CumSum(axis int) *Node {
	x := n.Cast(I64)
	if n.DType.IsFloat() {
		x = n.Wide()
	}
	for back := 1; back < n.Dim(axis); back *= 2 {
		x = x.Add(x.Pad(axis, back, -back, 0)).Barrier()
	}
	if n.DType.IsFloat() {
		return x.Cast(n.DType)
	}
	return x
}

// Barrier returns n as a value that is stored, not computed again by each kernel that reads it.
func (n *Node) Barrier() *Node { return n.b.Add(OpCopy, n.Type, Range(n.Rank()), n) }
