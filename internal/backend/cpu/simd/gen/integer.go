package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/operand"
)

// multiplyIntegers emits the kernel that multiplyIntegersGo defines, with the registers of a [quantizedEmitter].
func (e *emitter) multiplyIntegers() {
	e.function("multiplyIntegers", "(t *integerTile)")
	q := quantizedEmitter{emitter: e, t: e.integer("t"), xRow: e.GP64(), ldc: e.GP64()}
	q.x, q.x3, q.codes, q.c3 = e.GP64(), e.GP64(), e.GP64(), e.GP64()
	given := func(name string) mem { return field(q.t, "integerTile_"+name) }
	e.IMUL3Q(imm(wordBytes), given("words"), q.xRow)
	e.IMUL3Q(imm(4), given("ldc"), q.ldc)
	q.c = e.clone(given("c"))
	x, rowSums, rowsLeft := e.clone(given("x")), e.clone(given("rowSums")), e.clone(given("rows"))
	strip := stripRows
	if e.isa == avx2 {
		strip = 4
		e.VBROADCASTSS(e.stored(0x00ff00ff), q.mask())
	}
	next := e.newLabel("strip")
	e.place(next)
	e.LEAQ(indexed(q.c, q.ldc, 2), q.c3)
	e.ADDQ(q.ldc, q.c3)
	e.switchCeil(rowsLeft, 1, strip, func(rows int) {
		q.rows = rows
		for first := 0; first < panelRows/e.lanes; first += 2 {
			e.LEAQ(given("factor"), q.x)
			e.LEAQ(given("base"), q.x3)
			q.each(2, func(row, v int) {
				dot, offset := q.dot(row, v), (first+v)*e.width()
				e.VPBROADCASTD(at(rowSums, 4*row), dot)
				e.VPMULLD(at(q.x, offset), dot, dot)
				e.VPADDD(at(q.x3, offset), dot, dot)
			})
			e.MOVQ(x, q.x)
			e.LEAQ(indexed(x, q.xRow, 2), q.x3)
			e.ADDQ(q.xRow, q.x3)
			e.MOVQ(given("codes"), q.codes)
			e.countDown(e.clone(given("words")), 1, func() { q.addIntegers(first) })
			q.each(2, func(row, v int) { e.VMOVUPS(q.dot(row, v), q.cAt(row, first+v)) })
		}
	})
	for range strip {
		e.ADDQ(q.xRow, x)
		e.ADDQ(q.ldc, q.c)
	}
	e.ADDQ(imm(4*strip), rowSums)
	e.SUBQ(imm(strip), rowsLeft)
	e.JG(next)
	e.ret()
}

// addIntegers adds the products of a word of each row. AVX2's instruction for bytes saturates, so it widens the even
// bytes and the odd ones to 16 bits.
func (q *quantizedEmitter) addIntegers(first int) {
	const byteBits = operand.U8(8)
	for v := range 2 {
		q.VMOVUPS(at(q.codes, (first+v)*q.width()), q.weights(v))
		if q.isa == avx2 {
			q.VPSRAW(byteBits, q.weights(v), q.derived(v))
			q.VPSLLW(byteBits, q.weights(v), q.weights(v))
			q.VPSRAW(byteBits, q.weights(v), q.weights(v))
		}
	}
	x, odd := q.activation(), q.ones()
	for row := range q.rows {
		q.VPBROADCASTD(q.xAt(row, 0), x)
		if q.isa == avx2 {
			q.VPSRLW(byteBits, x, odd)
			q.VPAND(q.mask(), x, x)
		}
		for v := range 2 {
			dot := q.dot(row, v)
			if q.isa == avx512 {
				q.VPDPBUSD(q.weights(v), x, dot)
				continue
			}
			for _, pair := range [][2]vec{{x, q.weights(v)}, {odd, q.derived(v)}} {
				q.VPMADDWD(pair[0], pair[1], q.spare())
				q.VPADDD(q.spare(), dot, dot)
			}
		}
	}
	q.ADDQ(imm(stepBytes), q.codes)
	q.ADDQ(imm(wordBytes), q.x)
	q.ADDQ(imm(wordBytes), q.x3)
}

