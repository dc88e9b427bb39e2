package main

import (
	"fmt"
	"strings"

	"github.com/mmcloughlin/avo/operand"
)

// moveKernels emits the kernels that loads and stores limit. AVX-512 machines use them too.
func (e *emitter) moveKernels() {
	e.packPanels("packStrips", stripRows)
	e.transpose()
	e.gatherLines()
	e.rowwise("copyRows", copyPiece, "dst", "src")
	e.rowwise("mulAddRows", e.mulAddPiece, "dst", "a", "b")
}

// A pieceOp emits an operation on the same few values at each address, the first of which is the destination. It is
// given the instruction that moves that many, and a source of registers that hold them.
type pieceOp func(places []mem, move func(...op), register func() op)

func copyPiece(places []mem, move func(...op), register func() op) {
	v := register()
	move(places[1], v)
	move(v, places[0])
}

func (e *emitter) mulAddPiece(places []mem, move func(...op), register func() op) {
	v := []op{register(), register(), register()}
	for i := range v {
		move(places[i], v[i])
	}
	e.VFMADD231PS(v[2], v[1], v[0])
	move(v[0], places[0])
}

// pieces applies f to count values, in the widest pieces that fit. Masked stores would be slower on some processors.
func (e *emitter) pieces(f pieceOp, count int, starts ...mem) {
	for piece, done := e.lanes, 0; piece > 0; piece /= 2 {
		move, register := e.VMOVUPS, func() op { return e.XMM() }
		switch piece {
		case e.lanes:
			register = func() op { return e.vec() }
		case 8:
			register = func() op { return e.YMM() }
		case 2:
			move = e.VMOVSD
		case 1:
			move = e.VMOVSS
		}
		for ; done+piece <= count; done += piece {
			f(each(starts, func(m mem) mem { return m.Offset(4 * done) }), move, register)
		}
	}
}

func each[In, Out any](in []In, f func(In) Out) []Out {
	out := make([]Out, len(in))
	for i, x := range in {
		out[i] = f(x)
	}
	return out
}

// packPanels emits the kernel that packPanelsGo defines, for one width.
func (e *emitter) packPanels(name string, width int) {
	const rowsAhead = 8 // The rows are short and far apart, which defeats the hardware's prefetcher.
	e.function(name, "(dst []float32, panelStride int, src []float32, ldSrc, depth, panels int)")
	dst, panelStride, src, ldSrc := e.base("dst"), e.stride("panelStride"), e.base("src"), e.stride("ldSrc")
	e.countDown(e.integer("depth"), 1, func() {
		to, from := e.clone(dst), e.clone(src)
		e.countDown(e.integer("panels"), 1, func() {
			for offset := 0; offset < 4*width; offset += lineBytes {
				e.PREFETCHT0(indexed(from, ldSrc, rowsAhead).Offset(offset))
			}
			e.pieces(copyPiece, width, at(to, 0), at(from, 0))
			e.ADDQ(imm(4*width), from)
			e.ADDQ(panelStride, to)
		})
		e.ADDQ(ldSrc, src)
		e.ADDQ(imm(4*width), dst)
	})
	e.ret()
}

// rowwise emits a kernel that applies f to the same rows and columns of several arrays. It goes down the rows once
// for each size of piece, so that short rows cost no branches.
func (e *emitter) rowwise(name string, f pieceOp, arrays ...string) {
	params := each(arrays, func(a string) string { return fmt.Sprintf("%s []float32, %[1]sStride int", a) })
	e.function(name, "("+strings.Join(params, ", ")+", rows, cols int)")
	strides := each(arrays, func(a string) gpr { return e.stride(a + "Stride") })
	cols, done := e.integer("cols"), e.zeroed()
	pass := func(row func(starts []gpr)) {
		starts := each(arrays, e.base)
		for _, start := range starts {
			e.ADDQ(done, start)
		}
		e.countDown(e.integer("rows"), 1, func() {
			row(starts)
			for i, start := range starts {
				e.ADDQ(strides[i], start)
			}
		})
	}
	long := 4 * e.lanes
	e.ifAbove(cols, long-1, func() {
		offset := e.zeroed()
		pass(func(starts []gpr) {
			e.XORQ(offset, offset)
			e.countDown(e.clone(cols), long, func() {
				e.pieces(f, long, each(starts, func(r gpr) mem { return indexed(r, offset, 1) })...)
				e.ADDQ(imm(4*long), offset)
			})
		})
		e.MOVQ(offset, done)
		e.ANDQ(imm(long-1), cols)
	}, nil)
	for piece := long / 2; piece > 0; piece /= 2 {
		e.ifAbove(cols, piece-1, func() {
			pass(func(starts []gpr) { e.pieces(f, piece, each(starts, func(r gpr) mem { return at(r, 0) })...) })
			e.ADDQ(imm(4*piece), done)
			e.SUBQ(imm(piece), cols)
		}, nil)
	}
	e.ret()
}

