package compiler

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// trimLoops drops the sequences of a loop that nothing reads, such as what it kept for a gradient that is not taken.
func trimLoops(g *ir.Graph, _ *Target) *ir.Graph {
	users := g.Users()
	return g.Rewrite(func(r *ir.Rewriter, old *ir.Node, in []*ir.Node) *ir.Node {
		scan, ok := old.Attr.(*ir.Scan)
		if !ok {
			return nil
		}
		var wanted []int
		var types []ir.Type
		trimmed, body := *scan, &ir.Graph{Inputs: scan.Body.Inputs}
		for i, y := range scan.Body.Outputs {
			if i < scan.States || slices.ContainsFunc(users[old], func(u *ir.Node) bool { return u.Attr == any(i) }) {
				wanted, types, body.Outputs = append(wanted, i), append(types, old.Results[i]), append(body.Outputs, y)
			}
		}
		trimmed.Body = body.Collect()
		results := make([]*ir.Node, len(old.Results))
		for j, y := range r.Apply(&trimmed, types, in...) {
			results[wanted[j]] = y
		}
		for i, t := range old.Results {
			if results[i] == nil {
				results[i] = r.Full(t.DType, 0, t.Shape...)
			}
		}
		return r.Tuple(results...)
	})
}