// multiplyIntegers emits the same for NEON, whose dot products take bytes of one kind. It adds 128 to the weights, and
// takes away each row's product with 128s.
func (n *neonEmitter) multiplyIntegers() {
	const rowSums, rowSumVectors, udot = neonScales, 12, 0x6e809400
	given := func(name string, to int) { n.line("MOVD integerTile_%s(R%d), R%d", name, neonTile, to) }
	n.WriteString("\nTEXT ·multiplyIntegersNEON(SB), NOSPLIT, $0-8\n")
	n.line("MOVD t+0(FP), R%d", neonTile)
	for _, f := range []struct {
		name string
		to   int
	}{{"rows", neonRowsLeft}, {"words", neonXRow}, {"ldc", neonLDC}, {"x", neonX}, {"c", neonC}, {"rowSums", rowSums}} {
		given(f.name, f.to)
	}
	n.line("LSL $2, R%d", neonXRow)
	n.line("LSL $2, R%d", neonLDC)
	n.line("VMOVI $0x80, V%d.B16", neonMask)
	n.strips(func() {
		for row := 1; row < n.rows; row++ {
			n.line("ADD R%d, R%d, R%d", neonXRow, neonX+row-1, neonX+row)
			n.line("ADD R%d, R%d, R%d", neonLDC, neonC+row-1, neonC+row)
		}
		for first := 0; first < panelRows/4; first += neonVectors {
			for row := range n.rows {
				n.line("ADD $%d, R%d, R%d", 4*row, rowSums, neonTemp)
				n.line("VLD1R (R%d), [V%d.S4]", neonTemp, neonScale)
				n.line("VMOVI $0, V%d.B16", rowSumVectors+row)
				for v := range neonVectors {
					n.line("FMOVQ integerTile_base+%d(R%d), F%d", 16*(first+v), neonTile, neonDot(row, v))
					n.line("FMOVQ integerTile_factor+%d(R%d), F%d", 16*(first+v), neonTile, neonSpare)
					n.word("MLA", 0x4ea09400, neonDot(row, v), neonSpare, neonScale)
				}
			}
			given("codes", neonCodes)
			given("words", neonBlock)
			fmt.Fprintf(n, "\nword%d_%d:\n", n.rows, first)
			for v := range neonVectors {
				n.line("FMOVQ %d(R%d), F%d", 16*(first+v), neonCodes, neonWeights+v)
				n.line("VEOR V%d.B16, V%d.B16, V%[2]d.B16", neonMask, neonWeights+v)
			}
			for row := range n.rows {
				n.line("VLD1R.P %d(R%d), [V%d.S4]", wordBytes, neonX+row, neonActivations+row)
				n.word("UDOT", udot, rowSumVectors+row, neonMask, neonActivations+row)
				for v := range neonVectors {
					n.word("UDOT", udot, neonDot(row, v), neonWeights+v, neonActivations+row)
				}
			}
			n.line("ADD $%d, R%d", stepBytes, neonCodes)
			n.line("SUBS $1, R%d", neonBlock)
			n.line("BNE word%d_%d", n.rows, first)
			for row := range n.rows {
				n.line("SUB R%d, R%d", neonXRow, neonX+row)
				for v := range neonVectors {
					n.line("VSUB V%d.S4, V%d.S4, V%[2]d.S4", rowSumVectors+row, neonDot(row, v))
					n.line("FMOVQ F%d, %d(R%d)", neonDot(row, v), 16*(first+v), neonC+row)
				}
			}
		}
		n.line("ADD $%d, R%d", 4*n.rows, rowSums)
		n.line("ADD R%d, R%d, R%d", neonXRow, neonX+n.rows-1, neonX)
		n.line("ADD R%d, R%d, R%d", neonLDC, neonC+n.rows-1, neonC)
	})
}
