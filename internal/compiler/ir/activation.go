package ir

import (
	"math"
	"slices"
)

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

// logit returns the coefficients of p for an activation that is x * sigmoid(x * p(x²)), or nil.
// Past a limit on x², p is constant.
func (a Activation) logit(x *Node) (p []float64, limit float64) {
	const slope = 2 * math.Sqrt2 / math.SqrtPi
	switch {
	case a == SiLU:
		return []float64{1}, math.Inf(1)
	case a == GELUTanh:
		return []float64{slope, slope * 0.044715}, math.Inf(1)
	case x.b.Site.Precision.Narrow(x.DType) == BF16:
		// This fit is within 7e-5 of GELU, which bfloat16 cannot tell apart, at a third of the error function's cost.
		return []float64{1.59482015, 0.0744944223, -8.44939098e-4, 5.56863398e-6}, 30.25
	}
	return nil, 0
}

// gate returns g(x) for the activations of the form x * g(x), and its derivative.
func (a Activation) gate(in *Node) (gate, slope *Node) {
	x := in.Wide()
	p, limit := a.logit(in)
	if p == nil {
		gate = x.Scale(1 / math.Sqrt2).Unary(OpErf).Scale(0.5).Shift(0.5)
		return gate, x.Square().Scale(-0.5).Exp().Scale(1 / (math.Sqrt2 * math.SqrtPi))
	}
	square, last := x.Square(), len(p)-1
	if !math.IsInf(limit, 1) {
		square = square.Binary(OpMin, x.Scalar(limit))
	}
	value, derivative := x.Scalar(p[last]), x.Scalar(float64(2*last+1)*p[last])
	for i, c := range slices.Backward(p[:last]) {
		value, derivative = value.Mul(square).Shift(c), derivative.Mul(square).Shift(float64(2*i+1)*c)
	}
	gate = x.Mul(value).Unary(OpSigmoid)
	return gate, gate.Mul(gate.Scalar(1).Sub(gate)).Mul(derivative)
}

// Expand implements [Composite].
func (a Activation) Expand(in []*Node) []*Node {
	if a == ReLU {
		return []*Node{in[0].Binary(OpMax, in[0].Scalar(0))}
	}
	gate, _ := a.gate(in[0])
	return []*Node{in[0].Mul(gate).Cast(in[0].DType)}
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
	gate, slope := a.gate(in[0])
	return []*Node{dy[0].Mul(gate.Add(in[0].Mul(slope)))}
}
