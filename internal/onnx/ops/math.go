package ops

import (
	"math"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// castAttrs matter only for 8-bit floats.
const castAttrs = "saturate:i round_mode:s"

var mathOps = map[string]op{
	"Abs": unary(ir.OpAbs), "Neg": unary(ir.OpNeg), "Exp": unary(ir.OpExp), "Log": unary(ir.OpLog),
	"Sqrt": unary(ir.OpSqrt), "Erf": unary(ir.OpErf), "Sin": unary(ir.OpSin), "Cos": unary(ir.OpCos),
	"Floor": unary(ir.OpFloor), "Ceil": unary(ir.OpCeil), "Round": unary(ir.OpRound),
	"Sign": plain(sign), "Not": plain((*ir.Node).Not), "IsNaN": plain((*ir.Node).IsNaN),

	"Reciprocal": plain(func(x *ir.Node) *ir.Node { return x.Scalar(1).Div(x) }),
	"Tan":        formula(func(x *ir.Node) *ir.Node { return x.Unary(ir.OpSin).Div(x.Unary(ir.OpCos)) }),
	"Sinh":       formula(sinh),
	"Cosh":       formula(func(x *ir.Node) *ir.Node { return halfExp(x).Add(halfExp(x.Neg())) }),
	"Asin":       formula(func(x *ir.Node) *ir.Node { return angle(x, sqrt(x.Neg().Shift(1).Mul(x.Shift(1)))) }),
	"Acos": formula(func(x *ir.Node) *ir.Node {
		return angle(sqrt(x.Neg().Shift(1)), sqrt(x.Shift(1))).Scale(2)
	}),
	"Atan":  formula(func(x *ir.Node) *ir.Node { return angle(clamp(x, -1e18, 1e18), x.Scalar(1)) }),
	"Atanh": formula(func(x *ir.Node) *ir.Node { return log1p(x).Sub(log1p(x.Neg())).Scale(0.5) }),
	"Acosh": formula(acosh),
	"Asinh": formula(asinh),
	"IsInf": one("x", "detect_negative:i detect_positive:i", func(c *call) *ir.Node {
		x := c.in[0]
		is := func(name string, sign int) *ir.Node {
			return x.Eq(x.Scalar(math.Inf(sign))).And(c.b.Full(ir.Bool, float64(c.int(name, 1))))
		}
		return is("detect_negative", -1).Or(is("detect_positive", 1))
	}),

	"Add": binary(add), "And": binary((*ir.Node).And), "Or": binary((*ir.Node).Or),
	"Sub": binary((*ir.Node).Sub), "Mul": binary((*ir.Node).Mul), "Div": binary((*ir.Node).Div),
	"Equal": binary((*ir.Node).Eq), "Less": binary((*ir.Node).Lt), "LessOrEqual": binary((*ir.Node).Le),

	"Greater":        binary(func(a, b *ir.Node) *ir.Node { return b.Lt(a) }),
	"GreaterOrEqual": binary(func(a, b *ir.Node) *ir.Node { return b.Le(a) }),
	"Xor":            binary(func(a, b *ir.Node) *ir.Node { return a.Binary(ir.OpNe, b) }),
	"Pow":            binary(power),
	"Mod": one("a b", "fmod:i", func(c *call) *ir.Node {
		b := c.in[1]
		rest, zero := c.in[0].Binary(ir.OpRem, b), b.Scalar(0)
		if c.flag("fmod") {
			return rest
		}
		return rest.Lt(zero).Eq(b.Lt(zero)).Or(rest.Eq(zero)).Select(rest, rest.Add(b))
	}),

	"Max": variadic(ir.OpMax), "Min": variadic(ir.OpMin),

	"Sum":   one("x*", "", func(c *call) *ir.Node { return c.total(1) }),
	"Mean":  one("x*", "", func(c *call) *ir.Node { return c.total(1 / float64(len(c.in))) }),
	"Where": one("cond a b", "", func(c *call) *ir.Node { return c.in[0].Select(c.in[1], c.in[2]) }),
	"Cast": one("x", "!to:d "+castAttrs, func(c *call) *ir.Node {
		c.support(!c.unsigned[c.node] || !c.in[0].DType.IsFloat(), "a cast of floats to uint32 or uint64")
		return cast(c.in[0], c.dtype("to", 0))
	}),
	"CastLike": one("x like^", castAttrs, func(c *call) *ir.Node { return cast(c.in[0], c.in[1].DType) }),
	"Clip": one("x min? max?", "min:f max:f", func(c *call) *ir.Node {
		x := c.in[0]
		if c.optional(1) != nil || c.has("min") {
			x = x.Binary(ir.OpMax, c.or(1, c.float("min", 0)))
		}
		if c.optional(2) != nil || c.has("max") {
			x = x.Binary(ir.OpMin, c.or(2, c.float("max", 0)))
		}
		return x
	}),
}

// cast rounds a float that becomes an integer of 4 bits, and keeps its low bits.
func cast(x *ir.Node, d ir.DType) *ir.Node {
	if x.DType.IsFloat() && (d == ir.I4 || d == ir.U4) {
		return asCodes(x.Unary(ir.OpRound), d)
	}
	return x.Cast(d)
}

func plain(f func(x *ir.Node) *ir.Node) op {
	return one("x", "", func(c *call) *ir.Node { return f(c.in[0]) })
}

// formula is an op of several steps, which are computed in at least float32.
func formula(f func(x *ir.Node) *ir.Node) op {
	return plain(func(x *ir.Node) *ir.Node { return f(x.Wide()).Cast(x.DType) })
}

func unary(o ir.Op) op { return plain(func(x *ir.Node) *ir.Node { return x.Unary(o).Cast(x.DType) }) }

// binary is an op that broadcasts. Before opset 7, an axis says where the second input's axes begin.
func binary(f func(a, b *ir.Node) *ir.Node) op {
	return one("a b", "axis:i broadcast:i", func(c *call) *ir.Node {
		a, b := c.in[0], c.in[1]
		if c.has("axis") && c.flag("broadcast") {
			b = b.Reshape(slices.Concat(b.Shape, ones(a.Rank()-a.Axis(c.int("axis", 0))-b.Rank()))...)
		}
		return f(a, b)
	})
}

// add puts a bias second, where the compiler looks for one.
func add(a, b *ir.Node) *ir.Node {
	if a.Op == ir.OpVar && a.Rank() == 1 {
		return b.Add(a)
	}
	return a.Add(b)
}

func variadic(o ir.Op) op { return one("x*", "", func(c *call) *ir.Node { return combine(o, c.in) }) }

func combine(o ir.Op, all []*ir.Node) *ir.Node {
	y := all[0]
	for _, x := range all[1:] {
		y = y.Binary(o, x)
	}
	return y
}

// total adds the inputs and scales their sum, so that 16-bit floats do not overflow on the way.
func (c *call) total(factor float64) *ir.Node {
	first := c.in[0]
	if first.DType.IsFloat() {
		first = first.Wide()
	}
	return scaled(combine(ir.OpAdd, append([]*ir.Node{first}, c.in[1:]...)), factor).Cast(c.in[0].DType)
}

// floats returns x in a float type that has the digits to compute with it.
func floats(x *ir.Node) *ir.Node {
	if x.DType.IsFloat() {
		return x.Wide()
	}
	return x.Cast(ir.F64)
}

func sign(x *ir.Node) *ir.Node { return x.IsNaN().Select(x, x.Sign()) }

func ones(n int) ir.Shape { return slices.Repeat(ir.Shape{1}, max(n, 0)) }

func sqrt(x *ir.Node) *ir.Node  { return x.Unary(ir.OpSqrt) }
func expm1(x *ir.Node) *ir.Node { return x.Unary(ir.OpExpm1) }
func log1p(x *ir.Node) *ir.Node { return x.Unary(ir.OpLog1p) }

func clamp(x *ir.Node, lo, hi float64) *ir.Node {
	return x.Binary(ir.OpMax, x.Scalar(lo)).Binary(ir.OpMin, x.Scalar(hi))
}

func power(a, b *ir.Node) *ir.Node {
	switch {
	case b.Rank() == 0 && b.IsConst(2):
		return a.Square()
	case b.Rank() == 0 && b.IsConst(3):
		return a.Square().Mul(a)
	case a.DType.IsFloat() && b.DType.IsFloat():
		return a.Binary(ir.OpPow, b).Cast(a.DType)
	case a.DType.IsFloat(): // a narrower float might round an odd exponent to an even one
		return a.Cast(ir.F64).Binary(ir.OpPow, b).Cast(a.DType)
	case b.DType.IsInt():
		return integerPower(a, b)
	}
	y := a.Cast(ir.F64).Binary(ir.OpPow, b)
	whole := y.Unary(ir.OpRound) // a power that should be whole may fall just short
	y = y.Sub(whole).Abs().Le(whole.Abs().Scale(1e-14)).Select(whole, y).Cast(a.DType)
	return b.Eq(b.Unary(ir.OpRound)).Select(integerPower(a, b.Cast(ir.I64)), y)
}

// integerPower squares repeatedly, which is exact wherever the result fits.
func integerPower(a, b *ir.Node) *ir.Node {
	const bits = 6 // only 0, 1 and -1 have higher powers that fit, and those depend on the lowest bit alone
	b = b.Cast(ir.I64)
	two := b.Scalar(2)
	rest := b.Abs().Binary(ir.OpMin, b.Binary(ir.OpRem, two).Abs().Shift(1<<bits-2))
	y := a.Scalar(1)
	a = b.Lt(b.Scalar(0)).Select(y.Div(a), a)
	for range bits {
		y = rest.Binary(ir.OpRem, two).Not().Select(y, y.Mul(a))
		a, rest = a.Square(), rest.Div(two)
	}
	return y
}

// angle is atan2(y, x) for x >= 0. The first guess is within 0.08, and each step cubes the error.
func angle(y, x *ir.Node) *ir.Node {
	a := y.Div(y.Abs().Add(x)).Scale(math.Pi / 2)
	for range 3 {
		sin, cos := a.Unary(ir.OpSin), a.Unary(ir.OpCos)
		a = a.Add(y.Mul(cos).Sub(x.Mul(sin)).Div(x.Mul(cos).Add(y.Mul(sin))))
	}
	return a
}

// halfExp is exp(x)/2, which is finite a little further than exp(x) is.
func halfExp(x *ir.Node) *ir.Node {
	root := x.Scale(0.5).Exp()
	return root.Scale(0.5).Mul(root)
}

// sinh is 2 sinh(x/2) cosh(x/2), of which neither factor overflows before the result does.
func sinh(x *ir.Node) *ir.Node {
	up, down := expm1(x.Scale(0.5)), expm1(x.Scale(-0.5))
	return up.Sub(down).Scale(0.5).Mul(up.Add(down).Shift(2))
}

// logarithmic computes a function that is log(2x) for large x, where near, its formula, would overflow.
func logarithmic(x *ir.Node, near func(x *ir.Node) *ir.Node) *ir.Node {
	large := x.Scalar(1e9) // past which the square hides a 1
	return near(x.Binary(ir.OpMin, large)).Add(x.Binary(ir.OpMax, large).Div(large).Log())
}

func asinh(x *ir.Node) *ir.Node {
	sign := x.Lt(x.Scalar(0)).Select(x.Scalar(-1), x.Scalar(1))
	return logarithmic(x.Mul(sign), func(x *ir.Node) *ir.Node {
		return log1p(x.Add(x.Square().Div(sqrt(x.Square().Shift(1)).Shift(1))))
	}).Mul(sign)
}

func acosh(x *ir.Node) *ir.Node {
	return logarithmic(x, func(x *ir.Node) *ir.Node {
		return log1p(x.Shift(-1).Add(sqrt(x.Shift(-1)).Mul(sqrt(x.Shift(1)))))
	})
}
