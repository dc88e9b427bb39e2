// Package wire reads ONNX's file format into plain structs, within fixed limits, and writes it. It knows no ops.
//
// What it returns shares no memory with its input, and may be read from many goroutines.
package wire

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
)

// The limits on a file.
const (
	MaxFile  = 2<<30 - 1 // bytes, as in Protocol Buffers
	MaxDepth = 32        // of graphs inside graphs
	MaxItems = 1 << 21   // nodes, attributes and their numbers, names and tensors together
	MaxRank  = 16
)

// Model is a file's contents.
type Model struct {
	Producer string
	Opset    int // of the standard ops; 0 if it uses none
	Graph    *Graph
}

// Graph is a list of nodes. They may use the values of the graphs around it.
type Graph struct {
	Nodes           []*Node
	Initializers    []*Tensor
	Inputs, Outputs []Value
	Sparse          bool // it has sparse initializers
}

// Node applies an op. An empty name stands for an input or output that is left out.
type Node struct {
	Name, Op        string // the op has its domain in front, unless that is the standard one
	Place           int    // among all the file's nodes, from 1
	Inputs, Outputs []string
	Attrs           []*Attr
}

// Kind is the type of an attribute.
type Kind int

// The kinds that an [Attr] can hold.
const (
	KindFloat Kind = iota + 1
	KindInt
	KindString
	KindTensor
	KindGraph
	KindFloats
	KindInts
	KindStrings
)

// Attr is a setting of a node. A single number or string is a list of one.
type Attr struct {
	Name    string
	Kind    Kind
	Floats  []float64
	Ints    []int
	Strings []string
	Tensor  *Tensor
	Graph   *Graph
}

// Attr returns the attribute of that name, or nil.
func (n *Node) Attr(name string) *Attr {
	for _, a := range n.Attrs {
		if a.Name == name {
			return a
		}
	}
	return nil
}

// Value declares an input or an output.
type Value struct {
	Name      string
	Element   Element
	Container string // what it is, if not a dense tensor
	Ranked    bool
	Dims      []Dim
}

// Dim is an axis. If it is dynamic its length is -1, and it may have a name.
type Dim struct {
	Length int
	Name   string
}

// parse reads a model of at most size bytes. Without the path of its file, it can have no external tensors.
func parse(in io.Reader, size int, path string) (*Model, error) {
	r, m := &reader{in: bufio.NewReader(in), path: path, taken: map[string]int64{}}, &Model{}
	for f := range r.fields(whole(size)) {
		switch f.number {
		case 2:
			m.Producer = r.text(f)
		case 7:
			m.Graph = r.graph(f, 0)
		case 8:
			r.opset(f, m)
		}
	}
	if r.err == nil && r.at == MaxFile && !r.ended() {
		r.err = errTooLarge
	}
	if r.err == nil && m.Graph == nil {
		r.err = errors.New("it is not an ONNX model: it has no graph")
	}
	if r.err != nil {
		return nil, r.err
	}
	return m, nil
}

func standard(domain string) bool { return domain == "" || domain == "ai.onnx" }

func (r *reader) opset(message field, m *Model) {
	domain, version := "", 0
	for f := range r.fields(message) {
		switch f.number {
		case 1:
			domain = r.text(f)
		case 2:
			version = r.integer(f)
		}
	}
	if standard(domain) {
		m.Opset = version
	}
}

func (r *reader) graph(message field, depth int) *Graph {
	g := &Graph{}
	if depth > MaxDepth {
		r.fail("its graphs nest more than %d deep", MaxDepth)
	}
	for f := range r.fields(message) {
		switch f.number {
		case 1:
			g.Nodes = append(g.Nodes, r.node(f, depth))
		case 5:
			g.Initializers = append(g.Initializers, r.tensor(f))
		case 11:
			g.Inputs = append(g.Inputs, r.value(f))
		case 12:
			g.Outputs = append(g.Outputs, r.value(f))
		case 15:
			g.Sparse = true
		}
	}
	return g
}

