package ops

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// integerOps are the products of two quantized operands.
var integerOps = map[string]op{
	"MatMulInteger": one("a b a_zero? b_zero?", "", func(c *call) *ir.Node {
		return c.integerProduct(c.operand(0, -1, 2).alongAxis(-2), c.operand(1, -1, 3))
	}),
	"QLinearMatMul": one("a a_scale a_zero b b_scale b_zero scale zero", "", func(c *call) *ir.Node {
		a, b := c.operand(0, 1, 2).alongAxis(-2), c.operand(3, 4, 5)
		return c.requantize(c.integerProduct(a, b), a.scale.Mul(b.scale), 6)
	}),
	"ConvInteger": one("x w x_zero? w_zero?", convAttrs, func(c *call) *ir.Node {
		return c.integerConv(c.operand(0, -1, 2), c.operand(1, -1, 3))
	}),
	"QLinearConv": one("x x_scale x_zero w w_scale w_zero scale zero b?", convAttrs, func(c *call) *ir.Node {
		x, w := c.operand(0, 1, 2), c.operand(3, 4, 5)
		sums := c.integerConv(x, w).Cast(ir.F32)
		if b := c.optional(8); b != nil {
			sums = sums.Add(along(b, sums, 1))
		}
		return c.requantize(sums, along(x.scale.Mul(w.scale), sums, 1), 6)
	}),

	"com.microsoft.QGemm": one("a a_scale a_zero b b_scale b_zero c? scale? zero?", gemmAttrs, quantizedGemm),
	"com.microsoft.MatMulIntegerToFloat": one("a b a_scale b_scale a_zero? b_zero? bias?", "", func(c *call) *ir.Node {
		return c.plus(c.quantizedProduct(c.operand(0, 2, 4).alongAxis(-2), c.operand(1, 3, 5)).Cast(c.in[2].DType), 6)
	}),
	"com.microsoft.DynamicQuantizeMatMul": one("a b b_scale b_zero? bias?", "", func(c *call) *ir.Node {
		return c.plus(c.quantizedProduct(c.quantizeByRange(c.in[0]), c.operand(1, 2, 3)), 4)
	}),
	"com.microsoft.QAttention": {
		"x w b x_scale w_scale mask? x_zero? w_zero? past?", headAttrs + " do_rotary=0", 2, func(c *call) []*ir.Node {
			all := c.quantizedProduct(c.operand(0, 3, 6), c.operand(1, 4, 7)).Cast(c.in[2].DType)
			return c.packedHeads(c.plus(all, 2), c.optional(5), c.optional(8), nil)
		},
	},
}

// requantize rounds sums*scale to the scale that is an input, and the zero point after it.
func (c *call) requantize(sums, scale *ir.Node, input int) *ir.Node {
	d := c.in[0].DType
	if zero := c.optional(input + 1); zero != nil {
		d = zero.DType
	}
	c.require(d.IsInt() && c.in[input].Size() == 1, misfit, c.types())
	return c.round(sums.Cast(ir.F32).Mul(scale.Div(c.in[input].Cast(ir.F32).Reshape())), c.zero(input+1), d)
}

func quantizedGemm(c *call) *ir.Node {
	a, b := c.operand(0, 1, 2), c.operand(3, 4, 5)
	if c.flag("transA") {
		a.codes = a.codes.T()
	}
	if c.flag("transB") {
		b.codes = b.codes.T()
	}
	sums, scale := c.plus(c.integerProduct(a, b).Cast(ir.F32), 6), a.scale.Mul(b.scale).Scale(c.float("alpha", 1))
	if c.optional(7) == nil {
		return sums.Mul(scale)
	}
	return c.requantize(sums, scale, 7)
}

// unsignedBytes returns the same values with codes of uint8.
func (c *call) unsignedBytes(q quantized) quantized {
	c.require(q.codes.DType.Size() == 1, "it takes integers of 8 bits, not %v", q.codes.Type)
	if least, _ := q.codes.DType.Range(); least < 0 {
		return quantized{asCodes(c.level(q.codes).Shift(128), ir.U8), q.scale, q.zero.Shift(128)}
	}
	return quantized{q.codes.Cast(ir.U8), q.scale, q.zero}
}

// signedBytes returns them with codes of int8. It does not widen a weight, so that this is done only once.
func (c *call) signedBytes(q quantized) quantized {
	c.require(q.codes.DType.Size() == 1, "it takes integers of 8 bits, not %v", q.codes.Type)
	switch {
	case q.codes.DType != ir.U8:
		return quantized{q.codes.Cast(ir.I8), q.scale, q.zero}
	case c.levels[q.codes] != nil:
		return quantized{asCodes(c.level(q.codes).Shift(-128), ir.I8), q.scale, q.zero.Shift(-128)}
	}
	return quantized{q.codes.Shift(128).Cast(ir.I8), q.scale, q.zero.Shift(-128)}
}

