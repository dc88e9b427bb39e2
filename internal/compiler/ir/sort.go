package ir

import (
	"math"

	"github.com/kiln/kiln/internal/raw"
)

// ArgSort gives, as int32, the first Count of the positions that put each row of a matrix in order. Equal elements
// keep their order, and NaN is greater than any number.
type ArgSort struct {
	Descending bool
	Count      int
}

// ArgSort returns the positions that put an axis in order.
func (n *Node) ArgSort(axis int, descending bool) *Node {
	return n.ArgSortFirst(axis, n.Dim(axis), descending)
}

// ArgSortFirst returns the first few of the positions that put an axis in order.
func (n *Node) ArgSortFirst(axis, count int, descending bool) *Node {
	x := n.Swap(axis, -1)
	rows := x.Reshape(x.Shape[:x.Rank()-1].Size(), x.Dim(-1)).Detach()
	order := Apply(ArgSort{descending, count}, []Type{{I32, rows.Shape.With(1, count)}}, rows)[0]
	return order.Reshape(x.Shape.With(x.Rank()-1, count)...).Swap(axis, -1)
}

// Name implements [Composite].
func (ArgSort) Name() string { return "ArgSort" }

// Expand implements [Composite].
func (s ArgSort) Expand(in []*Node) []*Node {
	x := in[0]
	switch {
	case x.Shape[1] < 2 || x.Size() == 0 || s.Count == 0:
		return []*Node{x.b.Full(I32, 0, x.Shape[0], s.Count)}
	case s.Descending && s.Count <= maxSelected && x.Shape[1] >= selectFrom*s.Count:
		return []*Node{greatest(x, x.Iota(1), s.Count)}
	}
	return []*Node{s.bitonic(x).Slice(1, 0, s.Count, 1)}
}

// less is the order of a sort, in which NaN is last.
func less(a, b *Node) *Node { return a.Lt(b).Or(b.IsNaN().And(a.IsNaN().Not())) }

const (
	maxSelected = 256     // for more, a whole sort is no slower
	selectFrom  = 8       // times the count: the least length that is worth cutting into groups
	fewPairs    = 1 << 22 // comparisons, which take no longer than another kernel would
)

// greatest returns the positions of the count greatest elements of each row, which lie at the given positions.
// They are all in the count groups of neighbours that have the greatest maxima, so only those are compared in pairs.
func greatest(x, at *Node, count int) *Node {
	rows, length := x.Shape[0], x.Shape[1]
	if length < selectFrom*count || x.Size()*length <= fewPairs {
		return ranked(x, at, count)
	}
	width := 2
	for 2*width*width*count <= length {
		width *= 2
	}
	groups := (length + width - 1) / width
	grouped := func(n *Node, fill float64) *Node {
		return n.Pad(1, 0, groups*width-length, fill).Reshape(rows, groups, width)
	}
	x, at = grouped(x, math.Inf(-1)), grouped(at, math.Inf(1))
	if x.DType == Bool {
		x = x.And(at.Lt(at.Scalar(math.Inf(1)))) // the padding has become true
	}
	peaks := x.Reduce(OpMax, 2).Squeeze(2)
	chosen := greatest(peaks, peaks.Iota(1), count)
	// In the order of their positions, the chosen groups break ties as the whole row does.
	chosen = chosen.Gather(1, ranked(chosen.Neg(), chosen.Iota(1), count)).Unsqueeze(2)
	inChosen := func(n *Node) *Node { return n.Gather(1, chosen).Reshape(rows, count*width) }
	return greatest(inChosen(x), inChosen(at), count)
}

// ranked is like greatest, by counting the elements that come before each.
func ranked(x, at *Node, count int) *Node {
	mine, others := x.Unsqueeze(2), x.Unsqueeze(1)
	pairs := Shape{x.Shape[1], x.Shape[1]}
	earlier := x.b.Iota(I32, pairs, 1).Lt(x.b.Iota(I32, pairs, 0))
	ahead := less(mine, others).Or(less(others, mine).Not().And(earlier))
	rank := ahead.Cast(F32).Sum(2).Swap(1, 2)
	wanted := rank.Eq(x.b.Iota(F32, Shape{count, 1}, 0))
	return at.Unsqueeze(1).Mask(wanted).Reduce(OpMax, 2).Squeeze(2)
}

// bitonic sorts by a network: one kernel, run for each of its stages.
func (s ArgSort) bitonic(x *Node) *Node {
	b, length := x.b, x.Shape[1]
	var stages []int32 // the length of the runs being merged, and the distance between partners
	padded := 1
	for padded < length {
		padded *= 2
		for distance := padded / 2; distance > 0; distance /= 2 {
			stages = append(stages, int32(padded), int32(distance))
		}
	}
	loop := NewLoop(b, len(stages)/2)
	loop.DoubleBuffered = true
	at := b.Iota(I32, x.Shape.With(1, padded), 1)
	mine, stage := loop.State(at), loop.Slice(b.Literal(Type{I32, Shape{len(stages) / 2, 2}}, raw.Bytes(stages)))
	run, distance := stage.Slice(0, 0, 1, 1), stage.Slice(0, 1, 1, 1)
	even := func(unit *Node) *Node { return at.Div(unit).Binary(OpRem, at.Scalar(2)).Not() }
	theirs := mine.Gather(1, even(distance).Select(at.Add(distance), at.Sub(distance)))

	p, q := x.Gather(1, mine), x.Gather(1, theirs)
	if s.Descending {
		p, q = q, p
	}
	inside := mine.Binary(OpMax, theirs).Lt(at.Scalar(float64(length))) // padding goes last, by its position
	first := inside.And(less(p, q).Or(less(q, p))).Select(less(p, q), mine.Lt(theirs))
	histories, _ := loop.Finish([]*Node{first.Eq(even(distance).Eq(even(run))).Select(mine, theirs)}, nil, false)
	return loop.Last(histories[0])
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
