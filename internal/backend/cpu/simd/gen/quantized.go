package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// The layout of a quantized matrix, and of an activationBlock.
const (
	panelRows   = 32
	blockLength = 32
	wordBytes   = 4
	stepBytes   = panelRows * wordBytes // a word of each row

	scaleOffset      = blockLength
	correctionOffset = scaleOffset + 4
	activationBytes  = correctionOffset + 4
)

// quantizedKernels emits the kernels for quantized matrices. The AVX-512 products need VNNI.
func (e *emitter) quantizedKernels() {
	e.multiplyQuantized(8)
	e.multiplyQuantized(4)
	e.multiplyIntegers()
	e.roundGroup()
	if e.isa == avx2 {
		e.quantizeActivations()
	}
}

// A quantizedEmitter emits the kernel that multiplyQuantizedGo defines. A strip of rows by two vectors of columns is
// in registers. That is a whole panel on AVX-512. AVX2 takes each block in two halves, and keeps the float sums in C.
type quantizedEmitter struct {
	*emitter
	bits, rows                   int
	t, x, x3, xRow, codes, c, c3 gpr // x3 and c3 are three rows on
	ldc, scales                  gpr
}

func (e *emitter) multiplyQuantized(bits int) {
	e.function(fmt.Sprint("multiplyInt", bits), "(t *quantizedTile)")
	q := quantizedEmitter{emitter: e, bits: bits, t: e.integer("t"), xRow: e.GP64(), ldc: e.GP64()}
	q.x, q.x3, q.codes, q.c, q.c3, q.scales = e.GP64(), e.GP64(), e.GP64(), e.GP64(), e.GP64(), e.GP64()
	restore := e.flushDenormals(e.GP64())
	e.IMUL3Q(imm(activationBytes), q.field("blocks"), q.xRow)
	e.IMUL3Q(imm(4), q.field("ldc"), q.ldc)
	e.MOVQ(q.field("x"), q.x)
	e.MOVQ(q.field("c"), q.c)
	e.MOVQ(q.field("groupShift"), reg.RCX)
	strip := 4
	if e.isa == avx512 {
		strip = stripRows
	}
	if bits == 4 {
		e.VBROADCASTSS(e.stored(0x0f0f0f0f), q.mask())
	} else if e.isa == avx2 {
		e.VBROADCASTSS(e.stored(0x80808080), q.mask())
	}
	if e.isa == avx2 {
		e.VBROADCASTSS(e.stored(0x00010001), q.ones())
	}
	rowsLeft, next := e.clone(q.field("rows")), e.newLabel("strip")
	e.place(next)
	e.switchCeil(rowsLeft, 1, strip, func(rows int) {
		q.rows = rows
		q.strip()
	})
	for range strip - 1 { // The strip has taken x along one row.
		e.ADDQ(q.xRow, q.x)
	}
	for range strip {
		e.ADDQ(q.ldc, q.c)
	}
	e.SUBQ(imm(strip), rowsLeft)
	e.JG(next)
	restore()
	e.ret()
}

func (q *quantizedEmitter) field(name string) mem { return field(q.t, "quantizedTile_"+name) }

// The vector registers hold two of weights, two made from those, one of activations, a spare, two constants, the
// integer sums and, on AVX-512, the float sums.
func (q *quantizedEmitter) weights(v int) vec  { return q.fixed(v) }
func (q *quantizedEmitter) derived(v int) vec  { return q.fixed(2 + v) }
func (q *quantizedEmitter) activation() vec    { return q.fixed(4) }
func (q *quantizedEmitter) spare() vec         { return q.fixed(5) }
func (q *quantizedEmitter) mask() vec          { return q.fixed(6) }
func (q *quantizedEmitter) ones() vec          { return q.fixed(7) }
func (q *quantizedEmitter) dot(row, v int) vec { return q.fixed(8 + 2*row + v) }
func (q *quantizedEmitter) sum(row, v int) vec { return q.dot(stripRows+row, v) }

func rowAt(first, fourth, stride gpr, row, offset int) mem {
	base := []gpr{first, fourth}[row/3]
	if row%3 == 0 {
		return at(base, offset)
	}
	return indexed(base, stride, row%3).Offset(offset)
}

func (q *quantizedEmitter) xAt(row, offset int) mem { return rowAt(q.x, q.x3, q.xRow, row, offset) }
func (q *quantizedEmitter) cAt(row, v int) mem      { return rowAt(q.c, q.c3, q.ldc, row, v*q.width()) }

func (q *quantizedEmitter) each(vectors int, f func(row, v int)) {
	for row := range q.rows {
		for v := range vectors {
			f(row, v)
		}
	}
}

