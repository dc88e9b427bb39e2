package ops

import (
	"math"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// scores is what is known of a value on the way through attention that an exporter has spelt out: a MatMul; any
// scaling by constants, added biases and filled masks; a Softmax, whose NaNs may be zeroed; and another MatMul.
// Casts, and reshapes of the leading axes, may come anywhere.
type scores struct {
	q, keys *ir.Node // the keys are transposed
	bias    *ir.Node // nil, or of the product's rank
	filled  *ir.Node // nil, or where the bias replaces the product, whatever that is
	scale   float64
	soft    bool
	zeroed  bool // the softmax's NaNs
}

func (s scores) shape() ir.Shape { return s.q.Shape.With(s.q.Rank()-1, s.keys.Dim(-1)) }

// align takes a tensor that broadcasts to y, which is a reshaping of the scores, to one that broadcasts to them.
func (s scores) align(x, y *ir.Node) *ir.Node {
	x = ranked(x, y.Rank())
	if y.Shape.Equal(s.shape()) {
		return x
	}
	plane := x.Shape[x.Rank()-2:]
	return x.Broadcast(slices.Concat(leading(y), plane)).Reshape(slices.Concat(leading(s.q), plane)...)
}

// number returns the value of a tensor whose elements are one known float.
func number(x *ir.Node) (float64, bool) {
	x = x.Base()
	if x.Op == ir.OpConst && x.DType.IsFloat() {
		return x.Attr.(ir.Scalar).F, true
	}
	return 0, false
}

// noteScores records whether the node's result y is a step of attention.
func (c *call) noteScores(y *ir.Node) {
	if !y.DType.IsFloat() || y.Rank() < 3 {
		return
	}
	if c.node.Op == "MatMul" {
		a, b := c.in[0], c.in[1]
		if y.Op == ir.OpMatMul && a.DType == b.DType && a.Rank() == b.Rank() && leading(a).Equal(leading(b)) {
			c.scores[y] = scores{q: a, keys: b, scale: 1}
		}
		return
	}
	for i, x := range c.in {
		if s, ok := c.scores[x]; ok && x != y && x.Size() == y.Size() && x.Dim(-1) == y.Dim(-1) &&
			x.Dim(-2) == y.Dim(-2) && c.advance(&s, i, y) {
			c.scores[y] = s
			return
		}
	}
}

func leading(x *ir.Node) ir.Shape { return x.Shape[:x.Rank()-2] }

// advance adds the node to the scores that are its input i, if it can be a part of attention.
func (c *call) advance(s *scores, i int, y *ir.Node) bool {
	switch op := c.node.Op; {
	case op == "Cast", op == "Reshape":
		return true
	case op == "Where" && i > 0:
		fill, constant := number(c.in[3-i])
		if cond := c.in[0]; s.soft {
			s.zeroed = true
			return constant && fill == 0 && i == 2 && cond.Op == ir.OpNe && cond.In[0] == c.in[2] &&
				cond.In[1] == c.in[2]
		} else if !constant || !(fill < -1e30) || y.DType != s.q.DType {
			return false
		}
		sides := []*ir.Node{s.bias, y.Scalar(fill)}
		if s.bias == nil {
			sides[0] = y.Scalar(0)
		}
		filled := s.align(c.in[0], y)
		s.bias = filled.Select(sides[i-1], sides[2-i])
		if i == 1 {
			filled = filled.Not()
		}
		if s.filled != nil {
			filled = filled.Or(s.filled)
		}
		s.filled = filled
	case s.soft || op != "Softmax" && c.has("axis"):
		return false
	case op == "Softmax":
		s.soft = y.Axis(c.rowAxis()) == y.Rank()-1
		return s.soft
	case op == "Add" && fitsIn(c.in[1-i], s.q.DType):
		bias := s.align(c.in[1-i].Cast(s.q.DType), y)
		if s.bias != nil {
			bias = s.bias.Add(bias)
		}
		s.bias = bias
	case op == "Mul", op == "Div" && i == 0:
		factor, constant := number(c.in[1-i])
		if op == "Div" {
			factor = 1 / factor
		}
		s.scale *= factor
		if s.bias != nil {
			s.bias = s.bias.Scale(factor)
		}
		return constant
	default:
		return false
	}
	return true
}

// attend returns weights times v as one composite, or nil if the weights are not attention's.
func (c *call) attend(weights, v *ir.Node) *ir.Node {
	s := c.scores[weights]
	if !s.soft || weights.Size() == 0 || v.Rank() != weights.Rank() || !fitsIn(v, s.q.DType) ||
		weights.DType != v.DType || !leading(v).Equal(leading(weights)) || v.Dim(-2) != weights.Dim(-1) {
		return nil
	}
	q, a := unscaled(s.q)
	keys, b := unscaled(s.keys)
	attention := ir.Attention{Scale: s.scale * a * b}
	if !(attention.Scale > 0) || math.IsInf(attention.Scale, 0) {
		return nil
	}
	in := []*ir.Node{
		q, transposed(keys), narrowed(v, q.DType).Reshape(slices.Concat(leading(q), v.Shape[v.Rank()-2:])...),
	}
	if s.bias != nil {
		attention.Causal = c.isCausal(s.bias, weights)
		attention.Biased = !attention.Causal
		if attention.Biased && q.Rank() > 4 {
			s.bias = s.bias.Broadcast(slices.Concat(q.Shape[:q.Rank()-3], s.bias.Shape[q.Rank()-3:]))
		}
	}
	if attention.Biased && s.filled != nil {
		// A bias is added, and so hides no NaN or Inf. What it fills must be made 0, which takes whole keys.
		if !sameForAllQueries(s.filled, lookBack) {
			return nil
		}
		seen := s.filled.Slice(-2, 0, 1, 1).Not().T()
		in[0], in[1] = in[0].Mask(seen.Reduce(ir.OpMax, -2)), in[1].Mask(seen)
	}
	if attention.Biased {
		in = append(in, s.bias)
	}
	for i, x := range in {
		outer := x.Rank() - 3
		in[i] = x.Reshape(append(ir.Shape{x.Shape[:outer].Size()}, x.Shape[outer:]...)...)
	}
	y := attention.Of(in...)
	if s.zeroed { // weights of 0 give 0, or NaN where a value is not finite
		y = y.IsNaN().Select(in[2].Scale(0).Sum(2), y)
	}
	return y.Reshape(weights.Shape.With(v.Rank()-1, v.Dim(-1))...).Cast(v.DType)
}

// lookBack is through how many nodes a mask is followed to learn its form.
const lookBack = 12

// sameForAllQueries reports whether a mask is known to repeat along its last axis but one.
func sameForAllQueries(x *ir.Node, depth int) bool {
	if x.Rank() < 2 || x.Dim(-2) == 1 || x.Op == ir.OpConst {
		return true
	}
	follows := x.Op.Elementwise()
	if v, viewed := x.Attr.(ir.View); viewed {
		walk := v.Walks[x.Rank()-2]
		if walk.Step == 0 {
			return true
		}
		follows = walk.Axis == x.In[0].Rank()-2
	} else if x.Op == ir.OpReshape {
		follows = x.In[0].Rank() >= 2 && x.In[0].Dim(-1) == x.Dim(-1) && x.In[0].Dim(-2) == x.Dim(-2)
	}
	varies := func(in *ir.Node) bool { return !sameForAllQueries(in, depth-1) }
	return follows && depth > 0 && !slices.ContainsFunc(x.In, varies)
}

// fitsIn reports whether a type is known to hold x exactly: x was cast from it, or chooses between numbers that it has.
func fitsIn(x *ir.Node, d ir.DType) bool {
	if value, constant := number(x); constant {
		return d.Round(value) == value
	}
	if x.Op == ir.OpSelect && x.In[1].Op == ir.OpConst && x.In[2].Op == ir.OpConst {
		return fitsIn(x.In[1], d) && fitsIn(x.In[2], d)
	}
	return x.DType == d || x.Op == ir.OpCast && x.In[0].DType == d
}

func narrowed(x *ir.Node, d ir.DType) *ir.Node {
	if x.Op == ir.OpCast && x.In[0].DType == d {
		return x.In[0]
	}
	return x.Cast(d)
}

// unscaled takes a constant factor off x. In float16 the factor stays, since it keeps the product in range.
func unscaled(x *ir.Node) (*ir.Node, float64) {
	if x.Op == ir.OpMul && x.DType != ir.F16 {
		if factor, ok := number(x.In[1]); ok {
			return x.In[0], factor
		}
	}
	return x, 1
}

// transposed is x.T(). It sees through a transposition with the leading axes joined, which would cost a copy.
func transposed(x *ir.Node) *ir.Node {
	y := x.T()
	if x.Op != ir.OpReshape || x.In[0].Op != ir.OpView || x.In[0].Rank() != 3 {
		return y
	}
	view, flat := x.In[0].Attr.(ir.View), x.In[0].In[0]
	if flat.Op == ir.OpReshape && flat.In[0].Shape.Equal(y.Shape) &&
		flat.Shape.Equal(ir.Shape{leading(y).Size(), y.Dim(-2), y.Dim(-1)}) &&
		slices.Equal(view.Walks, []ir.Walk{{Axis: 0, Step: 1}, {Axis: 2, Step: 1}, {Axis: 1, Step: 1}}) {
		return flat.In[0]
	}
	return y
}
