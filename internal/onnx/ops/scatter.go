package ops

import (
	"github.com/kiln/kiln/internal/compiler/ir"
)

const scatterAttrs = "reduction=none|add|mul|max|min"

var scatterOps = map[string]op{
	"Scatter":         one("x indices updates", "axis:i", scatterElements),
	"ScatterElements": one("x indices updates", "axis:i "+scatterAttrs, scatterElements),
	"ScatterND": one("x indices updates", scatterAttrs, func(c *call) *ir.Node {
		x, depth := c.in[0], c.in[1].Dim(-1)
		at, width := c.flatPosition(c.in[1], x.Shape[:depth]), x.Shape[depth:].Size()
		rows := x.Reshape(x.Shape[:depth].Size(), width)
		return c.scatter(rows, at.Reshape(at.Size(), 1), c.in[2].Reshape(at.Size(), width)).Reshape(x.Shape...)
	}),
	"TensorScatter": one("cache update start?", "axis:i mode=linear|circular", func(c *call) *ir.Node {
		cache, update := c.in[0], c.in[1]
		axis := cache.Axis(c.int("axis", -2))
		c.require(axis > 0 && update.Shape.With(axis, cache.Shape[axis]).Equal(cache.Shape), misfit, c.types())
		at := along(c.b.Iota(ir.I64, update.Shape[axis:axis+1], 0), cache, axis)
		if start := c.optional(2); start != nil {
			at = at.Add(along(start, cache, 0))
		}
		if c.text("mode", "linear") == "circular" {
			at = fromEnd(at.Binary(ir.OpRem, at.Scalar(float64(cache.Shape[axis]))), cache.Shape[axis])
		}
		return cache.Scatter(axis, c.checked(at, cache.Shape[axis]), update, false)
	}),
	"MaxUnpool": one("x indices shape?#", "!kernel_shape:I pads:I strides:I", func(c *call) *ir.Node {
		x := c.in[0]
		w, shape := c.windows(x, c.ints("kernel_shape")), x.Shape
		for i, length := range w.In {
			shape = shape.With(2+i, (length-1)*w.Stride[i]+w.Size[i]-w.Before[i]-w.After[i])
		}
		at := c.position(c.in[1], shape.Size()).Reshape(x.Size())
		y := c.b.Full(x.DType, 0, shape.Size()).Scatter(0, at, x.Reshape(x.Size()), false).Reshape(shape...)
		for axis, length := range c.list(2, "") {
			y = y.Pad(axis, 0, length-y.Dim(axis), 0)
		}
		return y
	}),
}

// scatterElements works on flat positions, because the index may be smaller than x along any axis.
func scatterElements(c *call) *ir.Node {
	x, index := c.in[0], c.in[1]
	axis, at := x.Axis(c.int("axis", 0)), c.b.Full(ir.I64, 0)
	c.require(index.Rank() == x.Rank() && index.Shape.Equal(c.in[2].Shape), misfit, c.types())
	for other, length := range x.Shape {
		coordinate := index.Iota(other)
		if other == axis {
			coordinate = c.position(index, length)
		}
		c.require(other == axis || index.Shape[other] <= length, "the index %v is larger than %v", index.Type, x.Type)
		at = at.Scale(float64(length)).Add(coordinate)
	}
	return c.scatter(x.Reshape(x.Size()), at.Reshape(at.Size()), c.in[2].Reshape(at.Size())).Reshape(x.Shape...)
}

// scatter puts updates into x along axis 0, by the node's reduction. The IR can only replace and add. For the others
// the updates are sorted by position and combined by doubling, so that the last of each run stands for all of it.
func (c *call) scatter(x, at, updates *ir.Node) *ir.Node {
	reduction := c.text("reduction", "none")
	o, sorts := map[string]ir.Op{"mul": ir.OpMul, "max": ir.OpMax, "min": ir.OpMin}[reduction]
	if !sorts || updates.Size() == 0 {
		return x.Scatter(0, at, updates, reduction == "add")
	}
	order := at.ArgSort(0, false)
	at, updates = at.Gather(0, order).Barrier(), updates.Gather(0, order)
	for back := 1; back < at.Dim(0); back *= 2 {
		together := at.Eq(at.Pad(0, back, -back, -1))
		updates = together.Select(updates.Binary(o, updates.Pad(0, back, -back, 0)), updates).Barrier()
	}
	spare := at.Scalar(float64(x.Dim(0))) // a row for the rest of each run
	target := at.Eq(at.Pad(0, -1, 1, -1)).Select(spare, at)
	return x.Pad(0, 0, 1, 0).Scatter(0, target, x.Gather(0, at).Binary(o, updates), false).Slice(0, 0, x.Dim(0), 1)
}
