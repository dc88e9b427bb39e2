package ops

import (
	"math"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/wire"
	"github.com/kiln/kiln/nn"
)

const (
	fusedActivations = "activation=Relu|Sigmoid|Tanh|LeakyRelu|HardSigmoid|Elu|Selu|Celu|Softplus|Softsign|" +
		"ThresholdedRelu|HardSwish|Mish|Gelu"
	headAttrs = "!num_heads:i scale:f unidirectional:i mask_filter_value:f"
)

// fusedOps are those that ONNX Runtime's optimisers write.
var fusedOps = map[string]op{
	"com.microsoft.Gelu":     plain(func(x *ir.Node) *ir.Node { return x.Activate(ir.GELU) }),
	"com.microsoft.BiasGelu": one("x bias", "", func(c *call) *ir.Node { return c.plus(c.in[0], 1).Activate(ir.GELU) }),
	"com.microsoft.FastGelu": one("x bias?", "", func(c *call) *ir.Node {
		return c.plus(c.in[0], 1).Activate(ir.GELUTanh)
	}),
	"com.microsoft.QuickGelu": swish(1.702),

	"com.microsoft.FusedMatMul": one("a b", "alpha:f transA:i transB:i transBatchA:i transBatchB:i", fusedMatMul),
	"com.microsoft.FusedGemm": one("a b c?",
		gemmAttrs+" activation_alpha:f activation_beta:f activation_gamma:f "+fusedActivations, fusedGemm),
	"com.microsoft.FusedConv": one("x w b? z?", convAttrs+" activation_params:F "+fusedActivations+"|Clip", fusedConv),

	"SimplifiedLayerNormalization": one("x scale", "axis:i epsilon:f stash_type=1", rmsNorm),
	"com.microsoft.SkipLayerNormalization": {"x skip scale shift? bias?", "epsilon:f", 4, func(c *call) []*ir.Node {
		return c.lastAxisNorm(false, c.plus(c.in[0], 4, 1), c.in[2], c.or(3, 0))
	}},
	"com.microsoft.SkipSimplifiedLayerNormalization": {"x skip scale bias?", "epsilon:f", 4, func(c *call) []*ir.Node {
		return c.lastAxisNorm(true, c.plus(c.in[0], 3, 1), c.in[2], c.in[0].Scalar(0))
	}},
	"com.microsoft.EmbedLayerNormalization": {
		"ids segments? words places segment_table? scale shift mask? positions?", "epsilon:f mask_index_type=0|1", 3,
		embed,
	},

	"com.microsoft.Attention": {
		"x w b? mask? past? bias?", headAttrs + " qkv_hidden_sizes:I do_rotary=0", 2, packedAttention,
	},
	"com.microsoft.MultiHeadAttention": {
		"q k v b? mask? bias? past_key? past_value?", headAttrs, 3, multiHeadAttention,
	},
}

// plus adds to x those of some inputs that are given.
func (c *call) plus(x *ir.Node, inputs ...int) *ir.Node {
	for _, i := range inputs {
		if term := c.optional(i); term != nil {
			x = x.Add(term)
		}
	}
	return x
}

// activated applies the op that the node's attribute names, with some attributes of that op.
func (c *call) activated(x *ir.Node, attrs []*wire.Attr) *ir.Node {
	n := &wire.Node{Op: c.text("activation", "Identity"), Attrs: attrs}
	return table[n.Op].trace(&call{tracer: c.tracer, node: n, in: []*ir.Node{x}})[0]
}

// fusedGemm has its activation's attributes under their own names, after a prefix.
func fusedGemm(c *call) *ir.Node {
	var attrs []*wire.Attr
	for _, a := range c.node.Attrs {
		if name, found := strings.CutPrefix(a.Name, "activation_"); found {
			attrs = append(attrs, &wire.Attr{Name: name, Kind: a.Kind, Floats: a.Floats})
		}
	}
	return c.activated(gemm(c), attrs)
}

// fusedConv has its activation's attributes in a list.
func fusedConv(c *call) *ir.Node {
	var attrs []*wire.Attr
	name, params := c.text("activation", ""), c.node.Attr("activation_params")
	for i, attr := range map[string][]string{
		"LeakyRelu": {"alpha"}, "HardSigmoid": {"alpha", "beta"}, "Clip": {"min", "max"},
		"Elu": {"alpha"}, "Celu": {"alpha"}, "Selu": {"alpha", "gamma"}, "ThresholdedRelu": {"alpha"},
	}[name] {
		c.require(params != nil && i < len(params.Floats), "its activation %s lacks its %s", name, attr)
		attrs = append(attrs, &wire.Attr{Name: attr, Kind: wire.KindFloat, Floats: params.Floats[i : i+1]})
	}
	return c.activated(c.plus(conv(c), 3), attrs)
}

func fusedMatMul(c *call) *ir.Node {
	operand := func(x *ir.Node, side string) *ir.Node {
		if c.flag("transBatch" + side) { // its rows are its first axis
			order := ir.Range(x.Rank())
			x = x.Permute(slices.Insert(order[1:], x.Rank()-2, 0)...)
		}
		if c.flag("trans"+side) && x.Rank() > 1 {
			return x.T()
		}
		return x
	}
	return scaledProduct(operand(c.in[0], "A"), operand(c.in[1], "B"), c.float("alpha", 1)).Cast(c.in[0].DType)
}

