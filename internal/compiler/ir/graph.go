package ir

import "slices"

// Graph is a whole step: a pure function from inputs and variables to outputs and the variables' next values.
type Graph struct {
	Nodes   []*Node // the nodes that the results need, inputs before their users
	Inputs  []Type
	Outputs []*Node
	Updates []Update
	// Hold, if set, is a Bool scalar. Where it is true, variables keep their values.
	Hold *Node
}

// Update gives a variable its value for the next step. A graph has at most one for each variable.
type Update struct {
	Var    *Var
	Value  *Node
	Always bool // Graph.Hold does not apply
}

// Roots returns the nodes that the graph exists to compute.
func (g *Graph) Roots() []*Node {
	roots := slices.Clone(g.Outputs)
	for _, u := range g.Updates {
		roots = append(roots, u.Value)
	}
	if g.Hold != nil {
		roots = append(roots, g.Hold)
	}
	return roots
}

// Collect sets Nodes to what the roots need, and returns g.
func (g *Graph) Collect() *Graph {
	g.Nodes = Needed(g.Roots()...)
	return g
}

// Needed returns the nodes that roots depend on, with the roots, in the order of making.
func Needed(roots ...*Node) []*Node { return NeededAfter(-1, roots...) }

// NeededAfter is [Needed] among the nodes that were made after the one with some ID. It takes time for those alone.
func NeededAfter(id int, roots ...*Node) []*Node {
	if len(roots) == 0 {
		return nil
	}
	all := roots[0].b.nodes[id+1:]
	live := make([]bool, len(all))
	mark := func(nodes []*Node) {
		for _, n := range nodes {
			if n.ID > id {
				live[n.ID-id-1] = true
			}
		}
	}
	mark(roots)
	var nodes []*Node
	for i, n := range slices.Backward(all) {
		if live[i] {
			nodes = append(nodes, n)
			mark(n.In)
		}
	}
	slices.Reverse(nodes)
	return nodes
}

// Vars returns the variables that the graph reads or updates, each once, in a fixed order.
func (g *Graph) Vars() []*Var {
	var vars []*Var
	seen := map[*Var]bool{}
	note := func(v *Var) {
		if !seen[v] {
			seen[v], vars = true, append(vars, v)
		}
	}
	for _, n := range g.Nodes {
		if n.Op == OpVar {
			note(n.Attr.(*Var))
		}
	}
	for _, u := range g.Updates {
		note(u.Var)
	}
	return vars
}

// Users returns, for each node, the nodes that read it, once for each time they do. A root has a nil user.
func (g *Graph) Users() map[*Node][]*Node {
	users := make(map[*Node][]*Node, len(g.Nodes))
	for _, n := range g.Nodes {
		for _, x := range n.In {
			users[x] = append(users[x], n)
		}
	}
	for _, n := range g.Roots() {
		users[n] = append(users[n], nil)
	}
	return users
}

// Rewriter builds one graph from another.
type Rewriter struct {
	*Builder
	mapped map[*Node]*Node
}

// New returns the node that has replaced an earlier one of the old graph.
func (r *Rewriter) New(old *Node) *Node { return r.mapped[old] }

// Rewrite returns a new graph. For each node in order, rule gets its replaced inputs and returns its replacement,
// or nil to keep it as it is. New nodes take the site of the one they replace.
func (g *Graph) Rewrite(rule func(r *Rewriter, old *Node, in []*Node) *Node) *Graph {
	r := &Rewriter{Builder: &Builder{}, mapped: make(map[*Node]*Node, len(g.Nodes))}
	r.Portable = len(g.Nodes) > 0 && g.Nodes[0].b.Portable
	for _, old := range g.Nodes {
		in := mapped(r.mapped, old.In)
		r.Site = old.Site
		n := rule(r, old, in)
		if n == nil {
			n = r.Clone(old, in...)
		}
		r.mapped[old] = n
	}
	out := &Graph{Inputs: g.Inputs, Updates: slices.Clone(g.Updates), Hold: r.mapped[g.Hold]}
	out.Outputs = mapped(r.mapped, g.Outputs)
	for i, u := range out.Updates {
		out.Updates[i].Value = r.mapped[u.Value]
	}
	return out.Collect()
}

// Expand replaces every composite that keep refuses with its expansion, and so on inside those.
func (g *Graph) Expand(keep func(*Node) bool) *Graph {
	for again := true; again; {
		again = false
		g = g.Rewrite(func(r *Rewriter, old *Node, in []*Node) *Node {
			if old.Op != OpComposite || keep(old) {
				return nil
			}
			again = true
			return r.Tuple(old.Attr.(Composite).Expand(in)...)
		})
	}
	return g
}
