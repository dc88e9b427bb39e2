package ops

import (
	"github.com/kiln/kiln/internal/ir"
)

var controlOps = map[string]op{
	"If": {"cond", "!then_branch:g !else_branch:g", unlimited, branch},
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
