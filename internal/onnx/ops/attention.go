package ops

import (
	"github.com/kiln/kiln/internal/ir"
	"github.com/kiln/kiln/nn"
)

var attentionOps = map[string]op{
	"Attention": {"q k v mask?", "is_causal:i q_num_heads:i kv_num_heads:i scale:f qk_matmul_output_mode=0 softmax_precision=1", 1, func(c *call) []*ir.Node {
		heads := func(x *ir.Node, count string) *ir.Node {
			if x.Rank() == 3 {
				return x.Reshape(x.Shape[0], x.Shape[1], c.int(count, 0), -1).Swap(1, 2)
			}
			return x
		}
		var opts []nn.Option
		if mask := c.optional(3); mask != nil {
			opts = append(opts, nn.Mask(tensor(mask)))
		}
		if c.flag("is_causal") {
			opts = append(opts, nn.Causal())
		}
		if c.has("scale") {
			opts = append(opts, nn.Scale(c.float("scale", 0)))
		}
		q, k, v := heads(c.in[0], "q_num_heads"), heads(c.in[1], "kv_num_heads"), heads(c.in[2], "kv_num_heads")
		y := node(nn.Attention(tensor(q), tensor(k), tensor(v), opts...))
		if c.in[0].Rank() == 3 {
			y = y.Swap(1, 2).Reshape(y.Shape[0], y.Shape[2], -1)
		}
		return []*ir.Node{y}
	}},
}

// scores is what is known of a value on the way through attention that an exporter has spelt out: a MatMul, any
// scaling by constants, an added mask, a Softmax, and another MatMul.
type scores struct {
	q, keys, bias *ir.Node // the keys are transposed
	scale         float64
	soft          bool
}

// noteScores records whether the node's result y is a step of attention, and returns y.
func (c *call) noteScores(y *ir.Node) *ir.Node {
	a, b := c.in[0], c.optional(1)
	s, follows := c.scores[a]
	follows = follows && !s.soft && y.Same(a.Type)
	constant := follows && s.bias == nil && b != nil && b.Op == ir.OpConst && b.DType.IsFloat()
	switch op := c.node.Op; {
	case op == "MatMul" && a.Rank() == 4 && b.Rank() == 4 && a.DType.IsFloat() && a.DType == b.DType && a.Shape[:2].Equal(b.Shape[:2]):
		s = scores{q: a, keys: b, scale: 1}
	case op == "Mul" && constant:
		s.scale *= b.Attr.(ir.Scalar).F
	case op == "Div" && constant:
		s.scale /= b.Attr.(ir.Scalar).F
	case op == "Add" && follows && s.bias == nil && b.DType == a.DType && !c.has("axis"):
		s.bias = ranked(b, 4)
	case op == "Softmax" && follows && a.Axis(c.int("axis", -1)) == 3:
		s.soft = true
	default:
		return y
	}
	c.scores[y] = s
	return y
}

// attend returns weights times v as one composite, or nil if the weights are not attention's.
func (c *call) attend(weights, v *ir.Node) *ir.Node {
	s := c.scores[weights]
	if !s.soft || !(s.scale > 0) || weights.Size() == 0 || v.Rank() != 4 || v.DType != s.q.DType || !v.Shape[:3].Equal(s.keys.T().Shape[:3]) {
		return nil
	}
	in := []*ir.Node{s.q, s.keys.T(), v}
	if s.bias != nil {
		in = append(in, s.bias)
	}
	return ir.Attention{Scale: s.scale, Biased: s.bias != nil}.Of(in...)
}
