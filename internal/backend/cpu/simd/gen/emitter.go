package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

type (
	op  = operand.Op
	mem = operand.Mem
	gpr = reg.Register
	vec interface {
		reg.Register
		reg.Vec
	}
)

// An emitter writes one file for one instruction set. Its methods hide how the sets differ.
type emitter struct {
	*build.Context
	isa
	decls     io.Writer
	labels    int
	constants map[uint32]mem
	laneMasks *mem
}

// avo does not know package simd's types, so it is shown them as empty structs.
var opaqueTypes = strings.NewReplacer(
	"*tile", "*struct{}", "*quantizedTile", "*struct{}", "*integerTile", "*struct{}",
	"]activationBlock", "]struct{}",
)

// function starts a function whose name ends with the instruction set's.
func (e *emitter) function(name, signature string) {
	fmt.Fprintf(e.decls, "\n//go:noescape\nfunc %s%s%s\n", name, e.name, signature)
	e.Function(name + e.name)
	e.Attributes(attr.NOSPLIT)
	e.SignatureExpr("func" + opaqueTypes.Replace(signature))
	e.labels = 0
}

func (e *emitter) ret() {
	e.VZEROUPPER()
	e.RET()
}

func (e *emitter) base(param string) gpr    { return e.Load(e.Param(param).Base(), e.GP64()) }
func (e *emitter) length(param string) gpr  { return e.Load(e.Param(param).Len(), e.GP64()) }
func (e *emitter) integer(param string) gpr { return e.Load(e.Param(param), e.GP64()) }

// stride loads a count of float32 values as bytes.
func (e *emitter) stride(param string) gpr {
	r := e.integer(param)
	e.SHLQ(operand.U8(2), r)
	return r
}

func (e *emitter) clone(x op) gpr {
	r := e.GP64()
	e.MOVQ(x, r)
	return r
}

func (e *emitter) zeroed() gpr {
	r := e.GP64()
	e.XORQ(r, r)
	return r
}

// field addresses a field of the Go struct at base by its name in go_asm.h.
func field(base gpr, name string) mem { return mem{Symbol: operand.Symbol{Name: name}, Base: base} }

func at(base gpr, offset int) mem { return mem{Base: base, Disp: offset} }
func indexed(base, index gpr, scale int) mem {
	return mem{Base: base, Index: index, Scale: uint8(scale)}
}
func imm(n int) op { return operand.I32(n) }

func (e *emitter) newLabel(name string) operand.LabelRef {
	e.labels++
	return operand.LabelRef(fmt.Sprintf("%s%d", name, e.labels))
}

func (e *emitter) place(l operand.LabelRef) { e.Label(string(l)) }

// countDown emits: for ; n >= step; n -= step { body }.
func (e *emitter) countDown(n op, step int, body func()) {
	loop, done := e.newLabel("loop"), e.newLabel("done")
	e.CMPQ(n, imm(step))
	e.JL(done)
	e.place(loop)
	body()
	e.SUBQ(imm(step), n)
	e.CMPQ(n, imm(step))
	e.JGE(loop)
	e.place(done)
}

// ifAbove emits: if n > limit { then } else { otherwise }. otherwise may be nil.
func (e *emitter) ifAbove(n op, limit int, then, otherwise func()) {
	skip := e.newLabel("skip")
	e.CMPQ(n, imm(limit))
	e.JLE(skip)
	then()
	if otherwise == nil {
		e.place(skip)
		return
	}
	done := e.newLabel("done")
	e.JMP(done)
	e.place(skip)
	otherwise()
	e.place(done)
}

// switchCeil emits a case for each value of ceil(n/unit) from 1 to most. Greater values take the last.
func (e *emitter) switchCeil(n op, unit, most int, body func(int)) {
	if most == 1 {
		body(1)
		return
	}
	e.ifAbove(n, (most-1)*unit, func() { body(most) }, func() { e.switchCeil(n, unit, most-1, body) })
}

