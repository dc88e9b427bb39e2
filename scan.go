package kiln

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// Scan is a loop over axis 0 of the sequences xs, of which there must be at least one. Its body is traced and
// compiled once, however long they are. At each position the body gets the state and a slice of each sequence, and
// returns the next state, of the same types, and its slices of the results. Scan returns the last state and the
// results, stacked along a new axis 0.
//
// The body may use any tensor or variable from outside, and gradients flow to all of them; what does not depend on
// the body's arguments is computed once. [Grad] inside the body takes the state and the slices as given.
// The body cannot assign or keep anything. The state at every step stays in memory.
// Under the [BF16] precision its products are computed as under [TF32].
func Scan(state, xs []Tensor, body func(state, x []Tensor) (next, y []Tensor)) (last, ys []Tensor) {
	if len(xs) == 0 {
		panic(&ir.Error{Site: caller(), Text: "there is no sequence to loop over"})
	}
	g := xs[0].Graph()
	loop := ir.NewLoop(g.b, xs[0].Dim(0))
	var current, x []Tensor
	for _, s := range state {
		current = append(current, Tensor{loop.State(s.node())})
	}
	for _, sequence := range xs {
		if sequence.Dim(0) != loop.Steps || loop.Steps == 0 {
			g.Fail("Scan over %v: axis 0 must have one length in all, of at least 1", ir.Types(nodesOf(xs)))
		}
		x = append(x, Tensor{loop.Slice(sequence.n)})
	}
	next, y := body(current, x)
	if was, is := ir.Types(nodesOf(state)), ir.Types(nodesOf(next)); !slices.EqualFunc(was, is, ir.Type.Same) {
		g.Fail("Scan: the state is %v, and the body turned it into %v", was, is)
	}

	histories, sequences := loop.Finish(nodesOf(next), nodesOf(y), true)
	for _, history := range histories {
		last = append(last, Tensor{loop.Last(history)})
	}
	return last, tensorsOf(sequences)
}

// enterLoop notes that the body of a loop is being traced, or that of its gradient. What the body checks is gathered
// as sequences, and checked after the loop.
func (g *Graph) enterLoop(loop *ir.Loop) (leave func(results []*ir.Node) []**ir.Node) {
	first := len(g.checks)
	g.loops = append(g.loops, loop)
	return func(results []*ir.Node) (inner []**ir.Node) {
		g.loops = g.loops[:len(g.loops)-1]
		if g.checked {
			varies := loop.Varies(results...)
			g.checkFinite(results, func(n *ir.Node) bool { return varies[n] && !n.IsPlaceholder() })
		}
		for i := first; i < len(g.checks); i++ {
			for _, n := range []**ir.Node{&g.checks[i].failed, &g.checks[i].value} {
				if *n != nil {
					inner = append(inner, n)
				}
			}
		}
		return inner
	}
}

// checkInScope stops the trace if any of some nodes belongs to the body of a loop that has ended.
func (g *Graph) checkInScope(nodes []*ir.Node) {
	for _, n := range nodes {
		if n.IsPlaceholder() && !slices.ContainsFunc(g.loops, func(l *ir.Loop) bool { return l.Has(n) }) {
			const text = "a tensor made inside the body is used outside it: return it from the body"
			panic(&ir.Error{Site: n.Site, Text: text})
		}
	}
}

func (g *Graph) outsideLoops() {
	if len(g.loops) > 0 {
		g.Fail("this cannot be done inside the body of a Scan")
	}
}
