// Package grad takes reverse-mode gradients. They are ordinary nodes, added to the builder that holds the forward
// pass, so they can be used like any others and differentiated again.
package grad

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// Of returns, for each of xs, the gradient of the sum over i of ys[i] * dys[i]. It is nil where nothing flows.
// An element of dys may be nil.
func Of(ys, dys, xs []*ir.Node) []*ir.Node { return gated(ys, dys, nil, xs) }

// gated is Of where some of dys are present only if a Bool scalar, their gate, says so. Elsewhere they are zeros, and
// must add nothing, even through a slope that is infinite.
func gated(ys, dys, gates, xs []*ir.Node) []*ir.Node {
	w := walk{
		terms: map[*ir.Node][]*ir.Node{}, results: map[*ir.Node][][]*ir.Node{}, varies: map[*ir.Node]bool{},
		gates: map[*ir.Node]*ir.Node{},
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
	w.same = sameTables(nodes, xs)
	for i, y := range ys {
		if gates != nil {
			w.gate = gates[i]
		}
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
	same    map[*ir.Node]*ir.Node     // a node whose terms go to an earlier one that is the same
	gates   map[*ir.Node]*ir.Node     // of each node that has terms: nil if they are always present
	gate    *ir.Node                  // of the terms that are being added
}

func (w *walk) add(x, dx *ir.Node) {
	if dx == nil || !w.varies[x] {
		return
	}
	if !dx.Shape.Equal(x.Shape) {
		x.Builder().Fail("the gradient of %v is %v", x.Type, dx.Type)
	}
	x = cmp.Or(w.same[x], x)
	w.terms[x] = append(w.terms[x], dx)
	w.open(x)
}

// open notes that a node has a term under the current gate.
func (w *walk) open(n *ir.Node) {
	switch gate, has := w.gates[n]; {
	case !has || w.gate == nil:
		w.gates[n] = w.gate
	case gate != nil && gate != w.gate:
		w.gates[n] = gate.Or(w.gate)
	}
}

// masked returns a term of a slope times a gradient, as zeros where that gradient is not present.
func (w *walk) masked(dx *ir.Node) *ir.Node {
	if dx == nil || w.gate == nil {
		return dx
	}
	return dx.Mask(w.gate)
}

// sameTables pairs each view that is gathered from with the first that is the same, so that a table which is sliced
// anew for each gather still gets one gradient. Those whose own gradients are wanted stay apart.
func sameTables(nodes, wanted []*ir.Node) map[*ir.Node]*ir.Node {
	same, first, apart := map[*ir.Node]*ir.Node{}, map[string]*ir.Node{}, map[*ir.Node]bool{}
	for _, x := range wanted {
		apart[x] = true
	}
	var find func(n *ir.Node) *ir.Node
	find = func(n *ir.Node) *ir.Node {
		_, split := n.Attr.(ir.Split)
		if same[n] != nil || apart[n] || n.Base() == n && !split && n.Op != ir.OpResult {
			return cmp.Or(same[n], n)
		}
		key := fmt.Sprint(n.Op, n.Type, n.Attr, find(n.In[0]).ID)
		if first[key] == nil {
			first[key] = n
		}
		if first[key].ID > n.ID { // which would be visited before n's users are
			return n
		}
		same[n] = first[key]
		return same[n]
	}
	for _, n := range nodes {
		if n.Op == ir.OpGather {
			find(n.In[0])
		}
	}
	return same
}

// visit passes a node's gradient on to its inputs, and returns it.
func (w *walk) visit(n *ir.Node) *ir.Node {
	dy := sum(w.terms[n], n.DType)
	w.gate = w.gates[n]
	switch {
	case n.Op == ir.OpComposite && w.results[n] != nil:
		dys := make([]*ir.Node, len(n.Results))
		for i, terms := range w.results[n] {
			dys[i] = sum(terms, n.Results[i].DType)
		}
		for i, dx := range composite(n, dys) {
			if _, product := n.Attr.(ir.Conv); !product {
				dx = w.masked(dx)
			}
			w.add(n.In[i], dx)
		}
	case dy == nil:
	case n.Op == ir.OpResult && w.varies[n.In[0]]:
		c, i := n.In[0], n.Attr.(int)
		if w.results[c] == nil {
			w.results[c] = make([][]*ir.Node, len(c.Results))
		}
		w.results[c][i] = append(w.results[c][i], dy)
		w.open(c)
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
			if !w.varies[x] {
				continue
			}
			dx := rules[n.Op](n, given, i)
			if dx != given && (n.Op.Elementwise() || n.Op == ir.OpReduce) {
				dx = w.masked(dx)
			}
			w.add(x, dx)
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
