package wire

import (
	"math"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// ElementOf returns ONNX's number for one of kiln's types.
func ElementOf(d ir.DType) Element {
	for e, known := range dtypes {
		if known == d {
			return e
		}
	}
	return 0
}

// message is a Protocol Buffers message that is being written.
type message []byte

func (m message) bytes(number protowire.Number, data []byte) message {
	return protowire.AppendBytes(protowire.AppendTag(m, number, protowire.BytesType), data)
}

func (m message) texts(number protowire.Number, texts ...string) message {
	for _, text := range texts {
		m = m.bytes(number, []byte(text))
	}
	return m
}

func (m message) ints(number protowire.Number, values ...int) message {
	for _, value := range values {
		m = protowire.AppendVarint(protowire.AppendTag(m, number, varint), uint64(value))
	}
	return m
}

// Marshal returns the model's file. The data of a tensor that has a location is left out.
func (m *Model) Marshal() []byte {
	const irVersion = 8
	file := message{}.ints(1, irVersion).texts(2, m.Producer).bytes(7, m.Graph.marshal())
	for _, n := range m.Graph.Nodes {
		if domain, _ := n.splitOp(); domain != "" {
			file = file.bytes(8, message{}.texts(1, domain).ints(2, 1))
		}
	}
	return file.bytes(8, message{}.ints(2, m.Opset))
}

// splitOp returns the domain of a node's op, and its name there.
func (n *Node) splitOp() (domain, op string) {
	dot := strings.LastIndex(n.Op, ".")
	return n.Op[:max(dot, 0)], n.Op[dot+1:]
}

func (g *Graph) marshal() (m message) {
	for _, n := range g.Nodes {
		domain, op := n.splitOp()
		node := message{}.texts(1, n.Inputs...).texts(2, n.Outputs...).texts(3, n.Name).texts(4, op)
		if domain != "" {
			node = node.texts(7, domain)
		}
		for _, a := range n.Attrs {
			node = node.bytes(5, a.marshal())
		}
		m = m.bytes(1, node)
	}
	m = m.texts(2, "graph")
	for _, t := range g.Initializers {
		m = m.bytes(5, t.marshal())
	}
	for _, v := range g.Inputs {
		m = m.bytes(11, v.marshal())
	}
	for _, v := range g.Outputs {
		m = m.bytes(12, v.marshal())
	}
	return m
}

func (a *Attr) marshal() message {
	m, list := message{}.texts(1, a.Name).ints(20, int(a.Kind)), protowire.Number(0)
	if a.Kind >= KindFloats {
		list = 5 // a list's field comes five after that of a single value
	}
	for _, x := range a.Floats {
		m = protowire.AppendFixed32(protowire.AppendTag(m, 2+list, fixed32), math.Float32bits(float32(x)))
	}
	m = m.ints(3+list, a.Ints...).texts(4+list, a.Strings...)
	if a.Tensor != nil {
		m = m.bytes(5, a.Tensor.marshal())
	}
	if a.Graph != nil {
		m = m.bytes(6, a.Graph.marshal())
	}
	return m
}

func (t *Tensor) marshal() message {
	m := message{}.ints(1, t.Shape...).ints(2, int(t.Element)).texts(8, t.Name)
	if t.Location != "" {
		return m.bytes(13, message{}.texts(1, "location").texts(2, t.Location)).ints(14, 1)
	}
	return m.bytes(9, t.Data)
}

func (v Value) marshal() message {
	if v.Element == 0 && !v.Ranked {
		return message{}.texts(1, v.Name)
	}
	typ, shape := message{}.ints(1, int(v.Element)), message{}
	for _, d := range v.Dims {
		switch {
		case d.Length >= 0:
			shape = shape.bytes(1, message{}.ints(1, d.Length))
		case d.Name != "":
			shape = shape.bytes(1, message{}.texts(2, d.Name))
		default:
			shape = shape.bytes(1, nil)
		}
	}
	if v.Ranked {
		typ = typ.bytes(2, shape)
	}
	return message{}.texts(1, v.Name).bytes(2, message{}.bytes(1, typ))
}
