package ops

import (
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/compiler/ir"
)

const (
	windowAttrs = "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations:I pads:I strides:I "
	convAttrs   = windowAttrs + "kernel_shape:I group:i"
)

var windowOps = map[string]op{
	"Conv":          one("x w b?", convAttrs, conv),
	"ConvTranspose": one("x w b?", convAttrs+" output_padding:I output_shape:I", convTranspose),
	"MaxPool":       {"x", windowAttrs + "!kernel_shape:I ceil_mode:i storage_order:i", 2, maxPool},
	"AveragePool": one("x", windowAttrs+"!kernel_shape:I ceil_mode:i count_include_pad:i", func(c *call) *ir.Node {
		x := c.in[0]
		declared := c.sliding(x, c.ints("kernel_shape"))
		w := c.rounded(declared)
		sums := windowSums(w, x.Wide())
		counted := w // the windows over a tensor of ones where an element counts
		if c.flag("count_include_pad") {
			counted.In, counted.Before, counted.After = slices.Clone(w.In), make([]int, len(w.In)),
				slices.Clone(w.After)
			for i := range w.In {
				counted.In[i] += w.Before[i] + declared.After[i]
				counted.After[i] -= declared.After[i]
			}
		}
		if slices.Max(counted.Before)+slices.Max(counted.After) == 0 {
			return sums.Scale(1 / float64(ir.Shape(w.Size).Size())).Cast(x.DType)
		}
		return sums.Div(windowSums(counted, c.b.Full(sums.DType, 1, append(ones(2), counted.In...)...))).Cast(x.DType)
	}),
	"LpPool": one("x", windowAttrs+"!kernel_shape:I ceil_mode:i p:i", func(c *call) *ir.Node {
		w := c.rounded(c.sliding(c.in[0], c.ints("kernel_shape")))
		norms := lpNorm(w.Unfold(c.in[0].Wide(), 0), float64(c.int("p", 2)), w.Axes()...)
		return norms.Squeeze(w.Axes()...).Cast(c.in[0].DType)
	}),
	"Col2Im": one("x image# block#", "dilations:I pads:I strides:I", func(c *call) *ir.Node {
		x, image := c.in[0], c.knownInts(c.in[1])
		w, rank := c.windows(c.b.Full(x.DType, 0, append(ones(2), image...)...), c.knownInts(c.in[2])), len(image)
		c.require(x.Rank() == 3 && ir.Shape(w.Out()).Size() == x.Dim(2), "%v does not hold %v windows", x.Type, w.Out())
		order := ir.Range(2 + 2*rank)
		x = x.Reshape(slices.Concat(x.Shape[:1], []int{-1}, w.Size, w.Out())...)
		return w.Fold(x.Permute(slices.Concat(order[:2], order[2+rank:], order[2:2+rank])...))
	}),
	"GlobalAveragePool": plain(func(x *ir.Node) *ir.Node { return x.Mean(ir.Range(x.Rank())[2:]...) }),
	"GlobalMaxPool":     plain(func(x *ir.Node) *ir.Node { return x.Reduce(ir.OpMax, ir.Range(x.Rank())[2:]...) }),
}

func conv(c *call) *ir.Node {
	x, w, groups := c.filter()
	c.require(x.Shape[1] == w.Shape[1]*groups,
		"an input of %d channels does not fit the weight %v in %d groups", x.Shape[1], w.Type, groups)
	if y := c.dequantizedConv(); y != nil {
		return c.biased(y)
	}
	return c.biased(ir.Conv{Windows: c.sliding(x, w.Shape[2:]), Groups: groups, Result: ir.ConvOutput}.Of(x, w))
}

func windowSums(w ir.Windows, x *ir.Node) *ir.Node {
	return w.Unfold(x, 0).Sum(w.Axes()...).Squeeze(w.Axes()...)
}

func (c *call) filter() (x, w *ir.Node, groups int) {
	x, w = c.in[0], c.in[1]
	c.require(x.DType.IsFloat() && x.DType == w.DType, "it takes floats of one type, not %s", c.types())
	return x, w, c.groups(x, w)
}

// groups checks a convolution's input and weight, and returns its number of groups.
func (c *call) groups(x, w *ir.Node) int {
	groups := c.int("group", 1)
	c.support(w.Rank() <= 5, "a convolution along more than 3 axes")
	c.require(x.Rank() >= 3 && w.Rank() == x.Rank() && w.Size() > 0, "it takes 3 to 5 axes, not %s", c.types())
	c.require(groups > 0 && w.Shape[0]%groups == 0, "the weight %v does not divide into %d groups", w.Type, groups)
	c.require(w.Shape[2:].Equal(c.ints("kernel_shape", w.Shape[2:]...)),
		"kernel_shape is not that of the weight %v", w.Type)
	return groups
}

func (c *call) biased(y *ir.Node) *ir.Node {
	if b := c.optional(2); b != nil {
		c.require(b.Size() == y.Dim(1), "the bias %v does not fit %d channels", b.Type, y.Dim(1))
		return y.Add(along(b, y, 1))
	}
	return y
}

