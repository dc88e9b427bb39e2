package ops

import (
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/ir"
)

var controlOps = map[string]op{
	"If":   {"cond", "!then_branch:g !else_branch:g", unlimited, branch},
	"Scan": {"x*", "!body:g !num_scan_inputs:i scan_input_axes=0 scan_output_axes=0 scan_input_directions=0 scan_output_directions=0", unlimited, scan},
}

// branch traces one side of an If when the condition is known. Otherwise it computes both, and selects.
func branch(c *call) []*ir.Node {
	cond := c.in[0].Reshape().Cast(ir.Bool)
	then, otherwise := c.node.Attr("then_branch").Graph, c.node.Attr("else_branch").Graph
	if isKnown(cond, foldLimit) {
		if c.knownInts(cond)[0] != 0 {
			return c.graph(then)
		}
		return c.graph(otherwise)
	}
	outer := c.taken
	defer func() { c.taken = outer }()
	reached := outer
	if reached == nil {
		reached = cond.Like(1)
	}
	c.taken = reached.And(cond)
	out := c.graph(then)
	c.taken = reached.And(cond.Not())
	for i, other := range c.graph(otherwise) {
		c.require(out[i].Same(other.Type), "its condition depends on the data, and its branches give %v and %v: they must agree", out[i].Type, other.Type)
		out[i] = cond.Select(out[i], other)
	}
	return out
}

func scan(c *call) []*ir.Node {
	body, states := c.node.Attr("body").Graph, len(c.in)-c.int("num_scan_inputs", 0)
	defer func(outer bool) { c.looping = outer }(c.looping)
	c.looping = true
	last, ys := kiln.Scan(tensors(c.in[:states]), tensors(c.in[states:]), func(state, x []kiln.Tensor) (next, y []kiln.Tensor) {
		given := slices.Concat(state, x)
		for i, v := range fed(body) {
			c.values[v.Name] = node(given[i])
		}
		out := tensors(c.graph(body))
		return out[:states], out[states:]
	})
	return nodes(slices.Concat(last, ys))
}

func tensors(nodes []*ir.Node) (out []kiln.Tensor) {
	for _, n := range nodes {
		out = append(out, tensor(n))
	}
	return out
}