func (q *quantizedEmitter) strip() {
	q.LEAQ(indexed(q.x, q.xRow, 2), q.x3)
	q.ADDQ(q.xRow, q.x3)
	q.LEAQ(indexed(q.c, q.ldc, 2), q.c3)
	q.ADDQ(q.ldc, q.c3)
	q.MOVQ(q.field("codes"), q.codes)
	q.VXORPS(q.spare(), q.spare(), q.spare())
	q.each(panelRows/q.lanes, func(row, v int) {
		if q.isa == avx512 {
			q.VMOVAPS(q.spare(), q.sum(row, v))
		} else {
			q.VMOVUPS(q.spare(), q.cAt(row, v))
		}
	})
	block, next := q.zeroed(), q.newLabel("block")
	q.place(next)
	q.MOVQ(block, q.scales)
	q.SHRQ(reg.CL, q.scales)
	q.IMULQ(q.field("scaleBytes"), q.scales)
	q.ADDQ(q.field("scales"), q.scales)
	q.PREFETCHT0(at(q.scales, 8*lineBytes))
	for first := 0; first < panelRows/q.lanes; first += 2 {
		q.dots(first)
		q.addScaled(first)
	}
	q.ADDQ(imm(panelRows*blockLength*q.bits/8), q.codes)
	q.ADDQ(imm(activationBytes), q.x)
	q.ADDQ(imm(activationBytes), q.x3)
	q.INCQ(block)
	q.CMPQ(block, q.field("blocks"))
	q.JL(next)
	if q.isa == avx512 {
		q.each(2, func(row, v int) { q.VMOVUPS(q.sum(row, v), q.cAt(row, v)) })
	}
}

// dots emits the integer sums of one block, for two vectors of columns.
func (q *quantizedEmitter) dots(first int) {
	const prefetchBytes = 4096
	q.each(2, func(row, v int) {
		if q.isa == avx512 {
			q.VPBROADCASTD(q.xAt(row, correctionOffset), q.dot(row, v))
		} else {
			q.VPXOR(q.dot(row, v), q.dot(row, v), q.dot(row, v))
		}
	})
	for step := range blockLength * q.bits / 8 / wordBytes {
		for v := range 2 {
			offset := step*stepBytes + (first+v)*q.width()
			if offset%lineBytes == 0 {
				q.PREFETCHT0(at(q.codes, offset+prefetchBytes))
			}
			q.VMOVUPS(at(q.codes, offset), q.weights(v))
			if q.bits == 4 {
				q.VPSRLD(operand.U8(4), q.weights(v), q.derived(v))
				q.VANDPS(q.mask(), q.weights(v), q.weights(v))
				q.VANDPS(q.mask(), q.derived(v), q.derived(v))
			} else if q.isa == avx2 {
				q.VPXOR(q.mask(), q.weights(v), q.weights(v))
				q.VPABSB(q.weights(v), q.derived(v))
			}
		}
		if q.bits == 4 {
			q.addWord(2*step, q.weights)
			q.addWord(2*step+1, q.derived)
		} else {
			q.addWord(step, q.weights)
		}
	}
}

// addWord adds the products of four activations of each row.
func (q *quantizedEmitter) addWord(word int, weights func(v int) vec) {
	x, spare := q.activation(), q.spare()
	for row := range q.rows {
		q.VPBROADCASTD(q.xAt(row, word*wordBytes), x)
		for v := range 2 {
			switch dot := q.dot(row, v); {
			case q.isa == avx512:
				q.VPDPBUSD(x, weights(v), dot)
			case q.bits == 4: // A block's sums of pairs fit in 16 bits.
				q.VPMADDUBSW(x, weights(v), spare)
				q.VPADDW(spare, dot, dot)
			default: // Pairs with unsigned codes would saturate, so the weight's sign moves to the activation.
				q.VPSIGNB(weights(v), x, spare)
				q.VPMADDUBSW(spare, q.derived(v), spare)
				q.VPMADDWD(q.ones(), spare, spare)
				q.VPADDD(spare, dot, dot)
			}
		}
	}
}

// addScaled adds a block's integer sums, times both scales, to the float sums.
func (q *quantizedEmitter) addScaled(first int) {
	load := func(inst func(...op), size int) func() {
		return func() {
			for v := range 2 {
				inst(at(q.scales, (first+v)*size*q.lanes), q.weights(v))
			}
		}
	}
	q.ifAbove(q.field("scaleBytes"), 2*panelRows, load(q.VMOVUPS, 4), load(q.VCVTPH2PS, 2))
	for row := range q.rows {
		q.VBROADCASTSS(q.xAt(row, scaleOffset), q.activation())
		for v := range 2 {
			dot := q.dot(row, v)
			if q.isa == avx2 && q.bits == 4 {
				q.VPBROADCASTD(q.xAt(row, correctionOffset), q.spare())
				q.VPMADDWD(q.ones(), dot, dot)
				q.VPADDD(q.spare(), dot, dot)
			}
			q.VCVTDQ2PS(dot, dot)
			q.VMULPS(q.weights(v), dot, dot)
			if q.isa == avx512 {
				q.VFMADD231PS(q.activation(), dot, q.sum(row, v))
			} else {
				q.VFMADD213PS(q.cAt(row, first+v), q.activation(), dot)
				q.VMOVUPS(dot, q.cAt(row, first+v))
			}
		}
	}
}
