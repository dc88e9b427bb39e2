package kiln

import "github.com/kiln/kiln/internal/compiler/ir"

func (t Tensor) unary(op ir.Op) Tensor { return Tensor{t.node().Unary(op)} }

func (t Tensor) binary(op ir.Op, u Operand) Tensor { return Tensor{t.node().Binary(op, t.operand(u))} }

// Add returns t + u.
func (t Tensor) Add(u Operand) Tensor { return t.binary(ir.OpAdd, u) }

// Sub returns t - u.
func (t Tensor) Sub(u Operand) Tensor { return t.binary(ir.OpSub, u) }

// Mul returns t * u, element by element.
func (t Tensor) Mul(u Operand) Tensor { return t.binary(ir.OpMul, u) }

// Div returns t / u. Integers divide as in Go, except that a divisor of 0 gives 0.
func (t Tensor) Div(u Operand) Tensor { return t.binary(ir.OpDiv, u) }

// Rem returns the remainder of t / u, which has the sign of t.
func (t Tensor) Rem(u Operand) Tensor { return t.binary(ir.OpRem, u) }

// Pow returns t to the power u, as a float.
func (t Tensor) Pow(u Operand) Tensor { return t.binary(ir.OpPow, u) }

// Maximum returns the greater of t and u, or NaN if either is. A tie shares the gradient.
func (t Tensor) Maximum(u Operand) Tensor { return t.binary(ir.OpMax, u) }

// Minimum returns the lesser of t and u, or NaN if either is. A tie shares the gradient.
func (t Tensor) Minimum(u Operand) Tensor { return t.binary(ir.OpMin, u) }

// Clamp limits t to the range from lo to hi. The gradient passes where t is inside it or on its edge.
func (t Tensor) Clamp(lo, hi Operand) Tensor {
	least, most := t.operand(lo), t.operand(hi)
	raised := t.n.Lt(least).Select(least, t.n)
	return Tensor{most.Lt(raised).Select(most, raised)}
}

// Neg returns -t.
func (t Tensor) Neg() Tensor { return t.unary(ir.OpNeg) }

// Abs returns the absolute value.
func (t Tensor) Abs() Tensor { return t.unary(ir.OpAbs) }

// Sign returns -1, 0 or 1.
func (t Tensor) Sign() Tensor { return Tensor{t.node().Sign()} }

// Square returns t * t.
func (t Tensor) Square() Tensor { return Tensor{t.node().Square()} }

// Reciprocal returns 1 / t, as a float.
func (t Tensor) Reciprocal() Tensor { return Tensor{t.operand(1.0).Div(t.n)} }

// Sqrt returns the square root.
func (t Tensor) Sqrt() Tensor { return t.unary(ir.OpSqrt) }

// Rsqrt returns the reciprocal of the square root.
func (t Tensor) Rsqrt() Tensor { return t.unary(ir.OpRsqrt) }

// Exp returns e to the power t.
func (t Tensor) Exp() Tensor { return t.unary(ir.OpExp) }

// Expm1 returns Exp(t) - 1, accurately near 0.
func (t Tensor) Expm1() Tensor { return t.unary(ir.OpExpm1) }

// Log returns the natural logarithm.
func (t Tensor) Log() Tensor { return t.unary(ir.OpLog) }

// Log1p returns Log(1 + t), accurately near 0.
func (t Tensor) Log1p() Tensor { return t.unary(ir.OpLog1p) }

// Tanh returns the hyperbolic tangent.
func (t Tensor) Tanh() Tensor { return t.unary(ir.OpTanh) }

// Sigmoid returns 1 / (1 + Exp(-t)).
func (t Tensor) Sigmoid() Tensor { return t.unary(ir.OpSigmoid) }

// Erf returns the error function.
func (t Tensor) Erf() Tensor { return t.unary(ir.OpErf) }

// Sin returns the sine of an angle in radians.
func (t Tensor) Sin() Tensor { return t.unary(ir.OpSin) }

// Cos returns the cosine of an angle in radians.
func (t Tensor) Cos() Tensor { return t.unary(ir.OpCos) }

func (t Tensor) rounded(op ir.Op) Tensor {
	if !t.DType().IsFloat() {
		return t
	}
	return t.unary(op)
}

// Floor rounds down.
func (t Tensor) Floor() Tensor { return t.rounded(ir.OpFloor) }

// Ceil rounds up.
func (t Tensor) Ceil() Tensor { return t.rounded(ir.OpCeil) }

// Round rounds to the nearest whole number, and a half to the even one.
func (t Tensor) Round() Tensor { return t.rounded(ir.OpRound) }

// Equal returns t == u.
func (t Tensor) Equal(u Operand) Tensor { return t.binary(ir.OpEq, u) }

// NotEqual returns t != u.
func (t Tensor) NotEqual(u Operand) Tensor { return t.binary(ir.OpNe, u) }

// Less returns t < u.
func (t Tensor) Less(u Operand) Tensor { return t.binary(ir.OpLt, u) }

// LessEqual returns t <= u.
func (t Tensor) LessEqual(u Operand) Tensor { return t.binary(ir.OpLe, u) }

// Greater returns t > u.
func (t Tensor) Greater(u Operand) Tensor { return Tensor{t.operand(u).Lt(t.n)} }

// GreaterEqual returns t >= u.
func (t Tensor) GreaterEqual(u Operand) Tensor { return Tensor{t.operand(u).Le(t.n)} }

// IsNaN returns where t is not a number.
func (t Tensor) IsNaN() Tensor { return Tensor{t.node().IsNaN()} }

// And returns where both t and u are true, or not zero.
func (t Tensor) And(u Operand) Tensor {
	return Tensor{t.node().Cast(ir.Bool).And(t.operand(u).Cast(ir.Bool))}
}

// Or returns where t or u is true, or not zero.
func (t Tensor) Or(u Operand) Tensor {
	return Tensor{t.node().Cast(ir.Bool).Or(t.operand(u).Cast(ir.Bool))}
}

// Not returns where t is false, or zero.
func (t Tensor) Not() Tensor { return Tensor{t.node().Not()} }

// Where takes then where a Bool tensor is true, and otherwise where it is false.
func Where(condition Tensor, then, otherwise Operand) Tensor {
	like := condition
	for _, x := range []Operand{otherwise, then} {
		switch x.(type) {
		case Tensor, *Var:
			like = Tensor{condition.operand(x)}
		}
	}
	return Tensor{condition.node().Select(like.operand(then), like.operand(otherwise))}
}
