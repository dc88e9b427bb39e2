package compiler

import (
	"math"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// leastJoinedSum is the size of a result from which one kernel for a sum of products fills a GPU.
const leastJoinedSum = 1 << 20

// moveFactors takes a constant factor off a large tensor that a bfloat16 product makes or reads, and puts it on a far
// smaller one of that product's. A low-rank adapter's scale then costs no pass over its layer's result.
func moveFactors(g *ir.Graph, t *Target) *ir.Graph {
	if t.Terms < 2 {
		return g
	}
	users := g.Users()
	// small returns the place of an activation that is far smaller than size among a product's operands, or -1.
	small := func(product *ir.Node, size int) int {
		return slices.IndexFunc(product.In, func(x *ir.Node) bool { return 8*x.Size() <= size && !isWeight(x.Base()) })
	}
	// allTake reports whether each reader of a tensor has a far smaller one to take its factor.
	allTake := func(n *ir.Node) bool {
		readers, _, _ := consumers(n, users)
		return !slices.ContainsFunc(readers, func(u *ir.Node) bool {
			return !inBF16(u) || small(u, n.Size()) < 0 && 8*u.Size() > n.Size()
		})
	}
	return g.Rewrite(func(r *ir.Rewriter, old *ir.Node, in []*ir.Node) *ir.Node {
		scaledOperand := func(product *ir.Node, in []*ir.Node, i int, factor float64) *ir.Node {
			in[i] = underViews(in[i], func(x *ir.Node) *ir.Node { r.Site = x.Site; return x.Scale(factor) })
			r.Site = product.Site
			return r.Clone(product, in...)
		}
		if product, factor := factorOf(old); product != nil {
			for product.Op == ir.OpReshape && len(users[product]) == 1 {
				product = product.In[0]
			}
			i := small(product, product.Size())
			if inBF16(product) && len(users[product]) == 1 && i >= 0 && r.New(product).Op == ir.OpMatMul {
				return scaledOperand(product, slices.Clone(r.New(product).In), i, factor).Reshape(old.Shape...)
			}
		}
		for side := 0; side < 2 && inBF16(old); side++ {
			scaled := old.In[side].Base()
			x, factor := factorOf(scaled)
			if x == nil || !allTake(scaled) {
				continue
			}
			in[side] = viewOf(r, old.In[side], r.New(x))
			if i := small(old, x.Size()); i >= 0 {
				return scaledOperand(old, in, i, factor)
			}
			return r.Clone(old, in...).Scale(factor)
		}
		return nil
	})
}

// viewOf returns the same views of another base as an old node is of its own.
func viewOf(r *ir.Rewriter, old, base *ir.Node) *ir.Node {
	if old.Base() == old {
		return base
	}
	return r.Clone(old, viewOf(r, old.In[0], base))
}

func inBF16(n *ir.Node) bool {
	return n.IsPlainProduct() && n.Rank() == 2 && n.Precision.Narrow(n.DType) == ir.BF16
}

// factorOf takes a large tensor apart into another and an ordinary constant that it is multiplied by, or returns nil.
func factorOf(n *ir.Node) (_ *ir.Node, factor float64) {
	i := slices.IndexFunc(n.In, func(x *ir.Node) bool { return x.Op == ir.OpConst })
	if n.Op != ir.OpMul || i < 0 || n.Size() < leastJoinedSum {
		return nil, 0
	}
	factor = n.In[i].Attr.(ir.Scalar).F
	if !(math.Abs(math.Log2(math.Abs(factor))) <= 10) {
		return nil, 0
	}
	return n.In[1-i], factor
}

// joinSums makes one product of the 16-bit ones that are only added together, such as a layer and its adapter, or the
// gradients that several layers give their one input.
func joinSums(g *ir.Graph, t *Target) *ir.Graph {
	if t.Terms < 2 {
		return g
	}
	users := g.Users()
	passes := func(n *ir.Node) bool {
		widens := n.Op == ir.OpCast && n.In[0].DType.IsHalf() && n.DType == ir.F32
		return len(users[n]) == 1 && (n.Op == ir.OpAdd || n.Op == ir.OpReshape || widens)
	}
	isPart := func(n *ir.Node) bool {
		for passes(n) && users[n][0] != nil && users[n][0].Op != ir.OpAdd {
			n = users[n][0]
		}
		return passes(n) && users[n][0] != nil
	}
	return g.Rewrite(func(r *ir.Rewriter, old *ir.Node, _ []*ir.Node) *ir.Node {
		if old.Op != ir.OpAdd || old.Size() < leastJoinedSum || !old.DType.IsFloat() || isPart(old) {
			return nil
		}
		var products, others []*ir.Node
		var collect func(n *ir.Node)
		collect = func(n *ir.Node) {
			inner := n
			for passes(inner) && inner.Op != ir.OpAdd {
				inner = inner.In[0]
			}
			switch {
			case inner == old || passes(inner):
				collect(inner.In[0])
				collect(inner.In[1])
			case len(users[inner]) == 1 && len(products) < t.Terms && joinsWith(inner, products):
				products = append(products, inner)
			default:
				others = append(others, n)
			}
		}
		collect(old)
		if len(products) < 2 {
			return nil
		}
		slices.SortStableFunc(products, func(a, b *ir.Node) int { return b.In[0].Dim(1) - a.In[0].Dim(1) })
		var operands []*ir.Node
		for _, n := range products {
			operands = append(operands, r.New(n).In...)
		}
		var sum *ir.Node
		r.At(products[0].Site, func() {
			terms := ir.Product[*ir.Node]{A: operands[0], B: operands[1], More: operands[2:]}
			sum = r.AddProduct(products[0].Type, ir.MatMul{}, terms).Cast(old.DType).Reshape(old.Shape...)
		})
		for _, n := range others {
			sum = sum.Add(r.New(n).Cast(old.DType).Reshape(old.Shape...))
		}
		return sum
	})
}

// joinsWith reports whether n is a 16-bit product that one kernel can add to some others: its operands lie as theirs
// do, in rows of whole vectors.
func joinsWith(n *ir.Node, others []*ir.Node) bool {
	if !n.IsPlainProduct() || n.Rank() != 2 || !n.DType.IsHalf() || n.Dim(1)%8 != 0 || n.In[0].Dim(1)%8 != 0 {
		return false
	}
	for i, x := range n.In {
		if x.Op == ir.OpView && !x.IsTranspose() || others != nil && x.IsTranspose() != others[0].In[i].IsTranspose() {
			return false
		}
	}
	return others == nil || n.Same(others[0].Type)
}
