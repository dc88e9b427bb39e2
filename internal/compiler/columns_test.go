package compiler

import (
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/testing/irtest"
)

func TestColumnsAreSummedBesideRows(t *testing.T) {
	const rows, columns = 48, 6
	for name, c := range map[string]struct {
		build func(s *sketch, x, centred *ir.Node) []*ir.Node
		sums  int
	}{
		"two sums, and an update": {func(s *sketch, x, centred *ir.Node) []*ir.Node {
			v := s.variable(1, 1, columns)
			s.update(v, v.Sub(x.Mul(centred).Sum(0, 1)))
			return []*ir.Node{centred.Mul(v), centred.Sum(0, 1)}
		}, 2},
		"with work on each element": {func(s *sketch, _, centred *ir.Node) []*ir.Node {
			y := centred.Mul(s.data(2, rows/2, columns))
			return []*ir.Node{y, y.Sum(0, 1)}
		}, 1},
		"not a maximum": {func(_ *sketch, _, centred *ir.Node) []*ir.Node {
			return []*ir.Node{centred, centred.Reduce(ir.OpMax, 0, 1)}
		}, 0},
		"not of what comes later": {func(s *sketch, x, centred *ir.Node) []*ir.Node {
			return []*ir.Node{centred.MatMul(s.data(columns, columns)).Mul(x).Sum(0, 1)}
		}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSketch(t, 1)
			x := s.data(2, rows/2, columns)
			g := s.finish(c.build(s, x, x.Sub(x.Square().Mean(2)))...)
			p, sums := compile(t, g, Target{Claim: ProductClaim, Lanes: 2, Parts: 3}, false), 0
			for _, step := range p.Steps {
				for _, k := range step.Kernels {
					sums += len(k.PartialSums())
				}
			}
			if sums != c.sums {
				t.Errorf("there are %d partial sums, want %d:\n%v", sums, c.sums, p)
			}
			irtest.Near(t, p.String(), slices.Concat(s.runPlan(p, p.Steps)...), slices.Concat(s.run(g)...), 1e-5)
		})
	}
}