// lastAxisNorm returns x normalised, its mean, its inverse deviation and x itself.
func (c *call) lastAxisNorm(rms bool, x, scale, shift *ir.Node) []*ir.Node {
	norm := ir.Norm{Axes: []int{x.Axis(-1)}, Epsilon: c.float("epsilon", 1e-12), RMS: rms}
	y, mean, variance := c.normalize(norm, x, ranked(scale, x.Rank()), ranked(shift, x.Rank()))
	return []*ir.Node{y, mean, variance.Shift(norm.Epsilon).Unary(ir.OpRsqrt), x}
}

// embed is BERT's first layer. Its second result counts the tokens of each sequence.
func embed(c *call) []*ir.Node {
	ids, positions := c.in[0], c.optional(8)
	c.require(ids.Rank() == 2, misfit, c.types())
	if positions == nil {
		positions = c.b.Iota(ir.I32, ir.Shape{1, ids.Dim(1)}, 1)
	}
	sum := c.lookUp(c.in[2], ids).Add(c.lookUp(c.in[3], positions))
	if segments := c.optional(1); segments != nil {
		sum = sum.Add(c.lookUp(c.in[4], segments))
	}
	lengths := c.b.Full(ir.I32, 0, ids.Dim(0))
	if mask := c.optional(7); mask != nil {
		lengths = mask.Eq(mask.Scalar(1)).Sum(1).Squeeze(1).Cast(ir.I32)
	}
	return []*ir.Node{c.lastAxisNorm(false, sum, c.in[5], c.in[6])[0], lengths, sum}
}

func packedAttention(c *call) []*ir.Node {
	return c.packedHeads(c.plus(product(c.in[0], c.in[1]), 2), c.optional(3), c.optional(4), c.optional(5))
}

// packedHeads takes queries, keys and values that lie side by side. Its past is a stack of keys and values.
func (c *call) packedHeads(all, mask, stacked, bias *ir.Node) []*ir.Node {
	widths := c.ints("qkv_hidden_sizes", slices.Repeat([]int{all.Dim(2) / 3}, 3)...)
	var past []*ir.Node
	if stacked != nil {
		past = []*ir.Node{stacked.Slice(0, 0, 1, 1).Squeeze(0), stacked.Slice(0, 1, 1, 1).Squeeze(0)}
	}
	out := c.maskedHeads(c.parts(all, 2, widths), past, mask, bias)
	if !c.wants(1) {
		return out[:1]
	}
	return []*ir.Node{out[0], stack(0, out[1:])}
}

func multiHeadAttention(c *call) []*ir.Node {
	qkv := slices.Clone(c.in[:3])
	c.support(qkv[0].Rank() == 3 && qkv[1].Rank() <= 4, "MultiHeadAttention on packed inputs")
	start := 0
	for i, x := range qkv {
		if b := c.optional(3); b != nil && x.Rank() == 3 { // keys and values that are already in heads have had theirs
			qkv[i], start = x.Add(b.Slice(0, start, x.Dim(2), 1)), start+x.Dim(2)
		}
	}
	var past []*ir.Node
	if c.optional(6) != nil {
		past = c.in[6:8]
	}
	return c.maskedHeads(qkv, past, c.optional(4), c.optional(5))
}

// maskedHeads returns attention's result, and then its keys and values with their past.
func (c *call) maskedHeads(qkv, past []*ir.Node, mask, bias *ir.Node) []*ir.Node {
	q, k, v := c.heads(qkv[0], "num_heads"), c.heads(qkv[1], "num_heads"), c.heads(qkv[2], "num_heads")
	before := 0
	if past != nil {
		k, v, before = ir.Concat(2, past[0], k), ir.Concat(2, past[1], v), past[0].Dim(2)
	}
	if mask != nil {
		fill := max(c.float("mask_filter_value", -10000), leastFloat(q.DType))
		bias = sumOf(bias, c.visible(mask, q.Dim(0), k.Dim(2)).Select(q.Scalar(0), q.Scalar(fill)))
	}
	opts := c.attentionOptions(q, k, bias, c.flag("unidirectional"), before)
	if scale := c.float("scale", 0); scale != 0 {
		opts = append(opts, nn.Scale(scale))
	}
	return []*ir.Node{c.joined(node(nn.Attention(tensor(q), tensor(k), tensor(v), opts...))), k, v}
}

func leastFloat(d ir.DType) float64 {
	if d == ir.F16 {
		return leastFloat16
	}
	return -math.MaxFloat32
}

// visible returns which keys a mask leaves, with four axes. The mask has a number for each key, or for each query and
// key; or it gives where each sequence ends, and perhaps then where each starts.
func (c *call) visible(mask *ir.Node, batch, keys int) *ir.Node {
	if mask.Rank() == 2 || mask.Rank() == 3 {
		return mask.Scalar(0).Lt(mask).Reshape(mask.Dim(0), 1, -1, mask.Dim(-1))
	}
	c.support(mask.Rank() == 1 && (mask.Size() == batch || mask.Size() == 2*batch), "that form of mask in "+c.node.Op)
	at, bounds := c.b.Iota(ir.I32, ir.Shape{1, 1, 1, keys}, 3), mask.Reshape(mask.Size(), 1, 1, 1)
	seen := at.Lt(bounds.Slice(0, 0, batch, 1))
	if mask.Size() > batch {
		return seen.And(bounds.Slice(0, batch, batch, 1).Le(at))
	}
	return seen
}
