package kiln

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// checkFinite adds the checks of [Checked], on those of the nodes that roots need which are wanted.
//
// An op fails if it makes a NaN from inputs that have none. It also fails if it makes an infinity from finite inputs,
// and that goes on to be a NaN or a result: masks are infinite on purpose, and 1/(1+exp(x)) is right at any x.
func (g *Graph) checkFinite(roots []*ir.Node, wanted func(*ir.Node) bool) {
	nodes := ir.Needed(roots...)
	persists := map[*ir.Node]*ir.Node{} // a Bool scalar: what is not finite in this node's value has not gone away
	for _, n := range roots {
		persists[n] = g.b.Full(ir.Bool, 1)
	}
	for _, n := range slices.Backward(nodes) {
		if persists[n] == nil || !n.DType.IsFloat() {
			continue
		}
		g.b.At(n.Site, func() {
			passes := persists[n].And(isInf(n).All(ir.OpMax)).Or(n.IsNaN().All(ir.OpMax))
			for _, x := range floatInputs(n) {
				persists[x] = passes.Or(cmp.Or(persists[x], passes))
			}
		})
	}
	for _, n := range nodes {
		moves := n.Base() != n || n.Op == ir.OpDetach || n.Op == ir.OpCopy
		if !n.DType.IsFloat() || moves || n.Op == ir.OpRandom || !wanted(n) {
			continue
		}
		g.b.At(n.Site, func() { g.checkMade(n, persists[n]) })
	}
}

func (g *Graph) checkMade(n, persists *ir.Node) {
	site := n.Site
	site.Call = ""
	add := func(failed *ir.Node, text string) {
		describe := func(_ int64, where string) string { return text + where }
		g.checks = append(g.checks, check{failed: failed, site: site, describe: describe, order: 1 + n.ID})
	}
	switch value, constant := n.Constant(); {
	case n.Op == ir.OpInput:
		add(n.IsNaN(), fmt.Sprintf("input %d has a NaN", n.Attr))
	case n.Op == ir.OpVar:
		i := slices.IndexFunc(g.vars, func(t *traced) bool { return t.v.ir == n.Attr })
		add(n.IsNaN(), g.vars[i].v.describe()+" has a NaN")
	case constant && !math.IsNaN(value.F):
	default:
		op := n.Describe(n.Name())
		add(madeBy(n, (*ir.Node).IsNaN), op+" made a NaN")
		if computes := n.Op != ir.OpLiteral && n.Op != ir.OpPad && n.Op != ir.OpConst; computes && persists != nil {
			add(madeBy(n, isInf).And(persists), op+" made an infinity")
		}
	}
}

func isInf(n *ir.Node) *ir.Node { return n.Abs().Eq(n.Scalar(math.Inf(1))) }

// madeBy returns where n has a kind of element that its inputs do not.
func madeBy(n *ir.Node, is func(*ir.Node) *ir.Node) *ir.Node {
	made := is(n)
	for _, x := range floatInputs(n) {
		given := is(x)
		if !n.Op.Elementwise() {
			given = given.All(ir.OpMax)
		}
		made = made.And(given.Not())
	}
	return made
}

func floatInputs(n *ir.Node) []*ir.Node {
	if n.Op == ir.OpResult {
		n = n.In[0]
	}
	return slices.DeleteFunc(slices.Clone(n.In), func(x *ir.Node) bool { return !x.DType.IsFloat() })
}
