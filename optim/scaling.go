package optim

import (
	"math"

	"github.com/kiln/kiln"
)

const (
	firstScale  = 65536
	growthSteps = 2000
)

// rescale adjusts the loss scale at each update that is due, and returns whether that update should be made.
func (o *Optimizer) rescale(g *kiln.Graph, grads []kiln.Tensor, due kiln.Tensor) kiln.Tensor {
	finite := g.Full(kiln.Bool, 1)
	if due.IsZero() {
		due = finite
	}
	for _, grad := range grads {
		finite = finite.And(grad.Abs().Less(math.Inf(1)).Min())
	}
	scale, good := o.state["loss_scale"], o.state["good_steps"]
	streak := kiln.Where(finite, g.Read(good).Add(1), 0)
	grow := streak.GreaterEqual(growthSteps)
	factor := kiln.Where(finite, kiln.Where(grow, 2.0, 1.0), 0.5)
	g.Assign(scale, kiln.Where(due, factor.Mul(scale).Clamp(1, 0x1p60), scale))
	g.Assign(good, kiln.Where(due, kiln.Where(grow, 0, streak), good))
	return due.And(finite)
}

// ClipGrads scales gradients down so that their norm, taken over all of them, is at most limit. It also returns
// the norm that they had. The order of the norm is usually 2, and may be +Inf.
func ClipGrads(grads []kiln.Tensor, limit, order float64) (clipped []kiln.Tensor, norm kiln.Tensor) {
	if len(grads) == 0 {
		return nil, kiln.Tensor{}
	}
	g := grads[0].Graph()
	if !(limit >= 0 && order > 0) {
		g.Fail("the limit is %v and the order %v; the first must be 0 or more, and the second above 0", limit, order)
	}
	norm = g.Full(kiln.Float32, 0)
	for _, grad := range grads {
		if absent(grad) {
			continue
		}
		size := grad.Cast(wide(grad.DType())).Abs()
		if math.IsInf(order, 1) {
			norm = norm.Maximum(size.Max())
		} else {
			norm = norm.Add(size.Pow(order).Sum())
		}
	}
	if !math.IsInf(order, 1) {
		norm = norm.Pow(1 / order)
	}
	factor := norm.Add(1e-6).Reciprocal().Mul(limit).Minimum(1)
	for _, grad := range grads {
		if !absent(grad) {
			grad = grad.Mul(factor).Cast(grad.DType())
		}
		clipped = append(clipped, grad)
	}
	return clipped, norm
}
