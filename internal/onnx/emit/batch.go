package emit

import (
	"bytes"
	"errors"
	"math"
	"reflect"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/wire"
	"github.com/kiln/kiln/internal/raw"
)

// Sizes are the batches to trace with. They are unlike any common length, far apart, and multiples of
// [ir.ScanAlignment], so that a loop pads nothing that grows with the batch. Two fix a line, and the third tests it.
var Sizes = [...]int{16 * 61, 16 * 131, 16 * 263}

const batch = "batch"

// Merge returns one graph for any batch, given a draft for each of [Sizes]. It takes the first draft apart.
func Merge(drafts [len(Sizes)]*Draft) (*wire.Graph, error) {
	first := drafts[0]
	g := first.Graph
	for _, d := range drafts[1:] {
		if !reflect.DeepEqual(g.Nodes, d.Graph.Nodes) {
			return nil, errors.New("the function's ops depend on the size of the batch: export it for a fixed size")
		}
	}
	head := &scope{Draft: first, graph: &wire.Graph{}}
	size := "" // the name of the batch's
	for i, v := range g.Inputs {
		for axis := range v.Dims {
			mergeDim(&v.Dims[axis], drafts[1].Graph.Inputs[i].Dims[axis])
			if v.Dims[axis].Name == batch && size == "" {
				length := head.op("Shape", v.Name, intAttr("start", axis), intAttr("end", axis+1))
				size = head.op("Squeeze", length, head.inline(ir.Shape{1}, []int{0}))
			}
		}
	}
	for i, v := range g.Outputs {
		for axis := range v.Dims {
			mergeDim(&v.Dims[axis], drafts[1].Graph.Outputs[i].Dims[axis])
		}
	}
	for i, c := range first.constants {
		second, third := drafts[1].constants[i], drafts[2].constants[i]
		n := &wire.Node{Op: "Constant", Outputs: []string{c.Name}, Attrs: []*wire.Attr{{Name: "value", Kind: wire.KindTensor, Tensor: c}}}
		if !bytes.Equal(c.Data, second.Data) || !bytes.Equal(c.Data, third.Data) {
			slopes, offsets, ok := fit(c, second, third)
			if !ok {
				return nil, &ir.Error{Site: first.sites[i], Text: "a constant or a length here is not a whole multiple of the batch, plus a whole number: export for a fixed size"}
			}
			line := head.op("Add", head.op("Mul", size, head.inline(c.Shape, slopes)), head.inline(c.Shape, offsets))
			n.Op, n.Inputs, n.Attrs = "Cast", []string{line}, []*wire.Attr{intAttr("to", int(c.Element))}
		}
		head.graph.Nodes = append(head.graph.Nodes, n)
	}
	g.Nodes = append(head.graph.Nodes, g.Nodes...)
	return g, nil
}

func mergeDim(d *wire.Dim, second wire.Dim) {
	switch {
	case d.Length == second.Length:
	case d.Length == Sizes[0] && second.Length == Sizes[1]:
		*d = wire.Dim{Length: -1, Name: batch}
	default:
		d.Length = -1
	}
}

// inline writes integers as a node.
func (s *scope) inline(shape ir.Shape, values []int) string {
	t := newTensor(ir.Type{DType: ir.I64, Shape: shape}, raw.Bytes(values))
	return s.op("Constant", &wire.Attr{Name: "value", Kind: wire.KindTensor, Tensor: t})
}

// fit finds, for each element of a constant, the line with whole coefficients through its value at each size.
func fit(at ...*wire.Tensor) (slopes, offsets []int, ok bool) {
	var values [][]float64
	for _, c := range at {
		if !c.Same(at[0].Type) {
			return nil, nil, false
		}
		values = append(values, raw.As[float64](ir.ConvertData(c.Data, c.DType, ir.F64)))
	}
	for i, y := range values[0] {
		slope := (values[1][i] - y) / float64(Sizes[1]-Sizes[0])
		offset := y - slope*float64(Sizes[0])
		if slope != math.Trunc(slope) || offset != math.Trunc(offset) || values[2][i] != slope*float64(Sizes[2])+offset {
			return nil, nil, false
		}
		slopes, offsets = append(slopes, int(slope)), append(offsets, int(offset))
	}
	return slopes, offsets, true
}
