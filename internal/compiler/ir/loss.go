package ir

// ProductLoss is the cross-entropy of the scores that a bfloat16 product gives, with its gradient. Only the compiler
// makes one.
//
// Its inputs are the rows [M, K], their labels [M, 1], a floor [M, 1] that is at most each row's greatest score, the
// weights [K, N] and, optionally, a bias [N]. Its results are the losses [M, 1], and the scores' gradient as errors
// [M, N] that are still to be multiplied by a factor [M, 1]. How a gradient is split between the two is left to the
// back end, which can so write the errors before it knows a row's sum. A row whose label is no class has only zeros.
type ProductLoss struct {
	Classes int // any further columns are padding, and their errors are 0
}

// Of applies the composite.
func (p ProductLoss) Of(in ...*Node) (losses, errors, factors *Node) {
	column := Type{F32, in[1].Shape}
	out := Apply(p, []Type{column, {in[0].DType, in[0].Shape.With(1, in[3].Dim(1))}, column}, in...)
	return out[0], out[1], out[2]
}

// Name implements [Composite].
func (ProductLoss) Name() string { return "MatMul + CrossEntropy" }

// Expand implements [Composite].
func (p ProductLoss) Expand(in []*Node) []*Node {
	x, labels := in[0].MatMul(in[3]).Wide(), in[1]
	if len(in) > 4 {
		x = x.Add(in[4])
	}
	x = x.Slice(1, 0, p.Classes, 1)
	x = x.Sub(x.Reduce(OpMax, 1))
	e, hot := x.Exp(), x.Iota(1).Eq(labels)
	sum := e.Sum(1)
	counted := labels.Scalar(0).Le(labels).And(labels.Lt(labels.Scalar(float64(p.Classes))))
	return []*Node{
		sum.Log().Sub(x.Mask(hot).Sum(1)).Mask(counted),
		e.Sub(sum.Mask(hot)).Mask(counted).Cast(in[0].DType).Pad(1, 0, in[3].Dim(1)-p.Classes, 0),
		sum.Scalar(1).Div(sum).Mask(counted),
	}
}
