package compiler

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// accumulate folds an update of the form v = beta*v + alpha*(a product) into the product, so that a weight's
// gradient goes straight into its momentum and is never stored. Likewise each product in a sum of several is added to
// those before it.
func accumulate(g *ir.Graph, _ *Target) *ir.Graph {
	// Such an update is held back by an alpha of 0, which would let a NaN through. A check on floats may be there
	// to catch just that.
	risky := g.Hold != nil && slices.ContainsFunc(ir.Needed(g.Hold), func(n *ir.Node) bool { return n.DType.IsFloat() })
	updated, users := map[*ir.Node]*ir.Var{}, g.Users()
	var one *ir.Node
	for _, u := range g.Updates {
		if _, twice := updated[u.Value]; twice || u.Always || risky {
			updated[u.Value] = nil
		} else {
			updated[u.Value] = u.Var
		}
	}
	return g.Rewrite(func(r *ir.Rewriter, old *ir.Node, in []*ir.Node) *ir.Node {
		if old.Op == ir.OpAdd && old.DType == ir.F32 && in[0].Op == ir.OpMatMul && in[1].Op == ir.OpMatMul && len(in[1].In) == 2 &&
			len(users[old.In[0]]) == 1 && len(users[old.In[1]]) == 1 {
			if one == nil {
				one = r.Full(ir.F32, 1)
			}
			r.Site = in[1].Site
			return r.Add(ir.OpMatMul, old.Type, in[1].Attr, in[1].In[0], in[1].In[1], in[0], one, one)
		}
		if updated[old] == nil || old.DType != ir.F32 || old.Op != ir.OpAdd && old.Op != ir.OpSub {
			return nil
		}
		for side := range 2 {
			product, alpha := scaled(old.In[side], users)
			value, beta := scaled(old.In[1-side], users)
			if product.Op != ir.OpMatMul || len(product.In) > 2 || len(users[product]) > 1 || value.Attr != any(updated[old]) {
				continue
			}
			factors := []*ir.Node{multiply(r, alpha), multiply(r, beta)}
			if old.Op == ir.OpSub {
				factors[1-side] = factors[1-side].Neg()
			}
			r.Site = product.Site
			return r.Add(ir.OpMatMul, old.Type, product.Attr, r.New(product.In[0]), r.New(product.In[1]), r.New(value), factors[0], factors[1])
		}
		return nil
	})
}

// scaled takes n apart into a tensor and the scalars that it is multiplied by, as far as nothing else uses the parts.
func scaled(n *ir.Node, users map[*ir.Node][]*ir.Node) (_ *ir.Node, factors []*ir.Node) {
	scalar := func(x *ir.Node) bool { return x.Op == ir.OpConst || x.Base().Size() == 1 }
	for n.Op == ir.OpMul && len(users[n]) == 1 {
		i := slices.IndexFunc(n.In, scalar)
		if i < 0 {
			break
		}
		n, factors = n.In[1-i], append(factors, n.In[i])
	}
	return n, factors
}

func multiply(r *ir.Rewriter, factors []*ir.Node) *ir.Node {
	product := r.Full(ir.F32, 1)
	for _, f := range factors {
		if f.Op == ir.OpConst {
			product = product.Scale(f.Attr.(ir.Scalar).F)
		} else {
			product = product.Mul(r.New(f.Base()).Reshape())
		}
	}
	return product
}

// applyHold makes each update keep the old value where the graph's Hold is true.
func applyHold(g *ir.Graph, _ *Target) *ir.Graph {
	if g.Hold == nil {
		return g
	}
	// Building the condition first lets every update refer to it.
	first := ir.Needed(g.Hold)
	early := map[*ir.Node]bool{}
	for _, n := range first {
		early[n] = true
	}
	reordered := *g
	reordered.Nodes = slices.Concat(first, slices.DeleteFunc(slices.Clone(g.Nodes), func(n *ir.Node) bool { return early[n] }))

	updates, users := map[*ir.Node][]int{}, g.Users()
	for i, u := range g.Updates {
		if !u.Always {
			updates[u.Value] = append(updates[u.Value], i)
		}
	}
	// A run that is held back has failed, so what it returns does not matter, and the held value can stand in for the
	// new one everywhere. That way the new one is not stored as well. Only tensors that are kept must be true.
	var kept []*ir.Node
	for _, u := range g.Updates {
		if u.Always {
			kept = append(kept, u.Value)
		}
	}
	for _, n := range ir.Needed(kept...) {
		early[n] = true
	}
	done := make([]bool, len(g.Updates))
	out := reordered.Rewrite(func(r *ir.Rewriter, old *ir.Node, in []*ir.Node) *ir.Node {
		if len(updates[old]) != 1 || early[old] {
			return nil
		}
		i, hold := updates[old][0], r.New(g.Hold)
		v := g.Updates[i].Var
		done[i] = true
		switch {
		case old.Op == ir.OpMatMul && len(in) == 5 && old.In[2].Attr == any(v):
			in[3], in[4] = hold.Select(in[3].Scalar(0), in[3]), hold.Select(in[4].Scalar(1), in[4])
			return nil
		case old.Op == ir.OpScatter && old.In[0].Attr == any(v):
			return r.Clone(old, append(in, hold)...)
		case old.Op.Elementwise() && len(users[old]) > 1:
			return hold.Select(r.Read(v), r.Clone(old, in...))
		}
		done[i] = false
		return nil
	})
	b := out.Hold.Builder()
	for i, u := range out.Updates {
		if b.Site = u.Value.Site; !u.Always && !done[i] {
			out.Updates[i].Value = out.Hold.Select(b.Read(u.Var), u.Value)
		}
	}
	out.Hold = nil
	return shareReads(out.Collect())
}

// shareReads leaves one node for each variable that is read.
func shareReads(g *ir.Graph) *ir.Graph {
	reads := map[any]*ir.Node{}
	return g.Rewrite(func(r *ir.Rewriter, old *ir.Node, _ []*ir.Node) *ir.Node {
		if old.Op != ir.OpVar {
			return nil
		}
		if reads[old.Attr] == nil {
			reads[old.Attr] = r.Clone(old)
		}
		return reads[old.Attr]
	})
}
