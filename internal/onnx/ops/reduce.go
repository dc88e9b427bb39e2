package ops

import (
	"math"

	"github.com/kiln/kiln/internal/compiler/ir"
)

var reduceOps = map[string]op{
	"ReduceSum":       reduction((*ir.Node).Sum),
	"ReduceLogSumExp": reduction(func(x *ir.Node, axes ...int) *ir.Node { return floats(x).LogSumExp(axes...) }),
	"ReduceMean":      reduction(mean),
	"ReduceMax":       reduction(func(x *ir.Node, axes ...int) *ir.Node { return x.Reduce(ir.OpMax, axes...) }),
	"ReduceMin":       reduction(func(x *ir.Node, axes ...int) *ir.Node { return x.Reduce(ir.OpMin, axes...) }),
	"ReduceProd":      reduction(func(x *ir.Node, axes ...int) *ir.Node { return x.Reduce(ir.OpMul, axes...) }),
	"ReduceL1":        reduction(func(x *ir.Node, axes ...int) *ir.Node { return x.Abs().Sum(axes...) }),
	"ReduceL2":        reduction(func(x *ir.Node, axes ...int) *ir.Node { return lpNorm(floats(x), 2, axes...) }),
	"ReduceLogSum":    reduction(func(x *ir.Node, axes ...int) *ir.Node { return floats(x).Sum(axes...).Log() }),
	"ReduceSumSquare": reduction(func(x *ir.Node, axes ...int) *ir.Node { return x.Square().Sum(axes...) }),

	"ArgMax": argBest(ir.OpMax), "ArgMin": argBest(ir.OpMin),

	"CumSum": cumulative(0, (*ir.Node).CumSum), "CumProd": cumulative(1, cumProd),

	"TopK": {"x k?#", "axis:i k:i largest:i sorted:i", 2, func(c *call) []*ir.Node {
		x := c.in[0]
		axis := x.Axis(c.int("axis", -1))
		order := x.ArgSort(axis, c.int("largest", 1) != 0).Slice(axis, 0, c.list(1, "k")[0], 1)
		return []*ir.Node{x.Gather(axis, order), order.Cast(ir.I64)}
	}},
}

// cumulative is an op that runs along an axis, from a first value.
func cumulative(first float64, f func(x *ir.Node, axis int) *ir.Node) op {
	return one("x axis#", "exclusive:i reverse:i", func(c *call) *ir.Node {
		x := c.in[0]
		axis := x.Axis(c.knownInts(c.in[1])[0])
		if c.flag("reverse") {
			x = x.Flip(axis)
		}
		if c.flag("exclusive") {
			x = x.Pad(axis, 1, 0, first).Slice(axis, 0, x.Shape[axis], 1)
		}
		y := f(x, axis).Cast(x.DType)
		if c.flag("reverse") {
			return y.Flip(axis)
		}
		return y
	})
}

// cumProd doubles, as CumSum does. Floats are float64, since a run of factors may overflow where no result does.
func cumProd(x *ir.Node, axis int) *ir.Node {
	if x.DType.IsFloat() {
		x = x.Cast(ir.F64)
	}
	for back := 1; back < x.Dim(axis); back *= 2 {
		x = x.Mul(x.Pad(axis, back, -back, 1)).Barrier()
	}
	return x
}

func mean(x *ir.Node, axes ...int) *ir.Node {
	if x.DType.IsFloat() {
		return x.Mean(axes...)
	}
	sum := x.Sum(axes...)
	return sum.Div(sum.Scalar(float64(x.Size() / max(sum.Size(), 1))))
}

// lpNorm returns the p-norm along axes.
func lpNorm(x *ir.Node, p float64, axes ...int) *ir.Node {
	unit, norm := lpNormIn(x, p, axes...)
	return norm.Mul(unit)
}

// lpNormIn returns the p-norm as a multiple of a unit, which is 1 unless the powers would overflow or vanish.
func lpNormIn(x *ir.Node, p float64, axes ...int) (unit, norm *ir.Node) {
	safe := math.Exp2(80 / p)
	if x.DType == ir.F64 {
		safe = math.Exp2(900 / p)
	}
	peak := x.Abs().Reduce(ir.OpMax, axes...).Detach()
	within := func(lo, hi float64) *ir.Node { return peak.Scalar(lo).Lt(peak).And(peak.Lt(peak.Scalar(hi))) }
	unit = within(0, 1/safe).Or(within(safe, math.Inf(1))).Select(peak, peak.Scalar(1))
	return unit, power(power(x.Abs().Div(unit), x.Scalar(p)).Sum(axes...), x.Scalar(1/p))
}

func reduction(f func(x *ir.Node, axes ...int) *ir.Node) op {
	return one("x axes?#", "axes:I keepdims:i noop_with_empty_axes:i", func(c *call) *ir.Node {
		x, axes := c.in[0], c.list(1, "axes")
		if len(axes) == 0 && !c.flag("noop_with_empty_axes") {
			axes = ir.Range(x.Rank())
		}
		if x.DType.IsFloat() {
			x = x.Wide()
		}
		axes = x.Axes(axes)
		return c.kept(f(x, axes...).Cast(c.in[0].DType), axes...)
	})
}

// kept removes reduced axes, unless the node keeps them.
func (c *call) kept(y *ir.Node, axes ...int) *ir.Node {
	if c.int("keepdims", 1) == 0 {
		return y.Squeeze(axes...)
	}
	return y
}

func argBest(o ir.Op) op {
	return one("x", "axis:i keepdims:i select_last_index:i", func(c *call) *ir.Node {
		x := c.in[0]
		axis := x.Axis(c.int("axis", 0))
		if c.flag("select_last_index") {
			x = x.Flip(axis)
		}
		y := x.ArgBest(o, axis).Cast(ir.I64).Reshape(x.Shape.With(axis, 1)...)
		if c.flag("select_last_index") {
			y = y.Scalar(float64(x.Shape[axis] - 1)).Sub(y)
		}
		return c.kept(y, axis)
	})
}
