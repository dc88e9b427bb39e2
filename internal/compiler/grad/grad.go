// Package grad takes reverse-mode gradients. They are ordinary nodes, added to the builder that holds the forward
// pass, so they can be used like any others and differentiated again.
package grad

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// Of returns, for each of xs, the gradient of the sum over i of ys[i] * dys[i]. It is nil where nothing flows.
// An element of dys may be nil.
func Of(ys, dys, xs []*ir.Node) []*ir.Node {
	w := walk{
		terms: map[*ir.Node][]*ir.Node{}, results: map[*ir.Node][][]*ir.Node{}, varies: map[*ir.Node]bool{},
	}
	if len(xs) == 0 {
		return nil
	}
	first := xs[0].ID
	for _, x := range xs {
		w.varies[x], first = x.DType.IsFloat(), min(first, x.ID)
	}
	nodes := ir.NeededAfter(first-1, ys...)
	for _, n := range nodes {
		carries := n.Op == ir.OpComposite || n.DType.IsFloat() && n.Op != ir.OpDetach
		if carries && slices.ContainsFunc(n.In, func(x *ir.Node) bool { return w.varies[x] }) {
			w.varies[n] = true
		}
	}
	for i, y := range ys {
		w.add(y, dys[i])
	}
	grads := map[*ir.Node]*ir.Node{}
	for _, n := range slices.Backward(nodes) {
		site := n.Site
		site.Gradient = true
		n.Builder().At(site, func() { grads[n] = w.visit(n) })
	}
	out := make([]*ir.Node, len(xs))
	for i, x := range xs {
		out[i] = grads[x]
	}
	return out
}

type walk struct {
	varies  map[*ir.Node]bool         // depends on one of the xs
	terms   map[*ir.Node][]*ir.Node   // of each node's gradient, one from each of its users
	results map[*ir.Node][][]*ir.Node // for a composite, the terms of each result's
}

func (w *walk) add(x, dx *ir.Node) {
	if dx == nil || !w.varies[x] {
		return
	}
	if !dx.Shape.Equal(x.Shape) {
		x.Builder().Fail("the gradient of %v is %v", x.Type, dx.Type)
	}
	w.terms[x] = append(w.terms[x], dx)
}

// visit passes a node's gradient on to its inputs, and returns it.
func (w *walk) visit(n *ir.Node) *ir.Node {
	dy := sum(w.terms[n], n.DType)
	switch {
	case n.Op == ir.OpComposite && w.results[n] != nil:
		dys := make([]*ir.Node, len(n.Results))
		for i, terms := range w.results[n] {
			dys[i] = sum(terms, n.Results[i].DType)
		}
		for i, dx := range composite(n, dys) {
			w.add(n.In[i], dx)
		}
	case dy == nil:
	case n.Op == ir.OpResult && w.varies[n.In[0]]:
		c, i := n.In[0], n.Attr.(int)
		if w.results[c] == nil {
			w.results[c] = make([][]*ir.Node, len(c.Results))
		}
		w.results[c][i] = append(w.results[c][i], dy)
	case n.Op == ir.OpConcat:
		axis, start := n.Attr.(int), 0
		for _, x := range n.In {
			w.add(x, dy.Slice(axis, start, x.Shape[axis], 1))
			start += x.Shape[axis]
		}
	case rules[n.Op] != nil:
		given := dy
		if n.Op.Elementwise() && n.Op.Rounds() { // a rule of several ops rounds its result alone
			given = dy.Wide()
		}
		for i, x := range n.In {
			if w.varies[x] {
				w.add(x, rules[n.Op](n, given, i))
			}
		}
	}
	return dy
}

func composite(n *ir.Node, dys []*ir.Node) []*ir.Node {
	if s, ok := n.Attr.(*ir.Scan); ok {
		return scan(s, n, dys)
	}
	if c, ok := n.Attr.(ir.Differentiable); ok {
		ys := make([]*ir.Node, len(dys))
		for i := range ys {
			ys[i] = n.Result(i)
		}
		if dxs := c.Grad(n.In, ys, dys); dxs != nil {
			return dxs
		}
	}
	// Copies keep the inputs apart, where one is computed from another or given twice.
	in := make([]*ir.Node, len(n.In))
	for i, x := range n.In {
		in[i] = x.Copy()
	}
	return Of(n.Attr.(ir.Composite).Expand(in), dys, in)
}
