package ops

import (
	"cmp"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

const stepAttrs = "axis:i block_size:i output_dtype:e"

var (
	quantizeLinear   = one("x scale zero?", stepAttrs+" saturate:i precision:e", (*call).quantizeLinear)
	dequantizeLinear = one("x scale zero?", stepAttrs, (*call).dequantizeLinear)
)

// quantizeOps go between floats and integers. ONNX Runtime writes its own two where the opset lacks a type.
var quantizeOps = map[string]op{
	"QuantizeLinear": quantizeLinear, "com.microsoft.QuantizeLinear": quantizeLinear,
	"DequantizeLinear": dequantizeLinear, "com.microsoft.DequantizeLinear": dequantizeLinear,

	"DynamicQuantizeLinear": {"x", "", 3, func(c *call) []*ir.Node {
		q := c.quantizeByRange(c.in[0])
		return []*ir.Node{q.codes, q.scale, q.zero.Cast(ir.U8)}
	}},
}

// quantized stands for (codes - zero) * scale. The other two broadcast to the codes, and zero is float32.
type quantized struct{ codes, scale, zero *ir.Node }

// level returns integers as floats, for which a CPU has vector code. It skips the casts of those that were floats.
func (t *tracer) level(codes *ir.Node) *ir.Node {
	if x := t.levels[codes]; x != nil {
		return x
	}
	return codes.Cast(ir.F32)
}

// asCodes casts floats that are whole numbers within the range of d.
func asCodes(level *ir.Node, d ir.DType) *ir.Node {
	return level.Cast(ir.I32).Cast(d)
}

// round returns the nearest codes of type d to steps + zero.
func (t *tracer) round(steps, zero *ir.Node, d ir.DType) *ir.Node {
	least, most := d.Range()
	level := clamp(steps.Unary(ir.OpRound).Cast(ir.F32).Add(zero), float64(least), float64(most))
	codes := asCodes(level, d)
	t.levels[codes] = level
	return codes
}

func (t *tracer) widen(q quantized) *ir.Node {
	return t.level(q.codes).Sub(q.zero).Mul(q.scale.Cast(ir.F32))
}

// zero returns an input that is a zero point, which is 0 if it is left out.
func (c *call) zero(i int) *ir.Node {
	if c.optional(i) == nil {
		return c.b.Full(ir.F32, 0)
	}
	return single(c.in[i].Cast(ir.F32))
}

// single makes a scalar of a tensor that has one element.
func single(x *ir.Node) *ir.Node {
	if x.Size() == 1 {
		return x.Reshape()
	}
	return x
}

// operand returns three of the inputs. A scale of -1 is 1.
func (c *call) operand(codes, scale, zero int) quantized {
	q := quantized{c.in[codes], c.b.Full(ir.F32, 1), c.zero(zero)}
	c.require(q.codes.DType.IsInt(), "input %d is %v, and must hold integers", codes, q.codes.Type)
	if scale >= 0 {
		q.scale = single(c.in[scale].Cast(ir.F32))
	}
	return q
}

// alongAxis lays a scale or a zero point that is a vector along an axis of the codes.
func (q quantized) alongAxis(axis int) quantized {
	lay := func(p *ir.Node) *ir.Node {
		if p.Rank() != 1 {
			return p
		}
		return along(p, q.codes, q.codes.Axis(axis))
	}
	return quantized{q.codes, lay(q.scale), lay(q.zero)}
}

func (q quantized) perTensor() bool { return q.scale.Size() == 1 && q.zero.Size() == 1 }

// spread makes a scale or a zero point broadcast to x. It is one number, or one for each position along an axis, or for
// each block of those.
func (c *call) spread(p, x *ir.Node, axis, block int) *ir.Node {
	if p.Size() == 1 {
		return p.Reshape()
	}
	axis = x.Axis(axis)
	length := x.Shape[axis]
	if block <= 0 {
		c.require(p.Shape.Equal(ir.Shape{length}), "%v does not fit axis %d of %v", p.Type, axis, x.Type)
		return along(p, x, axis)
	}
	block = min(block, max(length, 1))
	c.require(p.Shape.Equal(x.Shape.With(axis, (length+block-1)/block)),
		"%v does not fit blocks of %d along axis %d of %v", p.Type, block, axis, x.Type)
	repeated := p.Unsqueeze(axis + 1).Broadcast(slices.Insert(slices.Clone(p.Shape), axis+1, block))
	return repeated.Reshape(p.Shape.With(axis, p.Shape[axis]*block)...).Slice(axis, 0, length, 1)
}

// steps returns the scale and the zero point of a QuantizeLinear or a DequantizeLinear.
func (c *call) steps() (scale, zero *ir.Node) {
	axis, block := c.int("axis", 1), c.int("block_size", 0)
	return c.spread(c.in[1], c.in[0], axis, block), c.spread(c.zero(2), c.in[0], axis, block)
}

func (c *call) quantizeLinear() *ir.Node {
	d := cmp.Or(c.dtype("output_dtype", 0), ir.U8)
	if zero := c.optional(2); zero != nil {
		d = zero.DType
	}
	c.require(d.IsInt() && d.Size() <= 2, "it cannot quantize to %v", d)
	scale, zero := c.steps()
	precision := cmp.Or(c.dtype("precision", 0), ir.F32)
	return c.round(c.in[0].Cast(precision).Div(scale.Cast(precision)), zero, d)
}

func (c *call) dequantizeLinear() *ir.Node {
	d := cmp.Or(c.dtype("output_dtype", 0), c.in[1].DType)
	if w := c.packed[c.node]; w != nil {
		y := c.unpacked(w).T().Cast(d)
		c.packedAs[y] = w
		return y
	}
	q := c.operand(0, 1, 2)
	q.scale, q.zero = c.steps()
	y := c.widen(q).Cast(d)
	if q.codes.DType.Size() == 1 {
		c.dequantized[y] = q
	}
	return y
}

// quantizeByRange gives x the unsigned bytes that span its range and 0.
func (t *tracer) quantizeByRange(x *ir.Node) quantized {
	x = x.Cast(ir.F32)
	least, most := x.All(ir.OpMin).Binary(ir.OpMin, x.Scalar(0)), x.All(ir.OpMax).Binary(ir.OpMax, x.Scalar(0))
	scale := least.Eq(most).Select(x.Scalar(1), most.Sub(least).Div(x.Scalar(255)))
	zero := clamp(least.Neg().Div(scale), 0, 255).Unary(ir.OpRound)
	return quantized{t.round(x.Div(scale), zero, ir.U8), scale, zero}
}
