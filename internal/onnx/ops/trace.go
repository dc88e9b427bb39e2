package ops

import (
	"fmt"
	"runtime"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/wire"
)

// tracer adds one application of a model to a trace.
type tracer struct {
	*Plan
	g        *kiln.Graph
	b        *ir.Builder
	vars     map[string]*kiln.Var
	values   map[string]*ir.Node
	taken    *ir.Node // inside a branch that the data chooses: whether it did
	looping  bool     // inside the body of a Scan
	trial    *dryRun  // if this is one
	unrolled int      // the nodes that Loops have added

	scores    map[*ir.Node]scores
	triangles map[*ir.Node][2]ir.Scalar // Trilu's masks that change just above the diagonal: what is below, and above

	levels      map[*ir.Node]*ir.Node      // the floats that codes were cast from
	dequantized map[*ir.Node]quantized     // floats that were made from bytes
	packedAs    map[*ir.Node]*packedMatrix // floats that are the transpose of such a matrix
}

func node(t kiln.Tensor) *ir.Node   { return bridge.Node(t) }
func tensor(n *ir.Node) kiln.Tensor { return bridge.Tensor(n).(kiln.Tensor) }

func (p *Plan) newTracer(g *kiln.Graph, vars map[string]*kiln.Var) *tracer {
	return &tracer{
		Plan: p, g: g, b: node(g.Full(kiln.Bool, 0)).Builder(), vars: vars,
		values: map[string]*ir.Node{}, scores: map[*ir.Node]scores{}, triangles: map[*ir.Node][2]ir.Scalar{},
		levels: map[*ir.Node]*ir.Node{}, dequantized: map[*ir.Node]quantized{}, packedAs: map[*ir.Node]*packedMatrix{},
	}
}

// Trace applies the model, with the given weights, to a tensor for each of its inputs.
func (p *Plan) Trace(g *kiln.Graph, vars map[string]*kiln.Var, in []kiln.Tensor) (out []kiln.Tensor) {
	t := p.newTracer(g, vars)
	t.b.At(t.inModes(ir.Site{Call: p.File}), func() {
		if p.Obstacle != "" {
			t.b.Fail("a shape depends on the result of %s, so the model runs in parts: "+
				"use Model.Compile with no Bucket, or cut it before that with onnx.Outputs", p.Obstacle)
		}
		if len(in) != len(p.Inputs) {
			t.b.Fail("the model takes %d inputs, and was given %d", len(p.Inputs), len(in))
		}
		for i, v := range p.Inputs {
			t.values[v.Name] = node(in[i])
			t.admit(v, node(in[i]))
		}
		for i, n := range t.graph(p.Graph) {
			if isSequence(n) {
				t.b.Fail("the output %q is a sequence", p.Graph.Outputs[i].Name)
			}
			out = append(out, tensor(n))
		}
	})
	return out
}

// Admit checks the type of one of the model's inputs. Its shape does not matter if nothing reads it.
func (p *Plan) Admit(v wire.Value, x ir.Type) error {
	fits := x.DType == v.Element.DType() && (!v.Ranked || len(x.Shape) == len(v.Dims))
	for axis, d := range v.Dims {
		fits = fits && (d.Length < 0 || d.Length == x.Shape[axis])
	}
	if !fits && (p.read[v.Name] || x.DType != v.Element.DType()) {
		return fmt.Errorf("the input %q is %v, but the model takes %v", v.Name, x, v)
	}
	return nil
}

func (t *tracer) admit(v wire.Value, x *ir.Node) {
	if err := t.Admit(v, x.Type); err != nil {
		t.b.Fail("%v", err)
	}
	if t.Deciding[v.Name] && !isKnown(x, foldLimit) {
		t.b.Fail("the input %q decides a shape, so it must be a constant: use Graph.Const, or Model.Compile", v.Name)
	}
}

func (t *tracer) graph(g *wire.Graph) (out []*ir.Node) {
	t.initializers(g)
	for _, n := range g.Nodes {
		t.place(n)
	}
	for _, v := range g.Outputs {
		out = append(out, t.value(v.Name))
	}
	return out
}

func (t *tracer) initializers(g *wire.Graph) {
	for _, stored := range g.Initializers {
		switch name, variable := t.weights[stored]; {
		case !stored.DType.Valid(): // which only a dry run meets
		case t.trial != nil && t.isWeight(stored):
			t.values[stored.Name] = t.b.Read(&ir.Var{Name: stored.Name, Type: stored.Type})
		case t.dropped[stored]:
			t.values[stored.Name] = t.b.Full(stored.DType, 0, stored.Shape...)
		case !variable:
			t.values[stored.Name] = t.literal(stored.Type, stored.Data)
		case t.transposed[stored]:
			t.values[stored.Name] = t.variable(name).T()
		default:
			t.values[stored.Name] = t.variable(name)
		}
	}
}

