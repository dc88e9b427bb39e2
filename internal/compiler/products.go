package compiler

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// joinProducts makes one call of the products of the same rows by several weights, such as attention's three, where the
// target has one for it. Each weight stays where it is.
func joinProducts(g *ir.Graph, t *Target) *ir.Graph {
	isWeight := func(n *ir.Node) bool { return n.Op == ir.OpVar || n.Op == ir.OpCast && n.In[0].Op == ir.OpVar }
	groups := map[*ir.Node][]*ir.Node{} // by their rows
	for _, n := range g.Nodes {
		if n.IsPlainProduct() && n.Rank() == 2 && n.DType == n.In[0].DType && n.In[1].IsTranspose() &&
			isWeight(n.In[1].In[0]) {
			groups[n.In[0]] = append(groups[n.In[0]], n)
		}
	}
	// With the weights first, all are at hand where the first product is.
	reordered := *g
	reordered.Nodes = slices.Clone(g.Nodes)
	slices.SortStableFunc(reordered.Nodes, func(a, b *ir.Node) int { return btoi(isWeight(b)) - btoi(isWeight(a)) })
	joined, changed := map[*ir.Node]*ir.Node{}, false
	out := reordered.Rewrite(func(r *ir.Rewriter, old *ir.Node, in []*ir.Node) *ir.Node {
		if old.Op != ir.OpMatMul {
			return nil
		}
		group := groups[old.In[0]]
		if len(group) > 0 && len(group) <= maxJoined && old == group[0] {
			var weights []*ir.Node
			for _, product := range group {
				weights = append(weights, r.New(product.In[1].In[0]))
			}
			all, start := ir.Products{}.Of(in[0], weights...), 0
			_, claimed := t.claim(all.In[0])
			for i := 0; claimed && i < len(group); i++ {
				joined[group[i]], changed = all.Slice(1, start, group[i].Dim(1), 1), true
				start += group[i].Dim(1)
			}
		}
		return joined[old]
	})
	if !changed {
		return g
	}
	return out
}

// maxJoined keeps a call within a kernel's parameters.
const maxJoined = 64
