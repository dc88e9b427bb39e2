package onnx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/arrays"
	"github.com/kiln/kiln/internal/onnx/emit"
	"github.com/kiln/kiln/internal/onnx/wire"
)

// An ExportOption changes what [Export] writes.
type ExportOption struct{ apply func(*exporter) }

// OutputNames names the function's results. The default is "output" for one, and otherwise "output_0" and so on.
func OutputNames(names ...string) ExportOption {
	return ExportOption{func(e *exporter) { e.outputs = slices.Clone(names) }}
}

// DynamicAxis names the axis that a negative length stands for, in place of "batch" for -1, "axis2" for -2 and so on.
// If limit is not 0, the function is traced only at lengths below it, as one with a table of positions needs.
func DynamicAxis(negative int, name string, limit int) ExportOption {
	return ExportOption{func(e *exporter) { e.described[negative] = emit.Axis{Name: name, Most: limit} }}
}

// Export writes a function, traced in inference mode, as an ONNX model of opset 18. vars must hold every variable
// that it reads, and those are stored under their names with the values that they have on the engine.
//
// A negative length in an input's shape is a dynamic axis, which may have any length when the model runs, and has the
// same wherever that number appears: [-1 -2] is a batch of sequences. There may be up to four. The function is called
// several times, with long axes, and must do the same for each. It cannot assign variables, draw random numbers, or
// use a [kiln.Op] that the engine has native code for. Data that kiln would refuse, such as an index that is out of
// range, is an error in the runtime too.
func Export(
	w io.Writer, eng *kiln.Engine, step kiln.Step, vars *kiln.VarSet, inputs []Value, opts ...ExportOption,
) error {
	e := &exporter{step: step, vars: vars, inputs: inputs, described: map[int]emit.Axis{}}
	for _, o := range opts {
		if o.apply != nil {
			o.apply(e)
		}
	}
	if err := e.write(w, eng); err != nil {
		return fmt.Errorf("exporting to ONNX: %w", err)
	}
	return nil
}

type exporter struct {
	step    kiln.Step
	vars    *kiln.VarSet
	inputs  []Value
	outputs []string
	used    map[string]bool // the variables that the results need

	described map[int]emit.Axis // by the lengths that stand for them
	dynamic   []int             // those lengths, as the inputs have them, from -1 down
}

// axes finds and checks the dynamic axes.
func (e *exporter) axes() (axes []emit.Axis, err error) {
	for _, v := range e.inputs {
		e.dynamic = append(e.dynamic, slices.DeleteFunc(slices.Clone(v.Shape), func(n int) bool { return n >= 0 })...)
	}
	slices.SortFunc(e.dynamic, func(a, b int) int { return cmp.Compare(b, a) })
	e.dynamic = slices.Compact(e.dynamic)
	if len(e.dynamic) > emit.MaxAxes {
		return nil, fmt.Errorf("the inputs have %d dynamic axes, and the limit is %d", len(e.dynamic), emit.MaxAxes)
	}
	for _, length := range slices.Sorted(maps.Keys(e.described)) {
		if !slices.Contains(e.dynamic, length) {
			return nil, fmt.Errorf("DynamicAxis names the length %d, and the inputs' negative ones are %v", length,
				e.dynamic)
		}
	}
	for _, length := range e.dynamic {
		a := e.described[length]
		if length == -1 {
			a.Name = cmp.Or(a.Name, "batch")
		}
		a.Name = cmp.Or(a.Name, fmt.Sprint("axis", -length))
		if slices.ContainsFunc(axes, func(other emit.Axis) bool { return other.Name == a.Name }) {
			return nil, fmt.Errorf("two dynamic axes are named %q", a.Name)
		}
		if a.Most != 0 && a.Most < emit.LeastMost {
			return nil, fmt.Errorf("the axis %q is at most %d long: that must be 0, or at least %d",
				a.Name, a.Most, emit.LeastMost)
		}
		axes = append(axes, a)
	}
	return axes, nil
}

// weightName is a variable's name in the file. One that was given to [kiln.Vars] by itself has none of its own.
func weightName(name string) string { return cmp.Or(name, "weight") }

