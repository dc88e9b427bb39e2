package compiler

import (
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/testing/irtest"
)

func TestChunksOfRowsGiveTheSameResults(t *testing.T) {
	const rows, width, classes = 10, 2, 17
	// gradients returns those of a product's two operands and of a bias.
	gradients := func(scores, dy *ir.Node) []*ir.Node {
		x, w, flat := scores.In[0], scores.In[1], dy.Reshape(rows, classes)
		ofBias := dy.Sum(ir.Range(dy.Rank() - 1)...)
		return []*ir.Node{flat.MatMul(w.T()), flat.T().MatMul(x), x.T().MatMul(flat), ofBias}
	}
	softmax := func(x *ir.Node) (p, logSum *ir.Node) {
		last := x.Rank() - 1
		e := x.Sub(x.Reduce(ir.OpMax, last)).Exp()
		return e.Div(e.Sum(last)), e.Sum(last).Log()
	}
	for name, c := range map[string]struct {
		build   func(s *sketch, scores *ir.Node) []*ir.Node
		chunked bool
	}{
		"a loss": {func(s *sketch, scores *ir.Node) []*ir.Node {
			p, logSum := softmax(scores)
			return append(gradients(scores, p.Mul(s.data(rows, 1)).Sub(p.Iota(0).Cast(ir.F32))), logSum.All(ir.OpAdd))
		}, true},
		"sequences with a bias": {func(s *sketch, scores *ir.Node) []*ir.Node {
			p, logSum := softmax(scores.Reshape(2, 1, rows/2, classes).Add(s.data(classes)).Squeeze(1))
			return append(gradients(scores, p), logSum.Swap(0, 1))
		}, true},
		"padded, joined and picked": {func(s *sketch, scores *ir.Node) []*ir.Node {
			p, _ := softmax(scores.Slice(1, 1, classes-3, 1).Flip(1))
			dy := ir.Concat(1, p.Pad(1, 1, 1, 0.5), s.data(rows, 1))
			return append(gradients(scores, dy), p.Gather(1, s.Iota(ir.I32, ir.Shape{rows, 1}, 0)))
		}, true},
		"the scores are a result": {func(_ *sketch, scores *ir.Node) []*ir.Node {
			return append(gradients(scores, scores.Exp()), scores)
		}, false},
		"the gradient needs the whole loss": {func(_ *sketch, scores *ir.Node) []*ir.Node {
			p, logSum := softmax(scores)
			return gradients(scores, p.Div(logSum.All(ir.OpAdd)))
		}, false},
		"rows are reversed": {func(_ *sketch, scores *ir.Node) []*ir.Node {
			return gradients(scores, scores.Flip(0).Exp())
		}, false},
		"rows are reordered": {func(_ *sketch, scores *ir.Node) []*ir.Node {
			return gradients(scores, scores.Reshape(2, rows/2, classes).Swap(0, 1).Exp())
		}, false},
		"rows are picked": {func(s *sketch, scores *ir.Node) []*ir.Node {
			return gradients(scores, scores.Gather(0, s.Iota(ir.I32, ir.Shape{rows, 1}, 0).Flip(0)))
		}, false},
		"columns are normalised": {func(_ *sketch, scores *ir.Node) []*ir.Node {
			return gradients(scores, scores.Sub(scores.Sum(0)))
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSketch(t, 1)
			scores := s.data(rows, width).MatMul(s.data(width, classes))
			g := s.finish(c.build(s, scores)...)
			chunked := inChunks(g, scores, 4)
			if (chunked != nil) != c.chunked {
				t.Fatalf("the graph in chunks is:\n%v", chunked)
			}
			if chunked == nil {
				return
			}
			if err := chunked.Verify(); err != nil {
				t.Fatal(err)
			}
			whole := func(n *ir.Node) bool { return n.Op == ir.OpMatMul && n.Size() == scores.Size() }
			if count(chunked, whole) > 0 {
				t.Errorf("the scores are still whole:\n%v", chunked)
			}
			irtest.Near(t, "the results", slices.Concat(s.run(chunked)...), slices.Concat(s.run(g)...), 1e-5)
		})
	}
}
