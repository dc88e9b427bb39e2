package main

import (
	"bytes"
	"fmt"
)

// A neonEmitter writes the kernel that multiplyQuantizedGo defines, for processors with the dot product instructions.
// avo has no arm64, so it prints text. It works as the AVX2 kernel does, on four rows by half a panel.
type neonEmitter struct {
	bytes.Buffer
	bits, rows int
}

const neonRows, neonVectors = 4, 4

// The vector registers.
const (
	neonWeights     = 0 // four
	neonHigh        = 4 // the high halves of a vector's bytes
	neonSpare       = 5
	neonScale       = 6
	neonMask        = 7
	neonActivations = 8  // two for each row
	neonDots        = 16 // four for each row
)

// The general registers.
const (
	neonTile, neonRowsLeft, neonXRow, neonLDC, neonCodes, neonBlock, neonScales, neonTemp = 0, 1, 2, 3, 4, 5, 6, 7

	neonX = 8  // one for each row
	neonC = 12 // likewise
)

func neonQuantized() []byte {
	n := &neonEmitter{}
	n.WriteString(header + "\n#include \"go_asm.h\"\n#include \"textflag.h\"\n")
	for _, n.bits = range []int{8, 4} {
		n.function()
	}
	n.multiplyIntegers()
	return n.Bytes()
}

func (n *neonEmitter) line(format string, args ...any) { fmt.Fprintf(n, "\t"+format+"\n", args...) }

// word emits an instruction that Go's assembler lacks, given its encoding without the registers.
func (n *neonEmitter) word(name string, encoding uint32, dst, a, b int) {
	n.line("WORD $0x%08x // %s", encoding|uint32(b<<16|a<<5|dst), name)
}

func (n *neonEmitter) field(name string, to int) {
	n.line("MOVD quantizedTile_%s(R%d), R%d", name, neonTile, to)
}

func (n *neonEmitter) function() {
	fmt.Fprintf(n, "\nTEXT ·multiplyInt%dNEON(SB), NOSPLIT, $0-8\n", n.bits)
	n.line("MOVD t+0(FP), R%d", neonTile)
	n.field("rows", neonRowsLeft)
	n.field("blocks", neonXRow)
	n.line("MOVD $%d, R%d", activationBytes, neonTemp)
	n.line("MUL R%d, R%d", neonTemp, neonXRow)
	n.field("ldc", neonLDC)
	n.line("LSL $2, R%d", neonLDC)
	n.field("x", neonX)
	n.field("c", neonC)
	n.line("VMOVI $%d, V%d.B16", map[int]int{8: 0x80, 4: 0x0f}[n.bits], neonMask)
	n.strips(n.strip)
}

// strips emits the rest of a function: a loop for each height of a strip, from the greatest down.
func (n *neonEmitter) strips(strip func()) {
	for n.rows = neonRows; n.rows > 0; n.rows-- {
		fmt.Fprintf(n, "\nstrip%d:\n", n.rows)
		n.line("CMP $%d, R%d", n.rows, neonRowsLeft)
		n.line("BLT strip%d", n.rows-1)
		strip()
		n.line("SUB $%d, R%d", n.rows, neonRowsLeft)
		n.line("B strip%d", n.rows)
	}
	n.WriteString("\nstrip0:\n\tRET\n")
}

// strip emits some rows, and leaves the first row's registers at the row after them.
func (n *neonEmitter) strip() {
	for row := range n.rows {
		if row > 0 {
			n.line("ADD R%d, R%d, R%d", neonXRow, neonX+row-1, neonX+row)
			n.line("ADD R%d, R%d, R%d", neonLDC, neonC+row-1, neonC+row)
		}
		for offset := 0; offset < 4*panelRows; offset += 16 {
			n.line("STP (ZR, ZR), %d(R%d)", offset, neonC+row)
		}
	}
	n.field("codes", neonCodes)
	n.line("MOVD ZR, R%d", neonBlock)
	fmt.Fprintf(n, "\nblock%d:\n", n.rows)
	n.field("groupShift", neonTemp)
	n.line("LSR R%d, R%d, R%[1]d", neonTemp, neonBlock)
	n.field("scaleBytes", neonScales)
	n.line("MUL R%d, R%d", neonScales, neonTemp)
	n.field("scales", neonScales)
	n.line("ADD R%d, R%d", neonTemp, neonScales)
	for row := range n.rows {
		n.line("VLD1 (R%d), [V%d.B16, V%d.B16]", neonX+row, neonActivations+2*row, neonActivations+2*row+1)
	}
	for first := 0; first < panelRows/4; first += neonVectors {
		n.dots(first)
		n.addScaled(first)
	}
	n.line("ADD $%d, R%d", panelRows*blockLength*n.bits/8, neonCodes)
	for row := range n.rows {
		n.line("ADD $%d, R%d", activationBytes, neonX+row)
	}
	n.line("ADD $1, R%d", neonBlock)
	n.field("blocks", neonTemp)
	n.line("CMP R%d, R%d", neonTemp, neonBlock)
	n.line("BLT block%d", n.rows)
	n.line("MOVD R%d, R%d", neonX+n.rows-1, neonX)
	n.line("ADD R%d, R%d, R%d", neonLDC, neonC+n.rows-1, neonC)
}

