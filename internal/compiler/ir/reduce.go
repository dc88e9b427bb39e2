package ir

// Reduce combines the elements along some axes, which the result keeps with length 1.
type Reduce struct {
	Op   Op // OpAdd, OpMul, OpMax or OpMin
	Axes []int
}

// Reduce combines elements along axes. Sums and products of narrow integers are int64.
func (n *Node) Reduce(op Op, axes ...int) *Node {
	if (op == OpAdd || op == OpMul) && !n.DType.IsFloat() {
		n = n.Cast(I64)
	}
	shape, long := n.Shape, []int(nil)
	for _, axis := range n.Axes(axes) {
		if shape[axis] != 1 {
			shape, long = shape.With(axis, 1), append(long, axis)
		}
	}
	if long == nil {
		return n
	}
	return n.b.Add(OpReduce, Type{n.DType, shape}, Reduce{op, long}, n)
}

// Sum adds up the elements along axes.
func (n *Node) Sum(axes ...int) *Node { return n.Reduce(OpAdd, axes...) }

// Mean averages the elements along axes.
func (n *Node) Mean(axes ...int) *Node {
	count := 1
	for _, axis := range axes {
		count *= n.Dim(axis)
	}
	return n.Wide().Sum(axes...).Scale(1 / float64(count)).Cast(n.Float().DType)
}

// All combines every element into a scalar.
func (n *Node) All(op Op) *Node { return n.Reduce(op, Range(n.Rank())...).Reshape() }

// ArgBest returns the first position along an axis of the greatest (OpMax) or least (OpMin) element, or of a NaN.
func (n *Node) ArgBest(op Op, axis int) *Node {
	if n.Dim(axis) == 0 {
		n.b.Fail("axis %d of %v is empty", axis, n.Type)
	}
	best, at := n.Eq(n.Reduce(op, axis)), n.Iota(axis)
	if n.DType.IsFloat() {
		best = best.Or(n.IsNaN())
	}
	return best.Select(at, at.Scalar(float64(n.Dim(axis)-1))).Reduce(OpMin, axis)
}