func (e *exporter) write(w io.Writer, eng *kiln.Engine) error {
	if w == nil || eng == nil || e.step == nil {
		return errors.New("the writer, the engine or the function is nil")
	}
	if err := e.vars.Err(); err != nil {
		return err
	}
	axes, err := e.axes()
	if err != nil {
		return err
	}
	trials := emit.Trials(axes)
	drafts := make([]*emit.Draft, len(trials))
	for i, lengths := range trials {
		program := eng.Compile(func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
			drafts[i] = e.draft(g, lengths)
			g.Fail("only the trace is wanted")
			return nil
		})
		err := program.Prepare(context.Background())
		program.Close()
		if drafts[i] == nil && lengths != nil {
			return fmt.Errorf("with dynamic axes of the lengths %v: %w", lengths, err)
		} else if drafts[i] == nil {
			return err
		}
	}
	g, err := emit.Merge(axes, drafts)
	if err != nil {
		return err
	}
	for name, v := range e.vars.All() {
		name = weightName(name)
		if !e.used[name] {
			continue
		}
		value, err := eng.Get(v)
		if err != nil {
			return err
		}
		t := &wire.Tensor{Name: name, Element: wire.ElementOf(ir.DType(v.DType())), Type: ir.Type{Shape: v.Shape()}}
		t.Data, err = arrays.Bytes(value)
		if err != nil {
			return err
		}
		g.Initializers = append(g.Initializers, t)
	}
	data := (&wire.Model{Producer: "kiln", Opset: emit.Opset, Graph: g}).Marshal()
	if len(data) > wire.MaxFile {
		return fmt.Errorf("the model takes %d bytes, and a file holds at most %d", len(data), wire.MaxFile)
	}
	_, err = w.Write(data)
	return err
}

// draft traces the function for a length of each dynamic axis.
func (e *exporter) draft(g *kiln.Graph, lengths []int) *emit.Draft {
	b, graph := bridge.Node(g.Full(kiln.Bool, 0)).Builder(), &ir.Graph{}
	b.Portable = true
	var in []kiln.Tensor
	var inputs []string
	for i, v := range e.inputs {
		t := ir.Type{DType: ir.DType(v.DType), Shape: slices.Clone(v.Shape)}
		for axis, length := range t.Shape {
			if length < 0 {
				t.Shape[axis] = lengths[slices.Index(e.dynamic, length)]
			}
		}
		in = append(in, bridge.Tensor(b.Input(i, t)).(kiln.Tensor))
		inputs, graph.Inputs = append(inputs, v.Name), append(graph.Inputs, t)
	}
	weights := map[*ir.Node]string{}
	for name, v := range e.vars.All() {
		weights[bridge.Node(g.Read(v))] = weightName(name)
	}
	for _, y := range e.step(g, in...) {
		graph.Outputs = append(graph.Outputs, bridge.Node(y))
	}
	results := len(graph.Outputs)
	for _, failed := range bridge.Checks(g) {
		b.At(failed.Site, func() { graph.Outputs = append(graph.Outputs, failed.All(ir.OpAdd)) })
	}
	for name, v := range e.vars.All() {
		if weights[bridge.Node(g.Read(v))] == "" {
			g.Fail("the function assigns %s", weightName(name))
		}
	}
	if slices.ContainsFunc(graph.Collect().Nodes, func(n *ir.Node) bool { return n.Op == ir.OpRandom }) {
		g.Fail("the function draws random numbers")
	}
	e.used = map[string]bool{}
	graph = graph.Rewrite(func(r *ir.Rewriter, old *ir.Node, _ []*ir.Node) *ir.Node {
		if name := weights[old]; name != "" {
			e.used[name] = true
			return r.Read(&ir.Var{Name: name, Type: old.Type})
		}
		return nil
	})
	for _, v := range graph.Vars() {
		if !e.used[v.Name] {
			g.Fail("the function reads %s, which is not among the variables given", v.Name)
		}
	}
	return emit.Translate(graph, inputs, e.outputNames(g, inputs, results))
}

// outputNames also checks that no two values share a name. Those that start with a slash are the exporter's own.
func (e *exporter) outputNames(g *kiln.Graph, inputs []string, count int) []string {
	outputs := e.outputs
	for i := 0; e.outputs == nil && i < count; i++ {
		outputs = append(outputs, fmt.Sprint("output_", i))
		if count == 1 {
			outputs[0] = "output"
		}
	}
	if count == 0 || len(outputs) != count {
		g.Fail("the function has %d results, and needs at least one and a name for each, not %q", count, outputs)
	}
	all := slices.Concat(inputs, outputs)
	for i, name := range all {
		if name == "" || strings.HasPrefix(name, "/") || e.used[name] || slices.Contains(all[:i], name) {
			g.Fail("the name %q is empty, starts with a slash, or is taken", name)
		}
	}
	return outputs
}
