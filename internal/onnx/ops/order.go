package ops

import (
	"maps"
	"slices"

	"github.com/kiln/kiln/internal/onnx/wire"
)

// reads returns the values that a node takes, and those that the graphs inside it take from outside.
func reads(n *wire.Node) []string {
	names := slices.Clone(n.Inputs)
	for _, inner := range subgraphs(n) {
		names = append(names, captured(inner)...)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// captured returns the values that a graph takes from those around it.
func captured(g *wire.Graph) (names []string) {
	local := map[string]bool{}
	for _, name := range given(g) {
		local[*name] = true
	}
	for _, n := range g.Nodes {
		names = append(names, reads(n)...)
		for _, name := range n.Outputs {
			local[name] = true
		}
	}
	for _, v := range g.Outputs {
		names = append(names, v.Name)
	}
	return slices.DeleteFunc(names, func(name string) bool { return local[name] })
}

// given returns the names of a graph's inputs and initializers.
func given(g *wire.Graph) (names []*string) {
	for i := range g.Inputs {
		names = append(names, &g.Inputs[i].Name)
	}
	for _, t := range g.Initializers {
		names = append(names, &t.Name)
	}
	return names
}

// sortNodes puts each node after those that it reads, and otherwise keeps their order. It leaves cycles to the checker.
func sortNodes(g *wire.Graph) {
	makers, placed, nodes := map[string]*wire.Node{}, map[*wire.Node]bool{}, g.Nodes
	for _, n := range slices.Backward(nodes) {
		for _, name := range n.Outputs {
			makers[name] = n
		}
	}
	g.Nodes = nil
	var place func(n *wire.Node)
	place = func(n *wire.Node) {
		if n == nil || placed[n] {
			return
		}
		placed[n] = true
		for _, name := range reads(n) {
			place(makers[name])
		}
		for _, inner := range subgraphs(n) {
			sortNodes(inner)
		}
		g.Nodes = append(g.Nodes, n)
	}
	for _, n := range nodes {
		place(n)
	}
}

// unshadow renames the inputs and initializers of inner graphs that hide an outer value. outer gives the name that
// each value around g now has.
func unshadow(g *wire.Graph, outer map[string]string) {
	hidden := map[string]string{}
	define := func(name, as string) {
		if _, met := hidden[name]; !met && name != "" {
			hidden[name], outer[name] = outer[name], as
		}
	}
	rename := func(name *string) {
		if as := outer[*name]; as != "" {
			*name = as
		}
	}
	for _, name := range given(g) {
		if outer[*name] != "" {
			define(*name, outer[*name]+" (inner)")
		}
		define(*name, *name)
		rename(name)
	}
	for _, n := range g.Nodes {
		for i := range n.Inputs {
			rename(&n.Inputs[i])
		}
		for _, inner := range subgraphs(n) {
			unshadow(inner, outer)
		}
		for _, name := range n.Outputs {
			define(name, name)
		}
	}
	for i := range g.Outputs {
		rename(&g.Outputs[i].Name)
	}
	maps.Copy(outer, hidden)
}
