package compiler

import (
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/compiler/grad"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/testing/irtest"
)

// lossesOf is nn.CrossEntropy for each row. The first is ignored.
func lossesOf(scores *ir.Node) *ir.Node {
	b, rows := scores.Builder(), ir.Shape{scores.Dim(0), 1}
	labels := b.Iota(ir.I32, rows, 0).Shift(-1)
	counted := labels.Scalar(0).Le(labels)
	x := scores.Mask(counted)
	x = x.Sub(x.Reduce(ir.OpMax, 1).Detach())
	logSum := x.Exp().Sum(1).Log()
	return logSum.Sub(x.Mask(x.Iota(1).Eq(labels)).Sum(1)).Mask(counted)
}

func TestLossesJoinTheirProducts(t *testing.T) {
	const rows, width, classes = 10, 2, 19
	target := &Target{Claim: claimAll, BF16: true}
	for name, c := range map[string]struct {
		turned, biased, scoresKept bool
	}{
		"plain":                   {},
		"turned, with a bias":     {turned: true, biased: true},
		"the scores are a result": {scoresKept: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSketch(t, 1)
			s.Site.Precision = ir.PrecisionBF16
			x, w, bias := s.variable(2, rows/2, width), s.variable(width, classes), s.variable(classes)
			scores, of := x.MatMul(w), []*ir.Node{x, w}
			if c.turned {
				of[1] = s.variable(classes, width)
				scores = x.MatMul(of[1].T())
			}
			if c.biased {
				scores, of = scores.Add(bias), append(of, bias)
			}
			losses := lossesOf(scores.Reshape(rows, classes))
			results := append(grad.Of([]*ir.Node{losses}, []*ir.Node{s.data(rows, 1)}, of), losses)
			if c.scoresKept {
				results = append(results, scores)
			}
			g := applyPrecision(simplify(expand(s.finish(results...), target), target), target)
			var joined *ir.Graph
			for _, n := range g.Nodes {
				if joined == nil {
					joined = joinLoss(g, n, target)
				}
			}
			if (joined == nil) != c.scoresKept {
				t.Fatalf("the graph:\n%v\nbecomes:\n%v", g, joined)
			}
			if joined == nil {
				return
			}
			chunked := inChunks(joined, joined.Nodes[slices.IndexFunc(joined.Nodes, isErrors)], 4)
			if chunked == nil || count(chunked, isErrors) != 3 {
				t.Fatalf("in chunks it is:\n%v", chunked)
			}
			want := slices.Concat(s.run(g)...)
			for _, rewritten := range []*ir.Graph{joined, chunked} {
				if err := rewritten.Verify(); err != nil {
					t.Fatal(err)
				}
				irtest.Near(t, "the results", slices.Concat(s.run(rewritten)...), want, 0x1p-6)
			}
		})
	}
}
