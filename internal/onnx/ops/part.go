package ops

import (
	"fmt"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/arrays"
	"github.com/kiln/kiln/internal/onnx/wire"
)

// Part is a piece of a graph that runs by itself. It is either traced, or a single node.
type Part struct {
	Reads, Gives []string
	// Node is nil in a part that is traced. Otherwise it is an If or a Loop, or an op for [Part.Compute].
	Node *wire.Node
	// Inner holds the parts of each of that node's graphs.
	Inner map[*wire.Graph][]*Part

	plan  *Plan
	whole bool
}

// Whole returns all of a model as one part.
func (p *Plan) Whole() *Part {
	return &Part{Reads: Names(p.Inputs), Gives: Names(p.Graph.Outputs), plan: p, whole: true}
}

// Decides reports whether a value that the part reads must be a constant of its trace.
func (part *Part) Decides(name string) bool { return part.plan.Deciding[name] }

// Single stands for a tensor in a layout, which says how values lie in a list of tensors. A sequence has its length.
const Single = -1

// HasLayout reports whether [Part.Trace] gives its results' layout after them. If not, none is a sequence.
func (part *Part) HasLayout() bool { return part.plan.sequences && !part.whole }

// Trace applies the part to the values that it reads.
func (part *Part) Trace(g *kiln.Graph, vars map[string]*kiln.Var, layout []int, in []kiln.Tensor) (out []kiln.Tensor) {
	if part.whole {
		return part.plan.Trace(g, vars, in)
	}
	t := part.plan.newTracer(g, vars)
	t.b.At(t.inModes(ir.Site{Call: t.File}), func() {
		for i, name := range part.Reads {
			if layout[i] == Single {
				t.values[name], in = node(in[0]), in[1:]
			} else {
				t.values[name], in = t.b.Tuple(nodes(in[:layout[i]])...), in[layout[i]:]
			}
		}
		var given []int
		for _, y := range t.graph(t.Graph) {
			if isSequence(y) {
				out, given = append(out, tensors(y.In)...), append(given, len(y.In))
			} else {
				out, given = append(out, tensor(y)), append(given, Single)
			}
		}
		if part.HasLayout() {
			out = append(out, tensor(t.intVector(given...)))
		}
	})
	return out
}

// Compute runs the part's node on the host. An input or an output that is left out is nil.
func (part *Part) Compute(in []*kiln.Array) ([]*kiln.Array, error) {
	t := &tracer{Plan: part.plan, b: &ir.Builder{}, values: map[string]*ir.Node{}}
	for i, a := range in {
		if a == nil {
			continue
		}
		data, err := arrays.Bytes(a)
		if err != nil {
			return nil, err
		}
		t.values[part.Node.Inputs[i]] = t.b.Literal(arrays.TypeOf(a), data)
	}
	out := make([]*kiln.Array, len(part.Gives))
	e := attempt(func() {
		t.place(part.Node)
		for i, name := range part.Gives {
			if y := t.value(name); y != nil {
				out[i] = arrays.New(y.Type, t.evaluate(y))
			}
		}
	})
	if e != nil {
		return nil, e
	}
	return out, nil
}

// Errorf returns an error that names the part's node.
func (part *Part) Errorf(format string, args ...any) error {
	return &ir.Error{Site: part.plan.site(part.Node), Text: fmt.Sprintf(format, args...)}
}
