package ops

import (
	"math"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/raw"
)

var resizeOps = map[string]op{
	"Upsample": one("x scales?#", "mode=nearest|linear scales:F", resize),
	"Resize": one("x roi?# scales?# sizes?#", "mode=nearest|linear|cubic "+
		"nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil "+
		"coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|"+
		"tf_half_pixel_for_nn|tf_crop_and_resize cubic_coeff_a:f exclude_outside:i extrapolation_value:f axes:I "+
		"antialias:i keep_aspect_ratio_policy=stretch|not_larger|not_smaller", resize),
}

// resize works on one axis at a time, from tables of positions and weights that the host makes.
func resize(c *call) *ir.Node {
	x, sizes, input := c.in[0], c.list(3, ""), 2
	transform := c.text("coordinate_transformation_mode", "half_pixel")
	rounding := c.text("nearest_mode", "round_prefer_floor")
	if c.Opset < 11 {
		input, transform, rounding = 1, "asymmetric", "floor"
	}
	var scales []float64
	if a := c.node.Attr("scales"); a != nil {
		scales = a.Floats
	} else if c.optional(input) != nil {
		scales = c.knownFloats(c.in[input])
	}
	axes := c.ints("axes", ir.Range(x.Rank())...)
	c.require(len(scales)+len(sizes) == len(axes) && len(scales)*len(sizes) == 0,
		"it needs either scales or sizes, for %d axes", len(axes))
	stretches, inside := make([]stretch, len(axes)), c.b.Full(ir.Bool, 1)
	for i, axis := range axes {
		s := stretch{from: x.Dim(axis), transform: transform, region: [2]float64{0, 1}}
		if len(sizes) > 0 {
			s.to, s.exact, s.scale = sizes[i], float64(sizes[i]), float64(sizes[i])/float64(s.from)
		} else {
			s.scale, s.exact = scales[i], scales[i]*float64(s.from)
			s.to = int(float32(s.exact))
		}
		if transform == cropping && c.optional(1) != nil {
			roi := c.knownFloats(c.in[1])
			c.require(len(roi) == 2*len(axes), "its region has %d numbers for %d axes", len(roi), len(axes))
			s.region = [2]float64{roi[i], roi[len(axes)+i]}
		}
		stretches[i] = s
	}
	if len(sizes) > 0 {
		keepAspect(stretches, c.text("keep_aspect_ratio_policy", "stretch"))
	}
	for i, s := range stretches {
		axis := x.Axis(axes[i])
		c.tableSize(s.to)
		switch {
		case s.scale == 1 && s.region == [2]float64{0, 1}:
			continue
		case c.text("mode", "nearest") == "nearest":
			x = c.nearest(x, axis, s, rounding)
		default:
			x = c.interpolate(x.Wide(), axis, s)
		}
		if transform == cropping {
			inside = inside.And(along(c.within(s), x, axis))
		}
	}
	if transform == cropping {
		x = inside.Select(x, x.Scalar(c.float("extrapolation_value", 0)))
	}
	return x.Cast(c.in[0].DType)
}

const cropping = "tf_crop_and_resize"

// keepAspect gives all axes the least or the greatest of their scales, if the policy says so.
func keepAspect(stretches []stretch, policy string) {
	if policy == "stretch" {
		return
	}
	scale := stretches[0].scale
	for _, s := range stretches {
		if (s.scale < scale) == (policy == "not_larger") {
			scale = s.scale
		}
	}
	for i := range stretches {
		s := &stretches[i]
		s.scale, s.exact = scale, scale*float64(s.from)
		s.to = int(s.exact + 0.5)
	}
}

// within returns which positions of the result lie inside the input.
func (c *call) within(s stretch) *ir.Node {
	inside := make([]bool, s.to)
	for i := range inside {
		at := float32(s.source(i))
		inside[i] = 0 <= at && at <= float32(s.from-1)
	}
	return c.literal(ir.Type{DType: ir.Bool, Shape: ir.Shape{s.to}}, raw.Bytes(inside))
}

