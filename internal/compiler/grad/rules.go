package grad

import (
	"math"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// A rule returns the gradient of input i of y, given y's own, or nil if it has none.
type rule func(y, dy *ir.Node, i int) *ir.Node

// slope makes the rule of a unary op from its derivative.
func slope(f func(x, y *ir.Node) *ir.Node) rule {
	return func(y, dy *ir.Node, _ int) *ir.Node { return dy.Mul(f(y.In[0].Wide(), y.Wide())) }
}

func same(_, dy *ir.Node, _ int) *ir.Node { return dy }

// Ops that have no rule, such as Floor, have a gradient of zero.
var rules = [ir.NumOps]rule{
	ir.OpCopy: func(y, dy *ir.Node, _ int) *ir.Node {
		if y.Attr != nil {
			return dy.Barrier()
		}
		return dy
	},
	ir.OpCast:    same,
	ir.OpAdd:     same,
	ir.OpReshape: func(y, dy *ir.Node, _ int) *ir.Node { return dy.Reshape(y.In[0].Shape...) },
	ir.OpView:    view,
	ir.OpPad:     pad,
	ir.OpReduce:  reduce,
	ir.OpGather:  gather,
	ir.OpScatter: scatter,
	ir.OpMatMul:  matMul,

	ir.OpNeg:     func(_, dy *ir.Node, _ int) *ir.Node { return dy.Neg() },
	ir.OpAbs:     slope(func(x, _ *ir.Node) *ir.Node { return x.Sign() }),
	ir.OpExp:     slope(func(_, y *ir.Node) *ir.Node { return y }),
	ir.OpExpm1:   slope(func(x, _ *ir.Node) *ir.Node { return x.Exp() }),
	ir.OpLog:     func(y, dy *ir.Node, _ int) *ir.Node { return dy.Div(y.In[0]) },
	ir.OpLog1p:   func(y, dy *ir.Node, _ int) *ir.Node { return dy.Div(y.In[0].Wide().Shift(1)) },
	ir.OpSqrt:    func(y, dy *ir.Node, _ int) *ir.Node { return dy.Div(y.Wide().Scale(2)) },
	ir.OpRsqrt:   slope(func(_, y *ir.Node) *ir.Node { return y.Square().Mul(y).Scale(-0.5) }),
	ir.OpTanh:    slope(func(_, y *ir.Node) *ir.Node { return y.Scalar(1).Sub(y.Square()) }),
	ir.OpSigmoid: slope(func(_, y *ir.Node) *ir.Node { return y.Mul(y.Scalar(1).Sub(y)) }),
	ir.OpErf:     slope(func(x, _ *ir.Node) *ir.Node { return x.Square().Neg().Exp().Scale(2 / math.SqrtPi) }),
	ir.OpSin:     slope(func(x, _ *ir.Node) *ir.Node { return x.Unary(ir.OpCos) }),
	ir.OpCos:     slope(func(x, _ *ir.Node) *ir.Node { return x.Unary(ir.OpSin).Neg() }),

	ir.OpMul: func(y, dy *ir.Node, i int) *ir.Node { return dy.Mul(y.In[1-i]) },
	ir.OpSub: either(same, func(_, dy *ir.Node, _ int) *ir.Node { return dy.Neg() }),
	ir.OpDiv: either(
		func(y, dy *ir.Node, _ int) *ir.Node { return dy.Div(y.In[1]) },
		func(y, dy *ir.Node, _ int) *ir.Node { return dy.Div(y.In[1]).Mul(y).Neg() }),
	ir.OpRem: either(same, func(y, dy *ir.Node, _ int) *ir.Node {
		return dy.Mul(y.Wide().Sub(y.In[0]).Div(y.In[1]).Unary(ir.OpRound))
	}),
	ir.OpPow: either(powBase, powExponent),
	ir.OpMax: extreme,
	ir.OpMin: extreme,
	ir.OpSelect: func(y, dy *ir.Node, i int) *ir.Node {
		if i == 1 {
			return dy.Mask(y.In[0])
		}
		return y.In[0].Select(dy.Scalar(0), dy)
	},
}

func either(left, right rule) rule {
	return func(y, dy *ir.Node, i int) *ir.Node { return [...]rule{left, right}[i](y, dy, i) }
}

func powBase(y, dy *ir.Node, _ int) *ir.Node {
	x, p := y.In[0].Wide(), y.In[1].Wide()
	lower := p.Not().Select(p, p.Shift(-1)) // at p = 0 the slope is 0, even where x is
	return dy.Mul(p).Mul(x.Binary(ir.OpPow, lower))
}

func powExponent(y, dy *ir.Node, _ int) *ir.Node {
	x := y.In[0].Wide()
	return dy.Mul(y).Mul(x.Not().Select(x.Scalar(1), x).Log())
}

// extreme gives the gradient to the input that was chosen. A tie shares it, as in PyTorch. It does not look at the
// result, which the bf16 precision may have rounded.
func extreme(y, dy *ir.Node, i int) *ir.Node {
	x, other := y.In[i], y.In[1-i]
	lost := x.Lt(other)
	if y.Op == ir.OpMin {
		lost = other.Lt(x)
	}
	return lost.Select(dy.Scalar(0), x.Eq(other).Select(dy.Scale(0.5), dy))
}

func reduce(y, dy *ir.Node, _ int) *ir.Node {
	x, r := y.In[0], y.Attr.(ir.Reduce)
	switch r.Op {
	case ir.OpAdd:
		return dy.Broadcast(x.Shape)
	case ir.OpMul:
		// The product of the others, without dividing by a zero: the nonzero ones, times the zero ones.
		x = x.Wide()
		zero := x.Not()
		safe := zero.Select(x.Scalar(1), x)
		own := x.Mask(zero)
		zeros := zero.Cast(x.DType)
		others := zeros.Sum(r.Axes...).Sub(zeros)
		factor := others.Not().Select(x.Scalar(1), own.Sum(r.Axes...).Sub(own).Mask(others.Eq(x.Scalar(1))))
		return dy.Mul(safe.Reduce(ir.OpMul, r.Axes...)).Div(safe).Mul(factor)
	}
	chosen := x.Eq(y)
	return dy.Wide().Div(chosen.Cast(dy.Wide().DType).Sum(r.Axes...)).Mask(chosen)
}

func gather(y, dy *ir.Node, _ int) *ir.Node {
	dy = dy.Wide()
	return y.Builder().Full(dy.DType, 0, y.In[0].Shape...).Scatter(y.Attr.(int), y.In[1], dy, true)
}

func pad(y, dy *ir.Node, _ int) *ir.Node {
	for axis, before := range y.Attr.(ir.Pad).Before {
		dy = dy.Slice(axis, before, y.In[0].Shape[axis], 1)
	}
	return dy
}

func view(y, dy *ir.Node, _ int) *ir.Node { return ir.Unview(dy, y.Attr.(ir.View), y.In[0].Shape) }

func scatter(y, dy *ir.Node, i int) *ir.Node {
	s, index := y.Attr.(ir.Scatter), y.In[1]
	switch {
	case i == 2:
		return dy.Gather(s.Axis, index)
	case s.Add:
		return dy
	}
	return dy.Scatter(s.Axis, index, dy.Scalar(0), false)
}

// matMul computes each gradient in the orientation in which its operand is stored, so that the gradient of a
// transposed weight needs no transposing.
func matMul(y, dy *ir.Node, i int) *ir.Node {
	x, other := y.In[i], y.In[1-i]
	for x.Op == ir.OpCopy && x.Attr == nil {
		x = x.In[0]
	}
	base := x.Base()
	attr := ir.MatMul{Wide: base.Op == ir.OpVar || base.Op == ir.OpDetach}
	v, viewed := x.Attr.(ir.View)
	switch turned := viewed && v.Walks[x.Rank()-2].Axis > v.Walks[x.Rank()-1].Axis; {
	case turned && i == 0:
		return other.Product(dy.T(), attr).T()
	case turned:
		return dy.T().Product(other, attr).T()
	case i == 0:
		return dy.Product(other.T(), attr)
	}
	return other.T().Product(dy, attr)
}
