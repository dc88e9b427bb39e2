package main

import (
	"fmt"
	"math"
	"strings"

	"github.com/mmcloughlin/avo/operand"
)

// vectorKernels emits the vector primitives and the table that lists them.
func (e *emitter) vectorKernels() {
	const cheap, costly = 4, 2 // How many vectors a loop takes at once.
	var table strings.Builder
	list := func(name string) string {
		fmt.Fprintf(&table, "%s: %s%s,\n", name, name, e.name)
		return name
	}
	unary := func(name string, unroll int, f func(a vec) vec) {
		e.elementwise(list(name), "(dst, a []float32)", "a", unroll, func(x []vec) vec { return f(x[0]) })
	}
	binary := func(name string, f func(a, b vec) vec) {
		e.elementwise(list(name), "(dst, a, b []float32)", "a b", cheap, func(x []vec) vec { return f(x[0], x[1]) })
	}
	scalar := func(name string, f func(a, s vec) vec) {
		e.elementwise(list(name), "(dst, a []float32, s float32)", "a s", cheap,
			func(x []vec) vec { return f(x[0], x[1]) })
	}
	ternary := func(name, signature, inputs string, f func(a, b, c vec) vec) {
		e.elementwise(list(name), signature, inputs, cheap, func(x []vec) vec { return f(x[0], x[1], x[2]) })
	}
	comparison := func(name string, predicate int) {
		binary(name, func(a, b vec) vec { return e.keep(e.compare(a, predicate, b), e.constant(1)) })
	}

	binary("add", e.add)
	binary("sub", e.sub)
	binary("mul", e.mul)
	binary("div", e.div)
	binary("max", e.max)
	binary("min", e.min)
	comparison("less", less)
	comparison("lessEq", lessEq)
	comparison("equal", equal)
	comparison("notEqual", notEqual)

	scalar("addScalar", e.add)
	scalar("mulScalar", e.mul)
	scalar("maxScalar", e.max)
	scalar("minScalar", e.min)
	scalar("scalarSub", func(a, s vec) vec { return e.sub(s, a) })
	scalar("scalarDiv", func(a, s vec) vec { return e.div(s, a) })

	unary("neg", cheap, e.neg)
	unary("abs", cheap, e.abs)
	unary("sqrt", costly, e.sqrt)
	unary("rsqrt", costly, func(a vec) vec { return e.div(e.constant(1), e.sqrt(a)) })
	unary("exp", costly, e.exp)
	unary("log", costly, e.log)
	unary("tanh", costly, e.tanh)
	unary("sigmoid", costly, e.sigmoid)
	unary("erf", costly, e.erf)
	unary("floor", cheap, func(a vec) vec { return e.round(a, down) })
	unary("ceil", cheap, func(a vec) vec { return e.round(a, up) })
	unary("round", cheap, func(a vec) vec { return e.round(a, nearest) })

	ternary("mulAdd", "(dst, a, b, c []float32)", "a b c", e.fma)
	ternary("axpy", "(dst, x []float32, s float32, y []float32)", "x s y", e.fma)
	ternary("choose", "(dst, cond, a, b []float32)", "cond a b", func(cond, a, b vec) vec {
		return e.choose(e.compare(cond, notEqual, e.constant(0)), a, b)
	})
	e.elementwise(list("fill"), "(dst []float32, s float32)", "s", cheap, func(x []vec) vec { return x[0] })

	e.reduction(list("sum"), 0, e.add)
	e.reduction(list("maxOf"), math.Inf(-1), e.max)
	e.reduction(list("minOf"), math.Inf(1), e.min)

	e.softmaxKernels(list)
	e.conversions(&table)
	for _, f := range halfFormats {
		e.widenRows(f, &table)
	}
	fmt.Fprintf(e.decls, "\nvar vectors%s = vectorKernels{\n%s}\n", e.name, table.String())
}

// sweep emits loops over n elements: unroll vectors at a time, then one, then the rest under a mask. step is given
// the vector's place in its group, a function that addresses it in a slice, and the mask or nil.
func (e *emitter) sweep(n gpr, unroll int, step func(u int, in func(base gpr) mem, mask op)) {
	offset := e.zeroed()
	group := func(count int, mask op) {
		e.interleave(count, func(u int) {
			step(u, func(base gpr) mem { return indexed(base, offset, 1).Offset(u * e.width()) }, mask)
		})
		e.ADDQ(imm(count*e.width()), offset)
	}
	e.countDown(n, unroll*e.lanes, func() { group(unroll, nil) })
	e.countDown(n, e.lanes, func() { group(1, nil) })
	e.ifAbove(n, 0, func() { group(1, e.laneMask(n, e.GP64(), e.vec())) }, nil)
}

// elementwise emits dst = f(inputs). The input named s is a scalar.
func (e *emitter) elementwise(name, signature, inputs string, unroll int, f func([]vec) vec) {
	e.function(name, signature)
	names := strings.Fields(inputs)
	bases, x := make([]gpr, len(names)), make([]vec, len(names))
	for i, input := range names {
		if input == "s" {
			s, _ := e.Param(input).Resolve() // The signature has it.
			x[i] = e.broadcast(s.Addr)
		} else {
			bases[i] = e.base(input)
		}
	}
	dst := e.base("dst")
	e.sweep(e.length("dst"), unroll, func(_ int, in func(gpr) mem, mask op) {
		for i, base := range bases {
			if base != nil {
				x[i] = e.load(in(base), mask, e.vec())
			}
		}
		e.store(f(x), mask, in(dst))
	})
	e.ret()
}

