package compiler

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// expand replaces the composites that the target does not claim. It also removes what later stages would rather
// not know of: the markers that only gradients need, and work on empty tensors.
func expand(g *ir.Graph, t *Target) *ir.Graph {
	g = g.Expand(func(n *ir.Node) bool { _, ok := t.claim(n); return ok })
	empty := func(n *ir.Node) bool { return n.Size() == 0 }
	return g.Rewrite(func(r *ir.Rewriter, old *ir.Node, in []*ir.Node) *ir.Node {
		switch {
		case old.Op == ir.OpComposite:
			return nil
		case empty(old):
			return r.Full(old.DType, 0, old.Shape...)
		case old.Op == ir.OpDetach || old.Op == ir.OpCopy && old.Attr == nil:
			return in[0]
		case !slices.ContainsFunc(in, empty):
			return nil
		}
		switch old.Op {
		case ir.OpReduce:
			return r.Const(old.DType, old.Attr.(ir.Reduce).Op.Identity(old.DType), old.Shape...)
		case ir.OpConcat:
			return ir.Concat(old.Attr.(int), slices.DeleteFunc(in, empty)...)
		case ir.OpScatter:
			return in[0]
		}
		return r.Full(old.DType, 0, old.Shape...) // a product over no columns
	})
}