// gatherLines emits the kernel of GatherLines. The next call is likely to want what follows these lines, so that is
// fetched too.
func (e *emitter) gatherLines() {
	const ahead = 8 << 10
	e.function("gatherLines", "(dst, src []float32, lines []int, offset, length int)")
	dst, src, lines := e.base("dst"), e.base("src"), e.base("lines")
	e.ADDQ(e.stride("offset"), src)
	e.countDown(e.length("lines"), 1, func() {
		from, left := e.clone(at(lines, 0)), e.integer("length")
		e.LEAQ(indexed(src, from, 4), from)
		for _, count := range []int{4 * e.lanes, e.lanes} {
			e.countDown(left, count, func() {
				for offset := 0; offset < 4*count; offset += lineBytes {
					e.PREFETCHT1(at(from, ahead+offset))
				}
				e.pieces(copyPiece, count, at(dst, 0), at(from, 0))
				e.ADDQ(imm(4*count), from)
				e.ADDQ(imm(4*count), dst)
			})
		}
		e.ADDQ(imm(8), lines)
	})
	e.ret()
}

// transpose emits a transposition of eight rows by a multiple of four columns.
func (e *emitter) transpose() {
	e.function("transposeBand", "(dst []float32, ldDst int, src []float32, ldSrc, cols int)")
	dst, ldDst, top, ldSrc := e.base("dst"), e.stride("ldDst"), e.base("src"), e.stride("ldSrc")
	bottom, next, ldDst3, ldSrc3, cols := e.GP64(), e.GP64(), e.GP64(), e.GP64(), e.integer("cols")
	e.LEAQ(indexed(top, ldSrc, 4), bottom)
	e.LEAQ(indexed(ldDst, ldDst, 2), ldDst3)
	e.LEAQ(indexed(ldSrc, ldSrc, 2), ldSrc3)
	four := func(base, ld, ld3 gpr) []mem {
		return []mem{at(base, 0), indexed(base, ld, 1), indexed(base, ld, 2), indexed(base, ld3, 1)}
	}
	quad := func() {
		// Each register holds four columns of row i in its low half and of row i+4 in its high half.
		var r [4]vec
		for i := range r {
			r[i] = e.YMM()
			e.VBROADCASTF128(four(top, ldSrc, ldSrc3)[i], r[i])
			e.VINSERTF128(operand.U8(1), four(bottom, ldSrc, ldSrc3)[i], r[i], r[i])
		}
		for half, unpack := range []func(...op){e.VUNPCKLPS, e.VUNPCKHPS} {
			upper, lower := e.binary(unpack, r[0], r[1]), e.binary(unpack, r[2], r[3])
			e.VMOVUPS(e.binary(e.VUNPCKLPD, upper, lower), four(dst, ldDst, ldDst3)[2*half])
			e.VMOVUPS(e.binary(e.VUNPCKHPD, upper, lower), four(dst, ldDst, ldDst3)[2*half+1])
		}
		e.ADDQ(imm(16), top)
		e.ADDQ(imm(16), bottom)
		e.LEAQ(indexed(dst, ldDst, 4), dst)
	}
	e.countDown(cols, 16, func() {
		for _, rows := range []gpr{top, bottom} { // The next band's.
			e.LEAQ(indexed(rows, ldSrc, 8), next)
			for _, row := range four(next, ldSrc, ldSrc3) {
				e.PREFETCHT1(row)
			}
		}
		for range 4 {
			quad()
		}
	})
	e.countDown(cols, 4, quad)
	e.ret()
}
