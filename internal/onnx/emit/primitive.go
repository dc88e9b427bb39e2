package emit

import (
	"math"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/wire"
)

var (
	sameMeaning = map[ir.Op]string{
		ir.OpNeg: "Neg", ir.OpAbs: "Abs", ir.OpExp: "Exp", ir.OpLog: "Log", ir.OpSqrt: "Sqrt", ir.OpTanh: "Tanh",
		ir.OpSigmoid: "Sigmoid", ir.OpErf: "Erf", ir.OpSin: "Sin", ir.OpCos: "Cos", ir.OpFloor: "Floor",
		ir.OpCeil: "Ceil", ir.OpRound: "Round", ir.OpAdd: "Add", ir.OpSub: "Sub", ir.OpMul: "Mul", ir.OpDiv: "Div",
		ir.OpPow: "Pow", ir.OpMax: "Max", ir.OpMin: "Min", ir.OpEq: "Equal", ir.OpLt: "Less", ir.OpLe: "LessOrEqual",
		ir.OpSelect: "Where",
	}
	reductions = map[ir.Op]string{
		ir.OpAdd: "ReduceSum", ir.OpMul: "ReduceProd", ir.OpMax: "ReduceMax", ir.OpMin: "ReduceMin",
	}
)

// arithmetic returns the type in which to compute. Runtimes have few ops on bools and bytes.
func arithmetic(d ir.DType) ir.DType { return ir.Promote(d, ir.I32) }

func (s *scope) primitive(n *ir.Node) string {
	switch n.Op {
	case ir.OpInput:
		return s.inputs[n.Attr.(int)]
	case ir.OpVar:
		return n.Attr.(*ir.Var).Name
	case ir.OpConst:
		return s.expand(s.scalar(n.DType, n.Attr.(ir.Scalar)), nil, n.Shape)
	case ir.OpLiteral:
		return s.constant(n.Type, n.Attr.(*ir.Literal).Data)
	case ir.OpIota:
		axis := n.Attr.(int)
		line := ones(n.Rank()).With(axis, n.Shape[axis])
		return s.expand(s.reshape(s.count(n.DType, 0, n.Shape[axis], 1), line[axis:axis+1], line), line, n.Shape)
	case ir.OpDetach, ir.OpCopy:
		return s.value(n.In[0])
	case ir.OpReshape:
		return s.reshape(s.value(n.In[0]), n.In[0].Shape, n.Shape)
	case ir.OpView:
		return s.view(n)
	case ir.OpPad:
		pad := n.Attr.(ir.Pad)
		pads := slices.Clone(pad.Before)
		for axis, length := range n.Shape {
			pads = append(pads, length-n.In[0].Shape[axis]-pad.Before[axis])
		}
		return s.op("Pad", s.value(n.In[0]), s.ints(pads...), s.scalar(n.DType, pad.Fill))
	case ir.OpConcat:
		args := []any{intAttr("axis", n.Attr.(int))}
		for _, x := range n.In {
			args = append(args, s.value(x))
		}
		return s.op("Concat", args...)
	case ir.OpReduce:
		r, d := n.Attr.(ir.Reduce), arithmetic(n.DType)
		return s.cast(s.op(reductions[r.Op], s.cast(s.value(n.In[0]), n.DType, d), s.ints(r.Axes...)), d, n.DType)
	case ir.OpGather:
		return s.gather(n)
	case ir.OpScatter:
		scatter := n.Attr.(ir.Scatter)
		args := []any{s.value(n.In[0]), s.clamped(n.In[1], n.Shape[scatter.Axis]), s.value(n.In[2]),
			intAttr("axis", scatter.Axis)}
		if scatter.Add {
			args = append(args, &wire.Attr{Name: "reduction", Kind: wire.KindString, Strings: []string{"add"}})
		}
		return s.op("ScatterElements", args...)
	case ir.OpMatMul:
		// ONNX Runtime's quantizer takes only a weight that is a product's own input, which it may transpose in place.
		if w := n.In[1]; n.DType == ir.F32 && w.Rank() == 2 && w.IsTranspose() && s.readers[w] == 1 &&
			w.In[0].Op == ir.OpVar && s.readers[w.In[0]] == 1 {
			return s.op("Gemm", s.value(n.In[0]), s.value(w.In[0]), intAttr("transB", 1))
		}
		return s.op("MatMul", s.value(n.In[0]), s.value(n.In[1]))
	case ir.OpResult:
		results := s.values(n.In[0])
		if n.Attr.(int) >= len(results) {
			s.refuse("the gradient of " + n.In[0].Name())
		}
		return results[n.Attr.(int)]
	case ir.OpCast:
		return s.cast(s.value(n.In[0]), n.In[0].DType, n.DType)
	}
	if sum := summed(n); sum != nil { // whose count may be dynamic
		return s.op("ReduceMean", s.value(sum.In[0]), s.ints(sum.Attr.(ir.Reduce).Axes...))
	}
	if !n.Op.Elementwise() {
		s.refuse(n.Name())
	}
	return s.elementwise(n)
}

