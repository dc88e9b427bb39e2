package kiln

import "github.com/kiln/kiln/internal/compiler/ir"

// reduce applies f over the given axes, or over all if there are none, and removes them.
func (t Tensor) reduce(axes []int, f func(n *ir.Node, axes ...int) *ir.Node) Tensor {
	if len(axes) == 0 {
		axes = ir.Range(t.Rank())
	}
	return t.derived(f(t.node(), axes...).Squeeze(axes...))
}

func (t Tensor) combine(op ir.Op, axes []int) Tensor {
	return t.reduce(axes, func(n *ir.Node, axes ...int) *ir.Node { return n.Reduce(op, axes...) })
}

// Sum adds up the elements along the given axes, or all of them if none is given. Like every reduction it removes
// those axes; [Tensor.Unsqueeze] puts one back. Integers and bools add up as Int64.
func (t Tensor) Sum(axes ...int) Tensor { return t.combine(ir.OpAdd, axes) }

// Prod multiplies the elements along axes.
func (t Tensor) Prod(axes ...int) Tensor { return t.combine(ir.OpMul, axes) }

// Mean averages the elements along axes.
func (t Tensor) Mean(axes ...int) Tensor { return t.reduce(axes, (*ir.Node).Mean) }

// Variance returns the mean squared distance from the mean along axes. It divides by their length, not one less.
func (t Tensor) Variance(axes ...int) Tensor {
	return t.reduce(axes, func(n *ir.Node, axes ...int) *ir.Node {
		x := n.Wide()
		return x.Sub(x.Mean(axes...)).Square().Mean(axes...).Cast(n.Float().DType)
	})
}

// Max returns the greatest element along axes, or NaN if there is one. Ties share the gradient.
// For bools it says whether any is true.
func (t Tensor) Max(axes ...int) Tensor { return t.combine(ir.OpMax, axes) }

// Min returns the least element along axes, as [Tensor.Max] does. For bools it says whether all are true.
func (t Tensor) Min(axes ...int) Tensor { return t.combine(ir.OpMin, axes) }

// LogSumExp returns Log(Sum(Exp(t))) along axes, without overflow.
func (t Tensor) LogSumExp(axes ...int) Tensor { return t.reduce(axes, (*ir.Node).LogSumExp) }

// ArgMax returns, as Int64, the first position along an axis of the greatest element, or of a NaN.
func (t Tensor) ArgMax(axis int) Tensor {
	return Tensor{t.node().ArgBest(ir.OpMax, axis).Squeeze(axis).Cast(ir.I64)}
}

// ArgMin returns, as Int64, the first position along an axis of the least element, or of a NaN.
func (t Tensor) ArgMin(axis int) Tensor {
	return Tensor{t.node().ArgBest(ir.OpMin, axis).Squeeze(axis).Cast(ir.I64)}
}

// Softmax returns exponentials that add up to 1 along an axis.
func (t Tensor) Softmax(axis int) Tensor { return Tensor{t.node().Softmax(axis, false)} }

// LogSoftmax returns the logarithm of [Tensor.Softmax], accurately.
func (t Tensor) LogSoftmax(axis int) Tensor { return Tensor{t.node().Softmax(axis, true)} }

// CumSum returns the running totals along an axis. Integers and bools add up as Int64.
func (t Tensor) CumSum(axis int) Tensor { return t.derived(t.node().CumSum(axis)) }

// Sort puts the elements along an axis in rising order, and also returns, as Int64, the positions that they had.
// Equal elements keep their order, and NaN comes last.
func (t Tensor) Sort(axis int) (values, positions Tensor) { return t.ordered(axis, t.Dim(axis), false) }

// TopK returns the k greatest elements along an axis, the greatest first, and their positions, as [Tensor.Sort] does.
func (t Tensor) TopK(axis, k int) (values, positions Tensor) {
	if k < 0 || k > t.Dim(axis) {
		t.Graph().Fail("TopK of %v: axis %d does not have %d elements", t.n.Type, axis, k)
	}
	return t.ordered(axis, k, true)
}

func (t Tensor) ordered(axis, count int, descending bool) (values, positions Tensor) {
	order := t.node().ArgSortFirst(axis, count, descending)
	return Tensor{t.n.Gather(axis, order)}, Tensor{order.Cast(ir.I64)}
}
