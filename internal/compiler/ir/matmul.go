package ir

import "slices"

// MatMul multiplies [..., M, K] by [..., K, N], with the same leading axes on both.
type MatMul struct {
	// Wide keeps the result in float32 under the bf16 precision. It marks the gradient of a weight.
	Wide bool
	// More, Bias and Accumulate say which operands follow the two matrices. Only the compiler sets them.
	More             int
	Bias, Accumulate bool
}

// Product names the operands of a MatMul, which is Alpha*A·B + Beta*C + Bias. Bias is a row, and Alpha and Beta are
// scalars. Those that it lacks are zero values.
type Product[T any] struct {
	A, B T
	// More has further pairs of matrices, whose products are added to A·B.
	More                 []T
	Bias, C, Alpha, Beta T
}

// Matrices returns all the pairs that are multiplied.
func (p Product[T]) Matrices() []T { return append([]T{p.A, p.B}, p.More...) }

// ProductOf names a product's operands, given in the order of its node's inputs.
func ProductOf[T any](m MatMul, in []T) Product[T] {
	p := Product[T]{A: in[0], B: in[1], More: in[2 : 2+m.More]}
	if m.Bias {
		p.Bias = in[2+m.More]
	}
	if rest := in[max(len(in)-3, 0):]; m.Accumulate {
		p.C, p.Alpha, p.Beta = rest[0], rest[1], rest[2]
	}
	return p
}

// AddProduct makes the node of a product with all its operands.
func (b *Builder) AddProduct(t Type, m MatMul, p Product[*Node]) *Node {
	m.More, m.Bias, m.Accumulate = len(p.More), p.Bias != nil, p.C != nil
	in := append(p.Matrices(), p.Bias, p.C, p.Alpha, p.Beta)
	return b.Add(OpMatMul, t, m, slices.DeleteFunc(in, func(n *Node) bool { return n == nil })...)
}

// Name implements [Composite].
func (MatMul) Name() string { return "MatMul" }

// Expand implements [Composite], for a product that a back end's libraries decline.
func (m MatMul) Expand(in []*Node) []*Node {
	p := ProductOf(m, in)
	y := p.A.Wide().Unsqueeze(-1).Mul(p.B.Wide().Unsqueeze(-3)).Sum(-2).Squeeze(-2)
	if m.More > 0 { // each of which the libraries may take alone
		y = p.A.MatMul(p.B).Wide()
		for term := range slices.Chunk(p.More, 2) {
			y = y.Add(term[0].MatMul(term[1]))
		}
	}
	if m.Accumulate {
		y = y.Mul(p.Alpha).Add(p.C.Mul(p.Beta))
	}
	if m.Bias {
		y = y.Add(p.Bias)
	}
	return []*Node{y}
}

// IsPlainProduct reports whether n is a product of two matrices and no more.
func (n *Node) IsPlainProduct() bool {
	m, ok := n.Attr.(MatMul)
	return ok && m.More == 0 && !m.Bias && !m.Accumulate
}

// MatMul multiplies matrices as NumPy's matmul does: leading axes broadcast, and a vector stands for one row on
// the left or one column on the right.
func (n *Node) MatMul(m *Node) *Node {
	if n.Rank() == 0 || m.Rank() == 0 {
		n.b.Fail("MatMul of %v and %v: a scalar is not a matrix", n.Type, m.Type)
	}
	if cols, rows := n.Dim(-1), m.Shape[max(m.Rank()-2, 0)]; cols != rows {
		n.b.Fail("MatMul of %v and %v: left has %d columns but right has %d rows", n.Type, m.Type, cols, rows)
	}
	switch {
	case m.Rank() == 1:
		return n.MatMul(m.Unsqueeze(1)).Squeeze(-1)
	case n.Rank() == 1:
		return n.Unsqueeze(0).MatMul(m).Squeeze(-2)
	case n.Rank() > 2 && m.Rank() == 2:
		flat := n.Reshape(n.Shape[:n.Rank()-1].Size(), n.Dim(-1))
		return flat.MatMul(m).Reshape(n.Shape.With(n.Rank()-1, m.Dim(1))...)
	}
	batch, ok := BroadcastShapes(n.Shape[:n.Rank()-2], m.Shape[:m.Rank()-2])
	if !ok {
		n.b.Fail("MatMul of %v and %v: the leading axes do not broadcast", n.Type, m.Type)
	}
	d := Promote(n.DType, m.DType)
	stretch := func(x *Node) *Node { return x.Cast(d).Broadcast(slices.Concat(batch, x.Shape[x.Rank()-2:])) }
	if !d.IsFloat() {
		return stretch(n).Unsqueeze(-1).Mul(stretch(m).Unsqueeze(-3)).Sum(-2).Squeeze(-2).Cast(d)
	}
	return stretch(n).Product(stretch(m), MatMul{})
}

// IsTranspose reports whether a matrix is a view that swaps the axes of the whole of another.
func (n *Node) IsTranspose() bool {
	v, ok := n.Attr.(View)
	return ok && n.In[0].Rank() == 2 && n.In[0].Size() == n.Size() && v.Walks[0] == Walk{Axis: 1, Step: 1} &&
		v.Walks[1] == Walk{Axis: 0, Step: 1}
}

// Product makes the node for operands that already fit.
func (n *Node) Product(m *Node, attr MatMul) *Node {
	return n.b.Add(OpMatMul, Type{n.DType, n.Shape.With(n.Rank()-1, m.Dim(-1))}, attr, n, m)
}

// Products multiplies rows [M, K] by the transposes of several weights [N, K], and puts the results side by side.
// Only the compiler makes one.
type Products struct{}

// Of applies the composite.
func (p Products) Of(rows *Node, weights ...*Node) *Node {
	width := 0
	for _, w := range weights {
		width += w.Dim(0)
	}
	return Apply(p, []Type{{rows.DType, rows.Shape.With(1, width)}}, append([]*Node{rows}, weights...)...)[0]
}

// Name implements [Composite].
func (Products) Name() string { return "MatMul" }

// Expand implements [Composite].
func (Products) Expand(in []*Node) []*Node {
	var parts []*Node
	for _, w := range in[1:] {
		parts = append(parts, in[0].MatMul(w.T()))
	}
	return []*Node{Concat(1, parts...)}
}
