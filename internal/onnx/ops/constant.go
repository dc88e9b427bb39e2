package ops

import (
	"math"
	"math/big"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

var constantOps = map[string]op{
	"Constant": one("", "value:t value_float:f value_floats:F value_int:i value_ints:I", func(c *call) *ir.Node {
		c.require(len(c.node.Attrs) == 1, "it needs exactly one value")
		switch a := c.node.Attrs[0]; a.Name {
		case "value_float":
			return c.floatVector(ir.F32, a.Floats).Reshape()
		case "value_floats":
			return c.floatVector(ir.F32, a.Floats)
		case "value_int":
			return c.intVector(a.Ints...).Reshape()
		case "value_ints":
			return c.intVector(a.Ints...)
		default:
			return c.literal(a.Tensor.Type, a.Tensor.Data)
		}
	}),
	"ConstantOfShape": one("shape#", "value:t", func(c *call) *ir.Node {
		if a := c.node.Attr("value"); a != nil {
			return c.b.Const(a.Tensor.DType, a.Tensor.DType.Get(a.Tensor.Data, 0), c.knownInts(c.in[0])...)
		}
		return c.b.Full(ir.F32, 0, c.knownInts(c.in[0])...)
	}),
	"Shape": one("x^", "start:i end:i", func(c *call) *ir.Node {
		shape := c.in[0].Shape
		start := bound(c.int("start", 0), len(shape), 0, len(shape))
		end := bound(c.int("end", len(shape)), len(shape), 0, len(shape))
		return c.intVector(slices.Clone(shape[start:max(start, end)])...)
	}),
	"Size": one("x^", "", func(c *call) *ir.Node { return c.b.Const(ir.I64, ir.Scalar{I: int64(c.in[0].Size())}) }),
	"Range": one("start# limit# delta#", "", func(c *call) *ir.Node {
		return c.b.Iota(c.in[0].DType, ir.Shape{c.rangeLength()}, 0).Mul(c.in[2].Reshape()).Add(c.in[0].Reshape())
	}),
	"EyeLike": one("x^", "dtype:d k:i", func(c *call) *ir.Node {
		return offDiagonal(c.in[0]).Eq(c.b.Full(ir.I64, float64(c.int("k", 0)))).Cast(c.dtype("dtype", c.in[0].DType))
	}),

	"RandomUniform":     one("", "!shape:I dtype:d low:f high:f", uniform),
	"RandomUniformLike": one("x^", "dtype:d low:f high:f", uniform),
	"RandomNormal":      one("", "!shape:I dtype:d mean:f scale:f", normal),
	"RandomNormalLike":  one("x^", "dtype:d mean:f scale:f", normal),
}

// rangeLength returns how many steps a Range takes.
func (c *call) rangeLength() int {
	start, limit, delta := c.knownFloats(c.in[0])[0], c.knownFloats(c.in[1])[0], c.knownFloats(c.in[2])[0]
	c.require(delta != 0, "its delta is 0")
	count := math.Ceil(c.in[0].DType.Round(limit-start) / delta)
	if c.in[0].DType.IsInt() { // which a float64 may not hold, nor their difference an int64
		exact := func(i int) *big.Int { return big.NewInt(int64(c.knownInts(c.in[i])[0])) }
		back := new(big.Rat).SetFrac(new(big.Int).Sub(exact(0), exact(1)), exact(2))
		floor, _ := new(big.Int).Div(back.Num(), back.Denom()).Float64()
		count = -floor
	}
	c.require(count < 1<<40, "it cannot count from %v to %v by %v", start, limit, delta)
	return int(max(count, 0))
}

// bound counts a negative position from the end of an axis, and then limits it.
func bound(position, length, lo, hi int) int {
	if position < 0 {
		position += length
	}
	return min(max(position, lo), hi)
}

// offDiagonal returns each column's number less each row's, for the last two axes.
func offDiagonal(x *ir.Node) *ir.Node {
	shape := ir.Shape{x.Dim(-2), x.Dim(-1)}
	return x.Builder().Iota(ir.I64, shape, 1).Sub(x.Builder().Iota(ir.I64, shape, 0))
}

// drawn returns the type of a random tensor.
func (c *call) drawn() (ir.DType, []int) {
	if x := c.optional(0); x != nil {
		return c.dtype("dtype", x.DType), x.Shape
	}
	return c.dtype("dtype", ir.F32), c.ints("shape")
}

func uniform(c *call) *ir.Node {
	d, shape := c.drawn()
	return node(c.g.Uniform(shape...)).Scale(c.float("high", 1) - c.float("low", 0)).Shift(c.float("low", 0)).Cast(d)
}

func normal(c *call) *ir.Node {
	d, shape := c.drawn()
	return node(c.g.Normal(shape...)).Scale(c.float("scale", 1)).Shift(c.float("mean", 0)).Cast(d)
}
