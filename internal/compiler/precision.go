package compiler

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// applyPrecision gives every matrix product and claimed composite the types that it is computed in.
// Users' tensors stay float32 under the bf16 precision; casts around these ops do the rest.
func applyPrecision(g *ir.Graph, t *Target) *ir.Graph {
	users := g.Users()
	g = g.Rewrite(func(r *ir.Rewriter, old *ir.Node, in []*ir.Node) *ir.Node {
		switch old.Op {
		case ir.OpMatMul:
			readers, _, _ := consumers(old, users)
			return castMatMul(old, in, t, old.Attr.(ir.MatMul).Wide || slices.ContainsFunc(readers, isLoop))
		case ir.OpComposite:
			return castComposite(r, old, in, t)
		}
		return nil
	})
	if !t.BF16 {
		return g
	}
	// An activation that is stored as bfloat16 for a product need not be stored a second time for its other users.
	narrow, users := narrowNodes(g), g.Users()
	return g.Rewrite(func(r *ir.Rewriter, old *ir.Node, in []*ir.Node) *ir.Node {
		cast := func(u *ir.Node) bool { return u != nil && u.Op == ir.OpCast && u.DType == ir.BF16 }
		if !narrow[old] || old.Op == ir.OpCast || old.Op == ir.OpReduce || !slices.ContainsFunc(users[old], cast) ||
			slices.Contains(users[old], nil) {
			return nil
		}
		return r.Clone(old, in...).Cast(ir.BF16).Cast(ir.F32)
	})
}

// underViews applies an elementwise function to what n is a view of, so that all views of one tensor share the work.
// A small part of a tensor is done alone.
func underViews(n *ir.Node, f func(*ir.Node) *ir.Node) *ir.Node {
	if n.Base() == n || n.Size()*8 <= n.In[0].Size() {
		return f(n)
	}
	base := underViews(n.In[0], f)
	return n.Builder().Add(n.Op, ir.Type{DType: base.DType, Shape: n.Shape}, n.Attr, base)
}

func castBase(n *ir.Node, d ir.DType) *ir.Node {
	return underViews(n, func(x *ir.Node) *ir.Node { return x.Cast(d) })
}

// unwidened returns the 16-bit values that n, through any views, is a float32 cast of. Otherwise it returns n.
func unwidened(n *ir.Node) *ir.Node {
	base := n.Base()
	switch {
	case base.Op != ir.OpCast || base.DType != ir.F32 || !base.In[0].DType.IsHalf():
		return n
	case base == n:
		return n.In[0]
	}
	return n.Builder().Add(n.Op, ir.Type{DType: base.In[0].DType, Shape: n.Shape}, n.Attr, unwidened(n.In[0]))
}

// operand converts an input of a product that is to be computed in d, and returns the type that the target gets.
func (t *Target) operand(n *ir.Node, d ir.DType) *ir.Node {
	if n.DType != d {
		n = castBase(n, d)
	}
	if d == ir.BF16 && !t.BF16 || d == ir.F16 && !t.F16 {
		return castBase(n, ir.F32)
	}
	return n
}

func isLoop(n *ir.Node) bool {
	_, ok := n.Attr.(*ir.Scan)
	return ok
}

// castMatMul returns a product in its precision. With wide, a float32 result is never rounded.
func castMatMul(old *ir.Node, in []*ir.Node, t *Target, wide bool) *ir.Node {
	d := old.Precision.Narrow(old.DType)
	a, b := t.operand(in[0], d), t.operand(in[1], d)
	if t.HalfRight {
		b = unwidened(t.operand(unwidened(in[1]), d))
	}
	result := old.Type
	result.DType = a.DType
	if old.DType == ir.F32 && wide {
		result.DType = ir.F32
	}
	return a.Builder().Add(ir.OpMatMul, result, old.Attr, a, b).Cast(old.DType)
}

func castComposite(r *ir.Rewriter, old *ir.Node, in []*ir.Node, t *Target) *ir.Node {
	claim, _ := t.claim(old)
	for _, i := range claim.Widens {
		in[i] = unwidened(in[i])
	}
	if claim.Narrow == nil {
		return nil
	}
	d := old.Precision.Narrow(in[claim.Narrow[0]].DType)
	for _, i := range claim.Narrow {
		in[i] = t.operand(in[i], d)
	}
	types := slices.Clone(old.Results)
	for _, i := range claim.NarrowOut {
		types[i].DType = in[claim.Narrow[0]].DType
	}
	results := r.Apply(old.Attr.(ir.Composite), types, in...)
	for i := range results {
		results[i] = results[i].Cast(old.Results[i].DType)
	}
	return r.Tuple(results...)
}

// narrowNodes finds the float32 activations that hold no more than bfloat16 does: under the bf16 precision, the
// results of products, and whatever is computed element by element from those alone. A maximum of them is among
// them, but must itself never be rounded, or it would no longer equal one of its inputs.
func narrowNodes(g *ir.Graph) map[*ir.Node]bool {
	narrow, wide := map[*ir.Node]bool{}, map[*ir.Node]bool{} // a mask or a constant is neither
	for _, n := range g.Nodes {
		passes := n.Op.Elementwise() || n.Op == ir.OpView || n.Op == ir.OpReshape || n.Op == ir.OpPad ||
			n.Op == ir.OpCopy || n.Op == ir.OpConcat || n.Op == ir.OpReduce && n.Attr.(ir.Reduce).Op == ir.OpMax
		switch {
		case !n.DType.IsFloat() || n.Op == ir.OpConst:
		case n.Op == ir.OpView && n.Size() > n.In[0].Size() && !narrow[n.In[0]]: // a bias, or a statistic
		case n.DType != ir.F32 || n.Precision != ir.PrecisionBF16 && n.Op.Elementwise() || !passes:
			wide[n] = true
		case n.Op == ir.OpCast && n.In[0].DType == ir.BF16:
			narrow[n] = true
		default:
			wide[n] = slices.ContainsFunc(n.In, func(x *ir.Node) bool { return wide[x] })
			narrow[n] = !wide[n] && slices.ContainsFunc(n.In, func(x *ir.Node) bool { return narrow[x] })
		}
	}
	return narrow
}

// cacheCasts keeps the bfloat16 copy of each weight from step to step. The update writes it, while it has the new
// value at hand, and no step begins by casting.
func cacheCasts(g *ir.Graph, t *Target) *ir.Graph {
	if !t.BF16 {
		return g
	}
	caches := map[*ir.Var]*ir.Var{}
	g = g.Rewrite(func(r *ir.Rewriter, old *ir.Node, _ []*ir.Node) *ir.Node {
		if old.Op != ir.OpCast || old.DType != ir.BF16 || old.In[0].Op != ir.OpVar || old.In[0].DType != ir.F32 {
			return nil
		}
		v := old.In[0].Attr.(*ir.Var)
		caches[v] = &ir.Var{Name: v.Name + " as bf16", Type: old.Type, Source: v}
		return r.Read(caches[v])
	})
	for _, u := range g.Updates {
		if cache := caches[u.Var]; cache != nil {
			u.Value.Builder().Site = u.Value.Site
			g.Updates = append(g.Updates, ir.Update{Var: cache, Value: u.Value.Cast(ir.BF16)})
		}
	}
	return g.Collect()
}
