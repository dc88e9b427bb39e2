package nn

import "github.com/kiln/kiln"

// Dropout is a layer that, in training mode, zeroes each element with this probability and scales the others up to
// keep the mean. Otherwise it does nothing. As a function it is Dropout(p).Forward(x).
type Dropout float64

// Forward implements [Layer].
func (p Dropout) Forward(x kiln.Tensor) kiln.Tensor {
	g := x.Graph()
	if !(0 <= p && p <= 1) {
		g.Fail("the probability %v is not between 0 and 1", float64(p))
	}
	if !g.Training() || p == 0 {
		return x
	}
	scale := 0.0
	if p < 1 {
		scale = 1 / (1 - float64(p))
	}
	return kiln.Where(g.Uniform(x.Shape()...).Less(p), 0, x.Mul(scale))
}
