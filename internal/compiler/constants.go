package compiler

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// Constants is the part of a graph that follows from literals, and from variables that the graph does not change.
// It need only run when one of those has.
type Constants struct {
	// Graph updates a new variable for each value that the rest needs.
	Graph *ir.Graph
	// Keys has one for each update. It is the same in any graph for the same function of the same variables.
	Keys []Key
}

// Key identifies a value among [Constants].
type Key [sha256.Size]byte

// SplitConstants folds constant scales into the weights before them, as of a batch norm in inference, and takes the
// constants out of the graph. It returns g itself, and nil, if there are none.
func SplitConstants(g *ir.Graph) (*ir.Graph, *Constants) {
	folded := foldScales(g)
	fixed, users := fixedNodes(folded), folded.Users()
	c, stored := &Constants{Graph: &ir.Graph{}}, map[*ir.Node]*ir.Node{}
	keys := map[*ir.Node]Key{}
	for _, n := range folded.Nodes {
		if !fixed[n] || n.Base() != n || len(n.In) == 0 || n.Size() <= 1 {
			continue
		}
		readers, _, _ := consumers(n, users)
		if slices.ContainsFunc(readers, func(u *ir.Node) bool { return !fixed[u] }) && !isAlias(n) {
			stored[n] = n.Permute(weightOrder(n, users)...)
		}
	}
	if len(stored) == 0 {
		return g, nil
	}
	vars := map[Key]*ir.Var{}
	rest := folded.Rewrite(func(r *ir.Rewriter, old *ir.Node, _ []*ir.Node) *ir.Node {
		value := stored[old]
		if value == nil {
			return nil
		}
		key := keyOf(value, keys)
		if vars[key] == nil {
			vars[key] = &ir.Var{Name: "the constant made at " + old.Pos(), Type: value.Type}
			c.Graph.Updates = append(c.Graph.Updates, ir.Update{Var: vars[key], Value: value})
			c.Keys = append(c.Keys, key)
		}
		return r.Read(vars[key]).Permute(ir.Inverse(weightOrder(old, users))...)
	})
	c.Graph.Collect()
	return rest, c
}

// fixedNodes finds the values that are the same at each run, and no larger than what they are made from.
func fixedNodes(g *ir.Graph) map[*ir.Node]bool {
	fixed, bytes := map[*ir.Node]bool{}, map[*ir.Node]int{}
	updated := map[any]bool{}
	for _, u := range g.Updates {
		updated[u.Var] = true
	}
	for _, n := range g.Nodes {
		switch n.Op {
		case ir.OpInput, ir.OpRandom, ir.OpComposite, ir.OpResult:
		case ir.OpConst, ir.OpIota:
			fixed[n] = true
		case ir.OpVar, ir.OpLiteral:
			fixed[n], bytes[n] = !updated[n.Attr], n.Bytes()
		default:
			for _, x := range n.In {
				bytes[n] += bytes[x]
			}
			fixed[n] = !slices.ContainsFunc(n.In, func(x *ir.Node) bool { return !fixed[x] }) &&
				(n.Base() != n || n.Size() == 1 || n.Bytes() <= bytes[n])
			if n.Base() == n {
				bytes[n] = min(bytes[n], n.Bytes())
			}
		}
	}
	return fixed
}

// isAlias reports whether n is a variable or a literal under markers that compute nothing.
func isAlias(n *ir.Node) bool {
	for n = n.Base(); n.Op == ir.OpDetach || n.Op == ir.OpCopy; {
		n = n.In[0].Base()
	}
	return len(n.In) == 0
}

// weightOrder returns the order of axes in which a constant's users want it: with the one that they sum over innermost.
func weightOrder(n *ir.Node, users map[*ir.Node][]*ir.Node) []int {
	for _, u := range users[n] {
		if u == nil {
			continue
		}
		if _, conv := u.Attr.(ir.Conv); conv {
			return ir.ChannelsLast(n.Rank())
		}
		if u.Op == ir.OpMatMul && u.In[1] == n && n.Rank() == 2 {
			return []int{1, 0}
		}
	}
	return ir.Range(n.Rank())
}

func keyOf(n *ir.Node, keys map[*ir.Node]Key) Key {
	if key, ok := keys[n]; ok {
		return key
	}
	h := sha256.New()
	fmt.Fprint(h, n.Op, n.Type, n.Precision)
	switch attr := n.Attr.(type) {
	case *ir.Var:
		fmt.Fprintf(h, "%p", attr)
	case *ir.Literal:
		h.Write(attr.Data)
	default:
		fmt.Fprintf(h, "%#v", attr)
	}
	for _, x := range n.In {
		key := keyOf(x, keys)
		h.Write(key[:])
	}
	keys[n] = Key(h.Sum(nil))
	return keys[n]
}