// reduction emits the combination of all elements of its input.
func (e *emitter) reduction(name string, identity float64, combine func(a, b vec) vec) {
	e.function(name, "(a []float32) float32")
	a := e.base("a")
	var totals [4]vec
	for u := range totals {
		totals[u] = e.constant(identity)
	}
	e.sweep(e.length("a"), len(totals), func(u int, in func(gpr) mem, mask op) {
		x := e.load(in(a), mask, e.vec())
		if mask != nil {
			x = e.choose(mask, x, e.constant(identity))
		}
		e.VMOVAPS(combine(totals[u], x), totals[u])
	})
	e.returnCombined(combine(combine(totals[0], totals[1]), combine(totals[2], totals[3])), combine)
}

// returnCombined ends a function, whose result is the combination of a vector's lanes.
func (e *emitter) returnCombined(total vec, combine func(a, b vec) vec) {
	for distance := e.lanes / 2; distance > 0; distance /= 2 {
		total = combine(total, e.swapLanes(total, distance))
	}
	result, _ := e.ReturnIndex(0).Resolve() // The signature has it.
	e.VMOVSS(total.AsX(), result.Addr)
	e.ret()
}

// swapLanes exchanges each lane with the one at the given distance, a power of two.
func (e *emitter) swapLanes(a vec, distance int) vec {
	const swapPairs, swapNeighbours = operand.U8(0b01_00_11_10), operand.U8(0b10_11_00_01)
	v := e.vec()
	switch {
	case distance == 1:
		e.VPERMILPS(swapNeighbours, a, v)
	case distance == 2:
		e.VPERMILPS(swapPairs, a, v)
	case e.isa == avx2:
		e.VPERM2F128(operand.U8(1), a, a, v)
	case distance == 4:
		e.VSHUFF32X4(swapNeighbours, a, a, v)
	default:
		e.VSHUFF32X4(swapPairs, a, a, v)
	}
	return v
}

// conversions emits the changes of type and adds them to table. They take whole vectors, and leave the rest to Go.
func (e *emitter) conversions(table *strings.Builder) {
	sizes := map[string]int{"uint8": 1, "int8": 1, "uint16": 2, "int32": 4, "float32": 4}
	convert := func(name, to, from string, step func(dst, src mem)) {
		fmt.Fprintf(table, "%s: withTail(%s%s, goVectors.%s, %d),\n", name, name, e.name, name, e.lanes)
		e.function(name, fmt.Sprintf("(dst []%s, a []%s)", to, from))
		dst, src, i := e.base("dst"), e.base("a"), e.zeroed()
		e.countDown(e.length("dst"), e.lanes, func() {
			step(indexed(dst, i, sizes[to]), indexed(src, i, sizes[from]))
			e.ADDQ(imm(e.lanes), i)
		})
		e.ret()
	}
	convert("fromUint8", "float32", "uint8", func(dst, src mem) {
		e.store(e.unary(e.VCVTDQ2PS, e.unary(e.VPMOVZXBD, src)), nil, dst)
	})
	convert("fromInt8", "float32", "int8", func(dst, src mem) {
		e.store(e.unary(e.VCVTDQ2PS, e.unary(e.VPMOVSXBD, src)), nil, dst)
	})
	convert("fromInt32", "float32", "int32", func(dst, src mem) { e.store(e.unary(e.VCVTDQ2PS, src), nil, dst) })
	convert("toUint8", "uint8", "float32", func(dst, src mem) {
		x := e.load(src, nil, e.vec())
		x = e.choose(e.compare(e.constant(0x1p31), lessEq, x), e.constant(255), x)
		e.storeLowBytes(e.unary(e.VCVTTPS2DQ, x), dst)
	})
	convert("fromBF16", "float32", "uint16", func(dst, src mem) { e.store(e.loadAs(bf16, src, e.vec()), nil, dst) })
	convert("toBF16", "uint16", "float32", func(dst, src mem) {
		x := e.load(src, nil, e.vec())
		odd := e.and(e.shift(e.VPSRLD, x, 16), e.bits(1))
		rounded, quiet := e.addInt(e.addInt(x, e.bits(0x7fff)), odd), e.or(x, e.bits(0x400000))
		e.storeLowHalves(e.shift(e.VPSRLD, e.choose(e.compare(x, unordered, x), quiet, rounded), 16), dst)
	})
	convert("fromF16", "float32", "uint16", func(dst, src mem) { e.store(e.loadAs(f16, src, e.vec()), nil, dst) })
	convert("toF16", "uint16", "float32", func(dst, src mem) {
		x := e.load(src, nil, e.vec())
		plainNaN := e.or(e.sign(x), e.bits(0x7fc00000))
		e.VCVTPS2PH(operand.U8(0), e.choose(e.compare(x, unordered, x), plainNaN, x), dst)
	})
}

// storeLowHalves stores lanes that are below 65536 as uint16.
func (e *emitter) storeLowHalves(a vec, to mem) {
	if e.isa == avx512 {
		e.VPMOVDW(a, to)
		return
	}
	high := e.XMM()
	e.VEXTRACTI128(operand.U8(1), a, high)
	e.VPACKUSDW(high, a.AsX(), high)
	e.VMOVDQU(high, to)
}

// storeLowBytes stores the low byte of each lane.
func (e *emitter) storeLowBytes(a vec, to mem) {
	if e.isa == avx512 {
		e.VPMOVDB(a, to)
		return
	}
	a, high := e.and(a, e.bits(0xff)), e.XMM()
	e.VEXTRACTI128(operand.U8(1), a, high)
	e.VPACKUSDW(high, a.AsX(), high)
	e.VPACKUSWB(high, high, high)
	e.VMOVQ(high, to)
}
