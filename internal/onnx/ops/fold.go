package ops

import (
	"context"
	"slices"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/backend/ref"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/raw"
)

// How many elements the host computes: for a value that decides a shape, and for any other constant.
const (
	foldLimit  = 1 << 22
	eagerLimit = 1 << 10
)

// isKnown reports whether x follows from constants alone, through no more elements than the limit.
func isKnown(x *ir.Node, limit int) bool { return sources(x, limit) != nil }

// sources returns x and all that it follows from, or nil if it is not known.
func sources(x *ir.Node, limit int) []*ir.Node {
	seen, queue := map[*ir.Node]bool{x: true}, []*ir.Node{x}
	for i := 0; i < len(queue); i++ {
		n := queue[i]
		limit -= max(n.Size(), 1)
		if limit < 0 || n.Op == ir.OpInput || n.Op == ir.OpVar || n.Op == ir.OpRandom {
			return nil
		}
		for _, in := range n.In {
			if !seen[in] {
				seen[in], queue = true, append(queue, in)
			}
		}
	}
	return queue
}

// evaluate computes a constant on the reference back end.
func (t *tracer) evaluate(x *ir.Node) []byte {
	if x.Op == ir.OpLiteral {
		return x.Attr.(*ir.Literal).Data
	}
	needed := sources(x, foldLimit)
	if needed == nil && t.trial != nil && t.Obstacle != "" {
		panic(unknown{})
	}
	if needed == nil {
		t.b.Fail("%v decides a shape, but depends on the data or on more than %d elements", x.Type, foldLimit)
	}
	data := raw.Make(x.Bytes())
	if x.Op == ir.OpConst && x.Size() == 1 {
		x.DType.Put(data, 0, x.Attr.(ir.Scalar))
		return data
	}
	// A builder of their own keeps the work in proportion to these nodes, and not to the whole trace.
	slices.SortFunc(needed, func(a, b *ir.Node) int { return a.ID - b.ID })
	b, copies := &ir.Builder{}, map[*ir.Node]*ir.Node{}
	for _, n := range needed {
		in := make([]*ir.Node, len(n.In))
		for i := range in {
			in[i] = copies[n.In[i]]
		}
		copies[n] = b.Clone(n, in...)
	}
	program, err := ref.Open().Compile(context.Background(), (&ir.Graph{Outputs: []*ir.Node{copies[x]}}).Collect(),
		backend.Options{})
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

func (t *tracer) intArray(values []int, shape ...int) *ir.Node {
	return t.literal(ir.Type{DType: ir.I64, Shape: shape}, raw.Bytes(values))
}

func (t *tracer) intVector(values ...int) *ir.Node { return t.intArray(values, len(values)) }

func (t *tracer) floatVector(d ir.DType, values []float64) *ir.Node {
	return t.literal(ir.Type{DType: d, Shape: ir.Shape{len(values)}}, ir.ConvertData(raw.Bytes(values), ir.F64, d))
}
