package kiln

import (
	"slices"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// What package dist needs of a trace: sums over workers, and a say in the gradients of variables.

func (g *Graph) allReduce(peers backend.Peers, xs []Tensor) []Tensor {
	g.checkLive()
	g.outsideLoops()
	in := nodesOf(xs)
	for i, n := range in {
		if n.DType == ir.Bool {
			g.Fail("a sum over workers of %v: cast it to a number first", n.Type)
		}
		in[i] = n.Detach()
	}
	sum := &backend.Collective{Peers: peers, Types: ir.Types(in)}
	if g.collective != nil {
		in = append(in, g.collective)
	}
	out := g.b.Apply(sum, sum.Types, in...)
	g.collective = slices.MinFunc(out, func(a, b *ir.Node) int { return a.Size() - b.Size() })
	g.peers = append(g.peers, peers)
	for i, n := range out {
		out[i] = n.Detach()
	}
	return tensorsOf(out)
}

// reduceGrads passes those of some gradients that are a variable's through the mode's function, each with its axes
// as the variable's are stored, so that no copy has to turn them.
func (g *Graph) reduceGrads(grads []Tensor, of []*Var) {
	var stored []Tensor
	for i, v := range of {
		if v != nil {
			stored = append(stored, Tensor{v.stored(grads[i].n)})
		}
	}
	if stored == nil {
		return
	}
	stored = g.mode.reduce(stored)
	for i, v := range of {
		if v != nil {
			grads[i], stored = Tensor{v.shown(stored[0].n)}, stored[1:]
		}
	}
}
