package ir

import "slices"

// Norm shifts and scales x to mean 0 and variance 1 along some axes, then applies a weight and a bias, which have
// x's rank and broadcast. Its other results are the mean and the variance, in at least float32.
type Norm struct {
	Axes    []int
	Epsilon float64
	// RMS takes the mean as 0.
	RMS bool
	// OnePass finds the mean and the variance together, for when x is too large to stay near the processor.
	OnePass bool
}

// Of applies the composite.
func (m Norm) Of(x, weight, bias *Node) (y, mean, variance *Node) {
	statistic := Type{Promote(x.DType, F32), x.Shape}
	for _, axis := range m.Axes {
		statistic.Shape = statistic.Shape.With(axis, 1)
	}
	out := Apply(m, []Type{x.Type, statistic, statistic}, x, weight.Cast(statistic.DType), bias.Cast(statistic.DType))
	return out[0], out[1], out[2]
}

// Name implements [Composite].
func (Norm) Name() string { return "Norm" }

func (m Norm) inverse(variance *Node) *Node { return variance.Shift(m.Epsilon).Unary(OpRsqrt) }

// uniform reports whether a parameter is the same all along the axes.
func (m Norm) uniform(parameter *Node) bool {
	return !slices.ContainsFunc(m.Axes, func(axis int) bool { return parameter.Shape[axis] != 1 })
}

// Expand implements [Composite].
func (m Norm) Expand(in []*Node) []*Node {
	x, weight, bias := in[0].Wide(), in[1], in[2]
	var mean, variance *Node
	switch {
	case m.RMS:
		variance = x.Square().Mean(m.Axes...)
		mean = variance.Like(0)
	case m.OnePass && x.Size() > 0:
		// Sums of distances from one of the elements keep their digits even if the mean is far from 0.
		pivot := x
		for _, axis := range m.Axes {
			pivot = pivot.Slice(axis, 0, 1, 1)
		}
		pivot = pivot.Detach()
		offset := x.Sub(pivot).Mean(m.Axes...)
		mean = pivot.Add(offset)
		variance = x.Sub(pivot).Square().Mean(m.Axes...).Sub(offset.Square())
		variance = variance.Lt(variance.Scalar(0)).Select(variance.Scalar(0), variance)
	default:
		mean = x.Mean(m.Axes...)
		variance = x.Sub(mean).Square().Mean(m.Axes...)
	}
	y := x.Sub(mean).Mul(m.inverse(variance)).Mul(weight)
	if m.uniform(weight) {
		y = x.Sub(mean).Mul(m.inverse(variance).Mul(weight))
	}
	return []*Node{y.Add(bias).Cast(in[0].DType), mean, variance}
}

// Grad implements [Differentiable].
func (m Norm) Grad(in, y, dy []*Node) []*Node {
	if dy[0] == nil || dy[1] != nil || dy[2] != nil {
		return nil
	}
	weight, g, inverse := in[1], dy[0].Wide(), m.inverse(y[2])
	centred, share := in[0].Wide(), float64(y[2].Size())/float64(in[0].Size())
	if !m.RMS {
		centred = centred.Sub(y[1])
	}
	scaled, factor := g.Mul(weight), inverse
	if m.uniform(weight) {
		scaled, factor = g, inverse.Mul(weight)
	}
	total, along := scaled.Sum(m.Axes...), scaled.Mul(centred).Sum(m.Axes...)
	dWeight, dBias := g.Mul(centred.Mul(inverse)), g
	// Along axes on which the parameters do not vary, they come out of the sums, which then give their gradients too.
	even := slices.DeleteFunc(slices.Clone(m.Axes), func(axis int) bool {
		return weight.Shape[axis] != 1 || in[2].Shape[axis] != 1
	})
	if sum := g.Sum(even...); sum != g {
		moment := g.Mul(centred).Sum(even...)
		dWeight, dBias = moment.Mul(inverse), sum
		if !m.uniform(weight) {
			sum, moment = sum.Mul(weight), moment.Mul(weight)
		}
		total, along = sum.Sum(m.Axes...), moment.Sum(m.Axes...)
	}
	dx := scaled.Mul(factor).Sub(centred.Mul(along.Mul(inverse.Square()).Mul(factor).Scale(share)))
	if !m.RMS {
		dx = dx.Sub(total.Mul(factor).Scale(share))
	}
	return []*Node{dx, dWeight.SumTo(weight.Shape), dBias.SumTo(in[2].Shape)}
}

// SumTo adds n up along the axes where a shape of the same rank has length 1.
func (n *Node) SumTo(shape Shape) *Node {
	return n.Sum(slices.DeleteFunc(Range(n.Rank()), func(axis int) bool { return shape[axis] != 1 })...)
}
