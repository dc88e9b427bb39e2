package kiln

import (
	"context"
	"slices"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// Graph is a step that is being traced. It makes the tensors that come from no other, and reads and assigns
// variables. It is valid only until the step's function returns.
type Graph struct {
	b       *ir.Builder
	engine  *Engine
	mode    modes
	inputs  []ir.Type
	lengths []Tensor // for each bucket
	checked bool
	ended   bool

	vars    []*traced // in the order of first use
	byVar   map[*Var]*traced
	streams int        // of random numbers, used so far
	parts   int        // that are computed again
	loops   []*ir.Loop // whose bodies are being traced
	checks  []check
	kept    []keptValue
	watched []keptValue // whose gradients are to be kept

	peers      []backend.Peers // of each collective
	collective *ir.Node        // a result of the latest

	ctx    context.Context // of an eager run
	arrays []*Array        // its inputs
	state  *State
}

// traced is a variable's history within one trace.
type traced struct {
	v        *Var
	versions []*ir.Node // as read: the first value, then one for each assignment
	assigned *ir.Node   // the last value given
}

type keptValue struct {
	name string
	node *ir.Node
}

// Training reports whether this part of the trace is in [Training] mode.
func (g *Graph) Training() bool { return g.mode.training }

// With traces part of a step in other modes.
func (g *Graph) With(part func(), changes ...Mode) {
	g.checkLive()
	defer g.setMode(g.mode)
	mode := g.mode
	for _, m := range changes {
		m.change(&mode)
	}
	g.setMode(mode)
	part()
}

// Recompute traces a part of a step whose values are not kept for the backward pass, which computes them again from the
// part's inputs. It draws the same random numbers, and assigns nothing a second time. Mark each block of a deep model
// so, or leave the choice to [MemoryLimit].
func (g *Graph) Recompute(part func()) {
	g.checkLive()
	g.outsideLoops()
	defer func(outer int) { g.b.Site.Part = outer }(g.b.Site.Part)
	g.parts++
	g.b.Site.Part = g.parts
	part()
}

// checkLive stops whatever uses a graph, or one of its tensors, after the step's function has returned.
func (g *Graph) checkLive() {
	if g.ended {
		panic(&ir.Error{
			Site: caller(),
			Text: "the tensor or graph is of a trace that has ended: it lasts only as long as the call that made it",
		})
	}
}

func (g *Graph) setMode(mode modes) {
	if mode.precision > BF16 {
		g.Fail("%d is not a precision", mode.precision)
	}
	g.mode, g.b.Site.Precision = mode, ir.Precision(mode.precision)
}

// Fail stops the trace. The run returns the message, after the line of the caller's code.
func (g *Graph) Fail(format string, args ...any) { g.b.Fail(format, args...) }

func (g *Graph) trace(v *Var) *traced {
	g.checkLive()
	if err := v.check(); err != nil {
		g.Fail("%v", err)
	}
	if g.byVar[v] == nil {
		g.byVar[v] = &traced{v: v, versions: []*ir.Node{v.shown(g.b.Read(v.ir))}}
		g.vars = append(g.vars, g.byVar[v])
	}
	return g.byVar[v]
}

// Read returns a variable's value, with every earlier assignment of this step.
func (g *Graph) Read(v *Var) Tensor {
	versions := g.trace(v).versions
	return Tensor{versions[len(versions)-1]}
}

// Assign gives a variable a new value, of its own shape, converted to its type. Tensors read earlier keep the old
// one, and no gradient flows through an assignment.
func (g *Graph) Assign(v *Var, value Operand) {
	g.outsideLoops()
	t := g.trace(v)
	n := Tensor{t.versions[0]}.operand(value)
	if n.Rank() == 0 {
		n = n.Broadcast(v.typ.Shape)
	}
	if !n.Shape.Equal(v.typ.Shape) {
		g.Fail("Assign of %v to %s, which is %v", n.Type, v.describe(), v.typ)
	}
	t.assigned = n.Cast(v.ir.DType).Detach()
	t.versions = append(t.versions, t.assigned)
}

// Full returns a tensor whose elements are all x.
func (g *Graph) Full(d DType, x float64, shape ...int) Tensor {
	if ir.DType(d).IsHalf() {
		x = ir.DType(d).Round(x)
	}
	return Tensor{g.b.Full(ir.DType(d), x, shape...)}
}

// Arange returns 0, 1, ..., n-1.
func (g *Graph) Arange(d DType, n int) Tensor { return Tensor{g.b.Iota(ir.DType(d), ir.Shape{n}, 0)} }

// Const returns a tensor with the value that an array has now.
func (g *Graph) Const(a *Array) Tensor {
	data, err := a.bytes(context.Background())
	if err != nil {
		g.Fail("%v", err)
	}
	if a.typ.Shape.Size() == 1 {
		return Tensor{g.b.Const(a.typ.DType, a.typ.DType.Get(data, 0), a.typ.Shape...)}
	}
	kept := hostArray(a.typ)
	copy(kept.host, data)
	return Tensor{g.b.Literal(a.typ, kept.host)}
}

// Uniform returns Float32 values drawn evenly from 0 up to 1, new on every run.
func (g *Graph) Uniform(shape ...int) Tensor {
	key, step := g.draw()
	return Tensor{ir.Uniform(key, step, 0, shape)}
}

// Normal returns Float32 values of mean 0 and variance 1, new on every run.
func (g *Graph) Normal(shape ...int) Tensor {
	key, step := g.draw()
	return Tensor{ir.Normal(key, step, 0, shape)}
}

// draw returns a generator's key that no other part of the trace has, nor any other step of a loop, and its counter.
func (g *Graph) draw() (key, step *ir.Node) {
	g.streams++
	key = g.Read(g.engine.key).Add(g.engine.rankKey).n
	key = key.Add(g.b.Const(ir.I64, ir.Scalar{I: int64(mix(uint64(g.streams)))}))
	for depth, loop := range g.loops {
		at := loop.Slice(g.b.Iota(ir.I64, ir.Shape{loop.Steps}, 0))
		key = key.Add(at.Mul(g.b.Const(ir.I64, ir.Scalar{I: int64(mix(^uint64(depth)) | 1)})))
	}
	return key, g.Read(g.engine.step).n
}

// Keep marks a tensor to be kept, so that [Program.Kept] can return its value after a run.
// Unmarked tensors may never exist in memory.
func (t Tensor) Keep(name string) {
	g := t.Graph()
	g.keep(name, t.node())
}

// KeepGrad marks the gradient of t to be kept, as [Tensor.Keep] does, when [Grad] is next called on something
// that depends on t. For a variable, mark what [Graph.Read] returns.
func (t Tensor) KeepGrad(name string) {
	g := t.Graph()
	g.outsideLoops()
	g.watched = append(g.watched, keptValue{name, t.node()})
}

func (g *Graph) keep(name string, n *ir.Node) {
	g.outsideLoops()
	if slices.ContainsFunc(g.kept, func(k keptValue) bool { return k.name == name }) {
		g.Fail("two tensors are kept as %q", name)
	}
	g.kept = append(g.kept, keptValue{name, n})
}
