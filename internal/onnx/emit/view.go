package emit

import (
	"math"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// view writes a view as slices, gathers of windows, a transposition and a broadcast, where each is needed.
func (s *scope) view(n *ir.Node) string {
	from, v := n.In[0].Shape, n.Attr.(ir.View)
	if n.Size() == 0 {
		return s.expand(s.number(n.DType, 0), nil, n.Shape)
	}
	walkers, compact := make([][]int, len(from)), ones(n.Rank())
	for i, walk := range v.Walks {
		if walk.Step != 0 && n.Shape[i] > 1 {
			walkers[walk.Axis], compact[i] = append(walkers[walk.Axis], i), n.Shape[i]
		}
	}
	x := s.value(n.In[0])
	var places []int // for each axis of x, the result's that it becomes, or -1
	for axis, length := range from {
		start, at := v.Start[axis], len(places)
		switch moving := walkers[axis]; len(moving) {
		case 0:
			x, places = s.slice(x, at, length, start, 1, 1), append(places, -1)
		case 1:
			x, places = s.slice(x, at, length, start, n.Shape[moving[0]], v.Walks[moving[0]].Step),
				append(places, moving[0])
		default:
			index := s.number(ir.I64, float64(start))
			for _, i := range moving {
				index = s.op("Add", s.op("Unsqueeze", index, s.ints(-1)),
					s.count(ir.I64, 0, n.Shape[i], v.Walks[i].Step))
			}
			x, places = s.op("Gather", x, index, intAttr("axis", at)), append(places, moving...)
		}
	}
	order := ir.Range(len(places))
	if !slices.IsSorted(slices.DeleteFunc(slices.Clone(places), func(place int) bool { return place < 0 })) {
		slices.SortStableFunc(order, func(a, b int) int { return places[a] - places[b] })
		x = s.op("Transpose", x, intsAttr("perm", order))
	}
	shape := ones(len(order))
	for i, axis := range order {
		if places[axis] >= 0 {
			shape[i] = n.Shape[places[axis]]
		}
	}
	return s.expand(s.reshape(x, shape, compact), compact, n.Shape)
}

func (s *scope) slice(x string, axis, length, start, count, step int) string {
	if count == length && step == 1 {
		return x
	}
	end := start + (count-1)*step + min(max(step, -1), 1)
	if end < 0 { // which would count from the other end
		end = math.MinInt32
	}
	return s.op("Slice", x, s.ints(start), s.ints(end), s.ints(axis), s.ints(step))
}
