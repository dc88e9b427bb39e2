package compiler

import (
	"math"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
)

// emitter writes the code for one element of a node, given its coordinates as functions of the loop counters.
// Views cost no code: they only change the coordinates on the way down to the loads.
type emitter struct {
	lowering
	*loop.Builder
	values   map[valueKey]int
	bounds   map[int]int // for an instruction used in an index, its greatest value; the least is 0
	computed []*ir.Node  // in the kernel, rather than loaded
	cut      struct{ dim, inner int }
}

type valueKey struct {
	node *ir.Node
	at   string
	mask int
}

// A mask is the instruction that says where coordinates are inside their tensor, under a pad.
const noMask = -1

func (e *emitter) value(n *ir.Node, at []loop.Index, mask int) int {
	var text []byte
	for _, x := range at {
		text = append(x.Append(text), ',')
	}
	key := valueKey{n, string(text), mask}
	if i, ok := e.values[key]; ok {
		return i
	}
	if b, l := e.buffer[n.Base()], e.layouts.of(n); b != nil && l.exact {
		e.values[key] = e.load(n.DType, b, l.address(at), mask)
	} else {
		e.values[key] = e.compute(n, at, mask)
	}
	return e.values[key]
}

func (e *emitter) load(d ir.DType, b *loop.Buffer, index loop.Index, mask int) int {
	in := loop.Instr{Kind: loop.Load, DType: d, Buffer: b, Index: index}
	if least, most := e.span(index); mask != noMask && (index.Terms != nil || least < 0 || most >= b.Len) {
		in.Args = []int{mask}
	}
	return e.Add(in)
}

func (e *emitter) compute(n *ir.Node, at []loop.Index, mask int) int {
	switch n.Op {
	case ir.OpConst:
		return e.Const(n.DType, n.Attr.(ir.Scalar))
	case ir.OpIota:
		return e.position(n.DType, at[n.Attr.(int)])
	case ir.OpRandom:
		return e.Add(loop.Instr{
			Kind: loop.Random, DType: n.DType, Stream: n.Attr.(int), Index: dense(n.Shape, nil).address(at),
			Args: []int{e.value(n.In[0], nil, noMask), e.value(n.In[1], nil, noMask)},
		})
	case ir.OpCopy:
		return e.value(n.In[0], at, mask)
	case ir.OpView:
		v := n.Attr.(ir.View)
		from := make([]loop.Index, len(v.Start))
		for axis, start := range v.Start {
			from[axis].Base = start
		}
		for i, walk := range v.Walks {
			if walk.Step != 0 {
				from[walk.Axis] = from[walk.Axis].Plus(at[i], walk.Step)
			}
		}
		return e.value(n.In[0], from, mask)
	case ir.OpReshape:
		return e.value(n.In[0], e.reshape(n.In[0].Shape, n.Shape, at), mask)
	case ir.OpPad:
		return e.pad(n, at, mask)
	case ir.OpGather:
		axis, from := n.Attr.(int), slices.Clone(at)
		from[axis] = e.clamped(e.value(n.In[1], at, mask), n.In[0].Shape[axis])
		return e.value(n.In[0], from, mask)
	}
	if value, ok := e.mulAdd(n, at, mask); ok {
		return value
	}
	args := make([]int, len(n.In))
	for i, x := range n.In {
		args[i] = e.value(x, at, mask)
	}
	e.computed = append(e.computed, n)
	if !n.Op.Rounds() {
		return e.Compute(n.Op, n.DType, args...)
	}
	return e.Compute(ir.OpCast, n.DType, e.Compute(n.Op, held(n.DType), args...))
}

// held returns the type that a kernel computes in. A 16-bit result is rounded from it at once, so that it is the same
// number for readers in the kernel as for those that load it.
func held(d ir.DType) ir.DType {
	if d.IsHalf() {
		return ir.F32
	}
	return d
}

// mulAdd joins a sum with a product whose rounding nobody can see: it has no other reader, and both are parts of one
// call of kiln's. Otherwise s*x - s*max(x) could be far from 0 at the maximum. A back end must not join them on its
// own.
func (e *emitter) mulAdd(n *ir.Node, at []loop.Index, mask int) (value int, ok bool) {
	side := slices.IndexFunc(n.In, func(x *ir.Node) bool {
		return x.Op == ir.OpMul && e.buffer[x] == nil && len(e.users[x]) == 1 && x.Site == n.Site && n.Call != ""
	})
	if n.Op != ir.OpAdd && n.Op != ir.OpSub || n.DType != ir.F32 || side < 0 {
		return 0, false
	}
	product := n.In[side]
	args := []int{e.value(product.In[0], at, mask), e.value(product.In[1], at, mask), e.value(n.In[1-side], at, mask)}
	if n.Op == ir.OpSub {
		args[2-side] = e.Compute(ir.OpNeg, n.DType, args[2-side])
	}
	e.computed = append(e.computed, n, product)
	return e.Compute(ir.OpMulAdd, n.DType, args...), true
}

func (e *emitter) position(d ir.DType, x loop.Index) int {
	if least, most := x.Range(e.Dims); least == most && x.Terms == nil {
		return e.Const(d, ir.Scalar{I: int64(least)})
	}
	return e.Add(loop.Instr{Kind: loop.Position, DType: d, Index: x})
}

