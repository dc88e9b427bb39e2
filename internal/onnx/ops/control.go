package ops

import (
	"math"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/wire"
)

var controlOps = map[string]op{
	"Loop": {"count?# cond?# state~?*", "!body:g", unlimited, unroll},
	"If":   {"cond", "!then_branch:g !else_branch:g", unlimited, branch},
	"Scan": {"x*", "!body:g !num_scan_inputs:i scan_input_axes=0 scan_output_axes=0 scan_input_directions=0 " +
		"scan_output_directions=0", unlimited, scan},
}

// branch traces one side of an If when the condition is known. Otherwise it computes both, and selects.
// Where that cannot be done, a dry run asks for the condition to be known.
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
	var sides [][]*ir.Node
	for i, side := range []*wire.Graph{then, otherwise} {
		c.taken = reached.And(cond.Eq(cond.Scalar(float64(1 - i))))
		e := attempt(func() { sides = append(sides, c.graph(side)) })
		if e != nil && (c.trial == nil || !isSwitch(cond)) {
			panic(e)
		}
	}
	alike := func(a, b *ir.Node) bool { return !isSequence(a) && a.Same(b.Type) }
	if len(sides) == 2 && slices.EqualFunc(sides[0], sides[1], alike) {
		for i, other := range sides[1] {
			sides[0][i] = cond.Select(sides[0][i], other)
		}
		return sides[0]
	}
	if c.trial == nil {
		c.b.Fail("its condition depends on the data, and its branches give %v and %v: they must agree",
			ir.Types(sides[0]), ir.Types(sides[1]))
	}
	c.trial.chosen = append(c.trial.chosen, c.node.Inputs[0])
	if sides == nil {
		panic(unknown{})
	}
	return sides[0]
}

// isSwitch reports whether a condition follows from inputs of one element, such as a rate of sampling.
func isSwitch(cond *ir.Node) bool {
	return !slices.ContainsFunc(ir.Needed(cond), func(n *ir.Node) bool {
		return n.Op == ir.OpVar || n.Op == ir.OpInput && n.Size() > 1
	})
}

// unrollLimit is how many nodes the turns of all Loops may add up to.
const unrollLimit = 1 << 16

// unroll traces a Loop's body once for each turn.
func unroll(c *call) []*ir.Node {
	body, count := c.node.Attr("body").Graph, append(c.list(0, ""), math.MaxInt)[0]
	carried, conditional := slices.Clone(c.in[1:]), c.in[1] != nil
	if !conditional {
		carried[0] = c.b.Full(ir.Bool, 1)
	}
	rows := make([][]*ir.Node, len(body.Outputs)-len(carried))
	for turn := 0; turn < count && (!conditional || c.knownInts(carried[0])[0] != 0); turn++ {
		c.unrolled += 1 + len(body.Nodes)
		c.require(c.unrolled <= unrollLimit,
			"with up to %d turns, the model's loops unroll to more than %d nodes", count, unrollLimit)
		given := append([]*ir.Node{c.intVector(turn).Reshape()}, carried...)
		for i, v := range Fed(body) {
			c.values[v.Name] = given[i]
		}
		out := c.graph(body)
		for i, y := range out[copy(carried, out):] {
			c.require(!isSequence(y), "a sequence cannot be stacked")
			rows[i] = append(rows[i], y)
		}
	}
	for i, row := range rows {
		if row != nil {
			carried = append(carried, stack(0, row))
			continue
		}
		empty := NoTurns(body.Outputs[len(body.Outputs)-len(rows)+i])
		carried = append(carried, c.b.Full(empty.DType, 0, empty.Shape...))
	}
	return carried[1:]
}

// NoTurns returns the type of what a Loop stacks from an output of its body, if it takes no turn.
func NoTurns(declared wire.Value) ir.Type {
	t := ir.Type{DType: declared.Element.DType(), Shape: ir.Shape{0}}
	for _, d := range declared.Dims {
		t.Shape = append(t.Shape, max(d.Length, 0))
	}
	return t
}

func scan(c *call) []*ir.Node {
	body, states := c.node.Attr("body").Graph, len(c.in)-c.int("num_scan_inputs", 0)
	defer func(outer bool) { c.looping = outer }(c.looping)
	c.looping = true
	last, ys := kiln.Scan(tensors(c.in[:states]), tensors(c.in[states:]),
		func(state, x []kiln.Tensor) (next, y []kiln.Tensor) {
			given := slices.Concat(state, x)
			for i, v := range Fed(body) {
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
