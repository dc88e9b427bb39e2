package compiler

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// Limits on computing a value inside each kernel that needs it.
const (
	repeatedCost  = 64  // for one with several users
	stretchedCost = 2   // for one that is broadcast, or read through overlapping windows
	inlineCost    = 200 // for any
	inlineLoads   = 16
)

// expression is what it takes to compute a node from stored ones.
type expression struct {
	ops   []*ir.Node
	loads []*ir.Node
}

func union(a, b []*ir.Node) []*ir.Node {
	for _, n := range b {
		if !slices.Contains(a, n) {
			a = append(slices.Clip(a), n)
		}
	}
	return a
}

// chooseStored decides which nodes get a buffer, and of what type. The rest are computed wherever they are needed.
// It may store too much, since fusion drops a buffer whose readers all join its writer.
func chooseStored(g *ir.Graph, fused, bf16 bool) map[*ir.Node]ir.DType {
	stored, users := map[*ir.Node]ir.DType{}, g.Users()
	store := func(nodes ...*ir.Node) {
		for _, n := range nodes {
			stored[n.Base()] = n.DType
		}
	}
	store(g.Roots()...)
	for _, n := range g.Nodes {
		switch n.Op {
		case ir.OpMatMul:
			store(n)
			store(n.In...)
		case ir.OpComposite:
			store(n.In...)
		case ir.OpScatter:
			store(n, n.In[0])
		case ir.OpInput, ir.OpVar, ir.OpLiteral, ir.OpResult, ir.OpCopy:
			store(n)
		}
	}
	var narrow map[*ir.Node]bool
	if fused && bf16 {
		narrow = narrowNodes(g)
	}
	storedAs := func(n *ir.Node) ir.DType {
		if narrow[n] && n.Op != ir.OpReduce {
			return ir.BF16
		}
		return n.DType
	}

	expressions := map[*ir.Node]expression{}
	for _, n := range g.Nodes {
		var e expression
		for _, x := range n.In {
			if n.Op == ir.OpConcat || n.Op == ir.OpComposite { // which may have thousands of inputs
				break
			}
			e.ops, e.loads = union(e.ops, expressions[x].ops), union(e.loads, expressions[x].loads)
		}
		_, forced := stored[n]
		switch {
		case n.Op == ir.OpComposite || !forced && (n.Base() != n || n.Op == ir.OpConst || n.Op == ir.OpIota):
		case forced:
		case !fused || n.Op == ir.OpReduce || n.Op == ir.OpConcat:
			stored[n] = storedAs(n)
		default:
			e.ops = append(slices.Clip(e.ops), n)
			if e.worthStoring(n, storedAs(n), stored, users) {
				stored[n] = storedAs(n)
			}
		}
		if _, ok := stored[n]; ok {
			e = expression{loads: []*ir.Node{n}}
		}
		expressions[n] = e
	}
	return stored
}

func (e expression) worthStoring(
	n *ir.Node, as ir.DType, stored map[*ir.Node]ir.DType, users map[*ir.Node][]*ir.Node,
) bool {
	cost, bytes := 0, 0
	for _, op := range e.ops {
		if op.Op != ir.OpCast {
			cost += 1 + op.Op.Info().Cost
		}
	}
	for _, x := range e.loads {
		bytes += min(x.Size(), n.Size()) * stored[x].Size()
	}
	readers, widest, total := consumers(n, users)
	switch {
	case n.Op == ir.OpCast && (n.DType == ir.U8 || n.DType == ir.I8): // smaller than its source, which can then go
		return true
	case cost > inlineCost || len(e.loads) > inlineLoads:
		return true
	case widest > 3*n.Size():
		return cost > stretchedCost || len(e.loads) > 1
	case len(readers) > 1 && total > n.Size(): // unless each has a part of its own
		// A mask counts as if it were a float: storing it early would only add a pass to the forward step.
		return cost > repeatedCost || 4*bytes > 5*n.Size()*max(as.Size(), 4*btoi(!as.IsFloat()))
	}
	return false
}

func btoi(b bool) int {
	if b {
		return 1
	}
	return 0
}

// consumers returns the ops that read n, through any views, the most elements that one of them reads, and the total.
func consumers(n *ir.Node, users map[*ir.Node][]*ir.Node) (readers []*ir.Node, widest, total int) {
	for _, u := range users[n] {
		if u == nil {
			continue
		}
		more, most, all := []*ir.Node{u}, n.Size(), n.Size()
		if u.Base() != u {
			more, most, all = consumers(u, users)
		} else if u.Op == ir.OpGather {
			most, all = u.Size(), u.Size()
		}
		readers, widest, total = append(readers, more...), max(widest, most), total+all
	}
	slices.SortFunc(readers, func(a, b *ir.Node) int { return a.ID - b.ID })
	return slices.Compact(readers), widest, total
}