// span returns bounds on an index.
func (e *emitter) span(x loop.Index) (least, most int) {
	least, most = x.Range(e.Dims)
	for _, t := range x.Terms {
		reach := t.Scale * e.bounds[t.Value]
		least, most = least+min(reach, 0), most+max(reach, 0)
	}
	return least, most
}

// counter returns an index as an integer instruction, and a function that makes constants of its type.
func (e *emitter) counter(x loop.Index) (value int, d ir.DType, constant func(int) int) {
	d = ir.I32
	if least, most := e.span(x); max(-least, most) >= math.MaxInt32/2 {
		d = ir.I64
	}
	return e.position(d, x), d, func(c int) int { return e.Const(d, ir.Scalar{I: int64(c)}) }
}

func (e *emitter) term(value, most int) loop.Index {
	e.bounds[value] = max(e.bounds[value], most)
	return loop.Index{Terms: []loop.Term{{Value: value, Scale: 1}}}
}

// clamped returns data as a coordinate along an axis of the given length.
func (e *emitter) clamped(value, length int) loop.Index {
	d := ir.Promote(e.Code[value].DType, ir.I32)
	if length > math.MaxInt32 {
		d = ir.I64
	}
	value = e.Compute(ir.OpMax, d, e.Compute(ir.OpCast, d, value), e.Const(d, ir.Scalar{}))
	return e.term(e.Compute(ir.OpMin, d, value, e.Const(d, ir.Scalar{I: int64(length - 1)})), length-1)
}

func (e *emitter) pad(n *ir.Node, at []loop.Index, mask int) int {
	pad, x, from := n.Attr.(ir.Pad), n.In[0], slices.Clone(at)
	fill, inside := e.Const(n.DType, pad.Fill), noMask
	both := func(a, b int) int {
		if a == noMask || b == noMask {
			return max(a, b)
		}
		return e.Compute(ir.OpMin, ir.Bool, a, b)
	}
	for axis, length := range x.Shape {
		if length == n.Shape[axis] {
			continue
		}
		from[axis].Base -= pad.Before[axis]
		least, most := e.span(from[axis])
		if most < 0 || least >= length {
			return fill
		}
		position, _, constant := e.counter(from[axis])
		if least < 0 {
			inside = both(inside, e.Compute(ir.OpLe, ir.Bool, constant(0), position))
		}
		if most >= length {
			inside = both(inside, e.Compute(ir.OpLt, ir.Bool, position, constant(length)))
		}
	}
	value := e.value(x, from, both(mask, inside))
	if inside == noMask {
		return value
	}
	return e.Compute(ir.OpSelect, n.DType, inside, value, fill)
}

// reshape turns coordinates in the shape to into those of the same element in the shape from.
func (e *emitter) reshape(from, to ir.Shape, at []loop.Index) []loop.Index {
	out := make([]loop.Index, len(from))
	for _, r := range reshapeRuns(from, to) {
		var flat loop.Index
		for _, axis := range r.to {
			flat = at[axis].Plus(flat, to[axis])
		}
		for _, axis := range slices.Backward(r.from[1:]) {
			flat, out[axis] = e.divide(flat, from[axis])
		}
		out[r.from[0]] = flat
	}
	return out
}

// divide returns the quotient and remainder of an index. They are linear if each loop counter feeds only one of them.
func (e *emitter) divide(x loop.Index, by int) (quotient, remainder loop.Index) {
	quotient.Steps, remainder.Steps = make([]int, len(e.Dims)), make([]int, len(e.Dims))
	for d, step := range x.Steps {
		if step%by == 0 {
			quotient.Steps[d] = step / by
		} else {
			remainder.Steps[d] = step
		}
	}
	for _, t := range x.Terms {
		if t.Scale%by == 0 {
			quotient.Terms = append(quotient.Terms, loop.Term{Value: t.Value, Scale: t.Scale / by})
		} else {
			remainder.Terms = append(remainder.Terms, t)
		}
	}
	least, most := e.span(remainder)
	remainder.Base = ((x.Base+least)%by+by)%by - least
	quotient.Base = (x.Base - remainder.Base) / by
	if remainder.Base+most < by {
		return quotient, remainder
	}

	for d, step := range remainder.Steps {
		step = magnitude(step)
		if step != 0 && by%step == 0 && e.Dims[d] > by/step && e.Dims[d]%(by/step) == 0 && e.cut.inner == 0 {
			e.cut.dim, e.cut.inner = d, by/step
		}
	}
	value, d, constant := e.counter(remainder)
	carry := e.term(e.Compute(ir.OpDiv, d, value, constant(by)), (remainder.Base+most)/by)
	return quotient.Plus(carry, 1), e.term(e.Compute(ir.OpRem, d, value, constant(by)), by-1)
}

// unroll writes a short reduction out.
func (e *emitter) unroll(x *ir.Node, r ir.Reduce, at []loop.Index) int {
	window, total := make(ir.Shape, len(r.Axes)), noMask
	for i, axis := range r.Axes {
		window[i] = x.Shape[axis]
	}
	at = slices.Clone(at)
	for i := range window.Size() {
		for j, position := range window.Unravel(i) {
			at[r.Axes[j]] = loop.Index{Base: position}
		}
		if value := e.value(x, at, noMask); i == 0 {
			total = value
		} else {
			total = e.Compute(r.Op, held(x.DType), total, value)
		}
	}
	return e.Compute(ir.OpCast, x.DType, total)
}