func (r *reader) node(message field, depth int) *Node {
	r.nodes++
	n, domain := &Node{Place: r.nodes}, ""
	for f := range r.fields(message) {
		switch f.number {
		case 1:
			n.Inputs = append(n.Inputs, r.text(f))
		case 2:
			n.Outputs = append(n.Outputs, r.text(f))
		case 3:
			n.Name = r.text(f)
		case 4:
			n.Op = r.text(f)
		case 5:
			n.Attrs = append(n.Attrs, r.attr(f, depth))
		case 7:
			domain = r.text(f)
		}
	}
	if !standard(domain) {
		n.Op = domain + "." + n.Op
	}
	return n
}

func (r *reader) attr(message field, depth int) *Attr {
	a := &Attr{}
	for f := range r.fields(message) {
		switch f.number {
		case 1:
			a.Name = r.text(f)
		case 2, 7:
			for bits := range r.numbers(f, fixed32) {
				r.count()
				a.Floats = append(a.Floats, float64(math.Float32frombits(uint32(bits))))
			}
		case 3, 8:
			for bits := range r.numbers(f, varint) {
				r.count()
				a.Ints = append(a.Ints, int(bits))
			}
		case 4, 9:
			a.Strings = append(a.Strings, r.text(f))
		case 5:
			a.Tensor = r.tensor(f)
		case 6:
			a.Graph = r.graph(f, depth+1)
		case 20:
			a.Kind = Kind(r.integer(f))
		}
	}
	switch { // a writer may leave out a value that is zero
	case a.Kind == KindFloat && a.Floats == nil:
		a.Floats = []float64{0}
	case a.Kind == KindInt && a.Ints == nil:
		a.Ints = []int{0}
	case a.Kind == KindString && a.Strings == nil:
		a.Strings = []string{""}
	case (a.Kind == KindTensor) != (a.Tensor != nil), (a.Kind == KindGraph) != (a.Graph != nil):
		r.fail("attribute %q does not hold what its type says", a.Name)
	}
	return a
}

var containers = map[int]string{4: "sequence", 5: "map", 7: "opaque", 8: "sparse tensor", 9: "optional"}

func (r *reader) value(message field) Value {
	var v Value
	for f := range r.fields(message) {
		switch f.number {
		case 1:
			v.Name = r.text(f)
		case 2:
			for kind := range r.fields(f) {
				if kind.number == 1 {
					r.tensorType(kind, &v)
				} else if name, ok := containers[kind.number]; ok {
					v.Container = name
				}
			}
		}
	}
	return v
}

func (r *reader) tensorType(message field, v *Value) {
	for f := range r.fields(message) {
		switch f.number {
		case 1:
			v.Element = Element(r.integer(f))
		case 2:
			v.Ranked = true
			for dim := range r.fields(f) {
				v.Dims = append(v.Dims, r.dim(dim))
			}
		}
	}
	if len(v.Dims) > MaxRank {
		r.fail("%q has more than %d axes", v.Name, MaxRank)
	}
}

func (r *reader) dim(message field) Dim {
	d := Dim{Length: -1}
	for f := range r.fields(message) {
		switch f.number {
		case 1:
			d.Length = max(r.integer(f), -1)
		case 2:
			d.Name = r.text(f)
		}
	}
	return d
}

// String gives the declared type, as in "f32[batch 3 224 224]".
func (v Value) String() string {
	if !v.Ranked {
		return v.Element.String() + "[...]"
	}
	dims := make([]any, len(v.Dims))
	for i, d := range v.Dims {
		switch {
		case d.Length >= 0:
			dims[i] = d.Length
		case d.Name != "":
			dims[i] = d.Name
		default:
			dims[i] = "?"
		}
	}
	return fmt.Sprintf("%v%v", v.Element, dims)
}