// perAxis returns an attribute that has count values, each of which is at least its default.
func (c *call) perAxis(name string, count, least int) []int {
	values := c.ints(name, slices.Repeat([]int{least}, count)...)
	c.require(len(values) == count && slices.Min(values) >= least && slices.Max(values) <= foldLimit,
		"%s is %v, and needs %d values from %d to %d", name, values, count, least, foldLimit)
	return values
}

// windows reads the attributes of a window, with the padding that they state.
func (c *call) windows(x *ir.Node, size []int) ir.Windows {
	rank := len(size)
	c.require(rank > 0 && x.Rank() == rank+2 && slices.Min(size) > 0 && slices.Max(size) <= foldLimit,
		"a window of %v does not fit %v", size, x.Type)
	pads := c.perAxis("pads", 2*rank, 0)
	return ir.Windows{
		In: slices.Clone(x.Shape[2:]), Size: size, Stride: c.perAxis("strides", rank, 1),
		Dilation: c.perAxis("dilations", rank, 1), Before: pads[:rank:rank], After: pads[rank:],
	}
}

func reach(w ir.Windows, axis int) int { return (w.Size[axis]-1)*w.Dilation[axis] + 1 }

func (c *call) samePadding() bool { return strings.HasPrefix(c.text("auto_pad", ""), "SAME") }

// halves shares padding between the two ends of an axis.
func (c *call) halves(total int) (before, after int) {
	if c.text("auto_pad", "") == "SAME_UPPER" {
		return total >> 1, total - total>>1
	}
	return total - total>>1, total >> 1
}

// sliding is windows, with automatic padding worked out.
func (c *call) sliding(x *ir.Node, size []int) ir.Windows {
	w := c.windows(x, size)
	for i := 0; c.samePadding() && i < len(size); i++ {
		w.Before[i], w.After[i] = c.halves(max((w.In[i]-1)/w.Stride[i]*w.Stride[i]+reach(w, i)-w.In[i], 0))
	}
	c.require(slices.Min(c.rounded(w).Out()) > 0, "a window of %v does not fit %v", size, x.Type)
	return w
}

// rounded makes room, under ceil_mode, for a last window that hangs over the end but does not start in the padding.
func (c *call) rounded(w ir.Windows) ir.Windows {
	w.After = slices.Clone(w.After)
	for i, count := range w.Out() {
		start, length := count*w.Stride[i], w.Before[i]+w.In[i]
		over := start + reach(w, i) - length - w.After[i]
		if c.flag("ceil_mode") && over < w.Stride[i] && start < length {
			w.After[i] += over
		}
	}
	return w
}

func maxPool(c *call) []*ir.Node {
	x := c.in[0].Float()
	w := c.rounded(c.sliding(x, c.ints("kernel_shape")))
	y := x.MaxPool(w)
	if !c.wants(1) {
		return []*ir.Node{y.Cast(c.in[0].DType)}
	}
	place, axes := y.In[0].Result(1).Cast(ir.I64), ir.Range(len(w.In))
	at := y.Iota(0).Cast(ir.I64).Scale(float64(y.Shape[1])).Add(y.Iota(1))
	if c.flag("storage_order") {
		slices.Reverse(axes)
	}
	for _, i := range axes {
		stride := place.Scalar(float64(ir.Shape(w.Size).Strides()[i]))
		within := place.Div(stride).Binary(ir.OpRem, place.Scalar(float64(w.Size[i])))
		start := y.Iota(2 + i).Scale(float64(w.Stride[i])).Shift(float64(-w.Before[i]))
		at = at.Scale(float64(w.In[i])).Add(within.Scale(float64(w.Dilation[i])).Add(start))
	}
	return []*ir.Node{y.Cast(c.in[0].DType), at}
}

// convTranspose is the gradient of the convolution whose output the input would be.
func convTranspose(c *call) *ir.Node {
	x, weight, groups := c.filter()
	c.require(x.Shape[1] == weight.Shape[0],
		"an input of %d channels does not fit the weight %v", x.Shape[1], weight.Type)
	w := c.windows(x, weight.Shape[2:])
	rank := len(w.In)
	extra, asked, beyond := c.perAxis("output_padding", rank, 0), c.ints("output_shape"), make([]int, rank)
	for i, length := range w.In {
		whole := (length-1)*w.Stride[i] + reach(w, i) + extra[i]
		if asked != nil {
			w.Before[i], w.After[i] = c.halves(whole - asked[len(asked)-rank+i])
		} else if c.samePadding() {
			w.Before[i], w.After[i] = c.halves(whole - length*w.Stride[i])
		}
		if total := w.Before[i] + w.After[i]; total < 0 { // no input reaches these positions
			w.Before[i], w.After[i], beyond[i] = 0, 0, -total
		}
		w.In[i] = whole - w.Before[i] - w.After[i]
		c.require(length > 0 && w.In[i] > 0, "the padding leaves nothing of %v", x.Type)
	}
	for i, count := range w.Out() {
		x = x.Pad(2+i, 0, count-x.Shape[2+i], 0)
	}
	y := ir.Conv{Windows: w, Groups: groups, Result: ir.ConvInput}.Of(weight, x)
	for i := range rank {
		y = y.Pad(2+i, 0, beyond[i], 0)
	}
	return c.biased(y)
}
