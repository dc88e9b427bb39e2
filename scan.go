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
// the body's arguments is computed once. It cannot assign or keep anything. The state at every step stays in memory.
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
	checks := len(g.checks)
	g.loops = append(g.loops, loop)
	next, y := body(current, x)
	g.loops = g.loops[:len(g.loops)-1]
	if was, is := ir.Types(nodesOf(state)), ir.Types(nodesOf(next)); !slices.EqualFunc(was, is, ir.Type.Same) {
		g.Fail("Scan: the state is %v, and the body turned it into %v", was, is)
	}

	// What the body checks is gathered as sequences too, and checked after the loop.
	wanted, inner := nodesOf(y), []**ir.Node(nil)
	for i := checks; i < len(g.checks); i++ {
		for _, n := range []**ir.Node{&g.checks[i].failed, &g.checks[i].value} {
			if *n != nil {
				wanted, inner = append(wanted, *n), append(inner, n)
			}
		}
	}
	histories, sequences := loop.Finish(nodesOf(next), wanted, true)
	for i, n := range inner {
		*n = sequences[len(y)+i]
	}
	for _, history := range histories {
		last = append(last, Tensor{loop.Last(history)})
	}
	return last, tensorsOf(sequences[:len(y)])
}

func (g *Graph) outsideLoops() {
	if len(g.loops) > 0 {
		g.Fail("this cannot be done inside the body of a Scan")
	}
}
