package ops

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

var shapeOps = map[string]op{
	"Identity": one("x~", "", func(c *call) *ir.Node { return c.in[0] }),
	"Reshape": one("x shape#", "allowzero:i", func(c *call) *ir.Node {
		shape := c.knownInts(c.in[1])
		for axis, length := range shape {
			if length == 0 && !c.flag("allowzero") {
				shape[axis] = c.in[0].Dim(axis)
			}
		}
		return c.in[0].Reshape(shape...)
	}),
	"Flatten": one("x", "axis:i", func(c *call) *ir.Node {
		x, axis := c.in[0], c.int("axis", 1)
		if axis != x.Rank() {
			axis = x.Axis(axis)
		}
		return x.Reshape(x.Shape[:axis].Size(), x.Shape[axis:].Size())
	}),
	"Squeeze": one("x axes?#", "axes:I", func(c *call) *ir.Node {
		if axes := c.list(1, "axes"); len(axes) > 0 {
			return c.in[0].Squeeze(axes...)
		}
		return c.in[0].Reshape(slices.DeleteFunc(slices.Clone(c.in[0].Shape),
			func(length int) bool { return length == 1 })...)
	}),
	"Unsqueeze": one("x axes?#", "axes:I", func(c *call) *ir.Node {
		x, axes := c.in[0], c.list(1, "axes")
		for _, axis := range c.b.Full(ir.Bool, 0, ones(x.Rank()+len(axes))...).Axes(axes) {
			x = x.Unsqueeze(axis)
		}
		return x
	}),
	"Transpose": one("x", "perm:I", func(c *call) *ir.Node {
		reversed := ir.Range(c.in[0].Rank())
		slices.Reverse(reversed)
		return c.in[0].Permute(c.ints("perm", reversed...)...)
	}),
	"Concat": one("x*", "!axis:i", func(c *call) *ir.Node { return ir.Concat(c.int("axis", 0), c.in...) }),
	"Expand": one("x shape#", "", func(c *call) *ir.Node {
		return c.in[0].Broadcast(c.broadcast(c.in[0].Shape, c.knownInts(c.in[1])))
	}),
	"Tile": one("x repeats#", "", func(c *call) *ir.Node {
		x, repeats := c.in[0], c.knownInts(c.in[1])
		c.require(len(repeats) == x.Rank(), "%v cannot be repeated %v times", x.Type, repeats)
		for axis, times := range repeats {
			spread := x.Unsqueeze(axis)
			x = spread.Broadcast(spread.Shape.With(axis, times)).Reshape(x.Shape.With(axis, x.Shape[axis]*times)...)
		}
		return x
	}),
	"Split": {"x split?#", "axis:i split:I num_outputs:i", unlimited, split},
	"Slice": one("x starts?# ends?# axes?# steps?#", "starts:I ends:I axes:I", slice),
	"Pad":   one("x pads?# value? axes?#", "pads:I value:f mode=constant|reflect|edge|wrap", pad),
	"CenterCropPad": one("x shape#", "axes:I", func(c *call) *ir.Node {
		x, axes, lengths := c.in[0], c.ints("axes", ir.Range(c.in[0].Rank())...), c.knownInts(c.in[1])
		c.require(len(lengths) == len(axes), "the shape %v does not fit %d axes", lengths, len(axes))
		for i, axis := range axes {
			extra := lengths[i] - x.Dim(axis)
			x = x.Pad(axis, extra/2, extra-extra/2, 0)
		}
		return x
	}),
	"DepthToSpace": one("x", "!blocksize:i mode=DCR|CRD", func(c *call) *ir.Node {
		x, size := c.in[0], c.int("blocksize", 1)
		n, h, w := x.Dim(0), x.Dim(2), x.Dim(3)
		if c.text("mode", "DCR") == "DCR" {
			x = x.Reshape(n, size, size, -1, h, w).Permute(0, 3, 4, 1, 5, 2)
		} else {
			x = x.Reshape(n, -1, size, size, h, w).Permute(0, 1, 4, 2, 5, 3)
		}
		return x.Reshape(n, -1, h*size, w*size)
	}),
	"SpaceToDepth": one("x", "!blocksize:i", func(c *call) *ir.Node {
		x, size := c.in[0], c.int("blocksize", 1)
		n, h, w := x.Dim(0), x.Dim(2)/size, x.Dim(3)/size
		return x.Reshape(n, x.Dim(1), h, size, w, size).Permute(0, 3, 5, 1, 2, 4).Reshape(n, -1, h, w)
	}),
	"Trilu": one("x k?", "upper:i", func(c *call) *ir.Node {
		x, k := c.in[0], c.optional(1)
		if k == nil {
			k = c.b.Full(ir.I64, 0)
		}
		keep, edge, sides := offDiagonal(x).Le(k), 0.0, [2]ir.Scalar{{I: 1}, {}}
		if c.int("upper", 1) != 0 {
			keep, edge, sides = k.Le(offDiagonal(x)), 1, [2]ir.Scalar{{}, {I: 1}}
		}
		if k.IsConst(edge) {
			c.triangles[keep] = sides
		}
		return x.Mask(keep)
	}),
}