// interleave emits count copies of straight-line code with their instructions taken in turn. A processor cannot look
// far enough ahead to overlap long chains that come one after the other.
func (e *emitter) interleave(count int, body func(int)) {
	file, _ := e.Result() // Errors stay in the context, and assembly reports them.
	functions := file.Functions()
	fn := functions[len(functions)-1]
	start := len(fn.Nodes)
	for u := range count {
		body(u)
	}
	nodes := slices.Clone(fn.Nodes[start:])
	for i := range nodes {
		fn.Nodes[start+i] = nodes[i%count*len(nodes)/count+i/count]
	}
}

// width is the size of a vector in bytes.
func (e *emitter) width() int { return 4 * e.lanes }

// vec returns a new virtual vector register.
func (e *emitter) vec() vec {
	if e.isa == avx512 {
		return e.ZMM()
	}
	return e.YMM()
}

// fixed returns the i'th physical vector register.
func (e *emitter) fixed(i int) vec {
	size := reg.S256
	if e.isa == avx512 {
		size = reg.S512
	}
	return reg.Vector.Lookup(reg.Index(i), size).(vec)
}

// bits returns a vector with the given pattern in every lane.
func (e *emitter) bits(pattern uint32) vec { return e.broadcast(e.stored(pattern)) }

// stored returns the place of a constant.
func (e *emitter) stored(pattern uint32) mem {
	m, ok := e.constants[pattern]
	if !ok {
		m = e.StaticGlobal(fmt.Sprintf("x%08x", pattern))
		e.DataAttributes(attr.RODATA | attr.NOPTR)
		e.AppendDatum(operand.U32(pattern))
		if e.constants == nil {
			e.constants = map[uint32]mem{}
		}
		e.constants[pattern] = m
	}
	return m
}

func (e *emitter) constant(x float64) vec { return e.bits(math.Float32bits(float32(x))) }

func (e *emitter) broadcast(from op) vec {
	v := e.vec()
	e.VBROADCASTSS(from, v)
	return v
}

// laneMask returns a mask of the first n lanes, for n from 0 to all of them. On AVX2 it is put in spare.
func (e *emitter) laneMask(n, scratch gpr, spare vec) op {
	if e.laneMasks == nil {
		table := e.StaticGlobal("laneMasks")
		e.DataAttributes(attr.RODATA | attr.NOPTR)
		for i := range 2 * e.lanes {
			e.AppendDatum(operand.I32(i/e.lanes - 1))
		}
		e.laneMasks = &table
	}
	e.LEAQ(e.laneMasks.Offset(e.width()), scratch)
	for range 4 {
		e.SUBQ(n, scratch)
	}
	e.VMOVUPS(at(scratch, 0), spare)
	if e.isa == avx2 {
		return spare
	}
	e.VPMOVD2M(spare, reg.K7)
	return reg.K7
}

// load reads a vector. If mask is not nil, only its lanes are read and the others are zero.
func (e *emitter) load(from mem, mask op, to vec) vec {
	switch {
	case mask == nil:
		e.VMOVUPS(from, to)
	case e.isa == avx512:
		e.VMOVUPS_Z(from, mask, to)
	default:
		e.VMASKMOVPS(from, mask, to)
	}
	return to
}

// store writes a vector, or only the lanes of mask if that is not nil.
func (e *emitter) store(from vec, mask op, to mem) {
	switch {
	case mask == nil:
		e.VMOVUPS(from, to)
	case e.isa == avx512:
		e.VMOVUPS(from, mask, to)
	default:
		e.VMASKMOVPS(from, mask, to)
	}
}

// flushDenormals makes the processor treat denormals as zero, and returns the function that undoes it. Many
// processors take a hundred cycles over each one. The mode belongs to the thread, so it must not outlive the kernel.
func (e *emitter) flushDenormals(scratch reg.GP) (restore func()) {
	const flushToZero, denormalsAreZero = 1 << 15, 1 << 6
	saved := e.AllocLocal(8)
	e.VSTMXCSR(saved)
	e.MOVL(saved, scratch.As32())
	e.ORL(operand.U32(flushToZero|denormalsAreZero), scratch.As32())
	e.MOVL(scratch.As32(), saved.Offset(4))
	e.VLDMXCSR(saved.Offset(4))
	return func() { e.VLDMXCSR(saved) }
}
