package ops

import (
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/wire"
	"github.com/kiln/kiln/internal/raw"
)

// packedMatrix is a weight with a scale for each block, in the layout that the kernels take. That has no zero points,
// so what they add to each block is kept apart, as offsets [rows, blocks].
type packedMatrix struct {
	ir.Quantized
	block                  int
	codes, scales, offsets string // the names of variables; the last is empty if all would be 0
}

// blockMatrix is such a weight as a file has it.
type blockMatrix struct {
	rows, columns, bits, block int
	middle                     int // the usual zero point
	scaleType                  ir.DType
	codesOf                    func(row int, codes []int)
	stepOf                     func(row, block int) (scale, zero float64)
}

// element returns a number of a tensor of any type.
func element(t *wire.Tensor, i int) float64 {
	s := t.DType.Get(t.Data, i)
	return s.F + float64(s.I)
}

// field returns one of the numbers of some bits that bytes hold, the lowest first.
func field(bytes []byte, bits, i int) int { return int(bytes[i*bits/8]>>(i*bits%8)) & (1<<bits - 1) }

// nBitsMatrix describes the weight of a MatMulNBits, given its codes, scales and zero points, unless those do not fit.
func nBitsMatrix(c *call, codes, scales, zeros *wire.Tensor) (m blockMatrix, ok bool) {
	m = blockMatrix{rows: c.int("N", 0), columns: c.int("K", 0), bits: c.int("bits", 4), block: c.int("block_size", 0)}
	m.middle, m.scaleType = 1<<(m.bits-1), scales.DType
	if !m.packs() || len(c.node.Inputs) > 4 && c.node.Inputs[4] != "" || codes.DType != ir.U8 {
		return m, false
	}
	rowBytes, zeroBytes := m.blocks()*m.block*m.bits/8, (m.blocks()*m.bits+7)/8
	m.codesOf = func(row int, to []int) {
		from := codes.Data[row*rowBytes:]
		for i := range to {
			to[i] = field(from, m.bits, i)
		}
	}
	m.stepOf = func(row, block int) (scale, zero float64) {
		at := row*m.blocks() + block
		switch {
		case zeros == nil:
			return element(scales, at), float64(m.middle)
		case zeros.DType == ir.U8:
			return element(scales, at), float64(field(zeros.Data[row*zeroBytes:], m.bits, block))
		}
		return element(scales, at), element(zeros, at)
	}
	zerosFit := zeros == nil || zeros.DType == ir.U8 && len(zeros.Data) == m.rows*zeroBytes ||
		zeros.DType.IsFloat() && zeros.Shape.Size() == m.rows*m.blocks()
	return m, len(codes.Data) == m.rows*rowBytes && scales.Shape.Size() == m.rows*m.blocks() && zerosFit
}

// dequantizedMatrix is the same for the transpose of what a DequantizeLinear gives.
func dequantizedMatrix(c *call, codes, scales, zeros *wire.Tensor) (m blockMatrix, ok bool) {
	axis := c.int("axis", 1)
	if len(codes.Shape) != 2 || !codes.DType.IsInt() || codes.DType.Size() != 1 || axis != 0 && axis != -2 {
		return m, false
	}
	least, most := codes.DType.Range()
	m = blockMatrix{rows: codes.Shape[1], columns: codes.Shape[0], bits: 8, block: c.int("block_size", 0)}
	if most < 16 {
		m.bits = 4
	}
	m.middle, m.scaleType = int(least+most+1)/2, scales.DType
	m.codesOf = func(row int, to []int) {
		for i := range to {
			to[i] = int(codes.DType.Wrap(int64(codes.Data[i*m.rows+row])))
		}
	}
	m.stepOf = func(row, block int) (scale, zero float64) {
		if zeros != nil {
			zero = element(zeros, block*m.rows+row)
		}
		return element(scales, block*m.rows+row), zero
	}
	return m, m.packs() && scales.Shape.Equal(ir.Shape{m.blocks(), m.rows}) &&
		(zeros == nil || zeros.Shape.Equal(scales.Shape))
}

func (m blockMatrix) blocks() int { return (m.columns + m.block - 1) / m.block }

