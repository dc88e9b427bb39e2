package main

import "github.com/mmcloughlin/avo/operand"

// moveKernels emits the kernels that rearrange data. Memory limits them, so AVX-512 machines use them too.
func (e *emitter) moveKernels() {
	e.packPanels("packStrips", stripRows)
	e.transpose()
	e.rowwise("copyRows", false)
	e.rowwise("addRows", true)
}

// movePiece copies, or adds, 1, 2, 4, 8 or 16 values.
func (e *emitter) movePiece(from, to mem, count int, add bool) {
	register := func() op {
		switch count {
		case 16:
			return e.ZMM()
		case 8:
			return e.YMM()
		}
		return e.XMM()
	}
	move := e.VMOVUPS
	switch count {
	case 2:
		move = e.VMOVSD
	case 1:
		move = e.VMOVSS
	}
	v := register()
	move(from, v)
	if add {
		old := register()
		move(to, old)
		e.VADDPS(old, v, v)
	}
	move(v, to)
}

// moveRun copies, or adds, a fixed number of values in the widest pieces that fit.
func (e *emitter) moveRun(from, to mem, count int, add bool) {
	for piece, done := e.lanes, 0; piece > 0; piece /= 2 {
		for ; done+piece <= count; done += piece {
			e.movePiece(from.Offset(4*done), to.Offset(4*done), piece, add)
		}
	}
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
			e.moveRun(at(from, 0), at(to, 0), width, false)
			e.ADDQ(imm(4*width), from)
			e.ADDQ(panelStride, to)
		})
		e.ADDQ(ldSrc, src)
		e.ADDQ(imm(4*width), dst)
	})
	e.ret()
}

// rowwise emits the kernel that copyRowsGo or addRowsGo defines. It goes down the rows once for each size of piece,
// so that short rows cost no branches.
func (e *emitter) rowwise(name string, add bool) {
	e.function(name, "(dst []float32, ldDst int, src []float32, ldSrc, rows, cols int)")
	dst, ldDst, src, ldSrc, cols := e.base("dst"), e.stride("ldDst"), e.base("src"), e.stride("ldSrc"), e.integer("cols")
	pass := func(row func(from, to gpr)) {
		to, from := e.clone(dst), e.clone(src)
		e.countDown(e.integer("rows"), 1, func() {
			row(from, to)
			e.ADDQ(ldSrc, from)
			e.ADDQ(ldDst, to)
		})
	}
	long := 4 * e.lanes
	e.ifAbove(cols, long-1, func() {
		offset := e.zeroed()
		pass(func(from, to gpr) {
			e.XORQ(offset, offset)
			e.countDown(e.clone(cols), long, func() {
				e.moveRun(indexed(from, offset, 1), indexed(to, offset, 1), long, add)
				e.ADDQ(imm(4*long), offset)
			})
		})
		e.ADDQ(offset, src)
		e.ADDQ(offset, dst)
		e.ANDQ(imm(long-1), cols)
	}, nil)
	for piece := long / 2; piece > 0; piece /= 2 {
		e.ifAbove(cols, piece-1, func() {
			pass(func(from, to gpr) { e.moveRun(at(from, 0), at(to, 0), piece, add) })
			e.ADDQ(imm(4*piece), src)
			e.ADDQ(imm(4*piece), dst)
			e.SUBQ(imm(piece), cols)
		}, nil)
	}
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
