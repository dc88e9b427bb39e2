package nn

import (
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// CeilMode lets pooling keep a last window that hangs over the end, if it starts inside the input.
func CeilMode() Option { return option("CeilMode", true) }

// ExcludePadding leaves the padding out of the count that an average divides by.
func ExcludePadding() Option { return option("ExcludePadding", true) }

// MaxPool returns a layer that takes the greatest element of each window, over all the axes after the first two.
// The first of equal ones gets the gradient. Its options are [Kernel], [Stride], [Padding], [Dilation] and [CeilMode].
func MaxPool(size int, opts ...Option) Layer {
	return maxPool{size, parse(opts, "Kernel", "Stride", "Padding", "Dilation", "CeilMode")}
}

type maxPool struct {
	size    int
	options options
}

func (p maxPool) Forward(x kiln.Tensor) kiln.Tensor {
	return tensor(node(x).Float().MaxPool(poolWindows(x, p.size, p.options)))
}

// AvgPool returns a layer that averages each window, over all the axes after the first two.
// Its options are [Kernel], [Stride], [Padding], [CeilMode] and [ExcludePadding].
func AvgPool(size int, opts ...Option) Layer {
	o := parse(opts, "Kernel", "Stride", "Padding", "CeilMode", "ExcludePadding")
	return Func(func(x kiln.Tensor) kiln.Tensor {
		w, n := poolWindows(x, size, o), node(x).Float()
		sums := w.Unfold(n.Wide(), 0).Sum(w.Axes()...).Squeeze(w.Axes()...)
		count := sums.Scalar(1)
		for i, length := range w.Out() {
			first, end := -w.Before[i], w.In[i]+w.Before[i]
			if o.has("ExcludePadding") {
				first, end = 0, w.In[i]
			}
			if first == -w.Before[i] && (length-1)*w.Stride[i]-w.Before[i]+w.Size[i] <= end {
				count = count.Scale(float64(w.Size[i]))
				continue
			}
			shape := slices.Repeat(ir.Shape{1}, len(w.In)).With(i, length)
			start := n.Builder().Iota(sums.DType, shape, i).Scale(float64(w.Stride[i])).Shift(float64(-w.Before[i]))
			stop := start.Shift(float64(w.Size[i])).Binary(ir.OpMin, start.Scalar(float64(end)))
			count = count.Mul(stop.Sub(start.Binary(ir.OpMax, start.Scalar(float64(first)))))
		}
		return tensor(sums.Mul(count.Scalar(1).Div(count)).Cast(n.DType))
	})
}

func poolWindows(x kiln.Tensor, size int, o options) ir.Windows {
	if x.Rank() < 3 {
		x.Graph().Fail("pooling takes [N, C, ...], not %v", node(x).Type)
	}
	kernel := o.perAxis("Kernel", x.Rank()-2, 1, size)
	w := o.windows(x.Shape()[2:], kernel, kernel)
	for i, length := range w.In {
		span := (w.Size[i]-1)*w.Dilation[i] + 1
		o.require(2*w.Before[i] <= span, "the padding %v is more than half of the window %v", w.Before, w.Size)
		if room := length + 2*w.Before[i] - span; o.has("CeilMode") && room%w.Stride[i] != 0 && room > -w.Stride[i] {
			if extra := (w.Stride[i] - room%w.Stride[i]) % w.Stride[i]; room+extra < length+w.Before[i] {
				w.After[i] += extra
			}
		}
	}
	o.check(x)
	fits(x, w)
	return w
}
