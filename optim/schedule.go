package optim

import (
	"math"

	"github.com/kiln/kiln"
)

// A Schedule gives the factor on the learning rate from the number of updates made so far, a Float64 scalar.
// It is traced into the step, so it costs no compile and no work on the host.
type Schedule func(steps kiln.Tensor) kiln.Tensor

func positive(steps kiln.Tensor, name string, n int) {
	if n < 1 {
		steps.Graph().Fail("the schedule %s needs at least 1 step, not %d", name, n)
	}
}

// WarmUp rises evenly from 1/n at the first update to 1 at the n-th.
func WarmUp(n int) Schedule {
	return func(steps kiln.Tensor) kiln.Tensor {
		positive(steps, "WarmUp", n)
		return steps.Add(1).Div(n).Minimum(1)
	}
}

// Cosine falls along half a cosine from 1 to floor over n updates, and stays there.
func Cosine(n int, floor float64) Schedule {
	return func(steps kiln.Tensor) kiln.Tensor {
		positive(steps, "Cosine", n)
		return steps.Minimum(n).Mul(math.Pi / float64(n)).Cos().Add(1).Mul((1 - floor) / 2).Add(floor)
	}
}

// Steps multiplies by factor after every n updates. A factor of 0.5 halves the rate.
func Steps(n int, factor float64) Schedule {
	return func(steps kiln.Tensor) kiln.Tensor {
		positive(steps, "Steps", n)
		return steps.Graph().Full(kiln.Float64, factor).Pow(steps.Div(n).Floor())
	}
}
