package ops

import (
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/onnx/wire"
)

// splitter cuts graphs into parts, each of which can be traced once those before it have run.
type splitter struct {
	*Plan
	checker *checker
	// static holds the values that are known while tracing. They follow from constants, from shapes, and from values
	// that an earlier part gave because a shape depends on them.
	static map[string]bool
	// Constants are not passed between parts: each part that reads one has its initializer or its node.
	stored map[string]*wire.Tensor
	makers map[string]*wire.Node

	deciding map[string]bool // in any part
}

// split returns a model's parts, and the values that decide a shape in any of them.
func (p *Plan) split(k *checker) ([]*Part, map[string]bool) {
	s := &splitter{
		Plan: p, checker: k, static: map[string]bool{}, stored: map[string]*wire.Tensor{},
		makers: map[string]*wire.Node{}, deciding: map[string]bool{},
	}
	return s.parts(p.Graph), s.deciding
}

// deviceOnly reports whether a node is too costly to compute while tracing, or may differ from run to run.
func deviceOnly(n *wire.Node) bool {
	switch n.Op {
	case "Attention", "Conv", "ConvTranspose", "DeformConv", "Einsum", "GRU", "Gemm", "LSTM", "MatMul", "RNN", "Scan",
		"ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul":
		return true
	case "Dropout":
		return len(n.Inputs) > 2 && n.Inputs[2] != ""
	}
	return strings.HasPrefix(n.Op, "Random") || strings.HasPrefix(n.Op, "com.microsoft.")
}

// needsValue reports whether a node's input must be known while tracing.
func needsValue(n *wire.Node, input int) bool {
	if n.Op == "RoiAlign" && input == 1 { // the regions' sizes may decide how many samples they take
		return (&call{node: n}).int("sampling_ratio", 0) <= 0
	}
	return table[n.Op].marked(input, "#")
}

func (s *splitter) define(name string, static bool) {
	s.static[name], s.stored[name], s.makers[name] = static, nil, nil
}

func (s *splitter) constant(name string) bool { return s.stored[name] != nil || s.makers[name] != nil }

func (s *splitter) enter(g *wire.Graph) {
	for _, v := range g.Inputs {
		s.define(v.Name, false)
	}
	for _, t := range g.Initializers {
		s.static[t.Name], s.stored[t.Name], s.makers[t.Name] = true, t, nil
	}
}

// visit defines a node's outputs. It returns the values that must be computed before the node is traced, which are
// static from then on, and whether the node cannot be traced at all. An If in a Scan selects; any other chooses.
func (s *splitter) visit(n *wire.Node, inScan bool) (wanted []string, alone bool) {
	for i, name := range n.Inputs {
		if name != "" && !s.static[name] && (needsValue(n, i) || n.Op == "If" && !inScan) {
			wanted = append(wanted, name)
		}
	}
	_, onHost := hostOps[n.Op]
	if onHost && wanted != nil {
		wanted, alone = nil, true
	}
	for _, name := range wanted {
		s.static[name] = true
	}
	static, constant := !deviceOnly(n) && n.Op != "Loop", !deviceOnly(n) && subgraphs(n) == nil
	for i, name := range n.Inputs {
		static = static && (name == "" || s.static[name] || table[n.Op].marked(i, "^"))
		constant = constant && (name == "" || s.constant(name))
	}
	varies := make([]bool, len(n.Outputs))
	for _, inner := range subgraphs(n) {
		outer, blocked := s.visitInner(n, inner, inScan || n.Op == "Scan")
		wanted, alone = append(wanted, outer...), alone || blocked
		for i, v := range inner.Outputs[:min(len(inner.Outputs), len(varies))] {
			varies[i] = varies[i] || !s.static[v.Name]
		}
	}
	for i, name := range n.Outputs {
		s.define(name, static && !alone && !varies[i])
		if constant && name != "" {
			s.makers[name] = n
		}
	}
	return wanted, alone
}

// visitInner returns the outer values that a node's graph wants, and whether it also wants some of its own.
func (s *splitter) visitInner(n *wire.Node, g *wire.Graph, inScan bool) (outer []string, blocked bool) {
	s.enter(g)
	if n.Op == "Loop" { // the turn and the condition
		s.static[Fed(g)[0].Name], s.static[Fed(g)[1].Name] = true, true
	}
	outside := setOf(captured(g))
	for _, m := range g.Nodes {
		wanted, alone := s.visit(m, inScan)
		blocked = blocked || alone
		for _, name := range wanted {
			if outside[name] {
				outer = append(outer, name)
			}
			blocked = blocked || !outside[name]
		}
	}
	return outer, blocked || n.Op == "Loop" && n.Inputs[1] != "" && !s.static[g.Outputs[0].Name]
}

