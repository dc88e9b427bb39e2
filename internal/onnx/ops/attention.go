package ops

import (
	"math"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/nn"
)

var attentionOps = map[string]op{
	"Attention": {
		"q k v mask? past_key? past_value? lengths?",
		"is_causal:i q_num_heads:i kv_num_heads:i scale:f softcap:f qk_matmul_output_mode=0|1|2|3 softmax_precision=1",
		4, attention,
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
	bias, past, before := c.optional(3), c.optional(4), 0
	c.require((past == nil) == (c.optional(5) == nil), "it needs past keys and past values, or neither")
	if past != nil {
		k, v, before = ir.Concat(2, past, k), ir.Concat(2, c.in[5], v), past.Dim(2)
	}
	present := []*ir.Node{k, v}
	if bias != nil && bias.DType == ir.Bool {
		bias = hiding(bias, q)
	} else if bias != nil {
		bias = bias.Float()
	}
	if bias != nil && bias.Rank() > 0 && bias.Dim(-1) > 1 && bias.Dim(-1) < k.Dim(2) {
		bias = bias.Pad(-1, 0, k.Dim(2)-bias.Dim(-1), math.Inf(-1))
	}
	if lengths := c.optional(6); lengths != nil { // the rest of a cache may hold anything
		filled := c.b.Iota(ir.I64, ir.Shape{1, 1, k.Dim(2), 1}, 2).Lt(along(c.checked(lengths, k.Dim(2)+1), k, 0))
		k, v, bias = k.Mask(filled), v.Mask(filled), sumOf(bias, hiding(filled.T(), q))
	}
	scale := c.float("scale", 1/math.Sqrt(float64(q.Dim(3))))
	if c.float("softcap", 0) == 0 && !c.wants(3) {
		opts := append(c.attentionOptions(q, k, bias, c.flag("is_causal"), before), nn.Scale(scale))
		return append([]*ir.Node{c.joined(node(nn.Attention(tensor(q), tensor(k), tensor(v), opts...)))}, present...)
	}

	if c.flag("is_causal") {
		bias = sumOf(bias, c.causalBias(q, k, before))
	}
	byGroup := func(x, m *ir.Node) *ir.Node {
		return x.Reshape(x.Dim(0), m.Dim(1), -1, x.Dim(3)).MatMul(m).Reshape(x.Shape.With(3, m.Dim(3))...)
	}
	products := byGroup(q.Wide(), k.T()).Scale(scale)
	biased := sumOf(bias, products)
	capped := biased
	if limit := c.float("softcap", 0); limit > 0 {
		capped = biased.Scale(1 / limit).Unary(ir.OpTanh).Scale(limit)
	}
	weights := capped.Softmax(3, false).Mask(capped.Reduce(ir.OpMax, 3).Binary(ir.OpNe, capped.Scalar(math.Inf(-1))))
	shown := []*ir.Node{products, biased, capped, weights}[c.int("qk_matmul_output_mode", 0)]
	return []*ir.Node{c.joined(byGroup(weights, v).Cast(q.DType)), present[0], present[1], shown.Cast(q.DType)}
}

// hiding returns the bias, in q's type, that hides the keys that are not seen.
func hiding(seen, q *ir.Node) *ir.Node { return seen.Select(q.Scalar(0), q.Scalar(math.Inf(-1))) }

// sumOf adds a term to a bias, which may be nil.
func sumOf(bias, term *ir.Node) *ir.Node {
	if bias == nil {
		return term
	}
	return term.Add(bias)
}

// causalBias hides later keys from queries that come after some past ones.
func (c *call) causalBias(q, k *ir.Node, past int) *ir.Node {
	return hiding(offDiagonal(c.b.Full(ir.Bool, 0, q.Dim(2), k.Dim(2))).Le(c.intVector(past)), q)
}

func (c *call) attentionOptions(q, k, bias *ir.Node, causal bool, past int) (opts []nn.Option) {
	if causal && past == 0 {
		opts = append(opts, nn.Causal())
	} else if causal {
		bias = sumOf(bias, c.causalBias(q, k, past))
	}
	if bias != nil {
		opts = append(opts, nn.Mask(tensor(bias)))
	}
	return opts
}

func rotary(c *call) *ir.Node {
	x := c.heads(c.in[0], "num_heads")
	half := x.Dim(3) / 2
	if c.flag("rotary_embedding_dim") {
		half = c.int("rotary_embedding_dim", 0) / 2
	}
	perToken := func(table *ir.Node) *ir.Node {
		if positions := c.optional(3); positions != nil {
			table = c.lookUp(table, positions)
		}
		return table.Slice(2, 0, half, 1).Unsqueeze(1).Wide()
	}
	cos, sin := perToken(c.in[1]), perToken(c.in[2])
	first, second, pairs := x.Slice(3, 0, half, 1), x.Slice(3, half, half, 1), 3
	if c.flag("interleaved") {
		first, second, pairs = x.Slice(3, 0, half, 2), x.Slice(3, 1, half, 2), 4
	}
	turned := stack(pairs, []*ir.Node{first.Mul(cos).Sub(second.Mul(sin)), first.Mul(sin).Add(second.Mul(cos))})
	turned = turned.Reshape(x.Shape.With(3, 2*half)...).Cast(x.DType)
	if 2*half < x.Dim(3) {
		turned = ir.Concat(3, turned, x.Slice(3, 2*half, x.Dim(3)-2*half, 1))
	}
	return c.joined(turned)
}