// packs reports whether the kernels' groups fit its blocks.
func (m blockMatrix) packs() bool {
	const longest = 1 << 24
	return min(m.rows, m.columns, m.block) > 0 && max(m.rows, m.columns, m.block) <= longest && m.block%32 == 0 &&
		m.scaleType.IsFloat()
}

// pack returns the layout and the tensors of a [packedMatrix].
func (m blockMatrix) pack() (q ir.Quantized, codes, scales, offsets *wire.Tensor) {
	const wordBytes = 4
	q = ir.Quantized{
		Rows: m.rows, Columns: m.columns, Bits: max(m.bits, 4), Group: 64 - m.block%64,
		WideScales: m.scaleType != ir.F16,
	}
	empty := func(t ir.Type) *wire.Tensor { return &wire.Tensor{Type: t, Data: raw.Make(t.Bytes())} }
	codeType, scaleType := q.Types()
	codes, scales = empty(codeType), empty(scaleType)
	offsets = empty(ir.Type{DType: ir.F32, Shape: ir.Shape{m.rows, m.blocks()}})
	values, words, groups := make([]int, m.columns), codeType.Shape[1], scaleType.Shape[1]
	shift := 1<<(q.Bits-1) - m.middle
	for row := range m.rows {
		panel, lane := row/ir.PanelRows, row%ir.PanelRows
		to := codes.Data[(panel*words*ir.PanelRows+lane)*wordBytes:]
		m.codesOf(row, values)
		for i, code := range values {
			word, low := i/wordBytes, 0
			if q.Bits == 4 {
				word, low = word/2, word%2*4
			}
			to[word*ir.PanelRows*wordBytes+i%wordBytes] |= byte(code+shift) << low
		}
		for group := range groups {
			block := group * q.Group / m.block
			scale, zero := m.stepOf(row, block)
			scales.DType.Put(scales.Data, (panel*groups+group)*ir.PanelRows+lane, ir.Scalar{F: scale})
			ir.F32.Put(offsets.Data, row*m.blocks()+block, ir.Scalar{F: (float64(m.middle) - zero) * scale})
		}
	}
	if !slices.ContainsFunc(raw.As[float32](offsets.Data), func(x float32) bool { return x != 0 }) {
		offsets = nil
	}
	return q, codes, scales, offsets
}

// packWeights packs each blockwise weight whose initializers nothing else reads, and drops those. It passes the new
// tensors to keep, which returns their variables' names.
func (p *Plan) packWeights(keep func(name string, t *wire.Tensor) string) {
	stored, readers := map[string]*wire.Tensor{}, map[string]int{}
	for _, t := range p.Graph.Initializers {
		stored[t.Name] = t
	}
	count := func(names []string) {
		for _, name := range names {
			readers[name]++
		}
	}
	count(Names(p.Graph.Outputs))
	for _, n := range p.Graph.Nodes {
		count(reads(n))
	}
	for _, n := range p.Graph.Nodes {
		describe, names := nBitsMatrix, n.Inputs[min(1, len(n.Inputs)):]
		if strings.HasSuffix(n.Op, "DequantizeLinear") {
			describe, names = dequantizedMatrix, n.Inputs
		} else if n.Op != matMulNBits {
			continue
		}
		names = append(slices.Clone(names), "")[:3]
		if slices.ContainsFunc(names, func(name string) bool {
			return name != "" && (stored[name] == nil || readers[name] > 1 || p.Deciding[name])
		}) {
			continue
		}
		m, ok := describe(&call{node: n}, stored[names[0]], stored[names[1]], stored[names[2]])
		if !ok {
			continue
		}
		layout, codes, scales, offsets := m.pack()
		w := &packedMatrix{layout, m.block, keep(names[0]+".codes_v1", codes), keep(names[0]+".scales_v1", scales), ""}
		if offsets != nil {
			w.offsets = keep(names[0]+".offsets_v1", offsets)
		}
		p.packed[n] = w
		for _, name := range names {
			if t := stored[name]; t != nil {
				p.dropped[t], t.Data = true, nil
			}
		}
	}
}
