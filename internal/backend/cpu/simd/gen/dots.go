package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// The dot kernel keeps a vector of partial sums for each of dotRows by dotCols results.
const dotRows, dotCols = 3, 4

// A dotEmitter emits the kernel that dotsGo defines.
type dotEmitter struct {
	*emitter
	format               format // of B
	t, aRow, bCol, bCol3 gpr
	maskSlot             mem // AVX2 has no register to spare for the mask of the last vector.
	mask                 op

	rowsLeft, colsLeft, aGroup, bGroup, cCols, cGroup mem
}

func (e *emitter) dots(f format) {
	e.function("dots"+f.name, "(t *tile)")
	d := dotEmitter{emitter: e, format: f, t: e.integer("t"), bCol3: e.GP64(), maskSlot: e.AllocLocal(e.width())}
	for _, local := range []*mem{&d.rowsLeft, &d.colsLeft, &d.aGroup, &d.bGroup, &d.cCols, &d.cGroup} {
		*local = e.AllocLocal(8)
	}
	restore := e.flushDenormals(e.GP64())
	rest := e.clone(d.field("depth"))
	e.ANDQ(imm(e.lanes-1), rest)
	d.mask = e.laneMask(rest, e.GP64(), d.bVector())
	e.VMOVUPS(d.bVector(), d.maskSlot)
	d.aRow, d.bCol = d.bytes("aRow", 1), d.bBytes(1)
	e.LEAQ(indexed(d.bCol, d.bCol, 2), d.bCol3)

	d.move(d.field("cols"), d.colsLeft)
	if f == f32 {
		d.move(d.field("b"), d.bGroup)
	} else {
		d.move(d.field("halfB"), d.bGroup)
	}
	d.move(d.field("c"), d.cCols)
	for _, cols := range []int{dotCols, 1} {
		e.countDown(d.colsLeft, cols, func() {
			d.columns(cols)
			e.ADDQ(d.bBytes(cols), d.bGroup)
			e.ADDQ(imm(4*cols), d.cCols)
		})
	}
	restore()
	e.ret()
}

func (d *dotEmitter) field(name string) mem { return field(d.t, "tile_"+name) }
func (d *dotEmitter) move(from, to mem)     { d.MOVQ(d.clone(from), to) }

// bytes returns count times a stride, in bytes.
func (d *dotEmitter) bytes(stride string, count int) gpr {
	r := d.GP64()
	d.IMUL3Q(imm(4*count), d.field(stride), r)
	return r
}

// bBytes returns the distance across count columns of B.
func (d *dotEmitter) bBytes(count int) gpr {
	r := d.GP64()
	d.IMUL3Q(imm(d.format.size*count), d.field("bPanel"), r)
	return r
}

func (d *dotEmitter) sum(i, j int) vec  { return d.fixed(i*dotCols + j) }
func (d *dotEmitter) aVector(i int) vec { return d.sum(dotRows, i) }
func (d *dotEmitter) bVector() vec      { return d.sum(dotRows, dotRows) }

// columns emits all rows of cols columns of C.
func (d *dotEmitter) columns(cols int) {
	d.move(d.field("rows"), d.rowsLeft)
	d.move(d.field("a"), d.aGroup)
	d.move(d.cCols, d.cGroup)
	next := d.newLabel("group")
	d.place(next)
	d.switchCeil(d.rowsLeft, 1, dotRows, func(rows int) {
		d.accumulate(rows, cols)
		d.writeBack(rows, cols)
	})
	d.ADDQ(d.bytes("aRow", dotRows), d.aGroup)
	d.ADDQ(d.bytes("ldc", dotRows), d.cGroup)
	d.SUBQ(imm(dotRows), d.rowsLeft)
	d.JG(next)
}

func (d *dotEmitter) accumulate(rows, cols int) {
	for i := range rows {
		for j := range dotCols {
			d.VXORPS(d.sum(i, j), d.sum(i, j), d.sum(i, j))
		}
	}
	a, b, n := d.clone(d.aGroup), d.clone(d.bGroup), d.clone(d.field("depth"))
	aRows := []mem{at(a, 0), indexed(a, d.aRow, 1), indexed(a, d.aRow, 2)}
	bCols := []mem{at(b, 0), indexed(b, d.bCol, 1), indexed(b, d.bCol, 2), indexed(b, d.bCol3, 1)}
	step := func(load func(f format, from mem, to vec)) {
		for i := range rows {
			load(f32, aRows[i], d.aVector(i))
		}
		for j := range cols {
			load(d.format, bCols[j], d.bVector())
			for i := range rows {
				d.VFMADD231PS(d.bVector(), d.aVector(i), d.sum(i, j))
			}
		}
	}
	d.countDown(n, d.lanes, func() {
		if d.format != f32 && cols == dotCols { // Rows are short, so the next ones are asked for early.
			next := d.GP64()
			d.LEAQ(indexed(b, d.bCol, dotCols), next)
			for _, col := range bCols {
				col.Base = next
				d.PREFETCHT0(col)
			}
		}
		step(func(f format, from mem, to vec) { d.loadAs(f, from, to) })
		d.ADDQ(imm(d.width()), a)
		d.ADDQ(imm(d.format.size*d.lanes), b)
	})
	if d.format != f32 {
		return
	}
	d.ifAbove(n, 0, func() {
		step(func(_ format, from mem, to vec) {
			mask := d.mask
			if d.isa == avx2 {
				mask = d.load(d.maskSlot, nil, to)
			}
			d.load(from, mask, to)
		})
	}, nil)
}

// writeBack adds up the lanes of each sum and emits C = alpha*sums + beta*C.
func (d *dotEmitter) writeBack(rows, cols int) {
	alpha, beta, spare := d.aVector(0).AsX(), d.aVector(1).AsX(), d.bVector()
	move := d.VMOVUPS
	if cols == 1 {
		move = d.VMOVSS
	}
	d.VBROADCASTSS(d.field("alpha"), alpha)
	d.VBROADCASTSS(d.field("beta"), beta)
	c := d.clone(d.cGroup)
	for i := range rows {
		var y [dotCols]reg.Register
		for j := range y {
			y[j] = d.sum(i, j).AsY()
			if d.isa == avx512 && j < cols {
				d.VEXTRACTF64X4(operand.U8(1), d.sum(i, j), spare.AsY())
				d.VADDPS(spare.AsY(), y[j], y[j])
			}
		}
		d.VHADDPS(y[1], y[0], y[0])
		d.VHADDPS(y[3], y[2], y[2])
		d.VHADDPS(y[2], y[0], y[0])
		result := d.sum(i, 0).AsX()
		d.VEXTRACTF128(operand.U8(1), y[0], spare.AsX())
		d.VADDPS(spare.AsX(), result, result)
		d.VMULPS(alpha, result, result)
		d.ifNonzero(d.field("beta"), d.GP64(), func() {
			move(at(c, 0), spare.AsX())
			d.VFMADD231PS(spare.AsX(), beta, result)
		}, nil)
		move(result, at(c, 0))
		d.ADDQ(d.bytes("ldc", 1), c)
	}
}
