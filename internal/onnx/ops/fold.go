package ops

import (
	"context"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/backend/ref"
	"github.com/kiln/kiln/internal/ir"
	"github.com/kiln/kiln/internal/raw"
)

// How many elements the host computes: for a value that decides a shape, and for any other constant.
const (
	foldLimit  = 1 << 22
	eagerLimit = 1 << 10
)

// isKnown reports whether x follows from constants alone, through no more elements than the limit.
func isKnown(x *ir.Node, limit int) bool {
	seen := map[*ir.Node]bool{x: true}
	for queue := []*ir.Node{x}; len(queue) > 0; queue = queue[1:] {
		n := queue[0]
		if limit -= max(n.Size(), 1); limit < 0 || n.Op == ir.OpInput || n.Op == ir.OpVar || n.Op == ir.OpRandom {
			return false
		}
		for _, in := range n.In {
			if !seen[in] {
				seen[in], queue = true, append(queue, in)
			}
		}
	}
	return true
}

// evaluate computes a constant on the reference back end.
func (t *tracer) evaluate(x *ir.Node) []byte {
	if x.Op == ir.OpLiteral {
		return x.Attr.(*ir.Literal).Data
	}
	if !isKnown(x, foldLimit) {
		t.b.Fail("%v decides a shape, but depends on the data or on more than %d elements", x.Type, foldLimit)
	}
	data := raw.Make(x.Bytes())
	program, err := ref.Open().Compile((&ir.Graph{Outputs: []*ir.Node{x}}).Collect(), backend.Options{})
	if err == nil {
		_, err = program.Run(context.Background(), nil, nil, []backend.Value{{Host: data}})
	}
	if err != nil {
		t.b.Fail("%v", err)
	}
	return data
}

func (t *tracer) knownInts(x *ir.Node) []int {
	return append([]int{}, raw.As[int](ir.ConvertData(t.evaluate(x), x.DType, ir.I64))...)
}

func (t *tracer) knownFloats(x *ir.Node) []float64 {
	return raw.As[float64](ir.ConvertData(t.evaluate(x), x.DType, ir.F64))
}

// literal returns a constant. One of a single element becomes a part of the kernels that use it.
func (t *tracer) literal(typ ir.Type, data []byte) *ir.Node {
	switch typ.Shape.Size() {
	case 0:
		return t.b.Full(typ.DType, 0, typ.Shape...)
	case 1:
		return t.b.Const(typ.DType, typ.DType.Get(data, 0), typ.Shape...)
	}
	return t.b.Literal(typ, data)
}

func (t *tracer) intVector(values ...int) *ir.Node {
	return t.literal(ir.Type{DType: ir.I64, Shape: ir.Shape{len(values)}}, raw.Bytes(values))
}

func (t *tracer) floatVector(d ir.DType, values []float64) *ir.Node {
	return t.literal(ir.Type{DType: d, Shape: ir.Shape{len(values)}}, ir.ConvertData(raw.Bytes(values), ir.F64, d))
}
