package ops

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

var normOps = map[string]op{
	"BatchNormalization": {
		"x scale bias mean var", "epsilon:f momentum:f training_mode:i is_test=1 spatial=1", 3, batchNorm,
	},
	"LayerNormalization": {"x scale bias?", "axis:i epsilon:f stash_type=1", 3, func(c *call) []*ir.Node {
		y, mean, variance := c.trailingNorm(false)
		return []*ir.Node{y, mean.Cast(ir.F32), variance.Shift(c.epsilon()).Unary(ir.OpRsqrt).Cast(ir.F32)}
	}},
	"RMSNormalization": one("x scale", "axis:i epsilon:f stash_type=1", rmsNorm),
	"InstanceNormalization": one("x scale bias", "epsilon:f", func(c *call) *ir.Node {
		return c.groupNorm(c.in[0].Dim(1))
	}),
	"GroupNormalization": one("x scale bias", "epsilon:f !num_groups:i stash_type=1", func(c *call) *ir.Node {
		return c.groupNorm(c.int("num_groups", 1))
	}),
	"MeanVarianceNormalization": one("x", "axes:I", func(c *call) *ir.Node {
		x, axes := c.in[0].Wide(), c.ints("axes", 0, 2, 3)
		x = x.Sub(x.Mean(axes...))
		return x.Div(sqrt(x.Square().Mean(axes...)).Shift(1e-9)).Cast(c.in[0].DType)
	}),
	"LpNormalization": one("x", "axis:i p=1|2", func(c *call) *ir.Node {
		x, axis := c.in[0].Wide(), c.int("axis", -1)
		unit, size := lpNormIn(x, float64(c.int("p", 2)), axis)
		return x.Div(unit).Div(size.Not().Select(size.Scalar(1), size)).Cast(c.in[0].DType)
	}),
	"LRN": one("x", "!size:i alpha:f beta:f bias:f", func(c *call) *ir.Node {
		x, size := c.in[0].Wide(), c.int("size", 1)
		sums := x.Square().Pad(1, (size-1)/2, size/2, 0).Window(1, size, 1, 1).Sum(-1).Squeeze(-1)
		base := sums.Scale(c.float("alpha", 1e-4) / float64(size)).Shift(c.float("bias", 1))
		return x.Mul(base.Binary(ir.OpPow, x.Scalar(-c.float("beta", 0.75)))).Cast(c.in[0].DType)
	}),
}

func rmsNorm(c *call) *ir.Node {
	y, _, _ := c.trailingNorm(true)
	return y.Cast(c.in[1].DType)
}

func (c *call) epsilon() float64 { return c.float("epsilon", 1e-5) }

// ranked gives x leading axes, up to a rank.
func ranked(x *ir.Node, rank int) *ir.Node {
	return x.Reshape(slices.Concat(ones(rank-x.Rank()), x.Shape)...)
}

func (c *call) trailingNorm(rms bool) (y, mean, variance *ir.Node) {
	x := c.in[0]
	norm := ir.Norm{Axes: ir.Range(x.Rank())[x.Axis(c.int("axis", -1)):], Epsilon: c.epsilon(), RMS: rms}
	return c.normalize(norm, x, ranked(c.in[1], x.Rank()), ranked(c.or(2, 0), x.Rank()))
}

func (c *call) normalize(norm ir.Norm, x, weight, bias *ir.Node) (y, mean, variance *ir.Node) {
	c.require(x.DType.IsFloat() && c.broadcast(c.broadcast(x.Shape, weight.Shape), bias.Shape).Equal(x.Shape), misfit,
		c.types())
	return norm.Of(x, weight, bias)
}

// groupNorm takes a scale and a bias for each channel or, as before opset 21, for each group.
func (c *call) groupNorm(groups int) *ir.Node {
	x := c.in[0]
	grouped := x.Reshape(x.Dim(0), groups, x.Dim(1)/groups, x.Shape[2:].Size())
	y, _, _ := c.normalize(ir.Norm{Axes: []int{2, 3}, Epsilon: c.epsilon()}, grouped, c.in[1].Reshape(1, groups, -1, 1),
		c.in[2].Reshape(1, groups, -1, 1))
	return y.Reshape(x.Shape...)
}

func batchNorm(c *call) []*ir.Node {
	x := c.in[0]
	channel := func(i int) *ir.Node { return along(c.in[i].Wide(), x, 1) }
	if !c.flag("training_mode") {
		gain := channel(4).Shift(c.epsilon()).Unary(ir.OpRsqrt).Mul(channel(1))
		return []*ir.Node{x.Wide().Sub(channel(3)).Mul(gain).Add(channel(2)).Cast(x.DType)}
	}
	y, mean, variance := c.normalize(ir.Norm{Axes: slices.Delete(ir.Range(x.Rank()), 1, 2), Epsilon: c.epsilon()}, x,
		channel(1), channel(2))
	momentum := c.float("momentum", 0.9)
	blend := func(old, batch *ir.Node) *ir.Node {
		return old.Scale(momentum).Add(batch.Reshape(-1).Scale(1 - momentum)).Cast(old.DType)
	}
	return []*ir.Node{y, blend(c.in[3], mean), blend(c.in[4], variance)}
}