func neonDot(row, v int) int { return neonDots + row*neonVectors + v }

// dots emits the integer sums of one block. Codes of 8 bits are made signed, and so need no correction.
func (n *neonEmitter) dots(first int) {
	for row := range n.rows {
		n.line("ADD $%d, R%d, R%d", correctionOffset, neonX+row, neonTemp)
		for v := range neonVectors {
			if n.bits == 4 {
				n.line("VLD1R (R%d), [V%d.S4]", neonTemp, neonDot(row, v))
			} else {
				n.line("VMOVI $0, V%d.B16", neonDot(row, v))
			}
		}
	}
	for step := range blockLength * n.bits / 8 / wordBytes {
		for v := range neonVectors {
			w := neonWeights + v
			n.line("FMOVQ %d(R%d), F%d", step*stepBytes+16*(first+v), neonCodes, w)
			if n.bits == 8 {
				n.line("VEOR V%d.B16, V%d.B16, V%[2]d.B16", neonMask, w)
				n.addWord(step, w, v)
				continue
			}
			n.line("VUSHR $4, V%d.B16, V%d.B16", w, neonHigh)
			n.line("VAND V%d.B16, V%d.B16, V%[2]d.B16", neonMask, w)
			n.addWord(2*step, w, v)
			n.addWord(2*step+1, neonHigh, v)
		}
	}
}

// addWord adds the products of four activations of each row.
func (n *neonEmitter) addWord(word, weights, v int) {
	lane := uint32(word&1<<21 | word&2<<10)
	for row := range n.rows {
		n.word("SDOT, by element", 0x4f80e000|lane, neonDot(row, v), weights, neonActivations+2*row+word/4)
	}
}

// addScaled adds a block's integer sums, times both scales, to C.
func (n *neonEmitter) addScaled(first int) {
	label := fmt.Sprintf("%d_%d", n.rows, first)
	n.field("scaleBytes", neonTemp)
	n.line("CMP $%d, R%d", 2*panelRows, neonTemp)
	n.line("BGT wide%s", label)
	for v := range neonVectors {
		n.line("FMOVD %d(R%d), F%d", 8*(first+v), neonScales, neonWeights+v)
		n.word("FCVTL", 0x0e217800, neonWeights+v, neonWeights+v, 0)
	}
	fmt.Fprintf(n, "\tB loaded%s\n\nwide%[1]s:\n", label)
	for v := range neonVectors {
		n.line("FMOVQ %d(R%d), F%d", 16*(first+v), neonScales, neonWeights+v)
	}
	fmt.Fprintf(n, "\nloaded%s:\n", label)
	for row := range n.rows {
		n.line("ADD $%d, R%d, R%d", scaleOffset, neonX+row, neonTemp)
		n.line("VLD1R (R%d), [V%d.S4]", neonTemp, neonScale)
		for v := range neonVectors {
			dot, c := neonDot(row, v), fmt.Sprintf("%d(R%d)", 16*(first+v), neonC+row)
			n.word("SCVTF", 0x4e21d800, dot, dot, 0)
			n.word("FMUL", 0x6e20dc00, dot, dot, neonWeights+v)
			n.line("FMOVQ %s, F%d", c, neonSpare)
			n.line("VFMLA V%d.S4, V%d.S4, V%d.S4", neonScale, dot, neonSpare)
			n.line("FMOVQ F%d, %s", neonSpare, c)
		}
	}
}
