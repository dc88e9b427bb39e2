package main

import (
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// pairKernels emits the kernels of the type of that name, for AVX-512 with its BF16 extension.
func (e *emitter) pairKernels() {
	e.multiply("multiplyPairs", true)
	e.packPairs("packPairPanels", bf16, "uint16", e.vectors*e.lanes)
	e.packPairs("packPairStrips", f32, "float32", stripRows)
	e.packPairRows()
}

// dotPairs emits VDPBF16PS on three physical registers. Go's assembler does not know it, so it is given as bytes:
// EVEX.512.F3.0F38.W0 52 /r.
func (e *emitter) dotPairs(b, a, sum vec) {
	index := func(v vec) uint32 { return uint32(reg.ToPhysical(v).PhysicalIndex()) }
	r, v, m := index(sum), index(a), index(b)
	// The prefix holds the bits that ModRM has no room for, inverted.
	p0 := ^r>>3&1<<7 | ^m>>3&3<<5 | ^r>>4&1<<4 | 0x02
	p1 := ^v&15<<3 | 0x06
	p2 := ^v>>4&1<<3 | 0x40
	modRM := 0xc0 | r&7<<3 | m&7
	e.Instruction(&ir.Instruction{Opcode: "LONG", Operands: []op{operand.U32(0x62 | p0<<8 | p1<<16 | p2<<24)}})
	e.Instruction(&ir.Instruction{Opcode: "WORD", Operands: []op{operand.U16(0x52 | modRM<<8)}})
}

// firstLanes returns a mask of the first n lanes.
func (e *emitter) firstLanes(n gpr) op {
	bits, mask := e.clone(imm(-1)), e.K()
	e.BZHIQ(n, bits, bits)
	e.KMOVQ(bits, mask)
	return mask
}

// loadLowHalves reads a vector of bfloat16 values, stored in a format, into the low halves of its lanes.
func (e *emitter) loadLowHalves(f format, from mem, mask op) vec {
	v := e.vec()
	switch {
	case f == f32:
		e.VPSRLD(operand.U8(16), e.load(from, mask, v), v)
	case mask == nil:
		e.VPMOVZXWD(from, v)
	default:
		e.VPMOVZXWD_Z(from, mask, v)
	}
	return v
}

// packPairs emits the kernel that packPairsGo defines, for one format and width.
func (e *emitter) packPairs(name string, f format, element string, width int) {
	const rowsAhead = 8 // The rows are short and far apart, which defeats the hardware's prefetcher.
	e.function(name, "(dst []float32, panelStride int, src []"+element+", ldSrc, depth, cols int)")
	dst, panelStride, src, ldSrc := e.base("dst"), e.stride("panelStride"), e.base("src"), e.integer("ldSrc")
	e.IMUL3Q(imm(f.size), ldSrc, ldSrc)
	var panelMask op
	if width < e.lanes {
		panelMask = e.firstLanes(e.clone(imm(width)))
	}
	depth := e.integer("depth")
	for rows := 2; rows > 0; rows-- {
		e.countDown(depth, rows, func() {
			to, even, odd, left := e.clone(dst), e.clone(src), e.clone(src), e.integer("cols")
			e.ADDQ(ldSrc, odd)
			vector := func(i int, mask op) {
				pairs := e.loadLowHalves(f, at(even, f.size*i), mask)
				if rows == 2 {
					pairs = e.or(pairs, e.shift(e.VPSLLD, e.loadLowHalves(f, at(odd, f.size*i), mask), 16))
				}
				e.store(pairs, mask, at(to, 4*i))
			}
			advance := func(cols int, toBytes op) {
				e.ADDQ(imm(f.size*cols), even)
				e.ADDQ(imm(f.size*cols), odd)
				e.ADDQ(toBytes, to)
			}
			e.countDown(left, width, func() {
				for offset := 0; offset < f.size*width; offset += lineBytes {
					e.PREFETCHT0(indexed(even, ldSrc, rowsAhead).Offset(offset))
					e.PREFETCHT0(indexed(odd, ldSrc, rowsAhead).Offset(offset))
				}
				for i := 0; i < width; i += e.lanes {
					vector(i, panelMask)
				}
				advance(width, panelStride)
			})
			e.countDown(left, e.lanes, func() {
				vector(0, nil)
				advance(e.lanes, imm(e.width()))
			})
			e.ifAbove(left, 0, func() { vector(0, e.firstLanes(left)) }, nil)
			e.LEAQ(indexed(src, ldSrc, 2), src)
			e.ADDQ(imm(4*width), dst)
		})
	}
	e.ret()
}

// packPairRows emits the kernel that packPairRowsGo defines.
func (e *emitter) packPairRows() {
	e.function("packPairRows", "(dst []float32, ldDst int, src []float32, ldSrc, rows, depth int)")
	dst, ldDst, src, ldSrc := e.base("dst"), e.stride("ldDst"), e.base("src"), e.stride("ldSrc")
	e.countDown(e.integer("rows"), 1, func() {
		to, from, left := e.clone(dst), e.clone(src), e.integer("depth")
		e.countDown(left, e.lanes, func() {
			e.storeLowHalves(e.loadLowHalves(f32, at(from, 0), nil), at(to, 0))
			e.ADDQ(imm(e.width()), from)
			e.ADDQ(imm(e.width()/2), to)
		})
		e.ifAbove(left, 0, func() {
			last := e.loadLowHalves(f32, at(from, 0), e.firstLanes(left))
			e.INCQ(left)
			e.ANDQ(imm(-2), left)
			e.VPMOVDW(last, e.firstLanes(left), at(to, 0))
		}, nil)
		e.ADDQ(ldSrc, src)
		e.ADDQ(ldDst, dst)
	})
	e.ret()
}
