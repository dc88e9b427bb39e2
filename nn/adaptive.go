package nn

import (
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// AdaptiveAvgPool returns a layer that averages windows chosen so that the axes after the first two get these
// lengths: one for each axis, or one for all. Windows overlap where the lengths do not divide the input's.
func AdaptiveAvgPool(size ...int) Layer {
	size = slices.Clone(size)
	return Func(func(x kiln.Tensor) kiln.Tensor {
		out, n := outputSize(x, size), node(x).Float()
		y, kernel := n.Wide(), make([]int, len(out))
		for i, count := range out {
			axis := 2 + i
			y, kernel[i] = adaptiveWindows(y, axis, count)
			if length := n.Dim(axis); length%count != 0 {
				var shares []float64
				for window := range count {
					start, end := adaptiveWindow(window, length, count)
					shares = append(shares,
						slices.Repeat([]float64{float64(kernel[i]) / float64(end-start)}, end-start)...)
					shares = append(shares, make([]float64, kernel[i]-(end-start))...)
				}
				share := along(y, axis, y.DType, shares)
				y = y.Mask(y.Scalar(0).Lt(share)).Mul(share)
			}
		}
		if slices.Max(out) == 1 {
			return tensor(y.Mean(ir.Range(y.Rank())[2:]...).Cast(n.DType))
		}
		return tensor(node(AvgPool(1, Kernel(kernel...)).Forward(tensor(y))).Cast(n.DType))
	})
}

// AdaptiveMaxPool is [AdaptiveAvgPool] for the greatest element of each window. The first of equal ones gets the
// gradient.
func AdaptiveMaxPool(size ...int) Layer {
	size = slices.Clone(size)
	return Func(func(x kiln.Tensor) kiln.Tensor {
		out, y := outputSize(x, size), node(x).Float()
		kernel := make([]int, len(out))
		for i, count := range out {
			y, kernel[i] = adaptiveWindows(y, 2+i, count)
		}
		return MaxPool(1, Kernel(kernel...)).Forward(tensor(y))
	})
}

// spatialAxes returns how many axes follow the examples and the channels. There must be some, and none empty.
func spatialAxes(x kiln.Tensor) int {
	if x.Rank() < 3 || slices.Min(x.Shape()[2:]) == 0 {
		x.Graph().Fail("the input is %v, and must be [N, C, ...] with no empty axis after the channels", node(x).Type)
	}
	return x.Rank() - 2
}

// outputSize returns a length for each axis after the channels, given that or one for all.
func outputSize(x kiln.Tensor, size []int) []int {
	var o options
	out := o.perAxis("the output size", spatialAxes(x), 1, size...)
	o.check(x)
	return out
}

// adaptiveWindow returns the positions that one of count windows covers.
func adaptiveWindow(window, length, count int) (start, end int) {
	return window * length / count, ((window+1)*length + count - 1) / count
}

// adaptiveWindows lays count windows end to end along an axis, all of one size. A short one repeats its last element.
func adaptiveWindows(x *ir.Node, axis, count int) (windows *ir.Node, size int) {
	length := x.Dim(axis)
	if length%count == 0 {
		return x, length / count
	}
	for window := range count {
		start, end := adaptiveWindow(window, length, count)
		size = max(size, end-start)
	}
	var positions []int
	for window := range count {
		start, end := adaptiveWindow(window, length, count)
		for i := range size {
			positions = append(positions, min(start+i, end-1))
		}
	}
	return pick(x, axis, positions), size
}

// along returns constants that lie along one axis of x, and broadcast along the others.
func along[E int | float64](x *ir.Node, axis int, d ir.DType, values []E) *ir.Node {
	shape := slices.Repeat(ir.Shape{1}, x.Rank()).With(axis, len(values))
	return node(tensor(x).Graph().Const(kiln.NewArray(values, shape...).Cast(kiln.DType(d))))
}

// pick takes the slices at known positions along an axis.
func pick(x *ir.Node, axis int, positions []int) *ir.Node {
	return x.Gather(axis, along(x, axis, x.Iota(axis).DType, positions))
}
