package ops

import (
	"math"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/nn"
)

var attentionOps = map[string]op{
	"Attention": {
		"q k v mask? past_key? past_value?",
		"is_causal:i q_num_heads:i kv_num_heads:i scale:f softcap:f qk_matmul_output_mode=0 softmax_precision=1", 3, attention,
	},
	"RotaryEmbedding": one("x cos sin positions?", "interleaved:i num_heads:i rotary_embedding_dim:i", rotary),
}

// heads returns x as [batch, heads, length, width]. With three axes, an attribute counts its heads.
func (c *call) heads(x *ir.Node, count string) *ir.Node {
	if x.Rank() == 3 {
		return x.Reshape(x.Shape[0], x.Shape[1], c.int(count, 0), -1).Swap(1, 2)
	}
	c.require(x.Rank() == 4, "%v has neither three axes nor four", x.Type)
	return x
}

// joined undoes heads for the node's first input.
func (c *call) joined(y *ir.Node) *ir.Node {
	if c.in[0].Rank() == 3 {
		return y.Swap(1, 2).Reshape(y.Shape[0], y.Shape[2], y.Shape[1]*y.Shape[3])
	}
	return y
}

func attention(c *call) []*ir.Node {
	q, k, v := c.heads(c.in[0], "q_num_heads"), c.heads(c.in[1], "kv_num_heads"), c.heads(c.in[2], "kv_num_heads")
	mask, past := c.optional(3), c.optional(4)
	if c.require((past == nil) == (c.optional(5) == nil), "it needs past keys and past values, or neither"); past != nil {
		k, v = ir.Concat(2, past, k), ir.Concat(2, c.in[5], v)
	}
	var opts []nn.Option
	if c.flag("is_causal") && past == nil {
		opts = append(opts, nn.Causal())
	} else if c.flag("is_causal") { // the queries come after the past
		seen := offDiagonal(c.b.Full(ir.Bool, 0, q.Dim(2), k.Dim(2))).Le(c.intVector(past.Dim(2)))
		switch {
		case mask == nil:
			mask = seen
		case mask.DType == ir.Bool:
			mask = mask.And(seen)
		default:
			mask = seen.Select(mask, q.Scalar(math.Inf(-1)))
		}
	}
	if mask != nil {
		opts = append(opts, nn.Mask(tensor(mask)))
	}
	if c.has("scale") {
		opts = append(opts, nn.Scale(c.float("scale", 0)))
	}
	return []*ir.Node{c.joined(node(nn.Attention(tensor(q), tensor(k), tensor(v), opts...))), k, v}
}

func rotary(c *call) *ir.Node {
	x := c.heads(c.in[0], "num_heads")
	half := x.Dim(3) / 2
	if c.flag("rotary_embedding_dim") {
		half = c.int("rotary_embedding_dim", 0) / 2
	}
	perToken := func(table *ir.Node) *ir.Node {
		if positions := c.optional(3); positions != nil {
			table = table.Unsqueeze(0).Gather(1, c.position(positions, table.Dim(0)).Unsqueeze(2))
		}
		return table.Slice(2, 0, half, 1).Unsqueeze(1).Wide()
	}
	cos, sin := perToken(c.in[1]), perToken(c.in[2])
	first, second, pairs := x.Slice(3, 0, half, 1), x.Slice(3, half, half, 1), 3
	if c.flag("interleaved") {
		first, second, pairs = x.Slice(3, 0, half, 2), x.Slice(3, 1, half, 2), 4
	}
	turned := stack(pairs, []*ir.Node{first.Mul(cos).Sub(second.Mul(sin)), first.Mul(sin).Add(second.Mul(cos))})
	if turned = turned.Reshape(x.Shape.With(3, 2*half)...).Cast(x.DType); 2*half < x.Dim(3) {
		turned = ir.Concat(3, turned, x.Slice(3, 2*half, x.Dim(3)-2*half, 1))
	}
	return c.joined(turned)
}