// summed returns the sum that n divides by its count, or nil if n is not a mean.
func summed(n *ir.Node) *ir.Node {
	if n.Op != ir.OpMul || !n.DType.IsFloat() {
		return nil
	}
	sum := n.In[0]
	r, reduces := sum.Attr.(ir.Reduce)
	if !reduces || r.Op != ir.OpAdd || sum.In[0].Size() == 0 {
		return nil
	}
	count := sum.In[0].Size() / sum.Size()
	if !n.In[1].IsConst(ir.ScalarOf(n.DType, 1/float64(count)).F) {
		return nil
	}
	return sum
}

func ones(n int) ir.Shape { return slices.Repeat(ir.Shape{1}, n) }

// count returns length numbers, step apart.
func (s *scope) count(d ir.DType, start, length, step int) string {
	return s.op("Range", s.number(d, float64(start)), s.number(d, float64(start+length*step)),
		s.number(d, float64(step)))
}

// unbroadcast returns what n repeats by NumPy's rule, which may be n itself.
func unbroadcast(n *ir.Node) *ir.Node {
	if n.Op != ir.OpView || n.In[0].Rank() > n.Rank() {
		return n
	}
	x, v := n.In[0], n.Attr.(ir.View)
	for i, walk := range v.Walks {
		axis := i - n.Rank() + x.Rank()
		repeats := axis < 0 || x.Shape[axis] == 1
		if repeats && walk.Step != 0 && n.Shape[i] > 1 ||
			!repeats && (walk != ir.Walk{Axis: axis, Step: 1} || n.Shape[i] != x.Shape[axis] || v.Start[axis] != 0) {
			return n
		}
	}
	return x
}

func (s *scope) elementwise(n *ir.Node) string {
	given := n.In[len(n.In)-1].DType
	d, shape := arithmetic(given), ir.Shape{}
	var args []any
	for i, x := range n.In {
		var name string
		if x.Op == ir.OpConst {
			name = s.scalar(x.DType, x.Attr.(ir.Scalar))
		} else {
			x = unbroadcast(x)
			name = s.value(x)
			shape, _ = ir.BroadcastShapes(shape, x.Shape)
		}
		if n.Op != ir.OpSelect || i > 0 {
			name = s.cast(name, given, d)
		}
		args = append(args, name)
	}
	y := s.formula(n.Op, d, args)
	if !n.Op.Info().Compare {
		y = s.cast(y, d, n.DType)
	}
	return s.expand(y, shape, n.Shape)
}

func (s *scope) formula(op ir.Op, d ir.DType, args []any) string {
	switch x := args[0]; op {
	case ir.OpRsqrt:
		return s.op("Reciprocal", s.op("Sqrt", x))
	case ir.OpCos:
		if d == ir.F64 { // for which ONNX Runtime has only the sine
			return s.op("Sin", s.op("Add", x, s.number(d, math.Pi/2)))
		}
	case ir.OpNe:
		return s.op("Not", s.op("Equal", args...))
	case ir.OpRem:
		if d.IsInt() { // for which runtimes take fmod in floats
			return s.op("Sub", x, s.op("Mul", s.op("Div", args...), args[1]))
		}
		return s.op("Mod", append(args, intAttr("fmod", 1))...)
	case ir.OpExpm1:
		return s.op("Mul", s.op("Tanh", s.op("Mul", x, s.number(d, 0.5))), s.op("Add", s.op("Exp", x), s.number(d, 1)))
	case ir.OpLog1p: // near 0, two terms of the series
		near := s.op("Mul", x, s.op("Sub", s.number(d, 1), s.op("Mul", x, s.number(d, 0.5))))
		small := 1e-3
		if d == ir.F64 {
			small = 1e-6
		}
		return s.op("Where", s.op("Less", s.op("Abs", x), s.number(d, small)), near,
			s.op("Log", s.op("Add", x, s.number(d, 1))))
	}
	if sameMeaning[op] == "" {
		s.refuse(op.String())
	}
	return s.op(sameMeaning[op], args...)
}

func (s *scope) clamped(index *ir.Node, length int) string {
	return s.op("Clip", s.cast(s.value(index), index.DType, ir.I64), s.number(ir.I64, 0),
		s.number(ir.I64, float64(length-1)))
}

func (s *scope) gather(n *ir.Node) string {
	x, axis := n.In[0], n.Attr.(int)
	if line := unbroadcast(n.In[1]); line.Shape.Equal(ones(n.Rank()).With(axis, n.Shape[axis])) {
		index := s.reshape(s.clamped(line, x.Shape[axis]), line.Shape, n.Shape[axis:axis+1])
		return s.op("Gather", s.value(x), index, intAttr("axis", axis))
	}
	return s.op("GatherElements", s.value(x), s.clamped(n.In[1], x.Shape[axis]), intAttr("axis", axis))
}
