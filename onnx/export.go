package onnx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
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

// Export writes a function, traced in inference mode, as an ONNX model of opset 18. vars must hold every variable
// that it reads, and those are stored under their names with the values that they have on the engine.
//
// A length of -1 in an input's shape is the batch, which is the same wherever it appears, and may be any size when
// the model runs. The function is called three times, with large batches, and must do the same for each. It cannot
// assign variables, draw random numbers, or use a [kiln.Op] that the engine has native code for. Data that kiln
// would refuse, such as an index that is out of range, is an error in the runtime too.
func Export(w io.Writer, eng *kiln.Engine, step kiln.Step, vars *kiln.VarSet, inputs []Value, opts ...ExportOption) error {
	e := &exporter{step: step, vars: vars, inputs: inputs}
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
	var drafts [len(emit.Sizes)]*emit.Draft
	for i, size := range emit.Sizes {
		program := eng.Compile(func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
			drafts[i] = e.draft(g, size)
			g.Fail("only the trace is wanted")
			return nil
		})
		err := program.Prepare(context.Background())
		if program.Close(); drafts[i] == nil {
			return err
		}
	}
	g, err := emit.Merge(drafts)
	if err != nil {
		return err
	}
	for name, v := range e.vars.All() {
		if name = weightName(name); !e.used[name] {
			continue
		}
		value, err := eng.Get(v)
		if err != nil {
			return err
		}
		t := &wire.Tensor{Name: name, Element: wire.ElementOf(ir.DType(v.DType())), Type: ir.Type{Shape: v.Shape()}}
		if t.Data, err = arrays.Bytes(value); err != nil {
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

// draft traces the function for one size of batch.
func (e *exporter) draft(g *kiln.Graph, size int) *emit.Draft {
	b, graph := bridge.Node(g.Full(kiln.Bool, 0)).Builder(), &ir.Graph{}
	var in []kiln.Tensor
	var inputs []string
	for i, v := range e.inputs {
		t := ir.Type{DType: ir.DType(v.DType), Shape: slices.Clone(v.Shape)}
		for axis, length := range t.Shape {
			if length == -1 {
				t.Shape[axis] = size
			}
		}
		in, inputs, graph.Inputs = append(in, bridge.Tensor(b.Input(i, t)).(kiln.Tensor)), append(inputs, v.Name), append(graph.Inputs, t)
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
		if outputs = append(outputs, fmt.Sprint("output_", i)); count == 1 {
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
