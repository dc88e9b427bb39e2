package ir

import "math"

// Softmax normalises exponentials along an axis, or gives their logarithms.
type Softmax struct {
	Axis int
	Log  bool
}

// Softmax applies the composite of that name.
func (n *Node) Softmax(axis int, log bool) *Node {
	n = n.Float()
	return Apply(Softmax{n.Axis(axis), log}, []Type{n.Type}, n)[0]
}

// Name implements [Composite].
func (s Softmax) Name() string {
	if s.Log {
		return "LogSoftmax"
	}
	return "Softmax"
}

// Expand implements [Composite]. The maximum is taken off first and never added back, which keeps the digits of
// log-probabilities whose scores are far from 0.
func (s Softmax) Expand(in []*Node) []*Node {
	x := in[0].Wide()
	x = x.Sub(x.Reduce(OpMax, s.Axis).Detach())
	e := x.Exp()
	sum := e.Sum(s.Axis)
	if s.Log {
		return []*Node{x.Sub(sum.Log()).Cast(in[0].DType)}
	}
	return []*Node{e.Mul(sum.Scalar(1).Div(sum)).Cast(in[0].DType)}
}

// Grad implements [Differentiable].
func (s Softmax) Grad(in, y, dy []*Node) []*Node {
	p, g := y[0].Wide(), dy[0].Wide()
	if s.Log {
		return []*Node{g.Sub(p.Exp().Mul(g.Sum(s.Axis))).Cast(in[0].DType)}
	}
	return []*Node{p.Mul(g.Sub(g.Mul(p).Sum(s.Axis))).Cast(in[0].DType)}
}

// LogSumExp returns log(sum(exp(n))) along axes, without overflow.
func (n *Node) LogSumExp(axes ...int) *Node {
	x := n.Wide()
	peak := x.Reduce(OpMax, axes...).Detach()
	peak = peak.Mask(peak.Abs().Lt(peak.Scalar(math.Inf(1))))
	return x.Sub(peak).Exp().Sum(axes...).Log().Add(peak).Cast(n.Float().DType)
}
