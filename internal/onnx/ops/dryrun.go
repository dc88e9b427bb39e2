package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/wire"
)

// trialShapes gives lengths to dynamic axes: the first, and how much longer each of another name is than the one
// before.
type trialShapes struct{ first, step int }

// trials are the shapes that a dry run tries. A fault may come from the chosen lengths, so it counts only if every
// trial gives it.
var trials = []trialShapes{{64, 0}, {1, 0}, {16000, 1000}, {4000, -300}}

// shapes returns a shape for each input.
func (g trialShapes) shapes(inputs []wire.Value) []ir.Shape {
	shapes, lengths := make([]ir.Shape, len(inputs)), map[string]int{}
	for i, v := range inputs {
		for axis, d := range v.Dims {
			if name := cmp.Or(d.Name, strconv.Itoa(axis)); d.Length < 0 {
				lengths[name] = cmp.Or(lengths[name], max(g.first+len(lengths)*g.step, 1))
				d.Length = lengths[name]
			}
			shapes[i] = append(shapes[i], d.Length)
		}
	}
	return shapes
}

// dryRun is a trace that is made while loading, to find what would otherwise fail in the first run. It passes over
// each node that fails, or reads what it cannot know: the value of an input, or the result of such a node.
type dryRun struct {
	*checker
	fault  error    // the first
	chosen []string // the conditions of Ifs that must take one branch, and so be known while tracing
}

// unknown is the panic with which a dry run leaves a node.
type unknown struct{}

// checkByDryRun adds to what the checker lacks, and returns any fault that every run would meet. It calls resolve if it
// has added to Deciding.
func (p *Plan) checkByDryRun(k *checker, resolve func()) error {
	eng, err := kiln.Open("ref")
	if err != nil {
		return err
	}
	defer eng.Close()
	first := p.try(eng, k, trials[0])
	for _, name := range first.chosen {
		p.Deciding[name] = true
	}
	if first.chosen != nil {
		resolve()
	}
	for _, other := range trials[1:] {
		quiet := &checker{lacking: map[string]bool{}, refused: k.refused}
		if first.fault == nil || fmt.Sprint(p.try(eng, quiet, other).fault) != first.fault.Error() {
			return nil
		}
	}
	return first.fault
}

func (p *Plan) try(eng *kiln.Engine, k *checker, lengths trialShapes) *dryRun {
	r, ended := &dryRun{checker: k}, false
	program := eng.Compile(func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
		t := p.newTracer(g, nil)
		t.trial = r
		for i, shape := range lengths.shapes(p.Inputs) {
			v := p.Inputs[i]
			typ := ir.Type{DType: v.Element.DType(), Shape: shape}
			if v.Ranked && typ.DType.Valid() && !p.Deciding[v.Name] {
				r.step(func() { t.values[v.Name] = t.b.Input(i, typ) })
			}
		}
		t.initializers(p.Graph)
		for _, n := range p.Graph.Nodes {
			r.step(func() { t.place(n) })
		}
		if slices.ContainsFunc(p.Graph.Outputs, func(v wire.Value) bool { return isSequence(t.values[v.Name]) }) {
			k.lack("type sequence")
		}
		ended = true
		g.Fail("only the trace is wanted")
		return nil
	})
	defer program.Close()
	if err := program.Prepare(context.Background()); !ended {
		r.fault = err
	}
	return r
}

// step runs a part of the trace, and keeps its fault. After a branch was chosen without its condition, none is sure.
func (r *dryRun) step(part func()) {
	e := attempt(func() {
		defer func() {
			if cause := recover(); cause != nil && cause != (unknown{}) {
				panic(cause)
			}
		}()
		part()
	})
	switch {
	case e == nil || r.fault != nil || r.chosen != nil:
	case e.Site.Line > 0 && e.Site.File == dryRunFile:
		r.fault = fmt.Errorf("node %d, %s: %s", e.Site.Line, e.Site.Call, e.Text)
	default:
		r.fault = errors.New(e.Text)
	}
}

// dryRunFile stands for the file in the sites of a dry run.
const dryRunFile = "dry run"

// attempt returns the error with which a part of a trace stops, if it does.
func attempt(part func()) (e *ir.Error) {
	defer func() {
		cause := recover()
		e, _ = cause.(*ir.Error)
		if e == nil && cause != nil {
			panic(cause)
		}
	}()
	part()
	return nil
}

// support stops at something that ONNX allows and kiln lacks.
func (c *call) support(ok bool, feature string) {
	if !ok && c.trial != nil {
		c.trial.lack("%s", feature)
		panic(unknown{})
	}
	c.require(ok, "kiln does not support %s", feature)
}
