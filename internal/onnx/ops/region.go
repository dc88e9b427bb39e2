package ops

import (
	"math"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// These ops sample images between their pixels, at places that other inputs give.
var regionOps = map[string]op{
	"RoiAlign": one("x rois images", "coordinate_transformation_mode=half_pixel|output_half_pixel mode=avg|max "+
		"output_height:i output_width:i sampling_ratio:i spatial_scale:f", roiAlign),
	"DeformConv": one("x w offset b? mask?", "dilations:I group:i kernel_shape:I offset_group:i pads:I strides:I",
		deformConv),
}

// neighbours returns the two elements around a position. Those outside the axis are not present.
func neighbours(at *ir.Node, length int) (taps []tap) {
	whole := at.Unary(ir.OpFloor)
	rest := at.Sub(whole)
	for side, weight := range []*ir.Node{rest.Neg().Shift(1), rest} {
		inside := clamp(whole.Shift(float64(side)), 0, float64(length-1))
		taps = append(taps, tap{inside.Cast(ir.I64), weight, inside.Eq(whole.Shift(float64(side)))})
	}
	return taps
}

// cross returns the taps of a plane, given those of its rows and of its columns.
func cross(rows, columns []tap, width int) (taps []tap) {
	for _, column := range columns {
		for _, row := range rows {
			at := row.at.Scale(float64(width)).Add(column.at)
			taps = append(taps, tap{at, row.weight.Mul(column.weight), row.present.And(column.present)})
		}
	}
	return taps
}

// mix returns the weighted elements of x along an axis, one tensor for each tap.
func mix(x *ir.Node, axis int, taps []tap) (terms []*ir.Node) {
	for _, t := range taps {
		terms = append(terms, x.Gather(axis, t.at).Wide().Mul(t.weight).Mask(t.present))
	}
	return terms
}

// roiAlign works on the axes [region, channel, row, column, sample's row, sample's column].
func roiAlign(c *call) *ir.Node {
	x, rois := c.in[0], c.in[1].Wide().Scale(c.float("spatial_scale", 1))
	c.require(x.Rank() == 4 && rois.Shape.Equal(ir.Shape{c.in[2].Size(), 4}), misfit, c.types())
	centred := c.Opset >= 16 && c.text("coordinate_transformation_mode", "half_pixel") == "half_pixel"
	if centred {
		rois = rois.Shift(-0.5)
	}
	corner := func(i int) *ir.Node { return rois.Slice(1, i, 1, 1).Reshape(rois.Dim(0), 1, 1, 1, 1, 1) }
	var sides [2][]tap
	counted, count := c.b.Full(ir.Bool, 1), rois.Scalar(1)
	for axis, bins := range []int{c.int("output_height", 1), c.int("output_width", 1)} {
		start, length := corner(1-axis), x.Dim(2+axis)
		size := corner(3 - axis).Sub(start)
		if !centred {
			size = size.Binary(ir.OpMax, size.Scalar(1))
		}
		bin, most := size.Div(size.Scalar(float64(bins))), c.int("sampling_ratio", 0)
		samples := bin.Scalar(float64(most))
		if most <= 0 { // about one for each pixel
			samples = bin.Unary(ir.OpCeil).Binary(ir.OpMax, bin.Scalar(0))
			widest := slices.Max(append(c.knownFloats(samples), 1))
			c.require(widest <= maxSamples,
				"a bin of a region is %v pixels wide, and the limit is %d", widest, maxSamples)
			most = int(widest)
		}
		sample := c.b.Iota(bin.DType, ones(6).With(4+axis, most), 4+axis)
		place := c.b.Iota(bin.DType, ones(6).With(2+axis, bins), 2+axis)
		at := place.Add(sample.Shift(0.5).Div(samples)).Mul(bin).Add(start)
		sides[axis] = neighbours(clamp(at, 0, float64(length-1)), length)
		for i, t := range sides[axis] {
			sides[axis][i].present = t.present.And(clamp(at, -1, float64(length)).Eq(at))
		}
		counted, count = counted.And(sample.Lt(samples)), count.Mul(samples)
	}
	taps := cross(sides[0], sides[1], x.Dim(3))
	image := c.checked(c.in[2], x.Dim(0)).Reshape(rois.Dim(0), 1, 1, 1, 1, 1)
	for i, t := range taps {
		taps[i].at = t.at.Add(image.Scale(float64(x.Shape[2:].Size())))
	}
	terms := mix(x.Permute(0, 2, 3, 1).Reshape(-1, x.Dim(1), 1, 1, 1, 1), 0, taps)
	y := combine(ir.OpAdd, terms).Mask(counted).Sum(4, 5).Div(count)
	if c.text("mode", "avg") == "max" {
		y = counted.Select(combine(ir.OpMax, terms), y.Scalar(math.Inf(-1))).Reduce(ir.OpMax, 4, 5)
	}
	return y.Mask(count.Scalar(0).Lt(count)).Squeeze(4, 5).Cast(x.DType)
}

// maxSamples limits how many samples a bin takes along one axis, where its size decides that.
const maxSamples = 1 << 12

// deformConv samples the axes [image, group of offsets, channel, tap, position], and multiplies that by the weight.
func deformConv(c *call) *ir.Node {
	x, weight, groups := c.filter()
	c.support(x.Rank() == 4, "DeformConv along other than 2 axes")
	w, offsetGroups := c.windows(x, weight.Shape[2:]), c.int("offset_group", 1)
	images, out, size := x.Dim(0), ir.Shape(w.Out()), weight.Shape[2:].Size()
	c.require(c.in[2].Shape.Equal(slices.Concat(ir.Shape{images, 2 * offsetGroups * size}, out)), misfit, c.types())
	offsets := c.in[2].Wide().Reshape(images, offsetGroups, size, 2, out.Size())
	var sides [2][]tap
	for axis := range sides {
		plane := slices.Concat(weight.Shape[2:], out)
		at := c.b.Iota(offsets.DType, plane, axis).Scale(float64(w.Dilation[axis])).
			Add(c.b.Iota(offsets.DType, plane, 2+axis).Scale(float64(w.Stride[axis]))).Shift(float64(-w.Before[axis]))
		at = offsets.Slice(3, axis, 1, 1).Reshape(images, offsetGroups, 1, -1).Add(at.Reshape(at.Size()))
		sides[axis] = neighbours(at, w.In[axis])
	}
	planes := x.Reshape(images, offsetGroups, -1, x.Shape[2:].Size())
	columns := combine(ir.OpAdd, mix(planes, 3, cross(sides[0], sides[1], x.Dim(3))))
	if mask := c.optional(4); mask != nil {
		columns = columns.Mul(mask.Reshape(images, offsetGroups, 1, -1))
	}
	columns = columns.Cast(x.DType).Reshape(images, groups, -1, out.Size())
	y := weight.Reshape(groups, weight.Dim(0)/groups, -1).MatMul(columns).Reshape(images, weight.Dim(0), out[0], out[1])
	if b := c.optional(3); b != nil {
		return y.Add(along(b, y, 1))
	}
	return y
}
