package onnx

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/onnx/ops"
	"github.com/kiln/kiln/internal/onnx/wire"
)

// Model is a graph with its weights. Make one with [Load] or [Read].
type Model struct {
	// Weights holds a variable for each float initializer, under its name in the file, other than scalars, masks and
	// what decides a shape; and for quantized weights. Those, with their scales, and a batch norm's running statistics
	// are buffers. The rest are parameters.
	Weights map[string]*kiln.Var `kiln:",inline"`

	plan *ops.Plan `kiln:"-"`
}

// Value describes an input or an output as the file declares it.
type Value struct {
	Name string
	// DType is 0 if the file does not give it.
	DType kiln.DType
	// Shape has -1 for a dynamic axis. It is nil if the file does not give it.
	Shape []int
}

func describe(declared []wire.Value) []Value {
	values := make([]Value, len(declared))
	for i, v := range declared {
		values[i] = Value{Name: v.Name, DType: kiln.DType(v.Element.DType())}
		if v.Ranked {
			values[i].Shape = []int{}
		}
		for _, d := range v.Dims {
			values[i].Shape = append(values[i].Shape, d.Length)
		}
	}
	return values
}

const notLoaded = "the ONNX model is nil or empty: make one with Load or Read"

func (m *Model) loaded() bool { return m != nil && m.plan != nil }

// Inputs returns the model's inputs, in order.
func (m *Model) Inputs() []Value {
	if !m.loaded() {
		return nil
	}
	return describe(m.plan.Inputs)
}

// Outputs returns the model's outputs, in order.
func (m *Model) Outputs() []Value {
	if !m.loaded() {
		return nil
	}
	return describe(m.plan.Graph.Outputs)
}

// Apply traces the model on a tensor for each input, and returns its outputs. It is a [kiln.Step].
//
// An input whose value decides a shape must be a constant of the trace, and no shape may depend on a product or a
// convolution; [Model.Compile] has no such limits.
// The graph computes the same in training mode: batch norms and dropout stay as they were exported.
func (m *Model) Apply(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
	if !m.loaded() {
		g.Fail(notLoaded)
	}
	return m.plan.Trace(g, m.Weights, in)
}

// Forward is [Model.Apply] for a model with one input and one output, which makes that a layer.
func (m *Model) Forward(x kiln.Tensor) kiln.Tensor {
	out := m.Apply(x.Graph(), x)
	if len(out) != 1 {
		x.Graph().Fail("%s has %d outputs: use Apply, or choose one with onnx.Outputs", m.plan.File, len(out))
	}
	return out[0]
}
