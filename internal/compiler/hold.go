package compiler

import (
	"math"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// applyHold makes each update keep the old value where the graph's Hold is true.
//
// A run that is held back has failed, so what it returns does not matter, and a held value can stand in for the new one
// everywhere. That way the new one is not stored as well. Only tensors that are kept must be true.
func applyHold(g *ir.Graph, _ *Target) *ir.Graph {
	if g.Hold == nil {
		return g
	}
	// Building the condition first lets every update refer to it.
	first, mustBeTrue := ir.Needed(g.Hold), map[*ir.Node]bool{}
	for _, n := range first {
		mustBeTrue[n] = true
	}
	reordered := *g
	rest := slices.DeleteFunc(slices.Clone(g.Nodes), func(n *ir.Node) bool { return mustBeTrue[n] })
	reordered.Nodes = slices.Concat(first, rest)

	updates, users := map[*ir.Node][]int{}, g.Users()
	var kept []*ir.Node
	for i, u := range g.Updates {
		if u.Always {
			kept = append(kept, u.Value)
		} else {
			updates[u.Value] = append(updates[u.Value], i)
		}
	}
	for _, n := range ir.Needed(kept...) {
		mustBeTrue[n] = true
	}
	// A product that adds to a variable is held back by adding -0, which changes no bit. A factor of 0 is not enough,
	// since the matrices may hold infinities, so they become zeros too: in the kernels that make them, if any do.
	accumulates := func(n *ir.Node) bool {
		m, ok := n.Attr.(ir.MatMul)
		return ok && m.Accumulate && len(updates[n]) == 1 && !mustBeTrue[n] &&
			ir.ProductOf(m, n.In).C.Attr == any(g.Updates[updates[n][0]].Var)
	}
	zeroed := map[*ir.Node]bool{}
	for _, n := range g.Nodes {
		for i := 0; i < 2 && accumulates(n); i++ {
			base := n.In[i].Base()
			zeroed[base] = base.Op.Elementwise() && !mustBeTrue[base] && updates[base] == nil
		}
	}

	done := make([]bool, len(g.Updates))
	out := reordered.Rewrite(func(r *ir.Rewriter, old *ir.Node, in []*ir.Node) *ir.Node {
		hold := r.New(g.Hold)
		zero := func(n *ir.Node) *ir.Node { return hold.Select(n.Scalar(0), n) }
		if zeroed[old] {
			return zero(r.Clone(old, in...))
		}
		if len(updates[old]) != 1 || mustBeTrue[old] {
			return nil
		}
		i := updates[old][0]
		v := g.Updates[i].Var
		done[i] = true
		switch {
		case accumulates(old):
			for j := range 2 {
				if !zeroed[old.In[j].Base()] {
					in[j] = underViews(in[j], zero)
				}
			}
			p := ir.ProductOf(old.Attr.(ir.MatMul), in)
			p.Alpha = hold.Select(p.Alpha.Scalar(math.Copysign(0, -1)), p.Alpha)
			p.Beta = hold.Select(p.Beta.Scalar(1), p.Beta)
			return r.AddProduct(old.Type, old.Attr.(ir.MatMul), p)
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
		if !u.Always && !done[i] {
			b.Site = u.Value.Site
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
