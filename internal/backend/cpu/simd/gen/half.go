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
