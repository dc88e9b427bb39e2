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
	// Two Bool scalars say of each node whether its infinities go on to be a result, and to make a NaN.
	lasts, spoils := map[*ir.Node]*ir.Node{}, map[*ir.Node]*ir.Node{}
	yes, no := g.b.Full(ir.Bool, 1), g.b.Full(ir.Bool, 0)
	for _, n := range roots {
		lasts[n] = yes
	}
	for _, n := range slices.Backward(nodes) {
		if !n.DType.IsFloat() {
			continue
		}
		g.b.At(n.Site, func() {
			infinite := isInf(n).All(ir.OpMax)
			lasting := cmp.Or(lasts[n], no).And(infinite)
			spoiling := cmp.Or(spoils[n], no).And(infinite).Or(madeBy(n, (*ir.Node).IsNaN).All(ir.OpMax))
			for _, x := range floatInputs(n) {
				lasts[x], spoils[x] = lasting.Or(cmp.Or(lasts[x], no)), spoiling.Or(cmp.Or(spoils[x], no))
			}
		})
	}
	for _, n := range nodes {
		moves := n.Base() != n || n.Op == ir.OpDetach || n.Op == ir.OpCopy
		if !n.DType.IsFloat() || moves || n.Op == ir.OpRandom || !wanted(n) {
			continue
		}
		g.b.At(n.Site, func() { g.checkMade(n, cmp.Or(lasts[n], no), cmp.Or(spoils[n], no)) })
	}
}

func (g *Graph) checkMade(n, lasts, spoils *ir.Node) {
	site := n.Site
	site.Call = ""
	add := func(failed *ir.Node, text string) {
		describe := func(_ int64, where string) string { return text + where }
		g.checks = append(g.checks, check{failed: failed, site: site, describe: describe, order: 1 + n.ID})
	}
	switch value, constant := n.Constant(); {
	case n.Op == ir.OpInput:
		add(n.IsNaN(), fmt.Sprintf("input %d has a NaN", n.Attr))
		add(isInf(n).And(spoils), fmt.Sprintf("input %d has an infinity", n.Attr))
	case n.Op == ir.OpVar:
		i := slices.IndexFunc(g.vars, func(t *traced) bool { return t.v.ir == n.Attr })
		add(n.IsNaN(), g.vars[i].v.describe()+" has a NaN")
	case constant && !math.IsNaN(value.F):
	default:
		op := n.Describe(n.Name())
		add(madeBy(n, (*ir.Node).IsNaN), op+" made a NaN")
		if n.Op != ir.OpLiteral && n.Op != ir.OpPad && n.Op != ir.OpConst {
			add(madeBy(n, isInf).And(lasts.Or(spoils)), op+" made an infinity")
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
