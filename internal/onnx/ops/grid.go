package ops

import (
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// A grid's last axis holds coordinates from -1 to 1, that of the image's last axis first.
var gridOps = map[string]op{
	"GridSample": one("x grid", "align_corners:i mode=nearest|linear|bilinear|cubic|bicubic "+
		"padding_mode=zeros|border|reflection", gridSample),
	"AffineGrid": one("theta size#", "align_corners:i", func(c *call) *ir.Node {
		theta, size := c.in[0].Wide(), c.knownInts(c.in[1])
		rank := len(size) - 2
		c.require(rank > 0 && theta.Shape.Equal(ir.Shape{size[0], rank, rank + 1}),
			"%v does not fit the size %v", theta.Type, size)
		column := func(i int) *ir.Node {
			return theta.Slice(2, i, 1, 1).Reshape(slices.Concat(size[:1], ones(rank), ir.Shape{rank})...)
		}
		grid := column(rank)
		for axis, length := range size[2:] {
			span := length
			if c.flag("align_corners") {
				span = max(length-1, 1)
			}
			at := c.b.Iota(theta.DType, ones(rank+2).With(1+axis, length), 1+axis).Scale(2).Shift(float64(1 - length))
			grid = grid.Add(at.Div(at.Scalar(float64(span))).Mul(column(rank - 1 - axis)))
		}
		return grid.Cast(c.in[0].DType)
	}),
}

// tap is one of the elements that a sample mixes. Unless it is present, it lies in a padding of zeros.
type tap struct{ at, weight, present *ir.Node }

func gridSample(c *call) *ir.Node {
	x, grid := c.in[0], c.in[1].Wide()
	rank := x.Rank() - 2
	c.require(rank > 0 && grid.Rank() == x.Rank() && grid.Dim(0) == x.Dim(0) && grid.Dim(-1) == rank, misfit, c.types())
	c.support(rank <= 3, "GridSample of more than 5 axes")
	points := grid.Shape[1 : 1+rank]
	taps := []tap{{c.b.Full(ir.I64, 0), grid.Scalar(1), c.b.Full(ir.Bool, 1)}}
	for axis, length := range x.Shape[2:] {
		coordinate := grid.Slice(-1, rank-1-axis, 1, 1).Reshape(x.Dim(0), 1, points.Size())
		taps = cross(taps, c.taps(coordinate, float64(length)), length)
	}
	terms := mix(x.Reshape(x.Dim(0), x.Dim(1), x.Shape[2:].Size()), 2, taps)
	return combine(ir.OpAdd, terms).Cast(x.DType).Reshape(slices.Concat(x.Shape[:2], points)...)
}

// taps returns what a coordinate mixes along one axis.
func (c *call) taps(coordinate *ir.Node, length float64) (taps []tap) {
	edge, span := -0.5, length
	if c.flag("align_corners") {
		edge, span = 0, length-1
	}
	padding, mode := c.text("padding_mode", "zeros"), c.text("mode", "linear")
	reflect := func(at *ir.Node) *ir.Node {
		if padding != "reflection" || span == 0 {
			return at
		}
		return at.Shift(-edge).Abs().Binary(ir.OpRem, at.Scalar(2*span)).Shift(-span).Abs().Neg().Shift(edge + span)
	}
	add := func(at, weight *ir.Node) {
		inside, present := clamp(reflect(at), 0, length-1), c.b.Full(ir.Bool, 1)
		if padding == "zeros" {
			present = inside.Eq(at)
		}
		taps = append(taps, tap{inside.Cast(ir.I64), weight, present})
	}
	at := coordinate.Shift(1).Scale(span / 2).Shift(edge)
	whole := at.Unary(ir.OpFloor)
	rest := at.Sub(whole)
	switch {
	case mode == "nearest":
		add(reflect(at).Unary(ir.OpRound), at.Scalar(1))
	case strings.HasSuffix(mode, "linear"):
		add(whole, rest.Neg().Shift(1))
		add(whole.Shift(1), rest)
	default:
		const a = -0.75
		for side, d := range []*ir.Node{rest, rest.Neg().Shift(1)} {
			add(whole.Shift(float64(side)), d.Scale(a+2).Shift(-a-3).Mul(d.Square()).Shift(1))
			add(whole.Shift(float64(3*side-1)), d.Shift(-1).Square().Mul(d).Scale(a))
		}
	}
	return taps
}
