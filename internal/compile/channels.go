package compile

import "github.com/kiln/kiln/internal/ir"

// padChannels gives an image's few channels zeros for company, where the target's convolutions want whole vectors.
// The padding fuses with whatever lays the image out, and serves both the forward pass and the weight's gradient.
func padChannels(g *ir.Graph, t *Target) *ir.Graph {
	return g.Rewrite(func(r *ir.Rewriter, old *ir.Node, in []*ir.Node) *ir.Node {
		c, ok := old.Attr.(ir.Conv)
		if !ok || t.Channels == 0 || c.Groups != 1 || c.Result == ir.ConvInput {
			return nil
		}
		channels := in[0].Shape[1]
		if channels < 2 || channels >= t.Channels {
			return nil
		}
		pad := func(x *ir.Node) *ir.Node { return x.Pad(1, 0, t.Channels-channels, 0) }
		if c.Result == ir.ConvWeight {
			return r.Tuple(c.Of(pad(in[0]), in[1]).Slice(1, 0, channels, 1))
		}
		return r.Tuple(c.Of(pad(in[0]), pad(in[1])))
	})
}
