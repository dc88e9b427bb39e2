package emit

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/wire"
)

// hasOwnOp reports whether a composite stays whole. A user's native op does so in order to be refused.
func hasOwnOp(n *ir.Node) bool {
	switch c := n.Attr.(type) {
	case ir.Conv:
		return c.Result != ir.ConvWeight
	case ir.Activation:
		return c == ir.ReLU
	case *ir.Scan:
		return !c.Reverse && !c.DoubleBuffered
	case ir.MaxPool, ir.Softmax, ir.Native:
		return true
	}
	return false
}

func (s *scope) composite(n *ir.Node) []string {
	var args []any
	for _, x := range n.In {
		args = append(args, s.value(x))
	}
	name := ""
	switch c := n.Attr.(type) {
	case ir.Conv:
		name, args = "Conv", append(append(args, intAttr("group", c.Groups)), windowAttrs(c.Windows)...)
		if c.Result == ir.ConvInput {
			extra := c.Out()
			for i, count := range extra {
				extra[i] = c.Before[i] + c.In[i] + c.After[i] - (count-1)*c.Stride[i] - (c.Size[i]-1)*c.Dilation[i] - 1
			}
			name, args[0], args[1] = "ConvTranspose", args[1], args[0]
			args = append(args, intsAttr("output_padding", extra))
		}
	case ir.MaxPool:
		name, args = "MaxPool", append(args, windowAttrs(c.Windows)...)
	case ir.Activation:
		name = "Relu"
	case ir.Softmax:
		name, args = "Softmax", append(args, intAttr("axis", c.Axis))
		if c.Log {
			name = "LogSoftmax"
		}
	case *ir.Scan:
		return s.scan(c, n.In)
	default:
		s.refuse("the custom op " + n.Name())
	}
	return []string{s.op(name, args...)}
}

func windowAttrs(w ir.Windows) []any {
	return []any{
		intsAttr("kernel_shape", w.Size), intsAttr("strides", w.Stride), intsAttr("dilations", w.Dilation),
		intsAttr("pads", slices.Concat(w.Before, w.After)),
	}
}

// scan has the body return each state twice: to carry it on, and for its history.
func (s *scope) scan(c *ir.Scan, in []*ir.Node) []string {
	n, looped := &wire.Node{Op: "Scan"}, c.States+c.Sequences
	var inputs, outputs []string
	for i, x := range in {
		name := s.value(x)
		if i < looped {
			n.Inputs, name = append(n.Inputs, name), s.fresh("step")
		}
		inputs = append(inputs, name)
	}
	if c.Sequences == 0 { // something must say how long the loop is
		n.Inputs = append(n.Inputs, s.count(ir.I64, 0, c.Steps, 1))
	}
	body := *c.Body
	body.Outputs = slices.Concat(body.Outputs[:c.States], body.Outputs)
	for range body.Outputs {
		outputs, n.Outputs = append(outputs, s.fresh("next")), append(n.Outputs, s.fresh("Scan"))
	}
	g := s.translate(&body, inputs, outputs)
	g.Inputs = g.Inputs[:looped]
	for _, v := range slices.Concat(g.Inputs, g.Outputs) {
		v.Dims[0].Length = -1
	}
	if c.Sequences == 0 {
		g.Inputs = append(g.Inputs, declare(s.fresh("step"), ir.Type{DType: ir.I64}))
	}
	n.Attrs = []*wire.Attr{
		intAttr("num_scan_inputs", max(c.Sequences, 1)), {Name: "body", Kind: wire.KindGraph, Graph: g},
	}
	s.graph.Nodes = append(s.graph.Nodes, n)
	results := slices.Clone(n.Outputs[c.States:])
	for i := range c.States {
		results[i] = s.op("Concat", s.op("Unsqueeze", n.Inputs[i], s.ints(0)), results[i], intAttr("axis", 0))
	}
	return results
}
