package compiler

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// widenImages gives a convolution of an image's few channels more of them, where the target wants whole vectors.
// They come from neighbouring pixels, and then zeros; it gets about as many as its result at most. The work fuses with
// whatever lays the image out, and serves both the forward pass and the weight's gradient.
func widenImages(g *ir.Graph, t *Target) *ir.Graph {
	return g.Rewrite(func(r *ir.Rewriter, old *ir.Node, in []*ir.Node) *ir.Node {
		c, ok := old.Attr.(ir.Conv)
		if !ok || c.Groups != 1 || c.Result == ir.ConvInput {
			return nil
		}
		x, vector := in[0], t.VectorBytes/old.Precision.Narrow(in[0].DType).Size()
		if x.Shape[1] >= vector {
			return nil
		}
		_, _, y := ir.ConvParts(c, ir.Types(in), old.Results[0])
		b := newBlocks(c.Windows)
		x, taps := gatherTaps(b.fold(x, b.before, b.windows.In), b.windows, min(max(y.Shape[1], 16), enoughChannels))
		wide, channels := c, x.Shape[1]
		wide.Windows = taps.windows
		if channels == 1 { // the library has kernels for that, and zeros would only add work
			return nil
		}
		pad := func(x *ir.Node) *ir.Node { return x.Pad(1, 0, (vector-channels%vector)%vector, 0) }
		if c.Result == ir.ConvWeight {
			dw := wide.Of(pad(x), in[1]).Slice(1, 0, channels, 1)
			return r.Tuple(b.unfold(taps.unfold(dw, b.windows.Size), c.Size))
		}
		none := make([]int, len(c.In))
		return r.Tuple(wide.Of(pad(x), pad(taps.fold(b.fold(in[1], none, b.windows.Size), none, wide.Size))))
	})
}

// enoughChannels is where writing a wider image starts to cost an H100 more than its convolutions gain.
const enoughChannels = 64

// gatherTaps gives each pixel of x, as channels, all that a window reads along as many of its last axes as fit a limit.
// It also returns the blocks that do the same to a weight.
func gatherTaps(x *ir.Node, w ir.Windows, limit int) (*ir.Node, blocks) {
	rank, channels, kept := len(w.In), x.Shape[1], len(w.In)
	for kept > 0 && channels*w.Size[kept-1] <= limit {
		kept--
		channels *= w.Size[kept]
	}
	// along returns the windows on some of the axes, and one of a single pixel on the others.
	along := func(in []int, from, to int) ir.Windows {
		part := func(values []int, otherwise int) []int {
			return slices.Replace(slices.Repeat([]int{otherwise}, rank), from, to, values[from:to]...)
		}
		return ir.Windows{
			In: in, Size: part(w.Size, 1), Stride: part(w.Stride, 1), Dilation: part(w.Dilation, 1),
			Before: part(w.Before, 0), After: part(w.After, 0),
		}
	}
	taken, axes := along(w.In, kept, rank), ir.Range(2+2*rank)
	x = taken.Unfold(x, 0).Permute(slices.Concat(axes[:2], axes[2+rank:], axes[2:2+rank])...)
	x = x.Reshape(append([]int{x.Shape[0], channels}, taken.Out()...)...)
	return x, blocks{size: taken.Size, windows: along(taken.Out(), 0, kept)}
}

// blocks turns a convolution with a stride into one without, whose pixels are blocks of the original's.
type blocks struct {
	size    []int // of a block: 1 along an axis that is left as it is
	before  []int // padding that is put into the input
	windows ir.Windows
}

func newBlocks(w ir.Windows) blocks {
	b := blocks{size: slices.Repeat([]int{1}, len(w.In)), before: make([]int, len(w.In))}
	b.windows = ir.Windows{
		In: slices.Clone(w.In), Size: slices.Clone(w.Size), Stride: slices.Clone(w.Stride), Dilation: w.Dilation,
		Before: slices.Clone(w.Before),
	}
	b.windows.After = b.windows.Before
	for i, out := range w.Out() {
		if stride := w.Stride[i]; stride > 1 && w.Dilation[i] == 1 && w.Size[i] >= stride {
			size := (w.Size[i] + stride - 1) / stride
			b.size[i], b.before[i] = stride, w.Before[i]
			b.windows.In[i], b.windows.Size[i], b.windows.Stride[i], b.windows.Before[i] = out+size-1, size, 1, 0
		}
	}
	return b
}

// order takes [N, C, blocks, within, blocks, within...] to [N, C, within..., blocks...].
func (b blocks) order() []int {
	order := []int{0, 1}
	for _, first := range []int{3, 2} {
		for i := range b.size {
			order = append(order, first+2*i)
		}
	}
	return order
}

// fold pads x [N, C, ...] to whole numbers of blocks, and moves the positions within a block to the channels.
func (b blocks) fold(x *ir.Node, before, counts []int) *ir.Node {
	shape := slices.Clone(x.Shape[:2])
	for i, size := range b.size {
		x, shape = x.Pad(2+i, before[i], counts[i]*size-before[i]-x.Shape[2+i], 0), append(shape, counts[i], size)
	}
	return x.Reshape(shape...).Permute(b.order()...).Reshape(append([]int{shape[0], -1}, counts...)...)
}

// unfold undoes fold for a weight, whose window had the given size.
func (b blocks) unfold(w *ir.Node, window []int) *ir.Node {
	counts := w.Shape[2:]
	w = w.Reshape(slices.Concat([]int{w.Shape[0], -1}, b.size, counts)...).Permute(ir.Inverse(b.order())...)
	shape := slices.Clone(w.Shape[:2])
	for i, size := range b.size {
		shape = append(shape, counts[i]*size)
	}
	w = w.Reshape(shape...)
	for i, size := range window {
		w = w.Slice(2+i, 0, size, 1)
	}
	return w
}