func setOf(names []string) map[string]bool {
	set := map[string]bool{}
	for _, name := range names {
		set[name] = true
	}
	return set
}

// parts keeps the order of a graph's nodes, and ends a part wherever the next node needs a value that it computes.
func (s *splitter) parts(g *wire.Graph) (parts []*Part) {
	var open []*wire.Node
	made := map[string]bool{}
	end := func(needed ...string) {
		constants := slices.DeleteFunc(slices.Clone(needed), func(name string) bool { return !s.constant(name) })
		parts, open, made = append(parts, s.traced(open, constants)), nil, map[string]bool{}
	}
	s.enter(g)
	for _, n := range g.Nodes {
		wanted, alone := s.visit(n, false)
		switch {
		case slices.ContainsFunc(n.Outputs, s.constant):
			continue
		case alone && n.Op != "Scan":
			end(n.Inputs...)
			parts = append(parts, s.alone(n))
			continue
		case alone || anyOf(wanted, made):
			end()
		}
		open = append(open, n)
		maps.Copy(made, setOf(n.Outputs))
	}
	end(Names(g.Outputs)...)

	live := setOf(Names(g.Outputs))
	for i, part := range slices.Backward(parts) {
		if !anyOf(part.Gives, live) {
			parts[i] = nil
			continue
		}
		if part.Node == nil {
			part.Gives = slices.DeleteFunc(part.Gives, func(name string) bool { return name == "" || !live[name] })
			part.plan.Graph.Outputs = untyped(part.Gives)
		}
		maps.Copy(live, setOf(part.Reads))
	}
	return slices.DeleteFunc(parts, func(part *Part) bool { return part == nil })
}

// Names returns the names of values.
func Names(values []wire.Value) (names []string) {
	for _, v := range values {
		names = append(names, v.Name)
	}
	return names
}

func untyped(names []string) (values []wire.Value) {
	for _, name := range names {
		values = append(values, wire.Value{Name: name})
	}
	return values
}

// traced returns the part that has some nodes, and also gives some constants.
func (s *splitter) traced(nodes []*wire.Node, constants []string) *Part {
	part, g, met := &Part{Gives: constants}, &wire.Graph{}, map[string]bool{}
	var need func(names []string)
	add := func(n *wire.Node) {
		need(reads(n))
		g.Nodes = append(g.Nodes, n)
		maps.Copy(met, setOf(n.Outputs))
	}
	need = func(names []string) {
		for _, name := range names {
			switch {
			case met[name]:
			case s.makers[name] != nil:
				add(s.makers[name])
			case s.stored[name] != nil:
				g.Initializers = append(g.Initializers, s.stored[name])
			default:
				part.Reads = append(part.Reads, name)
			}
			met[name] = true
		}
	}
	for _, n := range nodes {
		add(n)
		part.Gives = append(part.Gives, n.Outputs...)
	}
	need(constants)

	plan := *s.Plan
	plan.Model, plan.Inputs, plan.Deciding = &wire.Model{Opset: s.Opset, Graph: g}, untyped(part.Reads), conditions(g)
	plan.settle(s.checker)
	if plan.Obstacle != "" {
		s.checker.lack("a shape inside a Scan that depends on the result of %s", plan.Obstacle)
	}
	maps.Copy(s.deciding, plan.Deciding)
	part.plan = &plan
	return part
}

// conditions returns those of a graph's Ifs, other than the ones inside a Scan.
func conditions(g *wire.Graph) map[string]bool {
	names := map[string]bool{}
	for _, n := range g.Nodes {
		if n.Op == "If" {
			names[n.Inputs[0]] = true
		}
		for _, inner := range subgraphs(n) {
			if n.Op != "Scan" {
				maps.Copy(names, conditions(inner))
			}
		}
	}
	return names
}

// alone returns the part of a node that the host computes, or whose graphs it runs.
func (s *splitter) alone(n *wire.Node) *Part {
	part := &Part{Reads: reads(n), Gives: n.Outputs, Node: n, Inner: map[*wire.Graph][]*Part{}, plan: s.Plan}
	for _, inner := range subgraphs(n) {
		part.Inner[inner] = s.parts(inner)
	}
	for _, name := range n.Outputs { // of which a graph's own values may have had the names
		s.define(name, false)
	}
	return part
}
