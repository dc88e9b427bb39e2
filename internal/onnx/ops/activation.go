package ops

import (
	"github.com/kiln/kiln/internal/compiler/ir"
)

var activationOps = map[string]op{
	"Tanh": unary(ir.OpTanh), "Sigmoid": unary(ir.OpSigmoid), "Softplus": formula(softplus),

	"Swish":     swish(1),
	"Relu":      plain(relu),
	"Softsign":  formula(func(x *ir.Node) *ir.Node { return x.Div(x.Abs().Shift(1)) }),
	"Mish":      formula(func(x *ir.Node) *ir.Node { return x.Mul(softplus(x).Unary(ir.OpTanh)) }),
	"HardSwish": formula(func(x *ir.Node) *ir.Node { return x.Mul(clamp(x.Scale(1.0/6).Shift(0.5), 0, 1)) }),
	"HardSigmoid": one("x", "alpha:f beta:f", func(c *call) *ir.Node {
		return clamp(c.in[0].Scale(c.float("alpha", 0.2)).Shift(c.float("beta", 0.5)), 0, 1)
	}),
	"Gelu": one("x", "approximate=none|tanh", func(c *call) *ir.Node {
		if c.text("approximate", "none") == "tanh" {
			return c.in[0].Activate(ir.GELUTanh)
		}
		return c.in[0].Activate(ir.GELU)
	}),
	"LeakyRelu": one("x", "alpha:f", func(c *call) *ir.Node {
		return below(c.in[0], c.in[0].Scale(c.float("alpha", 0.01)))
	}),
	"PRelu": one("x slope", "", func(c *call) *ir.Node {
		x, slope := c.in[0], c.in[1]
		if c.Opset < 7 && slope.Rank() == 1 && x.Rank() > 1 {
			slope = along(slope, x, 1)
		}
		return below(x, x.Mul(slope))
	}),
	"Elu": one("x", "alpha:f", func(c *call) *ir.Node { return elu(c.in[0], c.float("alpha", 1), 1) }),
	"Celu": one("x", "alpha:f", func(c *call) *ir.Node {
		return elu(c.in[0], c.float("alpha", 1), 1/c.float("alpha", 1))
	}),
	"Selu": one("x", "alpha:f gamma:f", func(c *call) *ir.Node {
		return elu(c.in[0], c.float("alpha", 1.6732632423543772), 1).Scale(c.float("gamma", 1.0507009873554805))
	}),
	"ThresholdedRelu": one("x", "alpha:f", func(c *call) *ir.Node {
		return c.in[0].Mask(c.in[0].Scalar(c.float("alpha", 1)).Lt(c.in[0]))
	}),
	"Shrink": one("x", "bias:f lambd:f", func(c *call) *ir.Node {
		x, bias := c.in[0], c.float("bias", 0)
		size := floats(x).Abs()
		return x.Sub(scaled(x.Sign(), bias)).Mask(size.Scalar(c.float("lambd", 0.5)).Lt(size)).Cast(x.DType)
	}),

	"Softmax":    rowwise(func(x *ir.Node, axis int) *ir.Node { return x.Softmax(axis, false) }),
	"LogSoftmax": rowwise(func(x *ir.Node, axis int) *ir.Node { return x.Softmax(axis, true) }),
	"Hardmax": rowwise(func(x *ir.Node, axis int) *ir.Node {
		return x.Iota(axis).Eq(x.ArgBest(ir.OpMax, axis).Reshape(x.Shape.With(axis, 1)...)).Cast(x.DType)
	}),

	"Dropout": {"x ratio? training_mode?#", "ratio:f seed:i is_test=1", 2, func(c *call) []*ir.Node {
		x := c.in[0]
		if c.optional(2) == nil || c.knownInts(c.in[2])[0] == 0 {
			if c.Opset < 10 {
				return []*ir.Node{x, x.Like(1)}
			}
			return []*ir.Node{x, c.b.Full(ir.Bool, 1, x.Shape...)}
		}
		ratio := c.or(1, 0.5)
		keep := ratio.Le(node(c.g.Uniform(x.Shape...)))
		return []*ir.Node{x.Div(ratio.Neg().Shift(1)).Cast(x.DType).Mask(keep), keep}
	}},
}

func swish(alpha float64) op {
	return one("x", "alpha:f", func(c *call) *ir.Node {
		x := c.in[0].Wide()
		return x.Mul(x.Scale(c.float("alpha", alpha)).Unary(ir.OpSigmoid)).Cast(c.in[0].DType)
	})
}

func relu(x *ir.Node) *ir.Node {
	if x.DType.IsFloat() {
		return x.Activate(ir.ReLU)
	}
	return x.Binary(ir.OpMax, x.Scalar(0))
}

// below is x where that is positive, and otherwise y.
func below(x, y *ir.Node) *ir.Node { return x.Scalar(0).Lt(x).Select(x, y) }

func softplus(x *ir.Node) *ir.Node {
	return x.Binary(ir.OpMax, x.Scalar(0)).Add(log1p(x.Abs().Neg().Exp()))
}

func elu(x *ir.Node, alpha, rate float64) *ir.Node {
	return below(x, expm1(x.Binary(ir.OpMin, x.Scalar(0)).Scale(rate)).Scale(alpha))
}

// along lays a vector along one axis of x.
func along(v, x *ir.Node, axis int) *ir.Node {
	return v.Reshape(ones(x.Rank()).With(axis, v.Size())...)
}

func (c *call) rowAxis() int {
	if c.Opset >= 13 {
		return c.int("axis", -1)
	}
	return c.int("axis", 1)
}

// rowwise is an op along one axis. Before opset 13, that axis and all after it count as one.
func rowwise(f func(x *ir.Node, axis int) *ir.Node) op {
	return one("x", "axis:i", func(c *call) *ir.Node {
		x := c.in[0]
		axis := x.Axis(c.rowAxis())
		if c.Opset >= 13 {
			return f(x, axis)
		}
		return f(x.Reshape(append(x.Shape[:axis:axis], x.Shape[axis:].Size())...), axis).Reshape(x.Shape...)
	})
}
