package ir

import "math"

// Activation is a composite, so that its gradient needs no more than one saved tensor and a library can apply it
// inside a matrix product.
type Activation uint8

// The activations.
const (
	ReLU Activation = iota + 1
	GELU
	GELUTanh
	SiLU
)

// Activate applies an activation.
func (n *Node) Activate(a Activation) *Node {
	n = n.Float()
	return Apply(a, []Type{n.Type}, n)[0]
}

// Name implements [Composite].
func (a Activation) Name() string { return [...]string{"", "ReLU", "GELU", "GELUTanh", "SiLU"}[a] }

// The tanh form of GELU is x * sigmoid(geluLinear*x + geluCubic*x³).
const (
	geluLinear = 2 * math.Sqrt2 / math.SqrtPi
	geluCubic  = geluLinear * 0.044715
)

// gate returns g(x) for the activations of the form x * g(x).
func (a Activation) gate(x *Node) *Node {
	switch a {
	case GELU:
		return x.Scale(1 / math.Sqrt2).Unary(OpErf).Scale(0.5).Shift(0.5)
	case GELUTanh:
		x = x.Mul(x.Square().Scale(geluCubic).Shift(geluLinear))
	}
	return x.Unary(OpSigmoid)
}

// Expand implements [Composite].
func (a Activation) Expand(in []*Node) []*Node {
	if a == ReLU {
		return []*Node{in[0].Binary(OpMax, in[0].Scalar(0))}
	}
	x := in[0].Wide()
	return []*Node{x.Mul(a.gate(x)).Cast(in[0].DType)}
}

// Grad implements [Differentiable].
func (a Activation) Grad(in, y, dy []*Node) []*Node {
	if a == ReLU {
		// A normalisation's gradient reads its input anyway, and the sign can be had again from that.
		sign := y[0]
		if x := in[0]; x.Op == OpResult {
			if _, normalised := x.In[0].Attr.(Norm); normalised {
				sign = x
			}
		}
		return []*Node{dy[0].Mask(sign.Scalar(0).Lt(sign))}
	}
	x := in[0].Wide()
	gate := a.gate(x)
	slope := gate.Mul(gate.Scalar(1).Sub(gate))
	switch a {
	case GELU:
		slope = x.Square().Scale(-0.5).Exp().Scale(1 / (math.Sqrt2 * math.SqrtPi))
	case GELUTanh:
		slope = slope.Mul(x.Square().Scale(3 * geluCubic).Shift(geluLinear))
	}
	return []*Node{dy[0].Mul(gate.Add(x.Mul(slope)))}
}
