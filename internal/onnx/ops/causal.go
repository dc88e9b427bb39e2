package ops

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// isCausal reports whether a bias is known to hide from each query just the keys that come after it.
func (c *call) isCausal(bias, weights *ir.Node) bool {
	sides, ok := c.triangle(bias, weights.Shape[weights.Rank()-2:], lookBack)
	return ok && sides[0].F == 0 && sides[1].F < -1e30
}

// triangle returns the value of x on and below the diagonal of a plane, and its value above, if it has only those.
func (c *call) triangle(x *ir.Node, plane ir.Shape, depth int) (sides [2]ir.Scalar, ok bool) {
	if base := x.Base(); base.Op == ir.OpConst {
		return [2]ir.Scalar{base.Attr.(ir.Scalar), base.Attr.(ir.Scalar)}, true
	}
	if depth == 0 || x.Rank() < 2 || !x.Shape[x.Rank()-2:].Equal(plane) {
		return sides, false
	}
	sides, ok = c.triangles[x]
	if ok {
		return sides, true
	}
	if literal, listed := x.Attr.(*ir.Literal); listed && plane[1] > 1 {
		sides = [2]ir.Scalar{x.DType.Get(literal.Data, 0), x.DType.Get(literal.Data, 1)}
		for i := range x.Size() {
			if side := min(max(i%plane[1]-i/plane[1]%plane[0], 0), 1); x.DType.Get(literal.Data, i) != sides[side] {
				return sides, false
			}
		}
		return sides, true
	}
	if v, viewed := x.Attr.(ir.View); viewed {
		last := x.In[0].Rank() - 1
		ok = slices.Equal(v.Walks[x.Rank()-2:], []ir.Walk{{Axis: last - 1, Step: 1}, {Axis: last, Step: 1}})
	}
	if !ok && x.Op != ir.OpReshape && x.Op != ir.OpCast && x.Op != ir.OpSelect && x.Op != ir.OpEq {
		return sides, false
	}
	in := make([][2]ir.Scalar, len(x.In))
	for i := range in {
		in[i], ok = c.triangle(x.In[i], plane, depth-1)
		if !ok {
			return sides, false
		}
	}
	for side := range sides {
		sides[side] = in[0][side]
		switch x.Op {
		case ir.OpCast:
			sides[side] = in[0][side].Convert(x.In[0].DType, x.DType)
		case ir.OpSelect:
			sides[side] = in[2-in[0][side].I][side]
		case ir.OpEq:
			sides[side] = ir.OpEq.Eval(x.In[0].DType, in[0][side], in[1][side])
		}
	}
	return sides, true
}
