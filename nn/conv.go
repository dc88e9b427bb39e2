package nn

import (
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// Kernel sets the size of a window along each axis, in place of the one size that its layer was given.
// Like the other options that have a value for each axis, it also takes one value for all.
func Kernel(size ...int) Option { return option("Kernel", slices.Clone(size)) }

// Stride sets how far a window moves at a time. The default is 1 for a convolution, and the size for pooling.
func Stride(step ...int) Option { return option("Stride", slices.Clone(step)) }

// Padding sets how many positions are added at both ends of each axis. The default is 0.
func Padding(amount ...int) Option { return option("Padding", slices.Clone(amount)) }

// SamePadding pads so that, at a stride of 1, a convolution's output is as long as its input.
func SamePadding() Option { return option("SamePadding", true) }

// Dilation sets the distance between a window's positions. The default is 1.
func Dilation(distance ...int) Option { return option("Dilation", slices.Clone(distance)) }

// OutputPadding adds positions at the end of a transposed convolution's output.
func OutputPadding(amount ...int) Option { return option("OutputPadding", slices.Clone(amount)) }

// Groups divides the channels into groups that do not see each other. With one for each input channel, a
// convolution is depthwise.
func Groups(n int) Option { return option("Groups", n) }

// perAxis returns an option's value for each axis.
func (o *options) perAxis(name string, rank, least int, otherwise ...int) []int {
	values := get(*o, name, otherwise)
	if len(values) == 1 {
		values = slices.Repeat(values, rank)
	}
	ok := len(values) == rank && rank > 0 && slices.Min(values) >= least
	o.require(ok, "%s is %v, and needs one value or %d, each at least %d", name, values, rank, least)
	if !ok {
		return slices.Repeat([]int{1}, rank)
	}
	return slices.Clone(values)
}

// windows reads the options of a sliding window of some size.
func (o *options) windows(in, size, stride []int) ir.Windows {
	rank := len(size)
	w := ir.Windows{
		In: in, Size: size, Stride: o.perAxis("Stride", rank, 1, stride...),
		Dilation: o.perAxis("Dilation", rank, 1, 1),
	}
	w.Before = o.perAxis("Padding", rank, 0, 0)
	w.After = slices.Clone(w.Before)
	return w
}

func fits(x kiln.Tensor, w ir.Windows) {
	if slices.Min(w.Out()) < 1 {
		x.Graph().Fail("a window of %v (dilation %v, padding %v) does not fit the input %v",
			w.Size, w.Dilation, w.Before, node(x).Type)
	}
}

// Conv is a convolution, or a transposed one, over inputs [N, C, ...] with one to three axes after the channels.
type Conv struct {
	Weight *kiln.Var // [out, in/groups, size...], or [in, out/groups, size...] if transposed
	Bias   *kiln.Var // [out], or nil

	options    options
	transposed bool
}

func convOptions(transposed bool) []string {
	if transposed {
		return []string{"Stride", "Padding", "Dilation", "Groups", "OutputPadding"}
	}
	return append([]string{"Stride", "Padding", "Dilation", "Groups", "SamePadding"}, padModes...)
}

func newConv(rank, in, out, size int, transposed bool, opts []Option) *Conv {
	c := &Conv{options: parse(opts, append(convOptions(transposed), "Kernel", "NoBias")...), transposed: transposed}
	groups := get(c.options, "Groups", 1)
	c.options.require(groups > 0 && in%groups == 0 && out%groups == 0,
		"%d and %d channels do not divide into %d groups", in, out, groups)
	shape := []int{out, in / max(groups, 1)}
	if transposed {
		shape = []int{in, out / max(groups, 1)}
	}
	shape = append(shape, c.options.perAxis("Kernel", rank, 1, size)...)
	c.Weight, c.Bias = fanInParams(ir.Shape(shape[1:]).Size(), shape, out, c.options)
	bridge.ChannelsLast(c.Weight)
	return c
}

// NewConv1d returns a convolution from in channels to out, with a window of the given size. Its options are
// [Kernel], [Stride], [Padding], [SamePadding], [Dilation], [Groups] and [NoBias], and those of [Pad].
func NewConv1d(in, out, size int, opts ...Option) *Conv {
	return newConv(1, in, out, size, false, opts)
}

// NewConv2d is [NewConv1d] for images.
func NewConv2d(in, out, size int, opts ...Option) *Conv {
	return newConv(2, in, out, size, false, opts)
}

// NewConv3d is [NewConv1d] for volumes and video.
func NewConv3d(in, out, size int, opts ...Option) *Conv {
	return newConv(3, in, out, size, false, opts)
}

// NewConvTranspose1d returns the transpose of a convolution. Its options are [Kernel], [Stride], [Padding],
// [OutputPadding], [Dilation], [Groups] and [NoBias].
func NewConvTranspose1d(in, out, size int, opts ...Option) *Conv {
	return newConv(1, in, out, size, true, opts)
}

// NewConvTranspose2d is [NewConvTranspose1d] for images.
func NewConvTranspose2d(in, out, size int, opts ...Option) *Conv {
	return newConv(2, in, out, size, true, opts)
}

// NewConvTranspose3d is [NewConvTranspose1d] for volumes and video.
func NewConvTranspose3d(in, out, size int, opts ...Option) *Conv {
	return newConv(3, in, out, size, true, opts)
}

// Forward implements [Layer].
func (c *Conv) Forward(x kiln.Tensor) kiln.Tensor {
	return convolve(x, c.Weight, c.Bias, c.transposed, c.options)
}

// Convolve is the function of [Conv]. The bias may be nil, and the weight's shape gives the window.
func Convolve(x kiln.Tensor, weight, bias kiln.Operand, opts ...Option) kiln.Tensor {
	return convolve(x, weight, bias, false, parse(opts, convOptions(false)...))
}

// ConvolveTransposed is the function of a transposed [Conv].
func ConvolveTransposed(x kiln.Tensor, weight, bias kiln.Operand, opts ...Option) kiln.Tensor {
	return convolve(x, weight, bias, true, parse(opts, convOptions(true)...))
}

func convolve(x kiln.Tensor, weight, bias kiln.Operand, transposed bool, o options) kiln.Tensor {
	in, w, groups := node(x).Float(), required(x, weight), get(o.check(x), "Groups", 1)
	if w.Rank() < 3 || w.Rank() > 5 || in.Rank() != w.Rank() {
		x.Graph().Fail("the input is %v and the weight %v: both need 3, 4 or 5 axes, "+
			"the first two for examples and channels", in.Type, w.Type)
	}
	channels := w.Shape[1] * groups
	if transposed {
		channels = w.Shape[0]
	}
	if groups < 1 || w.Shape[0]%groups != 0 || in.Shape[1] != channels || w.Size() == 0 {
		x.Graph().Fail("the input %v has %d channels, but the weight %v, in %d groups, takes %d",
			in.Type, in.Shape[1], w.Type, groups, channels)
	}
	d := ir.Promote(in.DType, w.DType)
	in, w = in.Cast(d), w.Cast(d)
	c := ir.Conv{Windows: o.windows(in.Shape[2:], w.Shape[2:], []int{1}), Groups: groups, Result: ir.ConvOutput}
	if o.has("SamePadding") {
		o.require(!o.has("Padding") && slices.Max(c.Stride) == 1, "SamePadding goes with neither Padding nor a stride")
		for i, size := range c.Size {
			reach := (size - 1) * c.Dilation[i]
			c.Before[i], c.After[i] = reach/2, reach-reach/2
		}
	}
	var y *ir.Node
	if transposed {
		y = transpose(x, in, w, c, o)
	} else {
		mode := o.padMode()
		o.check(x)
		fits(x, c.Windows)
		if mode != "" {
			for i := range c.Size {
				in = padAxis(in, 2+i, c.Before[i], c.After[i], o)
				c.Before[i], c.After[i] = 0, 0
			}
			c.In = in.Shape[2:]
		}
		y = c.Of(in, w)
	}
	if b := optional(x, bias); b != nil {
		y = y.Add(perChannel(tensor(y), b))
	}
	return tensor(y)
}

// transpose is the gradient of the convolution whose output in would be.
func transpose(x kiln.Tensor, in, w *ir.Node, c ir.Conv, o options) *ir.Node {
	extra := o.perAxis("OutputPadding", len(c.In), 0, 0)
	c.Result, c.In = ir.ConvInput, slices.Clone(c.In)
	for i, length := range c.In {
		o.require(extra[i] < max(c.Stride[i], c.Dilation[i]),
			"OutputPadding %v must be less than the stride or the dilation", extra)
		c.In[i] = (length-1)*c.Stride[i] - 2*c.Before[i] + (c.Size[i]-1)*c.Dilation[i] + extra[i] + 1
		o.require(length > 0 && c.In[i] > 0, "the padding %v leaves nothing of the input %v", c.Before, node(x).Type)
	}
	o.check(x)
	for i, length := range c.Out() { // beyond a stride, output padding makes room for windows that have no input
		in = in.Pad(2+i, 0, length-in.Shape[2+i], 0)
	}
	return c.Of(w, in)
}
