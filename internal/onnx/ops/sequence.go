package ops

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// A sequence lasts only while tracing, as a tuple of its tensors.
var sequenceOps = map[string]op{
	// No value is optional, so only one that is left out has no element.
	"OptionalHasElement": one("x?~^", "", func(c *call) *ir.Node {
		return c.b.Full(ir.Bool, float64(len(reads(c.node))))
	}),
	"OptionalGetElement": one("x~", "", func(c *call) *ir.Node { return c.in[0] }),

	"SequenceEmpty":     one("", "dtype:d", func(c *call) *ir.Node { return c.b.Tuple() }),
	"SequenceConstruct": one("x*", "", func(c *call) *ir.Node { return c.b.Tuple(c.in...) }),
	"SequenceLength":    one("s@^", "", func(c *call) *ir.Node { return c.intVector(len(c.in[0].In)).Reshape() }),
	"SequenceAt":        one("s@ position#", "", func(c *call) *ir.Node { return c.in[0].In[c.member(1, 0)] }),
	"SequenceInsert": one("s@ x position?#", "", func(c *call) *ir.Node {
		return c.b.Tuple(slices.Insert(slices.Clone(c.in[0].In), c.member(2, 1), c.in[1])...)
	}),
	"SequenceErase": one("s@ position?#", "", func(c *call) *ir.Node {
		at := c.member(1, 0)
		return c.b.Tuple(slices.Delete(slices.Clone(c.in[0].In), at, at+1)...)
	}),
	"ConcatFromSequence": one("s@", "!axis:i new_axis:i", func(c *call) *ir.Node {
		parts, axis := c.in[0].In, c.int("axis", 0)
		c.require(len(parts) > 0, "the sequence is empty")
		if c.flag("new_axis") {
			return stack(axis, parts)
		}
		return ir.Concat(axis, parts...)
	}),
	"SplitToSequence": one("x split?#", "axis:i keepdims:i", func(c *call) *ir.Node {
		x, sizes := c.in[0], c.list(1, "")
		axis := x.Axis(c.int("axis", 0))
		if sizes == nil || c.in[1].Rank() == 0 {
			each := append(sizes, 1)[0]
			c.require(each > 0 && x.Shape[axis]/each <= unrollLimit,
				"%v cannot be split into up to %d parts of %d", x.Type, unrollLimit, each)
			sizes = evenly(x.Shape[axis], each, (x.Shape[axis]+each-1)/each)
		}
		parts := c.parts(x, axis, sizes)
		for i := 0; c.optional(1) == nil && i < len(parts); i++ {
			parts[i] = c.kept(parts[i], axis)
		}
		return c.b.Tuple(parts...)
	}),
}

func isSequence(x *ir.Node) bool { return x != nil && x.Op == ir.OpTuple }

// member returns the position in the sequence that an input gives, by default the last of its own and extra more.
func (c *call) member(input, extra int) int {
	length := len(c.in[0].In)
	at := append(c.list(input, ""), length+extra-1)[0]
	c.require(-length <= at && at < length+extra && length+extra > 0,
		"position %d is outside a sequence of %d", at, length)
	return bound(at, length, 0, length)
}

func stack(axis int, parts []*ir.Node) *ir.Node {
	parts = slices.Clone(parts)
	for i, x := range parts {
		parts[i] = x.Unsqueeze(axis)
	}
	return ir.Concat(axis, parts...)
}
