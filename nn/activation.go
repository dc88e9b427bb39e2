package nn

import (
	"math"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// Activation is a layer with no settings. As a function it is, for example, ReLU.Forward(x).
type Activation uint8

// The activations that have no settings.
const (
	Identity Activation = iota
	ReLU
	ReLU6
	Sigmoid
	Tanh
	GELU     // exact, by the error function
	GELUTanh // by the approximation that GPT-2 uses
	SiLU
)

// Forward implements [Layer].
func (a Activation) Forward(x kiln.Tensor) kiln.Tensor {
	switch a {
	case Identity:
		return x
	case ReLU6:
		return Hardtanh{0, 6}.Forward(x)
	case Sigmoid:
		return x.Sigmoid()
	case Tanh:
		return x.Tanh()
	}
	op, ok := map[Activation]ir.Activation{ReLU: ir.ReLU, GELU: ir.GELU, GELUTanh: ir.GELUTanh, SiLU: ir.SiLU}[a]
	if !ok {
		x.Graph().Fail("%d is not an activation", a)
	}
	return tensor(node(x).Activate(op))
}

// Hardtanh is a layer that clips its input to a range. With Min 0 it is the clipped ReLU. The zero value
// clips from -1 to 1.
type Hardtanh struct{ Min, Max float64 }

// Forward implements [Layer].
func (h Hardtanh) Forward(x kiln.Tensor) kiln.Tensor {
	if h == (Hardtanh{}) {
		h = Hardtanh{-1, 1}
	}
	if !(h.Min < h.Max) {
		x.Graph().Fail("the range from %v to %v is empty", h.Min, h.Max)
	}
	return kiln.Where(x.LessEqual(h.Min), h.Min, kiln.Where(x.GreaterEqual(h.Max), h.Max, x))
}

// LeakyReLU is a layer with this slope below zero. PyTorch's default is 0.01.
type LeakyReLU float64

// Forward implements [Layer].
func (slope LeakyReLU) Forward(x kiln.Tensor) kiln.Tensor {
	return kiln.Where(x.Greater(0), x, x.Mul(slope))
}

// ELU is a layer that gives alpha * (Exp(x) - 1) below zero, and x elsewhere. Its value is alpha, usually 1.
type ELU float64

// Forward implements [Layer].
func (alpha ELU) Forward(x kiln.Tensor) kiln.Tensor {
	above := x.Greater(0)
	return kiln.Where(above, x, kiln.Where(above, 0, x).Expm1().Mul(alpha))
}

// Softplus is the layer Log(1 + Exp(Beta*x)) / Beta, taken as x where Beta*x is above Threshold.
// A Beta of 0 stands for 1, and a Threshold of 0 for 20.
type Softplus struct{ Beta, Threshold float64 }

// Forward implements [Layer].
func (s Softplus) Forward(x kiln.Tensor) kiln.Tensor {
	if s.Beta == 0 {
		s.Beta = 1
	}
	if s.Threshold == 0 {
		s.Threshold = 20
	}
	z := x.Mul(s.Beta)
	return kiln.Where(z.Greater(s.Threshold), x, tensor(softplus(node(z))).Div(s.Beta))
}

// softplus returns log(1 + exp(x)), with no overflow in it or its gradient.
func softplus(x *ir.Node) *ir.Node {
	above := x.Scalar(0).Lt(x)
	return above.Select(x.Neg(), x).Exp().Unary(ir.OpLog1p).Add(x.Mask(above))
}

// PReLU is a leaky ReLU whose slopes are learnt.
type PReLU struct {
	Weight *kiln.Var // one slope, or one for each channel on axis 1
}

// NewPReLU returns a layer with 1 slope, or one for each channel. They start at 0.25.
func NewPReLU(slopes int) *PReLU {
	return &PReLU{kiln.NewParam(kiln.Float32, kiln.Constant(0.25), slopes)}
}

// Forward implements [Layer].
func (p *PReLU) Forward(x kiln.Tensor) kiln.Tensor {
	slope := required(x, p.Weight)
	if slope.Size() == 1 {
		slope = slope.Reshape()
	} else {
		slope = perChannel(x, slope)
	}
	return kiln.Where(x.Greater(0), x, x.Mul(tensor(slope)))
}

// perChannel shapes a vector so that it broadcasts along axis 1 of x.
func perChannel(x kiln.Tensor, v *ir.Node) *ir.Node {
	if x.Rank() < 2 || v.Rank() != 1 || v.Size() != x.Dim(1) {
		x.Graph().Fail("the input is %v, and axis 1 must have one channel for each element of %v", node(x).Type, v.Type)
	}
	shape := make([]int, x.Rank())
	for i := range shape {
		shape[i] = 1
	}
	shape[1] = v.Size()
	return v.Reshape(shape...)
}

// Softmax is a layer that applies [kiln.Tensor.Softmax] along this axis.
type Softmax int

// Forward implements [Layer].
func (axis Softmax) Forward(x kiln.Tensor) kiln.Tensor { return x.Softmax(int(axis)) }

// LogSoftmax is a layer that applies [kiln.Tensor.LogSoftmax] along this axis.
type LogSoftmax int

// Forward implements [Layer].
func (axis LogSoftmax) Forward(x kiln.Tensor) kiln.Tensor { return x.LogSoftmax(int(axis)) }

var minusInf = math.Inf(-1)
