package kiln

import (
	"context"
	"slices"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/engine"
)

// recording is a finished trace.
type recording struct {
	engine.Trace
	graph   *ir.Graph
	results []ir.Type // what the function returned. If there are checks, their outcome follows in the graph
	kept    map[string]*Var
}

// record calls the program's function on inputs of the given types. An eager program also gives their values.
func (p *Program) record(
	ctx context.Context, types []ir.Type, state *State, arrays []*Array,
) (_ *recording, err error) {
	select {
	case p.tracing <- struct{}{}:
		defer func() { <-p.tracing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	defer engine.Recover(&err)
	g := &Graph{b: &ir.Builder{}, engine: p.engine, inputs: types, checked: p.config.checked, byVar: map[*Var]*traced{}}
	g.b.Owner, g.b.Site, g.b.EnterLoop = g, p.site, g.enterLoop
	g.b.Interrupt = func() {
		if err := ctx.Err(); err != nil {
			panic(engine.Interruption{Err: err})
		}
	}
	defer func() { g.ended, g.ctx, g.b.Interrupt = true, nil, nil }()
	if p.config.eager {
		g.ctx, g.state, g.arrays = ctx, state, arrays
	}
	g.setMode(p.config.mode)
	in := make([]Tensor, len(types))
	for i, t := range types {
		in[i] = Tensor{g.b.Input(i, t)}
	}
	given := len(in) - len(p.config.buckets)
	in, g.lengths, g.b.Locate = in[:given:given], in[given:], locate
	out := p.step(g, in...)
	g.b.Locate, g.ctx = nil, nil

	outputs := make([]*ir.Node, len(out))
	for i, t := range out {
		if t.n == nil || t.n.Builder() != g.b {
			g.Fail("result %d is not a tensor of this trace", i)
		}
		outputs[i] = t.n
	}
	if len(g.watched) > 0 {
		g.Fail("the gradient to keep as %q was never taken", g.watched[0].name)
	}
	return g.finish(outputs), nil
}

func (g *Graph) finish(outputs []*ir.Node) *recording {
	graph := &ir.Graph{Inputs: g.inputs, Outputs: outputs}
	r := &recording{graph: graph, results: ir.Types(outputs), kept: map[string]*Var{}}
	for _, t := range g.vars {
		if t.assigned != nil {
			r.Changes = append(r.Changes, t.v.ir)
		}
	}
	if g.streams > 0 {
		g.Assign(g.engine.step, g.Read(g.engine.step).Add(1))
	}
	for _, t := range g.vars {
		if t.assigned != nil {
			graph.Updates = append(graph.Updates, ir.Update{Var: t.v.ir, Value: t.v.stored(t.assigned)})
		}
	}
	if last := g.collective; last != nil {
		first := last.Reshape(last.Size()).Slice(0, 0, min(last.Size(), 1), 1)
		g.kept = append(g.kept, keptValue{engine.LastCollective, first})
	}
	for _, k := range g.kept {
		v := &Var{typ: k.node.Type, ir: &ir.Var{Name: k.name, Type: k.node.Type}}
		r.kept[k.name], r.Vars, r.Own = v, append(r.Vars, v.inner()), append(r.Own, v.ir)
		graph.Updates = append(graph.Updates, ir.Update{Var: v.ir, Value: k.node, Always: true})
	}
	if g.checked {
		g.checkFinite(graph.Roots(), func(*ir.Node) bool { return true })
		slices.SortStableFunc(g.checks, func(a, b check) int { return a.order - b.order })
	}
	if r.Changes != nil {
		graph.Hold = g.Read(g.engine.held).n
	}
	if len(g.checks) > 0 {
		which, code := g.outcome()
		graph.Outputs = append(graph.Outputs, which, code)
		if r.Changes != nil {
			graph.Hold = graph.Hold.Or(which.Lt(which.Scalar(engine.Passed)))
			graph.Updates = append(graph.Updates, ir.Update{Var: g.engine.held.ir, Value: graph.Hold, Always: true})
		}
		r.Explain = explain(g.checks)
	}
	r.addUses(g)
	g.checkInScope(graph.Collect().Nodes)
	return r
}

// addUses notes a trace's variables and workers. Each parameter learns of those that Vars has not found, so that it is
// not saved without them.
func (r *recording) addUses(g *Graph) {
	var unseen []*Var
	for _, t := range g.vars {
		r.Vars = append(r.Vars, t.v.inner())
		if t.v.param && t.v.name.Load() == nil {
			unseen = append(unseen, t.v)
		}
	}
	for _, t := range g.vars {
		if unseen != nil && t.v.param {
			t.v.unseen.Store(&unseen)
		}
	}
	r.Peers = g.peers
}

// Value returns a tensor's value inside an [Eager] program. In any other it stops the trace.
func (t Tensor) Value() *Array {
	g := t.Graph()
	if g.ctx == nil {
		g.Fail("Value: a tensor has one only while a program compiled with Eager runs")
	}
	g.outsideLoops()
	r := &recording{results: []ir.Type{t.n.Type}}
	r.graph = (&ir.Graph{Inputs: g.inputs, Outputs: []*ir.Node{t.n}}).Collect()
	r.addUses(g)
	var config compileConfig
	Plain().apply(&config)
	if err := backend.CheckHostMemory(int64(t.n.Bytes())); err != nil {
		g.Fail("%v", err)
	}
	out := []*Array{hostArray(t.n.Type)}
	c, err := r.compile(g.ctx, g.engine, config)
	if err == nil {
		defer g.engine.core.Discard(c.step)
		err = c.execute(g.ctx, g.engine, g.state, out, g.arrays)
	}
	if err == nil {
		err = out[0].Wait(g.ctx)
	}
	if err != nil {
		g.Fail("%v", err)
	}
	return out[0]
}
