package ops

import (
	"slices"

	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/compiler/ir"
)

var indexOps = map[string]op{
	"Gather": one("x indices", "axis:i", func(c *call) *ir.Node {
		x, index := c.in[0], c.in[1]
		axis := x.Axis(c.int("axis", 0))
		shape := slices.Concat(x.Shape[:axis], index.Shape, x.Shape[axis+1:])
		index = c.position(index, x.Shape[axis])
		if index.Op == ir.OpConst && index.Size() == 1 {
			return x.Slice(axis, c.knownInts(index)[0], 1, 1).Reshape(shape...)
		}
		return x.Gather(axis, along(index, x, axis)).Reshape(shape...)
	}),
	"GatherElements": one("x indices", "axis:i", func(c *call) *ir.Node {
		x, index := c.in[0], c.in[1]
		axis := x.Axis(c.int("axis", 0))
		for other, length := range index.Shape {
			if other != axis {
				x = x.Slice(other, 0, length, 1)
			}
		}
		return x.Gather(axis, c.position(index, x.Shape[axis]))
	}),
	"GatherND": one("x indices", "batch_dims:i", func(c *call) *ir.Node {
		x, index, batch := c.in[0], c.in[1], c.int("batch_dims", 0)
		end, outer := batch+index.Dim(-1), index.Shape[:index.Rank()-1]
		rows := x.Reshape(x.Shape[:batch].Size(), x.Shape[batch:end].Size(), x.Shape[end:].Size())
		at := c.flatPosition(index, x.Shape[batch:end]).Reshape(rows.Shape[0], outer[batch:].Size(), 1)
		return rows.Gather(1, at).Reshape(slices.Concat(outer, x.Shape[end:])...)
	}),
	"OneHot": one("indices depth# values", "axis:i", func(c *call) *ir.Node {
		depth, axis := c.knownInts(c.in[1])[0], c.int("axis", -1)
		index := fromEnd(c.in[0].Cast(ir.I64), depth).Unsqueeze(axis)
		hot := index.Eq(along(c.b.Iota(ir.I64, ir.Shape{depth}, 0), index, index.Axis(axis)))
		return hot.Select(c.in[2].Slice(0, 1, 1, 1), c.in[2].Slice(0, 0, 1, 1))
	}),
	"ReverseSequence": one("x lengths", "batch_axis=0|1 time_axis=0|1", func(c *call) *ir.Node {
		x, axis := c.in[0], c.int("time_axis", 0)
		lengths := along(c.in[1], x, c.int("batch_axis", 1))
		at := along(c.b.Iota(ir.I64, ir.Shape{x.Dim(axis)}, 0), x, axis)
		return x.Gather(axis, c.checked(at.Lt(lengths).Select(lengths.Sub(at).Shift(-1), at), x.Dim(axis)))
	}),
}

func fromEnd(index *ir.Node, length int) *ir.Node {
	return index.Lt(index.Scalar(0)).Select(index.Shift(float64(length)), index)
}

// position checks an index into an axis, and makes it count from the start.
func (c *call) position(index *ir.Node, length int) *ir.Node {
	c.require(index.DType == ir.I32 || index.DType == ir.I64, "the index is %v, not i32 or i64", index.Type)
	if !isKnown(index, eagerLimit) || c.taken != nil {
		return c.checked(fromEnd(index, length), length)
	}
	at := c.knownInts(index)
	for i, given := range at {
		c.require(-length <= given && given < length, "index %d is outside an axis of length %d", given, length)
		at[i] = (given + length) % length
	}
	return c.literal(ir.Type{DType: ir.I64, Shape: index.Shape}, c.evaluate(c.intVector(at...)))
}

// checked fails a run if an index is outside an axis, unless it is in a branch that was not taken.
func (c *call) checked(index *ir.Node, length int) *ir.Node {
	c.support(!c.looping, "an index that is computed inside a Scan")
	if c.taken != nil {
		index = index.Mask(c.taken)
	}
	if index.Size() > 0 {
		bridge.CheckIndex(tensor(index), length)
	}
	return index
}

// flatPosition turns coordinates, along an index's last axis, into row-major positions in a shape.
func (c *call) flatPosition(index *ir.Node, shape ir.Shape) *ir.Node {
	at := c.b.Full(ir.I64, 0, index.Shape.With(index.Rank()-1, 1)...)
	for axis, length := range shape {
		at = at.Scale(float64(length)).Add(c.position(index.Slice(-1, axis, 1, 1), length))
	}
	return at
}

// lookUp returns the rows of a table for an index of two axes.
func (c *call) lookUp(table, index *ir.Node) *ir.Node {
	return table.Unsqueeze(0).Gather(1, c.position(index, table.Dim(0)).Unsqueeze(2))
}
