package ops

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/onnx/wire"
)

// Plan is a model that has been checked, and can be traced.
type Plan struct {
	*wire.Model
	File   string
	Inputs []wire.Value
	// Deciding holds the values that decide a shape, and so must be known while tracing.
	Deciding map[string]bool
	// Obstacle is an op on whose result a shape depends, if that keeps the model from being traced whole.
	Obstacle string
	// Parts is how to run the model. It has one part, the whole, unless a shape depends on what it computes.
	Parts []*Part

	sequences bool                    // whether it has any
	read      map[string]bool         // the values that a node or an output takes
	unsigned  map[*wire.Node]bool     // the Casts whose signed results stand for unsigned ones
	weights   map[*wire.Tensor]string // the initializers that are variables, with their names

	transposed map[*wire.Tensor]bool // those whose variables hold their transposes
	packed     map[*wire.Node]*packedMatrix
	dropped    map[*wire.Tensor]bool // the initializers that those stand for
}

// NewPlan checks a model, which it keeps. If outputs are named, it first cuts the graph down to what they need.
// It returns either a plan, or all that the model uses and kiln lacks, or an error.
func NewPlan(file string, m *wire.Model, outputs []string) (p *Plan, lacking []string, err error) {
	sortNodes(m.Graph)
	unshadow(m.Graph, map[string]string{})
	if outputs != nil {
		cut(m.Graph, outputs)
	}
	unsigned := holdUnsigned(m.Graph)
	k := &checker{
		opset: m.Opset, lacking: map[string]bool{}, defined: map[string]bool{}, read: map[string]bool{},
		refused: map[*wire.Node]bool{},
	}
	if m.Opset > NewestOpset {
		k.lack("opset %d", m.Opset)
	}
	k.graph(m.Graph)
	if k.err != nil {
		return nil, nil, k.err
	}
	p = &Plan{Model: m, File: file, Inputs: Fed(m.Graph), Deciding: map[string]bool{}, read: k.read, unsigned: unsigned}
	p.weights, p.transposed = map[*wire.Tensor]string{}, map[*wire.Tensor]bool{}
	p.packed, p.dropped = map[*wire.Node]*packedMatrix{}, map[*wire.Tensor]bool{}
	Walk(m.Graph, func(n *wire.Node) { p.sequences = p.sequences || strings.Contains(n.Op, "Sequence") })
	parts, deciding := p.split(k)
	resolve := func() {
		p.settle(k)
		if p.Obstacle != "" { // then what comes before a cut need not be known
			p.Deciding = maps.Clone(deciding)
		}
	}
	resolve()
	k.interfaces(p.Inputs, m.Graph)
	fault := p.checkByDryRun(k, resolve)
	p.Parts = []*Part{p.Whole()}
	several := len(parts) > 1 || len(parts) == 1 && parts[0].Node != nil
	if p.Obstacle != "" || several && anyOf(Names(p.Inputs), p.Deciding) {
		p.Parts = parts
	}
	switch {
	case len(k.lacking) > 0:
		return nil, k.list(), nil
	case m.Opset < 1:
		return nil, nil, errors.New("it names no opset: it may be cut off")
	case len(m.Graph.Outputs) == 0:
		return nil, nil, errors.New("its graph has no outputs")
	case fault != nil:
		return nil, nil, fault
	}
	return p, nil, nil
}

// Walk visits every node of a graph, and of the graphs inside it.
func Walk(g *wire.Graph, visit func(*wire.Node)) {
	for _, n := range g.Nodes {
		visit(n)
		for _, inner := range subgraphs(n) {
			Walk(inner, visit)
		}
	}
}

func subgraphs(n *wire.Node) (graphs []*wire.Graph) {
	for _, a := range n.Attrs {
		if a.Graph != nil {
			graphs = append(graphs, a.Graph)
		}
	}
	return graphs
}

func anyOf(names []string, set map[string]bool) bool {
	return slices.ContainsFunc(names, func(name string) bool { return name != "" && set[name] })
}

// cut gives a graph other outputs, and removes what they do not need.
func cut(g *wire.Graph, outputs []string) {
	declared, live := g.Outputs, map[string]bool{}
	g.Outputs = nil
	for _, name := range outputs {
		v := wire.Value{Name: name}
		if i := slices.IndexFunc(declared, func(v wire.Value) bool { return v.Name == name }); i >= 0 {
			v = declared[i]
		}
		g.Outputs, live[name] = append(g.Outputs, v), true
	}
	for _, n := range slices.Backward(g.Nodes) {
		if !anyOf(n.Outputs, live) {
			continue
		}
		for _, name := range reads(n) {
			live[name] = true
		}
	}
	g.Nodes = slices.DeleteFunc(g.Nodes, func(n *wire.Node) bool { return !anyOf(n.Outputs, live) })
	g.Inputs = slices.DeleteFunc(g.Inputs, func(v wire.Value) bool { return !live[v.Name] })
	g.Initializers = slices.DeleteFunc(g.Initializers, func(t *wire.Tensor) bool { return !live[t.Name] })
}

// settle fills Deciding. Each pass follows what a Loop carries back by one more turn.
func (p *Plan) settle(k *checker) {
	const maxPasses = 32
	for pass, known := 0, -1; pass < maxPasses && known < len(p.Deciding); pass++ {
		known = len(p.Deciding)
		p.decide(p.Graph, k)
	}
}

// carry passes on what a Loop needs to know: its condition, and whatever a turn needs of the one before.
func (p *Plan) carry(n *wire.Node, body *wire.Graph) {
	for i, v := range Fed(body)[1:] {
		if first := n.Inputs[1+i]; first != "" && (i == 0 || p.Deciding[v.Name] || p.Deciding[body.Outputs[i].Name]) {
			p.Deciding[first], p.Deciding[body.Outputs[i].Name] = true, true
		}
	}
}

// decide adds to Deciding, from the last node to the first.
func (p *Plan) decide(g *wire.Graph, k *checker) {
	for _, n := range slices.Backward(g.Nodes) {
		o, needed := table[n.Op], anyOf(n.Outputs, p.Deciding)
		if needed && deviceOnly(n) {
			p.Obstacle = n.Op
		}
		for _, inner := range subgraphs(n) {
			results := inner.Outputs
			if n.Op == "Loop" {
				results, needed = results[1:], false
				p.carry(n, inner)
			}
			for i, v := range results {
				if i < len(n.Outputs) && p.Deciding[n.Outputs[i]] {
					p.Deciding[v.Name] = true
				}
			}
			p.decide(inner, k)
			if n.Op == "Scan" && anyOf(Names(Fed(inner)), p.Deciding) {
				k.lack("a shape that depends on the step of a Scan")
			}
		}
		for i, name := range n.Inputs {
			if name != "" && (needsValue(n, i) || needed && !o.marked(i, "^")) {
				p.Deciding[name] = true
			}
		}
	}
}
