package compiler

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// fewTaps is the most that a filter can have for its arithmetic to take less time than writing its result.
const fewTaps = 10

// spellOutTaps computes a convolution of tiny filters, such as the first on a grey image or a spectrogram, element by
// element. It then fuses with its neighbours, and its weight's gradient is sums in the kernel that makes its result's.
func spellOutTaps(g *ir.Graph, t *Target) *ir.Graph {
	return g.Rewrite(func(r *ir.Rewriter, old *ir.Node, in []*ir.Node) *ir.Node {
		c, ok := old.Attr.(ir.Conv)
		if !ok || t.VectorBytes == 0 || c.Groups != 1 || c.Result == ir.ConvInput || in[0].DType == ir.F64 {
			return nil
		}
		_, w, y := ir.ConvParts(c, ir.Types(in), old.Results[0])
		if w.Shape[1:].Size() > fewTaps {
			return nil
		}
		d := old.Precision.Narrow(y.DType)
		rounded := func(x *ir.Node) *ir.Node { return x.Cast(d).Cast(ir.F32) }
		last := ir.ChannelsLast(len(y.Shape))
		shape := slices.Concat(y.Shape[:1], y.Shape[2:], y.Shape[1:2])
		pixels := tapPixels(c.Windows, rounded(in[0]))
		if c.Result == ir.ConvWeight {
			dy := rounded(in[1]).Permute(last...)
			for i, x := range pixels {
				pixels[i] = dy.Mul(x.Broadcast(shape)).Reduce(ir.OpAdd, ir.Range(len(shape)-1)...).Reshape(-1, 1)
			}
			return r.Tuple(ir.Concat(1, pixels...).Reshape(w.Shape...).Cast(w.DType))
		}
		var sum *ir.Node
		filters := rounded(in[1]).Reshape(w.Shape[0], -1).T().Barrier()
		for i, x := range pixels {
			term := x.Broadcast(shape).Mul(filters.Slice(0, i, 1, 1).Broadcast(shape))
			if i > 0 {
				term = term.Add(sum)
			}
			sum = term
		}
		return r.Tuple(sum.Cast(d).Cast(y.DType).Permute(ir.Inverse(last)...))
	})
}

// tapPixels returns, for each element of a filter in turn, what it is multiplied by: [N, out..., 1].
func tapPixels(w ir.Windows, x *ir.Node) (pixels []*ir.Node) {
	for i := range w.In {
		x = x.Pad(2+i, w.Before[i], w.After[i], 0)
	}
	x, out := x.Barrier(), w.Out()
	filter := slices.Concat(x.Shape[1:2], w.Size)
	for tap := range filter.Size() {
		at := filter.Unravel(tap)
		part := x.Slice(1, at[0], 1, 1)
		for i, stride := range w.Stride {
			part = part.Slice(2+i, at[1+i]*w.Dilation[i], out[i], stride)
		}
		pixels = append(pixels, part.Permute(ir.ChannelsLast(x.Rank())...))
	}
	return pixels
}