// integerProduct is MatMul of the codes less their zero points, in int32.
func (c *call) integerProduct(a, b quantized) *ir.Node {
	a, b = c.unsignedBytes(a), c.signedBytes(b)
	x, w := a.codes, b.codes
	if x.Rank() == 0 || w.Rank() < 2 || a.zero.Size() > 1 || x.Rank() == 1 && w.Rank() > 2 {
		centered := func(q quantized) *ir.Node { return q.codes.Cast(ir.I32).Sub(q.zero.Cast(ir.I32)) }
		return product(centered(a), centered(b))
	}
	inner, columns := w.Dim(-2), w.Dim(-1)
	c.require(x.Dim(-1) == inner, "rows of %d cannot be multiplied by %v", x.Dim(-1), w.Type)
	items, rows, shape := 1, x.Shape[:x.Rank()-1].Size(), x.Shape.With(x.Rank()-1, columns)
	if w.Rank() > 2 {
		batch, ok := ir.BroadcastShapes(leading(x), leading(w))
		c.require(ok, misfit, c.types())
		items, rows, shape = batch.Size(), x.Dim(-2), slices.Concat(batch, []int{x.Dim(-2), columns})
		x, w = x.Broadcast(shape.With(len(shape)-1, inner)), w.Broadcast(shape.With(len(shape)-2, inner))
	}
	zeros := b.zero.Broadcast(w.Shape.With(w.Rank()-2, 1)).Reshape(items, columns)
	x, w = x.Reshape(items, rows, inner), w.T().Reshape(items, columns, inner)
	return ir.IntegerProduct(x, w, a.zero, zeros).Reshape(shape...)
}

func (c *call) quantizedProduct(a, b quantized) *ir.Node {
	return c.integerProduct(a, b).Cast(ir.F32).Mul(a.scale.Cast(ir.F32).Mul(b.scale.Cast(ir.F32)))
}

// variesOnlyAlong reports whether the scale and the zero point are the same along all other axes.
func (q quantized) variesOnlyAlong(axis int) bool {
	along := func(p *ir.Node) bool { return p.Rank() == 0 || p.Size() == p.Dim(axis) }
	return along(q.scale) && along(q.zero)
}

// transpose is x.T(), which stays known as dequantized if x is.
func (t *tracer) transpose(x *ir.Node) *ir.Node {
	y := x.T()
	if q := t.dequantized[x]; q.codes != nil {
		t.dequantized[y] = quantized{q.codes.T(), ranked(q.scale, 2).T(), ranked(q.zero, 2).T()}
	}
	return y
}

// dequantizedProduct returns MatMul by a kernel for quantized operands, or nil if they were not made for one.
func (c *call) dequantizedProduct(x, w *ir.Node) *ir.Node {
	if packed := c.packedAs[w]; packed != nil && x.Rank() > 0 {
		return c.timesPacked(x, packed, false)
	}
	a, b := c.dequantized[x], c.dequantized[w]
	if a.codes == nil || b.codes == nil || w.Rank() < 2 || x.Rank() < 2 || !a.perTensor() || !b.variesOnlyAlong(-1) {
		return nil
	}
	return c.quantizedProduct(a, b).Cast(x.DType)
}

// dequantizedConv is the same for a convolution.
func (c *call) dequantizedConv() *ir.Node {
	x, w := c.dequantized[c.in[0]], c.dequantized[c.in[1]]
	if x.codes == nil || w.codes == nil || !x.perTensor() || !w.variesOnlyAlong(0) {
		return nil
	}
	sums := c.integerConv(x, w).Cast(ir.F32)
	return sums.Mul(along(x.scale.Cast(ir.F32).Mul(w.scale), sums, 1)).Cast(c.in[0].DType)
}

// integerConv convolves the codes less their zero points, in int32, as a product of their windows.
func (c *call) integerConv(x, w quantized) *ir.Node {
	groups := c.groups(x.codes, w.codes)
	windows, shape := c.sliding(x.codes, w.codes.Shape[2:]), w.codes.Shape
	c.require(x.codes.Dim(1) == shape[1]*groups && x.zero.Size() == 1 &&
		(w.zero.Size() == 1 || w.zero.Size() == shape[0]), misfit, c.types())
	const exactTaps = 1 << 8 // float32 holds the sum of so many products
	if shape[1] == 1 && shape[0] == groups && groups > 1 && shape[2:].Size() <= exactTaps {
		return c.depthwise(x, w, windows)
	}
	x, w = c.unsignedBytes(x), c.signedBytes(w)
	batch, out, rank := x.codes.Dim(0), windows.Out(), len(windows.In)
	patches := windows.Unfold(x.codes.Cast(ir.F32).Sub(x.zero), 0).Add(x.zero)
	patches = patches.Reshape(slices.Concat([]int{batch, groups, shape[1]}, patches.Shape[2:])...)
	patches = asCodes(patches.Permute(slices.Concat([]int{1, 0}, ir.Range(3 + 2*rank)[3:], []int{2})...), ir.U8)
	inner, each := shape[1:].Size(), shape[0]/groups
	sums := ir.IntegerProduct(
		patches.Reshape(groups, batch*ir.Shape(out).Size(), inner),
		w.codes.Permute(ir.ChannelsLast(len(shape))...).Reshape(groups, each, inner),
		x.zero, w.zero.Reshape(w.zero.Size()).Broadcast(shape[:1]).Reshape(groups, each))
	sums = sums.Swap(0, 1).Reshape(slices.Concat([]int{batch}, out, shape[:1])...)
	return sums.Permute(ir.Inverse(ir.ChannelsLast(len(shape)))...)
}

// depthwise has too few terms in each sum for a product, and so few that floats are exact.
func (c *call) depthwise(x, w quantized, windows ir.Windows) (sums *ir.Node) {
	site := c.b.Site
	site.Precision = ir.PrecisionFP32
	c.b.At(site, func() {
		conv := ir.Conv{Windows: windows, Groups: x.codes.Dim(1), Result: ir.ConvOutput}
		sums = conv.Of(c.level(x.codes).Sub(x.zero), c.level(w.codes).Sub(along(w.zero, w.codes, 0)))
	})
	return sums.Unary(ir.OpRound).Cast(ir.I32)
}
