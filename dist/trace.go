package dist

import (
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// Sum returns each tensor's sum over the workers, as one collective inside a step. No gradient flows through it.
// Sums run in the order in which they were traced, each as soon as its tensors are ready. One whose results are not
// used may be left out, so use them alike on every rank.
func (g *Group) Sum(xs ...kiln.Tensor) []kiln.Tensor {
	if g.Size() > 1 && len(xs) > 0 {
		return bridge.AllReduce(g.worker.Peers(), xs).([]kiln.Tensor)
	}
	own := make([]kiln.Tensor, len(xs))
	for i, x := range xs {
		own[i] = x.Detach()
	}
	return own
}

// MeanGrads returns the mode in which [kiln.Grad] gives, for a variable, the mean of the workers' gradients. So any
// optimizer keeps the weights the same on every rank. With a mean loss and equal shares of a batch, the update is
// that of the whole batch.
//
// Every gradient is reduced, zeros too: a rank with no data left takes part by minimizing a constant.
func (g *Group) MeanGrads() kiln.Mode { return g.reduceGrads(1 / float64(g.Size())) }

// SumGrads is like [Group.MeanGrads] for the sum, which suits a summed loss and shares of unequal size.
func (g *Group) SumGrads() kiln.Mode { return g.reduceGrads(1) }

// reduceGrads fills buckets from the last variable to the first, which is how a backward pass finishes them.
// The buckets depend on nothing but the variables, so ranks whose inputs differ in shape still agree.
func (g *Group) reduceGrads(scale float64) kiln.Mode {
	return bridge.ReduceGrads(func(grads []kiln.Tensor) []kiln.Tensor {
		if g.Size() == 1 {
			return grads
		}
		sums := slices.Clone(grads)
		end, bytes := len(grads), 0
		for i, grad := range slices.Backward(grads) {
			if g.config.bf16 && grad.DType() == kiln.Float32 {
				sums[i] = grad.Cast(kiln.BFloat16)
			}
			bytes += grad.Size() * ir.DType(sums[i].DType()).Size()
			if bytes >= g.config.bucketBytes || i == 0 {
				copy(sums[i:end], g.Sum(sums[i:end]...))
				end, bytes = i, 0
			}
		}
		for i, grad := range grads {
			sums[i] = sums[i].Cast(grad.DType())
			if scale != 1 {
				sums[i] = sums[i].Mul(scale)
			}
		}
		return sums
	}).(kiln.Mode)
}
