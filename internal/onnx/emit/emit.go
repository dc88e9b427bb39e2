// Package emit turns traced graphs into ONNX's. A graph has fixed shapes, so a function with dynamic axes is traced at
// several lengths, and the numbers in which the results differ are written as functions of those.
package emit

import (
	"fmt"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/wire"
	"github.com/kiln/kiln/internal/raw"
)

// Opset is the version of the ops that are written.
const Opset = 18

// Draft is a graph for one set of lengths. Its constants, and those of the graphs inside it, are kept apart.
type Draft struct {
	Graph     *wire.Graph
	constants []*wire.Tensor
	sites     []ir.Site // of each constant
	names     int
}

// scope writes the nodes of one graph.
type scope struct {
	*Draft
	graph  *wire.Graph
	inputs []string
	done   map[*ir.Node][]string
	at     *ir.Node // that is being written

	readers map[*ir.Node]int
}

// Translate writes a graph whose variables are named as their initializers will be. Its outputs after those that have
// names count the failures of checks. Like the IR's builder, it panics with an [*ir.Error].
func Translate(g *ir.Graph, inputs, outputs []string) *Draft {
	d := &Draft{}
	d.Graph = d.translate(g, inputs, outputs)
	return d
}

func (d *Draft) translate(g *ir.Graph, inputs, outputs []string) *wire.Graph {
	s := &scope{Draft: d, graph: &wire.Graph{}, inputs: inputs, done: map[*ir.Node][]string{}}
	for i, name := range inputs {
		s.graph.Inputs = append(s.graph.Inputs, declare(name, g.Inputs[i]))
	}
	results := g.Expand(hasOwnOp).Outputs
	s.readers = map[*ir.Node]int{}
	for _, n := range ir.Needed(results...) {
		for _, x := range n.In {
			s.readers[x]++
		}
	}
	guard := s.guard(results[len(outputs):])
	for i, y := range results[:len(outputs)] {
		x := guard(s.value(y))
		s.graph.Nodes = append(s.graph.Nodes, &wire.Node{
			Op: "Identity", Inputs: []string{x}, Outputs: outputs[i : i+1],
		})
		s.graph.Outputs = append(s.graph.Outputs, declare(outputs[i], y.Type))
	}
	return s.graph
}

func declare(name string, t ir.Type) wire.Value {
	v := wire.Value{Name: name, Element: wire.ElementOf(t.DType), Ranked: true}
	for _, length := range t.Shape {
		v.Dims = append(v.Dims, wire.Dim{Length: length})
	}
	return v
}

func (d *Draft) fresh(kind string) string {
	d.names++
	return fmt.Sprintf("/%s_%d", kind, d.names)
}

func (s *scope) refuse(what string) {
	panic(&ir.Error{Site: s.at.Site, Text: what + " cannot be exported"})
}

// value returns the name of a node's value, and writes it if that has not been done.
func (s *scope) value(n *ir.Node) string { return s.values(n)[0] }

func (s *scope) values(n *ir.Node) []string {
	if s.done[n] == nil {
		outer := s.at
		s.at = n
		if n.DType == ir.I4 || n.DType == ir.U4 {
			n.Builder().Fail("opset 18 has no integers of 4 bits")
		}
		if n.Op == ir.OpComposite {
			s.done[n] = s.composite(n)
		} else {
			s.done[n] = []string{s.primitive(n)}
		}
		s.at = outer
	}
	return s.done[n]
}

// op adds a node with one output. Each of its arguments is the name of an input, or an attribute.
func (s *scope) op(name string, args ...any) string {
	n := &wire.Node{Op: name, Outputs: []string{s.fresh(name)}}
	for _, arg := range args {
		switch arg := arg.(type) {
		case string:
			n.Inputs = append(n.Inputs, arg)
		case *wire.Attr:
			n.Attrs = append(n.Attrs, arg)
		}
	}
	s.graph.Nodes = append(s.graph.Nodes, n)
	return n.Outputs[0]
}

func intAttr(name string, value int) *wire.Attr {
	return &wire.Attr{Name: name, Kind: wire.KindInt, Ints: []int{value}}
}

func intsAttr(name string, values []int) *wire.Attr {
	return &wire.Attr{Name: name, Kind: wire.KindInts, Ints: values}
}

func newTensor(t ir.Type, data []byte) *wire.Tensor {
	return &wire.Tensor{Element: wire.ElementOf(t.DType), Type: t, Data: data}
}

func (s *scope) constant(t ir.Type, data []byte) string {
	c := newTensor(t, data)
	c.Name = s.fresh("Constant")
	s.constants, s.sites = append(s.constants, c), append(s.sites, s.at.Site)
	return c.Name
}

func (s *scope) ints(values ...int) string {
	return s.constant(ir.Type{DType: ir.I64, Shape: ir.Shape{len(values)}}, raw.Bytes(values))
}

func (s *scope) scalar(d ir.DType, x ir.Scalar) string {
	data := raw.Make(d.Size())
	d.Put(data, 0, x)
	return s.constant(ir.Type{DType: d}, data)
}

func (s *scope) number(d ir.DType, x float64) string { return s.scalar(d, ir.ScalarOf(d, x)) }

func (s *scope) cast(x string, from, to ir.DType) string {
	if from == to {
		return x
	}
	return s.op("Cast", x, intAttr("to", int(wire.ElementOf(to))))
}

func (s *scope) reshape(x string, from, to ir.Shape) string {
	if from.Equal(to) {
		return x
	}
	return s.op("Reshape", x, s.ints(to...), intAttr("allowzero", 1))
}

func (s *scope) expand(x string, from, to ir.Shape) string {
	if from.Equal(to) {
		return x
	}
	return s.op("Expand", x, s.ints(to...))
}