// variable reads one of the model's variables.
func (t *tracer) variable(name string) *ir.Node {
	if t.vars[name] == nil {
		t.b.Fail("the weight %q has been removed", name)
	}
	return node(t.g.Read(t.vars[name]))
}

// value returns what a name stands for, or nil for the empty one.
func (t *tracer) value(name string) *ir.Node {
	if name == "" {
		return nil
	}
	if t.values[name] == nil && t.trial != nil {
		panic(unknown{})
	}
	return t.values[name]
}

func (p *Plan) site(n *wire.Node) ir.Site {
	return ir.Site{File: p.File, Line: n.Place, Call: describe(n)}
}

// inModes gives a site the settings of the trace around it.
func (t *tracer) inModes(site ir.Site) ir.Site {
	site.Precision, site.Part = t.b.Site.Precision, t.b.Site.Part
	return site
}

// place applies a node, and makes it the site of all that comes of it.
func (t *tracer) place(n *wire.Node) {
	site := t.inModes(t.site(n))
	if t.trial != nil {
		site.File = dryRunFile
		if t.trial.refused[n] {
			panic(unknown{})
		}
	}
	t.b.At(site, func() { t.apply(n) })
}

func (t *tracer) apply(n *wire.Node) {
	c, o, constant := &call{tracer: t, node: n}, table[n.Op], true
	for i, name := range n.Inputs {
		x := t.value(name)
		c.require(x == nil || isSequence(x) == o.marked(i, "@") || o.marked(i, "~"),
			"input %d is a tensor in place of a sequence, or the reverse", i)
		c.in, constant = append(c.in, x), constant && (x == nil || x.Op == ir.OpConst || x.Op == ir.OpLiteral)
	}
	defer func() {
		switch r := recover().(type) {
		case nil:
		case runtime.Error: // an op looked for an axis or an element that a malformed model lacks
			t.b.Fail("its attributes and inputs %s do not fit each other (%v)", c.types(), r)
		default:
			panic(r)
		}
	}()
	for i, y := range o.trace(c) {
		if i >= len(n.Outputs) || n.Outputs[i] == "" {
			continue
		}
		c.require(y.Rank() <= wire.MaxRank, "its result has more than %d axes", wire.MaxRank)
		if constant && y.Op != ir.OpConst && y.Op != ir.OpLiteral && !isSequence(y) && isKnown(y, eagerLimit) {
			folded := t.literal(y.Type, t.evaluate(y))
			t.dequantized[folded], y = t.dequantized[y], folded
		}
		t.values[n.Outputs[i]] = y
		c.noteScores(y)
	}
	for i, name := range n.Outputs {
		c.require(name == "" || t.values[name] != nil, "it gives no output %d", i)
	}
}

// call is a node that is being traced.
type call struct {
	*tracer
	node *wire.Node
	in   []*ir.Node
}

// misfit is the message for inputs whose shapes or types do not go together. It takes [call.types].
const misfit = "its inputs %s do not fit each other"

func (c *call) types() string {
	var types []ir.Type
	for _, x := range c.in {
		if x != nil {
			types = append(types, x.Type)
		}
	}
	return fmt.Sprint(types)
}

func (c *call) require(ok bool, format string, args ...any) {
	if !ok {
		c.b.Fail(format, args...)
	}
}

// optional returns an input, or nil if it is left out.
func (c *call) optional(i int) *ir.Node {
	if i < len(c.in) {
		return c.in[i]
	}
	return nil
}

// or returns an input or, if it is left out, a scalar of the first one's type.
func (c *call) or(i int, otherwise float64) *ir.Node {
	if x := c.optional(i); x != nil {
		return x
	}
	return c.in[0].Scalar(otherwise)
}

func (c *call) wants(output int) bool {
	return output < len(c.node.Outputs) && c.node.Outputs[output] != ""
}

func (c *call) has(name string) bool { return c.node.Attr(name) != nil }

func (c *call) flag(name string) bool { return c.int(name, 0) != 0 }

func (c *call) int(name string, otherwise int) int { return c.ints(name, otherwise)[0] }

func (c *call) ints(name string, otherwise ...int) []int {
	if a := c.node.Attr(name); a != nil {
		return append([]int{}, a.Ints...)
	}
	return otherwise
}

func (c *call) float(name string, otherwise float64) float64 {
	if a := c.node.Attr(name); a != nil {
		return a.Floats[0]
	}
	return otherwise
}

func (c *call) text(name, otherwise string) string {
	if a := c.node.Attr(name); a != nil {
		return a.Strings[0]
	}
	return otherwise
}

func (c *call) dtype(name string, otherwise ir.DType) ir.DType {
	if c.has(name) {
		return wire.Element(c.int(name, 0)).DType()
	}
	return otherwise
}

// list returns integers that newer opsets give as an input and older ones as an attribute, or nil if neither does.
func (c *call) list(input int, name string) []int {
	if x := c.optional(input); x != nil {
		return c.knownInts(x)
	}
	return c.ints(name)
}
