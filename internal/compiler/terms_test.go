package compiler

import (
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/testing/irtest"
)

const side = 1024 // of the least result that the passes take

func TestFactorsMoveToSmallTensors(t *testing.T) {
	isLargeScaling := func(n *ir.Node) bool { return n.Op == ir.OpMul && n.Size() == side*side }
	for name, c := range map[string]struct {
		build func(s *sketch) []*ir.Node
		left  int
	}{
		"from a result": {func(s *sketch) []*ir.Node {
			return []*ir.Node{s.data(2, side/2, 2).MatMul(s.variable(side, 2).T()).Scale(3)}
		}, 0},
		"from an operand, to the other and to the result": {func(s *sketch) []*ir.Node {
			dy := s.data(2, side/2, side).Scale(3).Reshape(side, side)
			return []*ir.Node{dy.T().MatMul(s.data(side, 2)), dy.MatMul(s.variable(side, 2))}
		}, 0},
		"not from what is read whole anyway": {func(s *sketch) []*ir.Node {
			dy := s.data(side, side).Scale(3)
			return []*ir.Node{dy.MatMul(s.data(side, 2)), dy.Sum(0)}
		}, 1},
		"not if it could overflow there": {func(s *sketch) []*ir.Node {
			return []*ir.Node{s.data(side, 2).MatMul(s.data(2, side)).Scale(0x1p100)}
		}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSketch(t, 1)
			s.Site.Precision = ir.PrecisionBF16
			g := s.finish(c.build(s)...)
			moved := moveFactors(simplify(g, nil), &Target{Terms: 2})
			if left := count(moved, isLargeScaling); left != c.left || moved.Verify() != nil {
				t.Errorf("%d are left, want %d:\n%v", left, c.left, moved)
			}
			sameResults(t, s, moved, g)
		})
	}
}

func TestSumsOfProductsAreJoined(t *testing.T) {
	for name, c := range map[string]struct {
		build    func(s *sketch, product func() *ir.Node) []*ir.Node
		products int
	}{
		"among other terms": {func(s *sketch, product func() *ir.Node) []*ir.Node {
			return []*ir.Node{product().Add(s.data(side)).Add(product().Add(product())).Add(s.data(2, side/2, side))}
		}, 1},
		"more than a kernel takes": {func(_ *sketch, product func() *ir.Node) []*ir.Node {
			return []*ir.Node{product().Add(product()).Add(product()).Add(product())}
		}, 2},
		"one that is needed alone": {func(_ *sketch, product func() *ir.Node) []*ir.Node {
			shared := product()
			return []*ir.Node{shared.Add(product()), shared}
		}, 2},
		"a part of the sum that is needed alone": {func(_ *sketch, product func() *ir.Node) []*ir.Node {
			part := product().Add(product())
			return []*ir.Node{part.Add(product()), part}
		}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSketch(t, 1)
			signs := func(shape ...int) *ir.Node { // whose sums bfloat16 holds exactly
				x := s.data(shape...)
				return x.Lt(x.Scalar(0)).Cast(ir.BF16)
			}
			product := func() *ir.Node { return signs(2, side/2, 8).MatMul(signs(side, 8).T()).Wide() }
			g := s.finish(c.build(s, product)...)
			joined := joinSums(g, &Target{Terms: 3})
			if got := count(joined, isOp(ir.OpMatMul)); got != c.products || joined.Verify() != nil {
				t.Errorf("there are %d products, want %d:\n%v", got, c.products, joined)
			}
			sameResults(t, s, joined, g)
		})
	}
}

func sameResults(t *testing.T, s *sketch, got, want *ir.Graph) {
	t.Helper()
	results := slices.Concat(s.run(got)...)
	for i, x := range slices.Concat(s.run(want)...) {
		irtest.Near(t, "an element", results[i:i+1], []float64{x}, 1e-6)
	}
}