func (c *call) broadcast(a, b ir.Shape) ir.Shape {
	shape, ok := ir.BroadcastShapes(a, b)
	c.require(ok, "the shapes %v and %v do not broadcast", a, b)
	return shape
}

func split(c *call) []*ir.Node {
	x, sizes, count := c.in[0], c.list(1, "split"), len(c.node.Outputs)
	axis := x.Axis(c.int("axis", 0))
	if len(sizes) == 0 {
		sizes = evenly(x.Shape[axis], (x.Shape[axis]+count-1)/count, count)
	}
	c.require(c.int("num_outputs", count) == count && len(sizes) == count,
		"its num_outputs or its sizes do not fit its %d outputs", count)
	return c.parts(x, axis, sizes)
}

// evenly returns the sizes of parts of which the last may be short.
func evenly(length, each, count int) (sizes []int) {
	for i := range count {
		sizes = append(sizes, min(each, length-i*each))
	}
	return sizes
}

func (c *call) parts(x *ir.Node, axis int, sizes []int) (parts []*ir.Node) {
	start := 0
	for _, size := range sizes {
		parts, start = append(parts, x.Slice(axis, start, size, 1)), start+size
	}
	c.require(start == x.Shape[axis], "the sizes %v do not make up axis %d of %v", sizes, axis, x.Type)
	return parts
}

func slice(c *call) *ir.Node {
	x, starts, ends, axes, steps := c.in[0], c.list(1, "starts"), c.list(2, "ends"), c.list(3, "axes"), c.list(4, "")
	if axes == nil {
		axes = ir.Range(len(starts))
	}
	if steps == nil {
		steps = ones(len(starts))
	}
	c.require(len(ends) == len(starts) && len(axes) == len(starts) && len(steps) == len(starts) &&
		!slices.Contains(steps, 0),
		"the starts %v, ends %v, axes %v and steps %v do not fit each other", starts, ends, axes, steps)
	for i, axis := range axes {
		length := x.Dim(axis)
		step := min(max(steps[i], -length-1), length+1)
		start := bound(starts[i], length, 0, length)
		count := (bound(ends[i], length, 0, length) - start + step - 1) / step
		if step < 0 {
			start = bound(starts[i], length, 0, length-1)
			count = (start - bound(ends[i], length, -1, length-1) - step - 1) / -step
		}
		if count <= 0 {
			start, count, step = 0, 0, 1
		}
		x = x.Slice(axis, start, count, step)
	}
	return x
}

func pad(c *call) *ir.Node {
	x, pads, axes, mode := c.in[0], c.list(1, "pads"), c.list(3, ""), c.text("mode", "constant")
	if axes == nil {
		axes = ir.Range(x.Rank())
	}
	c.require(len(pads) == 2*len(axes), "the pads %v do not fit %d axes", pads, len(axes))
	fill, fixed := c.or(2, c.float("value", 0)), 0.0
	if fill.Size() == 0 {
		fill = x.Scalar(0)
	}
	simple := mode != "constant" || isKnown(fill, eagerLimit) && (x.DType != ir.I64 || fill.IsConst(0))
	if simple && mode == "constant" {
		fixed = c.knownFloats(fill)[0]
	}
	inside := c.b.Full(ir.Bool, 1, x.Shape...)
	for i, axis := range axes {
		axis, before, after := x.Axis(axis), pads[i], pads[i+len(axes)]
		if mode == "constant" {
			x, inside = x.Pad(axis, before, after, fixed), inside.Pad(axis, before, after, 0)
		} else if before != 0 || after != 0 {
			x = c.extend(x, axis, before, after, mode)
		}
	}
	if simple {
		return x
	}
	return inside.Select(x, fill.Reshape())
}

// extend pads an axis with its own elements.
func (c *call) extend(x *ir.Node, axis, before, after int, mode string) *ir.Node {
	length := x.Shape[axis]
	from := make([]int, c.tableSize(before+length+after))
	for i := range from {
		switch at, period := i-before, max(2*length-2, 1); mode {
		case "edge":
			from[i] = min(max(at, 0), length-1)
		case "wrap":
			from[i] = (at%length + length) % length
		default:
			at = (at%period + period) % period
			from[i] = min(at, period-at)
		}
	}
	return x.Gather(axis, along(c.intVector(from...), x, axis))
}

// tableSize checks the length of an axis for which the host makes a table.
func (c *call) tableSize(length int) int {
	c.require(0 <= length && length <= foldLimit,
		"an axis of its result would be %d long, and the limit is %d", length, foldLimit)
	return length
}
