package compiler

import "github.com/kiln/kiln/internal/compiler/ir"

// RecomputeParts has the gradient of each marked part of a trace read a second copy of that part's ops, which is made
// just before. Then the first copy's values need not be kept.
func RecomputeParts(g *ir.Graph) *ir.Graph {
	marked := false
	for _, n := range g.Nodes {
		marked = marked || n.Part != 0 && n.Gradient
	}
	if !marked {
		return g
	}
	return computeAgain(g, func(reader, x *ir.Node, _ bool) bool {
		return reader.Gradient && x.Part != 0 && x.Part == reader.Part && !x.Gradient && repeatable(x)
	})
}

// repeatable reports whether a node computes something, and has no other effect.
func repeatable(n *ir.Node) bool {
	if n.Op == ir.OpResult {
		n = n.In[0]
	}
	_, native := n.Attr.(ir.Native)
	return len(n.In) > 0 && !native
}

// computeAgain gives each node copies of those inputs for which again says so. It is asked in turn of their inputs, for
// the same reader, and is then told that they are for a copy.
func computeAgain(g *ir.Graph, again func(reader, x *ir.Node, forCopy bool) bool) *ir.Graph {
	copies := map[*ir.Node]*ir.Node{}
	var inputs func(r *ir.Rewriter, reader, n *ir.Node) []*ir.Node
	inputs = func(r *ir.Rewriter, reader, n *ir.Node) []*ir.Node {
		in := make([]*ir.Node, len(n.In))
		for i, x := range n.In {
			if !again(reader, x, n != reader) {
				in[i] = r.New(x)
				continue
			}
			if copies[x] == nil {
				operands := inputs(r, reader, x)
				r.Site = x.Site
				r.Site.Again = true
				copies[x] = r.Clone(x, operands...)
			}
			in[i] = copies[x]
		}
		return in
	}
	return g.Rewrite(func(r *ir.Rewriter, old *ir.Node, _ []*ir.Node) *ir.Node {
		in := inputs(r, old, old)
		r.Site = old.Site
		return r.Clone(old, in...)
	})
}

// apartInTime reports whether merging two steps would move a second copy of something back beside the first.
func apartInTime(a, b *Step) bool {
	return a.nodes[0].Again != b.nodes[0].Again && max(a.index-b.index, b.index-a.index) > nearby
}
