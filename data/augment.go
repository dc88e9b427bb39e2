package data

import (
	"math"
	"slices"

	"github.com/kiln/kiln"
)

// RandomCrop is a layer that, in training mode, pads each image with this many zeros on every side, and cuts a part
// of the original size from a random place. Otherwise it does nothing.
type RandomCrop int

// Forward maps images [N, C, H, W], of any type, to the same.
func (p RandomCrop) Forward(x kiln.Tensor) kiln.Tensor {
	g := imageGraph("RandomCrop", x)
	if p < 0 || p > 1<<20 {
		g.Fail("RandomCrop: the padding is %d, and must be from 0 to %d", p, 1<<20)
	}
	if !g.Training() || p == 0 {
		return x
	}
	for axis := 2; axis < 4; axis++ {
		from := positions(x, axis).Add(randomBelow(x, 2*int(p)+1)).Sub(int(p))
		inside := from.Clamp(0, x.Dim(axis)-1)
		x = kiln.Where(inside.Equal(from), x.Gather(axis, inside), g.Full(x.DType(), 0))
	}
	return x
}

// RandomFlip is a layer that, in training mode, mirrors each image left to right with this probability, usually 0.5.
// Otherwise it does nothing.
type RandomFlip float64

// Forward maps images [N, C, H, W], of any type, to the same.
func (p RandomFlip) Forward(x kiln.Tensor) kiln.Tensor {
	if !applies("RandomFlip", x, float64(p)) {
		return x
	}
	return kiln.Where(randomEach(x).Less(float64(p)), x.Flip(3), x)
}

// RandomErase is a layer that, in training mode, zeroes a random rectangle of each image with this probability.
// Otherwise it does nothing. A rectangle covers 2% to 33% of the image, and one side is at most 3.3 times the other,
// before it is cut to fit. After [Normalize], zero is the mean colour.
type RandomErase float64

// Forward maps images [N, C, H, W], of any type, to the same.
func (p RandomErase) Forward(x kiln.Tensor) kiln.Tensor {
	if !applies("RandomErase", x, float64(p)) {
		return x
	}
	const least, most, longest = 0.02, 0.33, 3.3
	side := randomEach(x).Mul(most - least).Add(least).Mul(x.Dim(2) * x.Dim(3)).Sqrt()
	stretch := randomEach(x).Sub(0.5).Mul(math.Log(longest)).Exp()
	erased := randomEach(x).Less(float64(p))
	for i, length := range []kiln.Tensor{side.Mul(stretch), side.Div(stretch)} {
		axis := 2 + i
		length = length.Round().Cast(kiln.Int32).Clamp(1, x.Dim(axis))
		offset := positions(x, axis).Sub(randomBelow(x, length.Neg().Add(x.Dim(axis)+1)))
		erased = erased.And(offset.GreaterEqual(0).And(offset.Less(length)))
	}
	return kiln.Where(erased, x.Graph().Full(x.DType(), 0), x)
}

// Normalize is a layer that makes images Float32, subtracts Mean and divides by Deviation. Each has one value, or one
// for each channel, or none, which leaves that step out. Uint8 pixels are first divided by 255.
type Normalize struct{ Mean, Deviation []float64 }

// Forward maps images [N, C, H, W] to the same shape, in every mode.
func (n Normalize) Forward(x kiln.Tensor) kiln.Tensor {
	g := imageGraph("Normalize", x)
	perChannel := func(name string, values []float64) kiln.Tensor {
		if len(values) != 1 && len(values) != x.Dim(1) {
			g.Fail("Normalize of %v%v: %s has %d values, for %d channels",
				x.DType(), x.Shape(), name, len(values), x.Dim(1))
		}
		return g.Const(kiln.NewArray(values, len(values), 1, 1).Cast(kiln.Float32))
	}
	if slices.ContainsFunc(n.Deviation, func(d float64) bool { return !(d > 0) }) {
		g.Fail("Normalize: the deviations are %v, and must be positive", n.Deviation)
	}
	y := x.Cast(kiln.Float32)
	if x.DType() == kiln.Uint8 {
		y = y.Div(255)
	}
	if len(n.Mean) > 0 {
		y = y.Sub(perChannel("Mean", n.Mean))
	}
	if len(n.Deviation) > 0 {
		y = y.Div(perChannel("Deviation", n.Deviation))
	}
	return y
}

// imageGraph returns the graph of x, which must be a batch of images.
func imageGraph(layer string, x kiln.Tensor) *kiln.Graph {
	if x.Rank() != 4 {
		x.Graph().Fail("%s of %v%v: it takes images of shape [N, C, H, W]", layer, x.DType(), x.Shape())
	}
	return x.Graph()
}

// applies checks a layer that changes images with a probability, and reports whether it can change any.
func applies(layer string, x kiln.Tensor, probability float64) bool {
	g := imageGraph(layer, x)
	if !(probability >= 0 && probability <= 1) {
		g.Fail("%s: the probability is %v, and must be from 0 to 1", layer, probability)
	}
	return g.Training() && probability > 0
}

// positions counts along one axis of the images.
func positions(x kiln.Tensor, axis int) kiln.Tensor {
	shape := []int{1, 1, 1, 1}
	shape[axis] = x.Dim(axis)
	return x.Graph().Arange(kiln.Int32, x.Dim(axis)).Reshape(shape...)
}

// randomEach draws a number from 0 up to 1 for each image.
func randomEach(x kiln.Tensor) kiln.Tensor { return x.Graph().Uniform(x.Dim(0), 1, 1, 1) }

// randomBelow draws a whole number from 0 up to n for each image.
func randomBelow(x kiln.Tensor, n kiln.Operand) kiln.Tensor {
	return randomEach(x).Mul(n).Cast(kiln.Int32)
}
