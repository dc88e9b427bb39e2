package ops

import (
	"math"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

const (
	matMulNBits = "com.microsoft.MatMulNBits"
	blockAttrs  = "!K:i !N:i !block_size:i "
)

// blockwiseOps take weights that have a scale for each block of neighbours, and inputs that are floats.
var blockwiseOps = map[string]op{
	matMulNBits: one("a b scales zeros? groups? bias?", blockAttrs+"bits=2|4|8 accuracy_level:i", nBitsProduct),

	"com.microsoft.MatMulBnb4": one("a b scales", blockAttrs+"!quant_type=0|1 transB=1 training_mode:i", tableProduct),
	"com.microsoft.GatherBlockQuantized": one("x indices scales zeros?",
		"gather_axis:i quantize_axis:i block_size:i bits=2|4|8", gatherBlocks),
}

// unpack splits each byte along the last axis into floats of some bits, the lowest first, and keeps count of those.
func (t *tracer) unpack(bytes *ir.Node, bits, count int) *ir.Node {
	var shifts []float64
	for low := 0; low < 8; low += bits {
		shifts = append(shifts, math.Ldexp(1, -low))
	}
	x := bytes.Cast(ir.F32).Unsqueeze(-1).Mul(t.floatVector(ir.F32, shifts)).Unary(ir.OpFloor)
	x = x.Sub(x.Scale(math.Ldexp(1, -bits)).Unary(ir.OpFloor).Scale(math.Ldexp(1, bits)))
	return x.Reshape(bytes.Shape.With(bytes.Rank()-1, bytes.Dim(-1)*len(shifts))...).Slice(-1, 0, count, 1)
}

func nBitsProduct(c *call) *ir.Node {
	x, rows, inner, block, bits := c.in[0], c.int("N", 0), c.int("K", 0), c.int("block_size", 0), c.int("bits", 4)
	c.require(rows > 0 && inner > 0 && block > 0 && x.Rank() > 0 && c.in[1].DType == ir.U8, misfit, c.types())
	if w := c.packed[c.node]; w != nil {
		const roundsInputs = 4
		return c.plus(c.timesPacked(x, w, c.int("accuracy_level", 0) == roundsInputs), 5)
	}
	codes, scales := c.unpack(c.in[1].Reshape(rows, -1), bits, inner), c.in[2].Reshape(rows, -1)
	zeros := c.b.Full(ir.F32, math.Ldexp(1, bits-1), scales.Shape...)
	if given := c.optional(3); given != nil && given.DType == ir.U8 {
		zeros = c.unpack(given.Reshape(rows, -1), bits, scales.Dim(1))
	} else if given != nil {
		zeros = given.Reshape(rows, -1)
	}
	spread := func(p *ir.Node) *ir.Node {
		if groups := c.optional(4); groups != nil {
			return p.Gather(1, c.checked(groups.Slice(0, 0, inner, 1), p.Dim(1)).Unsqueeze(0))
		}
		return c.spread(p, codes, 1, block)
	}
	return c.plus(product(x, codes.Sub(spread(zeros)).Mul(spread(scales)).Cast(x.DType).T()), 5)
}

// codeValues holds what the codes of bitsandbytes stand for: 4-bit floats, and quantiles of the normal distribution.
var codeValues = [2][]float64{
	{
		0, 1.0 / 192, 2.0 / 3, 1, 1.0 / 3, 0.5, 1.0 / 6, 0.25,
		0, -1.0 / 192, -2.0 / 3, -1, -1.0 / 3, -0.5, -1.0 / 6, -0.25,
	},
	{
		-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0,
		0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1,
	},
}

// tableProduct multiplies by weights whose codes, two to a byte with the high half first, are places in a table.
func tableProduct(c *call) *ir.Node {
	rows, inner := c.int("N", 0), c.int("K", 0)
	codes := c.unpack(c.in[1].Reshape(-1, 1), 4, 2).Flip(1).Reshape(-1).Slice(0, 0, rows*inner, 1)
	w := c.floatVector(ir.F32, codeValues[c.int("quant_type", 0)]).Gather(0, codes.Cast(ir.I32))
	w = w.Mul(c.spread(c.in[2], w, 0, c.int("block_size", 0)))
	return product(c.in[0], w.Reshape(rows, inner).Cast(c.in[0].DType).T())
}

// gatherBlocks widens only what it gathers, unless the blocks lie along the same axis.
func gatherBlocks(c *call) *ir.Node {
	x, index, bits := c.in[0], c.in[1], c.int("bits", 4)
	axis, blocked := x.Axis(c.int("gather_axis", 0)), x.Axis(c.int("quantize_axis", 1))
	c.require(x.DType != ir.U8 || blocked == x.Rank()-1, "bytes must hold their blocks along the last axis")
	gather := func(from *ir.Node) *ir.Node {
		return from.Gather(axis, along(c.position(index, from.Shape[axis]), from, axis))
	}
	before, after := gather, func(y *ir.Node) *ir.Node { return y }
	if axis == blocked {
		before, after = after, before
	}
	codes, scales, zeros := before(x), before(c.in[2]), c.b.Full(ir.F32, 0)
	if c.optional(3) != nil {
		zeros = before(c.in[3])
	}
	if x.DType == ir.U8 {
		codes = c.unpack(codes, bits, x.Dim(-1)*8/bits)
		if c.optional(3) != nil {
			zeros = c.unpack(zeros, bits, scales.Dim(-1))
		} else {
			zeros = zeros.Shift(math.Ldexp(1, bits-1))
		}
	}
	spread := func(p *ir.Node) *ir.Node { return c.spread(p.Cast(ir.F32), codes, blocked, c.int("block_size", 128)) }
	y := after(codes.Cast(ir.F32).Sub(spread(zeros)).Mul(spread(scales))).Cast(scales.DType)
	return y.Reshape(slices.Concat(y.Shape[:axis], index.Shape, y.Shape[axis+1:])...)
}

// unpacked returns a matrix [rows, columns] in float32.
func (c *call) unpacked(w *packedMatrix) *ir.Node {
	y := w.Widened(c.variable(w.codes), c.variable(w.scales)).Slice(1, 0, w.Columns, 1)
	if w.offsets == "" {
		return y
	}
	return y.Add(c.spread(c.variable(w.offsets), y, 1, w.block))
}

// timesPacked multiplies x by the transpose of a matrix. The kernels round x to 8 bits, so unless that is allowed, they
// get it in three parts, each with what the rounding of those before it leaves. With many rows, it is quicker to
// widen the matrix.
func (c *call) timesPacked(x *ir.Node, w *packedMatrix, mayRound bool) *ir.Node {
	const manyRows, run = 256, 32
	c.require(x.Dim(-1) == w.Columns, "rows of %d cannot be multiplied by a matrix of %d", x.Dim(-1), w.Columns)
	count := x.Shape[:x.Rank()-1].Size()
	if count > manyRows && !mayRound {
		return x.MatMul(c.unpacked(w).Cast(x.DType).T())
	}
	rows := x.Cast(ir.F32).Reshape(count, w.Columns)
	inRuns := func(length int) *ir.Node {
		runs := (w.Columns + length - 1) / length
		return rows.Pad(1, 0, runs*length-w.Columns, 0).Reshape(count, runs, length)
	}
	times := func(x *ir.Node) *ir.Node { return w.Times(x, c.variable(w.codes), c.variable(w.scales)) }
	y := times(rows)
	if !mayRound {
		parts := []*ir.Node{inRuns(run)}
		for i := range 2 {
			step := parts[i].Abs().Reduce(ir.OpMax, 2).Binary(ir.OpMax, rows.Scalar(0x1p-90)).Scale(1.0 / 127)
			rounded := parts[i].Div(step).Unary(ir.OpRound).Mul(step).Detach()
			parts = append(parts[:i], rounded, parts[i].Sub(rounded))
		}
		all := ir.Concat(0, parts...).Reshape(len(parts)*count, parts[0].Dim(1)*run).Slice(1, 0, w.Columns, 1)
		y = times(all).Reshape(len(parts), count, w.Rows).Sum(0).Squeeze(0)
	}
	if w.offsets != "" {
		y = y.Add(inRuns(w.block).Sum(2).Squeeze(2).MatMul(c.variable(w.offsets).T()))
	}
	return y.Reshape(x.Shape.With(x.Rank()-1, w.Rows)...).Cast(x.DType)
}
