package nn

import (
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// BatchNorm gives each channel of inputs [N, C, ...] mean 0 and variance 1, and then scales and shifts it.
// In training mode it uses the batch's statistics and updates its running ones; otherwise it uses those.
// With all three buffers set to nil it always uses the batch's.
type BatchNorm struct {
	Weight, Bias            *kiln.Var // [C], or nil
	RunningMean, RunningVar *kiln.Var // [C]
	NumBatchesTracked       *kiln.Var

	options options
}

// NewBatchNorm returns a layer for any number of axes after the channels.
// Its options are [Epsilon], [Momentum] and [NoAffine].
func NewBatchNorm(channels int, opts ...Option) *BatchNorm {
	l := &BatchNorm{options: parse(opts, "Epsilon", "Momentum", "NoAffine")}
	l.Weight, l.Bias = affineParams(l.options, channels)
	l.RunningMean = kiln.NewBuffer(kiln.Float32, kiln.Constant(0), channels)
	l.RunningVar = kiln.NewBuffer(kiln.Float32, kiln.Constant(1), channels)
	l.NumBatchesTracked = kiln.NewBuffer(kiln.Int64, kiln.Constant(0))
	return l
}

// Forward implements [Layer].
func (l *BatchNorm) Forward(x kiln.Tensor) kiln.Tensor {
	if g := x.Graph(); g.Training() && l.NumBatchesTracked != nil {
		g.Assign(l.NumBatchesTracked, g.Read(l.NumBatchesTracked).Add(1))
	}
	return normalizeBatch(x, l.Weight, l.Bias, l.RunningMean, l.RunningVar, l.options)
}

// NormalizeBatch is the function of [BatchNorm]. The weight and the bias may be nil. So may both running statistics,
// and then the batch's are always used. Its options are [Epsilon] and [Momentum].
func NormalizeBatch(
	x kiln.Tensor, weight, bias kiln.Operand, runningMean, runningVar *kiln.Var, opts ...Option,
) kiln.Tensor {
	return normalizeBatch(x, weight, bias, runningMean, runningVar, parse(opts, "Epsilon", "Momentum"))
}

func normalizeBatch(
	x kiln.Tensor, weight, bias kiln.Operand, runningMean, runningVar *kiln.Var, o options,
) kiln.Tensor {
	g, n, momentum := x.Graph(), node(x).Float(), get(o, "Momentum", 0.1)
	o.require(0 <= momentum && momentum <= 1, "the momentum %v is not between 0 and 1", momentum)
	o.require(x.Rank() >= 2, "the input is %v, not [N, C, ...]", n.Type)
	epsilon := o.epsilon(x, 1e-5)
	w, b := affine(x, weight, bias, ir.Shape{x.Dim(1)}, slices.Repeat(ir.Shape{1}, x.Rank()).With(1, x.Dim(1)))
	tracked := runningMean != nil || runningVar != nil
	if tracked && !g.Training() {
		mean, variance := perChannel(x, required(x, runningMean)), perChannel(x, required(x, runningVar))
		return tensor(n.Wide().Sub(mean).Mul(variance.Shift(epsilon).Unary(ir.OpRsqrt).Mul(w)).Add(b).Cast(n.DType))
	}
	count := float64(n.Shape.With(1, 1).Size())
	if count < 2 {
		g.Fail("the input %v has fewer than 2 values for each channel, and so no variance; "+
			"data.DropShort leaves out a last batch of one", n.Type)
	}
	norm := ir.Norm{Axes: slices.Delete(ir.Range(x.Rank()), 1, 2), Epsilon: epsilon, OnePass: true}
	y, mean, variance := norm.Of(n, w, b)
	if tracked {
		blend := func(running *kiln.Var, batch *ir.Node) {
			old := perChannel(x, required(x, running))
			g.Assign(running, tensor(old.Scale(1-momentum).Add(batch.Scale(momentum)).Reshape(-1)))
		}
		blend(runningMean, mean)
		blend(runningVar, variance.Scale(count/(count-1)))
	}
	return tensor(y)
}
