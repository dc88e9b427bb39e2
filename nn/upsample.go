package nn

import (
	"math"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// OutputSize sets the lengths that [Upsample] gives.
func OutputSize(size ...int) Option { return option("OutputSize", slices.Clone(size)) }

// ScaleFactor makes [Upsample] multiply the lengths, rounding down. It takes one factor for each axis, or one for all.
func ScaleFactor(factor ...float64) Option { return option("ScaleFactor", slices.Clone(factor)) }

// Interpolate makes [Upsample] linear along each axis: bilinear for images, and trilinear for volumes.
func Interpolate() Option { return option("Interpolate", true) }

// AlignCorners makes [Interpolate] line up the centres of the first and last elements, rather than their outer edges.
func AlignCorners() Option { return option("AlignCorners", true) }

// Upsample returns a layer that resizes all the axes after the first two, up or down, by taking the nearest element.
// It needs [OutputSize] or [ScaleFactor]. Its other options are [Interpolate] and [AlignCorners].
func Upsample(opts ...Option) Layer {
	o := parse(opts, "OutputSize", "ScaleFactor", "Interpolate", "AlignCorners")
	o.require(o.has("OutputSize") != o.has("ScaleFactor"), "Upsample needs either OutputSize or ScaleFactor")
	o.require(o.has("Interpolate") || !o.has("AlignCorners"), "AlignCorners needs Interpolate")
	return Func(func(x kiln.Tensor) kiln.Tensor {
		out, steps := resizing(x, o.check(x))
		y := node(x)
		if !o.has("Interpolate") {
			for i, length := range out {
				y = nearest(y, 2+i, length, steps[i])
			}
			return tensor(y)
		}
		d := y.Float().DType
		y = y.Float().Wide()
		for i, length := range out {
			y = interpolate(y, 2+i, length, steps[i], o.has("AlignCorners"))
		}
		return tensor(y.Cast(d))
	})
}

// resizing returns the length of each resized axis, and how far apart in the input its elements are.
func resizing(x kiln.Tensor, o options) (out []int, steps []float64) {
	if o.has("OutputSize") {
		out = outputSize(x, get(o, "OutputSize", []int(nil)))
		for i, length := range out {
			steps = append(steps, float64(x.Dim(2+i))/float64(length))
		}
		return out, steps
	}
	factors, rank := get(o, "ScaleFactor", []float64(nil)), spatialAxes(x)
	if len(factors) == 1 {
		factors = slices.Repeat(factors, rank)
	}
	if len(factors) != rank {
		x.Graph().Fail("ScaleFactor is %v, and needs one value or %d", factors, rank)
	}
	for i, factor := range factors {
		length := math.Floor(float64(x.Dim(2+i)) * factor)
		if !(1 <= length && length <= math.MaxInt32) {
			x.Graph().Fail("ScaleFactor %v gives axis %d of the input %v a length of %v",
				factors, 2+i, node(x).Type, length)
		}
		out, steps = append(out, int(length)), append(steps, 1/factor)
	}
	return out, steps
}

func nearest(x *ir.Node, axis, length int, step float64) *ir.Node {
	in := x.Dim(axis)
	positions, repeats := make([]int, length), length%in == 0
	for i := range positions {
		// PyTorch rounds to float32 here, which decides the positions that fall on the edge between two elements.
		positions[i] = min(int(float32(i)*float32(step)), in-1)
		repeats = repeats && positions[i] == i/(length/in)
	}
	if !repeats && length != in {
		return pick(x, axis, positions)
	}
	// As a view it has a sum for its gradient, not a scatter.
	spread := x.Unsqueeze(axis + 1)
	return spread.Broadcast(spread.Shape.With(axis+1, length/in)).Reshape(x.Shape.With(axis, length)...)
}

func interpolate(x *ir.Node, axis, length int, step float64, corners bool) *ir.Node {
	in := x.Dim(axis)
	if length == in {
		return x
	}
	below, above, shares := make([]int, length), make([]int, length), make([]float64, length)
	for i := range length {
		at := max((float64(i)+0.5)*step-0.5, 0)
		if corners {
			at = float64(i*(in-1)) / float64(max(length-1, 1))
		}
		below[i] = min(int(at), in-1)
		above[i], shares[i] = min(below[i]+1, in-1), at-float64(below[i])
	}
	share := along(x, axis, x.DType, shares)
	return pick(x, axis, below).Mul(share.Scalar(1).Sub(share)).Add(pick(x, axis, above).Mul(share))
}
