package compiler

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// foldOperands gives products the operands that a BLAS has besides the two matrices. Whatever else follows a product
// is left to become its epilogue.
func foldOperands(g *ir.Graph, t *Target) *ir.Graph {
	f := folder{users: g.Users(), updated: map[*ir.Node]*ir.Var{}}
	// A check on floats comes late in a step, and the operands of an update would wait for it: see applyHold.
	late := g.Hold != nil && slices.ContainsFunc(ir.Needed(g.Hold), func(n *ir.Node) bool { return n.DType.IsFloat() })
	for _, u := range g.Updates {
		if _, twice := f.updated[u.Value]; twice || u.Always || late {
			f.updated[u.Value] = nil
		} else {
			f.updated[u.Value] = u.Var
		}
	}
	return g.Rewrite(func(r *ir.Rewriter, old *ir.Node, in []*ir.Node) *ir.Node {
		f.Rewriter = r
		if t.Bias {
			if product := f.bias(old); product != nil {
				return product
			}
		}
		if old.DType != ir.F32 || old.Op != ir.OpAdd && old.Op != ir.OpSub {
			return nil
		}
		if product := f.sum(old, in); product != nil {
			return product
		}
		return f.update(old)
	})
}

type folder struct {
	*ir.Rewriter
	users   map[*ir.Node][]*ir.Node
	updated map[*ir.Node]*ir.Var
	one     *ir.Node
}

func (f *folder) usedOnce(n *ir.Node) bool { return len(f.users[n]) == 1 }

// with returns a product of the old graph, with more operands.
func (f *folder) with(product *ir.Node, more ir.Product[*ir.Node]) *ir.Node {
	f.Site, more.A, more.B = product.Site, f.New(product.In[0]), f.New(product.In[1])
	return f.AddProduct(product.Type, product.Attr.(ir.MatMul), more)
}

// bias adds a layer's bias inside its product, where the sum goes straight to other calls. Anywhere else a kernel
// follows anyway, and adds it for nothing.
func (f *folder) bias(old *ir.Node) *ir.Node {
	sum := old
	if old.Op == ir.OpCast && f.usedOnce(old.In[0]) {
		sum = old.In[0]
	}
	if sum.Op != ir.OpAdd || !repeatsRow(sum.In[1]) || sum.In[1].In[0].Op != ir.OpVar {
		return nil
	}
	product := sum.In[0]
	for f.usedOnce(product) && (product.Op == ir.OpReshape || product.Op == ir.OpCast) {
		product = product.In[0]
	}
	readers, _, _ := consumers(old, f.users)
	if !product.IsPlainProduct() || !f.usedOnce(product) || product.Rank() != 2 || product.DType != old.DType ||
		old.DType == ir.F64 || product.Dim(1) != old.Dim(-1) || product.Dim(1)%8 != 0 ||
		slices.ContainsFunc(readers, func(n *ir.Node) bool { return n.Op != ir.OpMatMul && n.Op != ir.OpComposite }) {
		return nil
	}
	return f.with(product, ir.Product[*ir.Node]{Bias: f.New(sum.In[1].In[0]).Cast(old.DType)}).Reshape(old.Shape...)
}

// repeatsRow reports whether n is the whole of a vector, repeated along all but n's last axis.
func repeatsRow(n *ir.Node) bool {
	v, ok := n.Attr.(ir.View)
	last := n.Rank() - 1
	return ok && last > 0 && n.In[0].Shape.Equal(n.Shape[last:]) && v.Walks[last].Step == 1 &&
		!slices.ContainsFunc(v.Walks[:last], func(w ir.Walk) bool { return w.Step != 0 })
}

// sum adds each product in a sum of several to those before it.
func (f *folder) sum(old *ir.Node, in []*ir.Node) *ir.Node {
	if old.Op != ir.OpAdd || in[0].Op != ir.OpMatMul || !old.In[1].IsPlainProduct() ||
		!f.usedOnce(old.In[0]) || !f.usedOnce(old.In[1]) {
		return nil
	}
	if f.one == nil {
		f.one = f.Full(ir.F32, 1)
	}
	return f.with(old.In[1], ir.Product[*ir.Node]{C: in[0], Alpha: f.one, Beta: f.one})
}

// update folds v = beta*v + alpha*(a product) into the product, so that a weight's gradient goes straight into its
// momentum and is never stored.
func (f *folder) update(old *ir.Node) *ir.Node {
	for side := 0; side < 2 && f.updated[old] != nil; side++ {
		product, alpha := f.scaled(old.In[side])
		value, beta := f.scaled(old.In[1-side])
		if !product.IsPlainProduct() || !f.usedOnce(product) || value.Attr != any(f.updated[old]) {
			continue
		}
		// Holding the update back takes a pass over each operand that no kernel makes.
		costly := func(x *ir.Node) bool { return !x.Base().Op.Elementwise() && x.Size() > old.Size() }
		if slices.ContainsFunc(product.In, costly) {
			continue
		}
		factors := []*ir.Node{f.multiply(alpha), f.multiply(beta)}
		if old.Op == ir.OpSub {
			factors[1-side] = factors[1-side].Neg()
		}
		return f.with(product, ir.Product[*ir.Node]{C: f.New(value), Alpha: factors[0], Beta: factors[1]})
	}
	return nil
}

// scaled takes n apart into a tensor and the scalars that it is multiplied by, as far as nothing else uses the parts.
func (f *folder) scaled(n *ir.Node) (_ *ir.Node, factors []*ir.Node) {
	scalar := func(x *ir.Node) bool { return x.Op == ir.OpConst || x.Base().Size() == 1 }
	for n.Op == ir.OpMul && f.usedOnce(n) {
		i := slices.IndexFunc(n.In, scalar)
		if i < 0 {
			break
		}
		n, factors = n.In[1-i], append(factors, n.In[i])
	}
	return n, factors
}

func (f *folder) multiply(factors []*ir.Node) *ir.Node {
	product := f.Full(ir.F32, 1)
	for _, factor := range factors {
		if value, ok := factor.Constant(); ok {
			product = product.Scale(value.F)
		} else {
			product = product.Mul(f.New(factor.Base()).Reshape())
		}
	}
	return product
}
