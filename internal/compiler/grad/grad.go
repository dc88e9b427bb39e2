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
	w := walk{grads: map[*ir.Node]*ir.Node{}, results: map[*ir.Node][]*ir.Node{}, varies: map[*ir.Node]bool{}}
	for _, x := range xs {
		w.varies[x] = x.DType.IsFloat()
	}
	nodes := ir.Needed(ys...)
	for _, n := range nodes {
		carries := n.Op == ir.OpComposite || n.DType.IsFloat() && n.Op != ir.OpDetach
		if carries && slices.ContainsFunc(n.In, func(x *ir.Node) bool { return w.varies[x] }) {
			w.varies[n] = true
		}
	}
	for i, y := range ys {
		w.add(y, dys[i])
	}
	for _, n := range slices.Backward(nodes) {
		site := n.Site
		site.Gradient = true
		n.Builder().At(site, func() { w.visit(n) })
	}
	out := make([]*ir.Node, len(xs))
	for i, x := range xs {
		out[i] = w.grads[x]
	}
	return out
}

type walk struct {
	varies  map[*ir.Node]bool       // depends on one of the xs
	grads   map[*ir.Node]*ir.Node   // summed so far
	results map[*ir.Node][]*ir.Node // for a composite, the gradient of each result
}

func (w *walk) add(x, dx *ir.Node) {
	if dx == nil || !w.varies[x] {
		return
	}
	if !dx.Shape.Equal(x.Shape) {
		x.Builder().Fail("the gradient of %v is %v", x.Type, dx.Type)
	}
	dx = dx.Cast(x.DType)
	if sum := w.grads[x]; sum != nil {
		dx = sum.Add(dx)
	}
	w.grads[x] = dx
}

func (w *walk) visit(n *ir.Node) {
	dy := w.grads[n]
	switch {
	case n.Op == ir.OpComposite && w.results[n] != nil:
		for i, dx := range composite(n, w.results[n]) {
			w.add(n.In[i], dx)
		}
	case dy == nil:
	case n.Op == ir.OpResult:
		c, i := n.In[0], n.Attr.(int)
		if !w.varies[c] {
			return
		}
		if w.results[c] == nil {
			w.results[c] = make([]*ir.Node, len(c.Results))
		}
		if sum := w.results[c][i]; sum != nil {
			dy = sum.Add(dy)
		}
		w.results[c][i] = dy
	case rules[n.Op] != nil:
		for i, x := range n.In {
			if w.varies[x] {
				w.add(x, rules[n.Op](n, dy, i))
			}
		}
	}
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
