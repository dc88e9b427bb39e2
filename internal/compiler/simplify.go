package compiler

import (
	"math"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// simplify folds constants and views, applies identities, and computes equal things once.
func simplify(g *ir.Graph, _ *Target) *ir.Graph {
	s := simplifier{known: map[string]*ir.Node{}, done: map[*ir.Node]*ir.Node{}}
	return g.Rewrite(func(r *ir.Rewriter, old *ir.Node, in []*ir.Node) *ir.Node {
		return s.simplest(r.Clone(old, in...))
	})
}

type simplifier struct {
	known map[string]*ir.Node
	done  map[*ir.Node]*ir.Node
}

// simplest returns the final form of n, whose inputs may be new nodes that a rule made.
func (s simplifier) simplest(n *ir.Node) *ir.Node {
	if final := s.done[n]; final != nil {
		return final
	}
	in := make([]*ir.Node, len(n.In))
	for i, x := range n.In {
		in[i] = s.simplest(x)
	}
	final := n
	if !slices.Equal(in, n.In) {
		final = n.Builder().Clone(n, in...)
	}
	if better := simpler(final); better != nil {
		final = s.simplest(better)
	} else if key := final.Key(); s.known[key] != nil {
		final = s.known[key]
	} else {
		s.known[key] = final
	}
	s.done[n], s.done[final] = final, final
	return final
}

// simpler applies one rule to n, or returns nil.
func simpler(n *ir.Node) *ir.Node {
	switch {
	case n.Op == ir.OpView || n.Op == ir.OpReshape:
		return simplerView(n)
	case n.Op == ir.OpScatter:
		return oneHot(n)
	case !n.Op.Elementwise():
		return nil
	}
	for _, rule := range []func(*ir.Node) *ir.Node{fold, identity, hoist} {
		if better := rule(n); better != nil {
			return better
		}
	}
	return nil
}

func simplerView(n *ir.Node) *ir.Node {
	x := n.In[0]
	switch {
	case x.Op == ir.OpConst:
		return n.Builder().Const(n.DType, x.Attr.(ir.Scalar), n.Shape...)
	case n.Op == ir.OpView && x.Op == ir.OpView:
		return x.In[0].View(n.Shape, x.Attr.(ir.View).Then(n.Attr.(ir.View)))
	case n.Op == ir.OpView:
		return nil
	case x.Op == ir.OpReshape:
		return x.In[0].Reshape(n.Shape...)
	}
	// A reshape that only adds or drops axes of length 1 is a view, and views compose.
	v, axis := ir.View{Start: make([]int, x.Rank()), Walks: make([]ir.Walk, n.Rank())}, 0
	for i, length := range n.Shape {
		if length == 1 {
			continue
		}
		for x.Shape[axis] == 1 {
			axis++
		}
		if x.Shape[axis] != length {
			return nil
		}
		v.Walks[i] = ir.Walk{Axis: axis, Step: 1}
		axis++
	}
	return x.View(n.Shape, v)
}

func fold(n *ir.Node) *ir.Node {
	if n.Op == ir.OpSelect && n.In[0].Op == ir.OpConst {
		return n.In[2-n.In[0].Attr.(ir.Scalar).I]
	}
	if slices.ContainsFunc(n.In, func(x *ir.Node) bool { return x.Op != ir.OpConst }) {
		return nil
	}
	d, a, b := n.In[0].DType, n.In[0].Attr.(ir.Scalar), n.In[len(n.In)-1].Attr.(ir.Scalar)
	a.F, b.F = d.Round(a.F), d.Round(b.F)
	if n.Op == ir.OpCast {
		return n.Builder().Const(n.DType, a.Convert(d, n.DType), n.Shape...)
	}
	return n.Builder().Const(n.DType, n.Op.Eval(d, a, b), n.Shape...)
}

func identity(n *ir.Node) *ir.Node {
	x, y := n.In[0], n.In[len(n.In)-1]
	switch n.Op {
	case ir.OpAdd, ir.OpMul:
		if n.Call == "Add" && !n.Gradient && n.DType.IsFloat() { // the user's own, which turns -0 into 0
			return nil
		}
		unit := map[ir.Op]float64{ir.OpAdd: 0, ir.OpMul: 1}[n.Op]
		if x.IsConst(unit) {
			return y
		}
		if y.IsConst(unit) {
			return x
		}
	case ir.OpSub:
		if y.IsConst(0) {
			return x
		}
	case ir.OpDiv:
		if y.Op == ir.OpConst {
			c := y.Attr.(ir.Scalar).F
			if fraction, exponent := math.Frexp(c); fraction == 0.5 && -14 < exponent && exponent < 14 { // 1/c is exact
				return x.Scale(1 / c)
			}
		}
	case ir.OpNeg:
		if x.Op == ir.OpNeg {
			return x.In[0]
		}
	case ir.OpSelect:
		if n.In[1] == y {
			return y
		}
	case ir.OpCast:
		if x.Op == ir.OpCast && x.In[0].DType.IsFloat() && x.DType.Covers(x.In[0].DType) {
			return x.In[0].Cast(n.DType) // the first cast lost nothing
		}
	case ir.OpPow:
		return power(x, y)
	}
	return nil
}

func power(x, exponent *ir.Node) *ir.Node {
	switch {
	case exponent.IsConst(0):
		return x.Like(1)
	case exponent.IsConst(1):
		return x
	case exponent.IsConst(2):
		return x.Square()
	case exponent.IsConst(3):
		return x.Wide().Square().Mul(x).Cast(x.DType)
	case exponent.IsConst(0.5):
		return root(x, ir.OpSqrt, math.Inf(1))
	case exponent.IsConst(-0.5):
		return root(x, ir.OpRsqrt, 0)
	case exponent.IsConst(-1):
		return x.Scalar(1).Div(x)
	}
	return nil
}

// root returns a square root, or its inverse, as a power, which differs at -Inf and in the sign at -0.
func root(x *ir.Node, op ir.Op, atMinusInf float64) *ir.Node {
	return x.Eq(x.Scalar(math.Inf(-1))).Select(x.Scalar(atMinusInf), x.Unary(op).Abs())
}

// repeats reports whether n is known to be the same all along an axis.
func repeats(n *ir.Node, axis int) bool {
	return n.Op == ir.OpConst || n.Op == ir.OpView && n.Attr.(ir.View).Walks[axis].Step == 0
}

// hoist computes an op before broadcasting rather than after, along the axes where all its inputs repeat.
func hoist(n *ir.Node) *ir.Node {
	shape := slices.Clone(n.Shape)
	for axis := range shape {
		if !slices.ContainsFunc(n.In, func(x *ir.Node) bool { return !repeats(x, axis) }) {
			shape[axis] = 1
		}
	}
	if shape.Equal(n.Shape) {
		return nil
	}
	in := slices.Clone(n.In)
	for i := range in {
		for axis, length := range shape {
			in[i] = in[i].Slice(axis, 0, length, 1)
		}
	}
	return n.Builder().Add(n.Op, ir.Type{DType: n.DType, Shape: shape}, nil, in...).Broadcast(n.Shape)
}

// oneHot turns a scatter of one element to each row of a constant into a comparison, which fuses.
func oneHot(n *ir.Node) *ir.Node {
	s, base, index, source := n.Attr.(ir.Scatter), n.In[0], n.In[1], n.In[2]
	if base.Op != ir.OpConst || index.Shape[s.Axis] != 1 || len(n.In) > 3 {
		return nil
	}
	at := n.Iota(s.Axis)
	index = index.Cast(ir.Promote(index.DType, at.DType))
	index = index.Binary(ir.OpMax, index.Scalar(0)).Binary(ir.OpMin, index.Scalar(float64(n.Shape[s.Axis]-1)))
	if s.Add {
		source = source.Add(base.Slice(s.Axis, 0, 1, 1))
	}
	return at.Eq(index.Cast(at.DType)).Select(source, base)
}
