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

// moveViewsIntoLoops has a loop's body make the constants and views that it takes from outside, which then cost no
// memory and no copy.
func moveViewsIntoLoops(g *ir.Graph, _ *Target) *ir.Graph {
	return g.Rewrite(func(r *ir.Rewriter, old *ir.Node, in []*ir.Node) *ir.Node {
		scan, ok := old.Attr.(*ir.Scan)
		if !ok {
			return nil
		}
		b, operands, copies := &ir.Builder{Site: old.Site}, []*ir.Node(nil), map[*ir.Node]*ir.Node{}
		input := func(outer *ir.Node, t ir.Type) *ir.Node {
			operands = append(operands, outer)
			return b.Input(len(operands)-1, t)
		}
		var inside func(n *ir.Node) *ir.Node
		inside = func(n *ir.Node) *ir.Node {
			switch {
			case copies[n] != nil:
			case n.Op == ir.OpConst || n.Op == ir.OpIota:
				copies[n] = b.Clone(n)
			case n.Base() != n:
				copies[n] = b.Clone(n, inside(n.In[0]))
			default:
				copies[n] = input(n, n.Type)
			}
			return copies[n]
		}
		moved, args := *scan, make([]*ir.Node, len(in))
		for i, x := range in {
			if i < scan.States+scan.Sequences {
				args[i] = input(x, scan.Body.Inputs[i])
			} else {
				args[i] = inside(x)
			}
		}
		stepped := scan.States + scan.Sequences
		moved.Body = &ir.Graph{Inputs: slices.Concat(scan.Body.Inputs[:stepped], ir.Types(operands[stepped:]))}
		values := scan.Body.Inline(b, args)
		for _, y := range scan.Body.Outputs {
			moved.Body.Outputs = append(moved.Body.Outputs, values[y])
		}
		moved.Body.Collect()
		return r.Tuple(r.Apply(&moved, old.Results, operands...)...)
	})
}