// stretch is the resizing of one axis.
type stretch struct {
	from, to     int
	scale, exact float64 // exact is the new length before it is rounded down
	transform    string
	region       [2]float64 // where a crop starts and ends, as shares of the axis
}

// source returns where a position of the result lies in the input.
func (s stretch) source(i int) float64 {
	at := float64(i)
	switch {
	case s.transform == cropping && s.to == 1:
		return (s.region[0] + s.region[1]) / 2 * float64(s.from-1)
	case s.transform == cropping:
		return (s.region[0] + at*(s.region[1]-s.region[0])/(s.exact-1)) * float64(s.from-1)
	case s.transform == "asymmetric":
		return at / s.scale
	case s.transform == "tf_half_pixel_for_nn":
		return (at + 0.5) / s.scale
	case s.to == 1 && (s.transform == "align_corners" || s.transform == "pytorch_half_pixel"):
		return 0
	case s.transform == "align_corners":
		return at * float64(s.from-1) / (s.exact - 1)
	case s.transform == "half_pixel_symmetric":
		return float64(s.from)/2*(1-float64(s.to)/s.exact) + (at+0.5)/s.scale - 0.5
	}
	return (at+0.5)/s.scale - 0.5
}

func (c *call) nearest(x *ir.Node, axis int, s stretch, rounding string) *ir.Node {
	from := make([]int, s.to)
	for i := range from {
		at := float64(float32(s.source(i))) // so that a position that should be whole is
		switch rounding {
		case "round_prefer_floor":
			at = math.Ceil(at - 0.5)
		case "round_prefer_ceil":
			at = math.Floor(at + 0.5)
		case "ceil":
			at = math.Ceil(at)
		}
		from[i] = min(max(int(at), 0), s.from-1)
	}
	return x.Gather(axis, along(c.intVector(from...), x, axis))
}

// maxShrinking limits how many elements one of an antialiased result mixes.
const maxShrinking = 64

func (c *call) interpolate(x *ir.Node, axis int, s stretch) *ir.Node {
	radius, weigh := 1, func(d float64) float64 { return max(1-d, 0) }
	if a := c.float("cubic_coeff_a", -0.75); c.text("mode", "") == "cubic" {
		radius, weigh = 2, func(d float64) float64 {
			if d <= 1 {
				return ((a+2)*d-(a+3))*d*d + 1
			}
			d = min(d, 2)
			return (((d-5)*d+8)*d - 4) * a
		}
	}
	width := 1.0 // of the filter
	if c.flag("antialias") {
		width = max(1/s.scale, 1)
	}
	c.require(width <= maxShrinking, "it shrinks an axis to less than 1/%d", maxShrinking)
	radius = int(math.Ceil(float64(radius) * width))
	from, weights, totals := make([][]int, 2*radius), make([][]float64, 2*radius), make([]float64, s.to)
	for tap := range from {
		for i := range s.to {
			at := int(math.Floor(s.source(i))) + tap - radius + 1
			weight, inside := weigh(math.Abs(s.source(i)-float64(at))/width), min(max(at, 0), s.from-1)
			if at != inside && c.flag("exclude_outside") {
				weight = 0
			}
			from[tap], weights[tap] = append(from[tap], inside), append(weights[tap], weight)
			totals[i] += weight
		}
	}
	var terms []*ir.Node
	for tap := range from {
		for i, total := range totals {
			weights[tap][i] /= total
		}
		picked := x.Gather(axis, along(c.intVector(from[tap]...), x, axis))
		weight := along(c.floatVector(x.DType, weights[tap]), x, axis)
		if c.flag("antialias") || c.flag("exclude_outside") { // a tap outside the filter counts for nothing, even NaN
			picked = picked.Mask(weight.Not().Not())
		}
		terms = append(terms, picked.Mul(weight))
	}
	return combine(ir.OpAdd, terms)
}
