package ir

// Cast converts the elements, as [Scalar.Convert] does.
func (n *Node) Cast(d DType) *Node {
	if n.DType == d {
		return n
	}
	if !d.Valid() {
		n.b.Fail("%d is not an element type", d)
	}
	return n.b.Add(OpCast, Type{d, n.Shape}, nil, n)
}

// Float returns n if its elements are floats, and otherwise casts them to float32.
func (n *Node) Float() *Node {
	if n.DType.IsFloat() {
		return n
	}
	return n.Cast(F32)
}

// Wide returns n with 16-bit floats cast to float32, for sums and statistics.
func (n *Node) Wide() *Node { return n.Cast(Promote(n.DType, F32)) }

// Unary applies an elementwise op of one input. An op that only floats have casts other elements to float32.
func (n *Node) Unary(op Op) *Node {
	if op.Info().Int == nil {
		n = n.Float()
	} else if n.DType == Bool {
		n.b.Fail("%v of %v: it takes numbers", op, n.Type)
	}
	return n.b.Add(op, n.Type, nil, n)
}

// Binary applies an elementwise op of two inputs, which it promotes and broadcasts.
func (n *Node) Binary(op Op, m *Node) *Node {
	shape, ok := BroadcastShapes(n.Shape, m.Shape)
	if !ok {
		n.b.Fail("%v of %v and %v: the shapes do not broadcast", op, n.Type, m.Type)
	}
	d, info := Promote(n.DType, m.DType), op.Info()
	if info.Int == nil && !d.IsFloat() {
		d = F32
	}
	if d == Bool && !info.Compare && op != OpMax && op != OpMin {
		n.b.Fail("%v of %v and %v: it takes numbers; cast one of them", op, n.Type, m.Type)
	}
	if d.IsHalf() && op.Rounds() && (n.losesDigits() || m.losesDigits()) {
		return n.wideNumber().Binary(op, m.wideNumber()).Cast(d)
	}
	result := Type{d, shape}
	if info.Compare {
		result.DType = Bool
	}
	return n.b.Add(op, result, nil, n.Cast(d).Broadcast(shape), m.Cast(d).Broadcast(shape))
}

// losesDigits reports whether n is a number that its type cannot hold. Arithmetic on 16-bit floats takes such a number
// as a float32, as PyTorch does, so that 1e-8 or 1e5 can scale them.
func (n *Node) losesDigits() bool {
	s, ok := n.Attr.(Scalar)
	return ok && n.DType.IsHalf() && n.DType.Round(s.F) != s.F
}

func (n *Node) wideNumber() *Node {
	if n.losesDigits() {
		return n.b.Const(F32, n.Attr.(Scalar), n.Shape...)
	}
	return n.Wide()
}

// Select takes then where n is true and otherwise where it is false.
func (n *Node) Select(then, otherwise *Node) *Node {
	if n.DType != Bool {
		n.b.Fail("Where: the condition is %v, not bool", n.Type)
	}
	shape, ok := BroadcastShapes(then.Shape, otherwise.Shape)
	if ok {
		shape, ok = BroadcastShapes(shape, n.Shape)
	}
	if !ok {
		n.b.Fail("Where of %v, %v and %v: the shapes do not broadcast", n.Type, then.Type, otherwise.Type)
	}
	d := Promote(then.DType, otherwise.DType)
	return n.b.Add(OpSelect, Type{d, shape}, nil,
		n.Broadcast(shape), then.Cast(d).Broadcast(shape), otherwise.Cast(d).Broadcast(shape))
}

// Mask returns n where keep is true and 0 elsewhere.
func (n *Node) Mask(keep *Node) *Node { return keep.Select(n, n.Scalar(0)) }

// Neg returns -n.
func (n *Node) Neg() *Node { return n.Unary(OpNeg) }

// Abs returns |n|.
func (n *Node) Abs() *Node { return n.Unary(OpAbs) }

// Exp returns e to the n.
func (n *Node) Exp() *Node { return n.Unary(OpExp) }

// Log returns the natural logarithm.
func (n *Node) Log() *Node { return n.Unary(OpLog) }

// Add returns n + m.
func (n *Node) Add(m *Node) *Node { return n.Binary(OpAdd, m) }

// Sub returns n - m.
func (n *Node) Sub(m *Node) *Node { return n.Binary(OpSub, m) }

// Mul returns n * m.
func (n *Node) Mul(m *Node) *Node { return n.Binary(OpMul, m) }

// Div returns n / m.
func (n *Node) Div(m *Node) *Node { return n.Binary(OpDiv, m) }

// Eq returns n == m.
func (n *Node) Eq(m *Node) *Node { return n.Binary(OpEq, m) }

// Lt returns n < m.
func (n *Node) Lt(m *Node) *Node { return n.Binary(OpLt, m) }

// Le returns n <= m.
func (n *Node) Le(m *Node) *Node { return n.Binary(OpLe, m) }

// And returns the conjunction of two Bool tensors.
func (n *Node) And(m *Node) *Node { return n.Binary(OpMin, m) }

// Or returns the disjunction of two Bool tensors.
func (n *Node) Or(m *Node) *Node { return n.Binary(OpMax, m) }

// Not returns n == 0.
func (n *Node) Not() *Node { return n.Eq(n.Scalar(0)) }

// IsNaN returns n != n.
func (n *Node) IsNaN() *Node { return n.Binary(OpNe, n) }

// Scale returns n * x.
func (n *Node) Scale(x float64) *Node { return n.Mul(n.Scalar(x)) }

// Shift returns n + x.
func (n *Node) Shift(x float64) *Node { return n.Add(n.Scalar(x)) }

// Square returns n * n.
func (n *Node) Square() *Node { return n.Mul(n) }

// Sign returns -1, 0 or 1.
func (n *Node) Sign() *Node {
	zero := n.Scalar(0)
	return zero.Lt(n).Cast(n.DType).Sub(n.Lt(zero).Cast(n.DType))
}
