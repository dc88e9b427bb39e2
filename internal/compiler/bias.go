package compiler

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// foldBias adds a layer's bias inside its matrix product, where the sum goes straight to other library calls.
// Anywhere else a kernel follows anyway, and adds it for nothing.
func foldBias(g *ir.Graph, t *Target) *ir.Graph {
	if !t.Bias {
		return g
	}
	users := g.Users()
	return g.Rewrite(func(r *ir.Rewriter, old *ir.Node, _ []*ir.Node) *ir.Node {
		sum := old
		if old.Op == ir.OpCast && len(users[old.In[0]]) == 1 {
			sum = old.In[0]
		}
		if sum.Op != ir.OpAdd || !isRow(sum.In[1]) {
			return nil
		}
		product := sum.In[0]
		for len(users[product]) == 1 && (product.Op == ir.OpReshape || product.Op == ir.OpCast) {
			product = product.In[0]
		}
		readers, _, _ := consumers(old, users)
		if product.Op != ir.OpMatMul || len(product.In) > 2 || len(users[product]) > 1 || product.Rank() != 2 ||
			product.DType != old.DType || old.DType == ir.F64 || product.Dim(1) != old.Dim(-1) || product.Dim(1)%8 != 0 ||
			slices.ContainsFunc(readers, func(n *ir.Node) bool { return n.Op != ir.OpMatMul && n.Op != ir.OpComposite }) {
			return nil
		}
		r.Site = product.Site
		bias := r.New(sum.In[1].In[0]).Cast(old.DType)
		return r.Add(ir.OpMatMul, product.Type, product.Attr, r.New(product.In[0]), r.New(product.In[1]), bias).Reshape(old.Shape...)
	})
}

// isRow reports whether n is the whole of a variable of one axis, repeated along all but n's last.
func isRow(n *ir.Node) bool {
	v, ok := n.Attr.(ir.View)
	last := n.Rank() - 1
	return ok && last > 0 && n.In[0].Op == ir.OpVar && n.In[0].Shape.Equal(n.Shape[last:]) && v.Walks[last].Step == 1 &&
		!slices.ContainsFunc(v.Walks[:last], func(w ir.Walk) bool { return w.Step != 0 })
}
