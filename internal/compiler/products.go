package compiler

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// joinProducts makes one call of the products of the same rows by several weights, such as attention's three, where the
// target has one for it. Each weight stays where it is.
func joinProducts(g *ir.Graph, t *Target) *ir.Graph {
	type key struct {
		rows   *ir.Node
		layout ir.Quantized // but for its rows; or zero
	}
	groups, groupOf := map[key][]*ir.Node{}, map[*ir.Node]key{}
	for _, n := range g.Nodes {
		m, quantized := n.Attr.(ir.QuantizedMatMul)
		if quantized && !m.Backward && isWeight(n.In[1]) && isWeight(n.In[2]) ||
			n.IsPlainProduct() && n.Rank() == 2 && n.DType == n.In[0].DType && n.In[1].IsTranspose() &&
				isWeight(n.In[1].In[0]) {
			m.Weight.Rows = 0
			k := key{n.In[0], m.Weight}
			groups[k], groupOf[n] = append(groups[k], n), k
		}
	}
	// With the weights first, all are at hand where the first product is.
	reordered := *g
	reordered.Nodes = slices.Clone(g.Nodes)
	slices.SortStableFunc(reordered.Nodes, func(a, b *ir.Node) int { return btoi(isWeight(b)) - btoi(isWeight(a)) })
	joined := map[*ir.Node]*ir.Node{}
	out := reordered.Rewrite(func(r *ir.Rewriter, old *ir.Node, in []*ir.Node) *ir.Node {
		if group := groups[groupOf[old]]; len(group) > 0 && len(group) <= maxJoined && old == group[0] {
			all, widths := join(r, in[0], group)
			_, claimed := t.claim(all.In[0])
			for i, start := 0, 0; claimed && i < len(group); i++ {
				joined[group[i]] = all.Slice(1, start, widths[i], 1)
				start += widths[i]
			}
		}
		if joined[old] != nil && old.Op == ir.OpComposite {
			return r.Tuple(joined[old])
		}
		return joined[old]
	})
	if len(joined) == 0 {
		return g
	}
	return out
}

func isWeight(n *ir.Node) bool {
	return n.Op == ir.OpVar || n.Op == ir.OpCast && n.In[0].Op == ir.OpVar
}

// join returns the results of some products side by side, and their widths.
func join(r *ir.Rewriter, rows *ir.Node, products []*ir.Node) (all *ir.Node, widths []int) {
	var weights []*ir.Node
	var layouts []ir.Quantized
	for _, n := range products {
		if m, ok := n.Attr.(ir.QuantizedMatMul); ok {
			weights = append(weights, r.New(n.In[1]), r.New(n.In[2]))
			layouts, widths = append(layouts, m.Weight), append(widths, m.Weight.Rows)
		} else {
			weights, widths = append(weights, r.New(n.In[1].In[0])), append(widths, n.Dim(1))
		}
	}
	if layouts != nil {
		return ir.QuantizedProducts{Weights: layouts}.Of(append([]*ir.Node{rows}, weights...)...), widths
	}
	return ir.Products{}.Of(rows, weights...), widths
}

// maxJoined keeps a call within a kernel's parameters.
const maxJoined = 64
