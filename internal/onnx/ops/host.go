package ops

import (
	"cmp"
	"math"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/raw"
)

// The host computes these ops: while tracing if their inputs are known, and otherwise between two parts.
var hostOps = map[string]op{
	"NonZero": one("x#", "", func(c *call) *ir.Node {
		x, found := c.in[0], c.nonZero(c.in[0])
		at := make([]int, x.Rank()*len(found))
		for i, flat := range found {
			for axis, length := range slices.Backward(x.Shape) {
				at[axis*len(found)+i], flat = flat%length, flat/length
			}
		}
		return c.intArray(at, x.Rank(), len(found))
	}),
	"Compress": one("x condition#", "axis:i", func(c *call) *ir.Node {
		x, axis := c.alongAxis(c.in[0])
		found := c.nonZero(c.in[1])
		c.require(len(found) == 0 || slices.Max(found) < x.Dim(axis),
			"its condition is true past the end of %v", x.Type)
		return c.take(x, axis, found)
	}),
	"Unique":            {"x#", "axis:i sorted:i", 4, unique},
	"NonMaxSuppression": one("boxes# scores# most?# overlap?# least_score?#", "center_point_box=0|1", suppress),
	"BitCast": one("x#", "!to:d", func(c *call) *ir.Node {
		x, to := c.in[0], c.dtype("to", 0)
		c.require(to.Size() == x.DType.Size(), "%v and %v have different widths", x.DType, to)
		if to == ir.Bool {
			return c.b.Literal(ir.Type{DType: to, Shape: x.Shape}, ir.ConvertData(c.evaluate(x), x.DType, to))
		}
		return c.b.Literal(ir.Type{DType: to, Shape: x.Shape}, c.evaluate(x))
	}),
}

// nonZero returns the row-major positions where a known tensor is not 0.
func (c *call) nonZero(x *ir.Node) (found []int) {
	for i, set := range ir.ConvertData(c.evaluate(x), x.DType, ir.Bool) {
		if set != 0 {
			found = append(found, i)
		}
	}
	return found
}

// alongAxis returns x and the node's axis or, if it has none, x as a vector.
func (c *call) alongAxis(x *ir.Node) (*ir.Node, int) {
	switch {
	case c.has("axis"):
		return x, x.Axis(c.int("axis", 0))
	case x.Op == ir.OpLiteral:
		return c.b.Literal(ir.Type{DType: x.DType, Shape: ir.Shape{x.Size()}}, c.evaluate(x)), 0
	}
	return x.Reshape(x.Size()), 0
}

// take returns the slices of x at some positions along an axis.
func (c *call) take(x *ir.Node, axis int, positions []int) *ir.Node {
	if x.Op != ir.OpLiteral {
		return x.Gather(axis, along(c.intVector(positions...), x, axis))
	}
	typ := ir.Type{DType: x.DType, Shape: x.Shape.With(axis, len(positions))}
	from, to, run := c.evaluate(x), raw.Make(typ.Bytes())[:0], x.Shape[axis+1:].Size()*x.DType.Size()
	for outer := 0; len(to) < typ.Bytes(); outer++ {
		for _, at := range positions {
			to = append(to, from[(outer*x.Shape[axis]+at)*run:][:run]...)
		}
	}
	return c.literal(typ, to)
}

// unique returns the distinct slices of x, where each first occurs, which of them each slice is, and their counts.
func unique(c *call) []*ir.Node {
	x, axis := c.alongAxis(c.in[0])
	data, length, inner := c.evaluate(x), c.tableLength(x, axis), x.Shape[axis+1:].Size()
	compare := func(a, b int) (order int) {
		for i := 0; i < x.Size()/length && order == 0; i++ {
			start := i/inner*length*inner + i%inner
			p, q := x.DType.Get(data, start+a*inner), x.DType.Get(data, start+b*inner)
			order = cmp.Or(cmp.Compare(p.I, q.I), cmp.Compare(p.F, q.F))
		}
		return order
	}
	order, start := ir.Range(length), 0
	slices.SortStableFunc(order, compare)
	var groups [][]int
	for i := range order {
		if i+1 == length || compare(order[i], order[i+1]) != 0 {
			groups, start = append(groups, order[start:i+1]), i+1
		}
	}
	if c.int("sorted", 1) == 0 {
		slices.SortFunc(groups, func(a, b []int) int { return a[0] - b[0] })
	}
	var first, counts []int
	inverse := make([]int, length)
	for i, group := range groups {
		first, counts = append(first, group[0]), append(counts, len(group))
		for _, at := range group {
			inverse[at] = i
		}
	}
	return []*ir.Node{c.take(x, axis, first), c.intVector(first...), c.intVector(inverse...), c.intVector(counts...)}
}

// tableLength returns the length of an axis. That of an empty tensor takes no memory, and so must be limited.
func (c *call) tableLength(x *ir.Node, axis int) int {
	if x.Size() == 0 {
		return c.tableSize(x.Shape[axis])
	}
	return x.Shape[axis]
}

// box holds the least and the greatest coordinate along each of two axes.
type box struct{ low, high [2]float32 }

func (b box) area() float32 { return max(b.high[0]-b.low[0], 0) * max(b.high[1]-b.low[1], 0) }

// overlap returns the intersection of two boxes over their union, or NaN if both are empty.
func (b box) overlap(other box) float32 {
	var both box
	for axis := range 2 {
		both.low[axis], both.high[axis] = max(b.low[axis], other.low[axis]), min(b.high[axis], other.high[axis])
	}
	return both.area() / (b.area() + other.area() - both.area())
}

func (c *call) boxes(x *ir.Node) (boxes []box) {
	for numbers := range slices.Chunk(c.knownFloats(x), 4) {
		var b box
		for axis := range 2 {
			from, to := float32(numbers[axis]), float32(numbers[2+axis])
			if c.flag("center_point_box") {
				from, to = from-to/2, from+to/2
			}
			b.low[axis], b.high[axis] = min(from, to), max(from, to)
		}
		boxes = append(boxes, b)
	}
	return boxes
}

// suppress keeps, for each image and class, the boxes that overlap no kept one of a higher score.
func suppress(c *call) *ir.Node {
	classes, count := c.in[1].Dim(1), c.in[1].Dim(2)
	c.require(c.in[1].Rank() == 3 && c.in[0].Shape.Equal(ir.Shape{c.in[1].Dim(0), count, 4}), misfit, c.types())
	boxes, all := c.boxes(c.in[0]), c.knownFloats(c.in[1])
	most, limit := append(c.list(2, ""), 0)[0], float32(c.knownFloats(c.or(3, 0))[0])
	least := c.knownFloats(c.or(4, math.Inf(-1)))[0]
	c.require(0 <= limit && limit <= 1, "its threshold of overlap, %v, is not from 0 to 1", limit)
	var chosen []int
	for row := 0; row*count < len(all); row++ {
		image, scores := row/classes, all[row*count:][:count]
		order := slices.DeleteFunc(ir.Range(count), func(i int) bool {
			return c.optional(4) != nil && !(scores[i] > least)
		})
		slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
		var kept []box
		for _, i := range order {
			b := boxes[image*count+i]
			hides := func(other box) bool { return b.overlap(other) > limit }
			if len(kept) < most && !slices.ContainsFunc(kept, hides) {
				kept, chosen = append(kept, b), append(chosen, image, row%classes, i)
			}
		}
	}
	return c.intArray(chosen, len(chosen)/3, 3)
}
