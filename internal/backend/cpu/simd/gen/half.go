package main

import (
	"fmt"
	"strings"

	"github.com/mmcloughlin/avo/operand"
)

// A format is a way to store floats.
type format struct {
	name string
	size int
}

var (
	f32         = format{"", 4}
	bf16        = format{"BF16", 2}
	f16         = format{"F16", 2}
	halfFormats = []format{bf16, f16}
)

// loadAs reads a whole vector of values in a format.
func (e *emitter) loadAs(f format, from mem, to vec) vec {
	switch f {
	case bf16:
		e.VPMOVZXWD(from, to)
		e.VPSLLD(operand.U8(16), to, to)
	case f16:
		e.VCVTPH2PS(from, to)
	default:
		e.VMOVUPS(from, to)
	}
	return to
}

// widenRows emits a rowWidener for whole vectors, and adds it to table.
func (e *emitter) widenRows(f format, table *strings.Builder) {
	const rowsAhead = 8 // The rows may be short and far apart, which defeats the hardware's prefetcher.
	name := "widenRows" + f.name
	fmt.Fprintf(table, "%s: withLastColumns(%[1]s%s, goVectors.from%s, %d),\n", name, e.name, f.name, e.lanes)
	e.function(name, "(dst []float32, ldDst int, src []uint16, ldSrc, rows, cols int)")
	dst, ldDst, src, ldSrc := e.base("dst"), e.stride("ldDst"), e.base("src"), e.integer("ldSrc")
	e.ADDQ(ldSrc, ldSrc)
	e.countDown(e.integer("rows"), 1, func() {
		to, from, left := e.clone(dst), e.clone(src), e.integer("cols")
		for _, count := range []int{lineBytes / f.size, e.lanes} {
			e.countDown(left, count, func() {
				e.PREFETCHT0(indexed(from, ldSrc, rowsAhead))
				for i := 0; i < count; i += e.lanes {
					e.store(e.loadAs(f, at(from, f.size*i), e.vec()), nil, at(to, 4*i))
				}
				e.ADDQ(imm(f.size*count), from)
				e.ADDQ(imm(4*count), to)
			})
		}
		e.ADDQ(ldSrc, src)
		e.ADDQ(ldDst, dst)
	})
	e.ret()
}

// halfKernels emits the products that read a 16-bit B, and the table that lists them.
func (e *emitter) halfKernels() {
	var table strings.Builder
	for _, f := range halfFormats {
		e.dots(f)
		e.stream(f)
		fmt.Fprintf(&table, "%s: {dots: dots%[1]s%s, stream: stream%[1]s%[2]s},\n", f.name, e.name)
	}
	fmt.Fprintf(e.decls, "\nvar halves%s = [numFormats]halfKernels{\n%s}\n", e.name, table.String())
}

// stream emits the kernel that halfKernels.stream describes. It makes one row of C at a time.
func (e *emitter) stream(f format) {
	const depth = 8
	e.function("stream"+f.name, "(t *tile)")
	t := e.integer("t")
	tileField := func(name string) mem { return field(t, "tile_"+name) }
	bytes := func(name string, size int) gpr {
		r := e.GP64()
		e.IMUL3Q(imm(size), tileField(name), r)
		return r
	}
	restore := e.flushDenormals(e.GP64())
	alpha, beta := e.broadcast(tileField("alpha")), e.broadcast(tileField("beta"))
	aRow, cRow, down, down3 := e.clone(tileField("a")), e.clone(tileField("c")), bytes("bDepth", 2), bytes("bDepth", 6)
	e.countDown(e.clone(tileField("rows")), 1, func() {
		a, along := e.clone(aRow), bytes("aDepth", 4)
		var factors [depth]vec
		for k := range factors {
			factors[k] = e.broadcast(at(a, 0))
			e.ADDQ(along, a)
		}
		sweep := func(readC bool) {
			c, top, bottom, next := e.clone(cRow), e.clone(tileField("halfB")), e.GP64(), e.GP64()
			e.LEAQ(indexed(top, down, 4), bottom)
			four := func(base gpr) []mem {
				return []mem{at(base, 0), indexed(base, down, 1), indexed(base, down, 2), indexed(base, down3, 1)}
			}
			e.countDown(e.clone(tileField("cols")), lineBytes/f.size, func() {
				for _, rows := range []gpr{top, bottom} { // The next pass's.
					e.LEAQ(indexed(rows, down, depth), next)
					for _, row := range four(next) {
						e.PREFETCHT1(row)
					}
				}
				for i := 0; i < lineBytes/f.size; i += e.lanes {
					sum := e.constant(0)
					for k, row := range append(four(top), four(bottom)...) {
						e.VFMADD231PS(e.loadAs(f, row.Offset(f.size*i), e.vec()), factors[k], sum)
					}
					e.VMULPS(alpha, sum, sum)
					if readC {
						e.VFMADD231PS(at(c, 4*i), beta, sum)
					}
					e.store(sum, nil, at(c, 4*i))
				}
				e.ADDQ(imm(lineBytes), top)
				e.ADDQ(imm(lineBytes), bottom)
				e.ADDQ(imm(4*lineBytes/f.size), c)
			})
		}
		e.ifNonzero(tileField("beta"), e.GP64(), func() { sweep(true) }, func() { sweep(false) })
		e.ADDQ(bytes("aRow", 4), aRow)
		e.ADDQ(bytes("ldc", 4), cRow)
	})
	restore()
	e.ret()
}
