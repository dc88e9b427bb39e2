package main

import "github.com/mmcloughlin/avo/operand"

// quantizeActivations emits the kernel that quantizeActivationsGo defines, for AVX2.
func (e *emitter) quantizeActivations() {
	const leastPeak = 0x1p-100
	e.function("quantizeActivations", "(dst []activationBlock, x []float32, zero int)")
	dst, x, factor := e.base("dst"), e.base("x"), e.integer("zero")
	e.NEGQ(factor)
	all := func(v [4]vec, combine func(a, b vec) vec) vec {
		total := combine(combine(v[0], v[1]), combine(v[2], v[3]))
		for distance := e.lanes / 2; distance > 0; distance /= 2 {
			total = combine(total, e.swapLanes(total, distance))
		}
		return total
	}
	maxBits := func(a, b vec) vec { return e.binary(e.VPMAXUD, a, b) }
	pack := func(inst func(...op), a, b vec) vec { // The instructions work within halves of a vector.
		v := e.binary(inst, a, b)
		e.VPERMQ(operand.U8(0b11_01_10_00), v, v)
		return v
	}
	e.countDown(e.length("dst"), 1, func() {
		var values, magnitudes, codes [4]vec
		for i := range values {
			values[i] = e.load(at(x, i*e.width()), nil, e.vec())
			magnitudes[i] = e.abs(values[i])
		}
		peak := maxBits(all(magnitudes, maxBits), e.constant(leastPeak))
		inverse := e.div(e.constant(127), peak)
		e.VMOVSS(e.div(peak, e.constant(127)).AsX(), at(dst, scaleOffset))
		for i := range codes {
			codes[i] = e.unary(e.VCVTPS2DQ, e.mul(values[i], inverse))
		}
		low, high := pack(e.VPACKSSDW, codes[0], codes[1]), pack(e.VPACKSSDW, codes[2], codes[3])
		e.store(pack(e.VPACKSSWB, low, high), nil, at(dst, 0))
		sum := e.GP64()
		e.VMOVD(all(codes, e.addInt).AsX(), sum.As32())
		e.IMULQ(factor, sum)
		e.MOVL(sum.As32(), at(dst, correctionOffset))
		e.ADDQ(imm(4*blockLength), x)
		e.ADDQ(imm(activationBytes), dst)
	})
	e.ret()
}

// roundGroup emits the kernel that roundGroupGo defines.
func (e *emitter) roundGroup() {
	e.function("roundGroup", "(codes []int32, x, scales, errors []float32, zero float32)")
	restore := e.flushDenormals(e.GP64())
	param, _ := e.Param("zero").Resolve() // The signature has it.
	zero := e.broadcast(param.Addr)
	least, most := e.neg(zero), e.sub(zero, e.constant(1))
	for offset := 0; offset < 4*panelRows; offset += e.width() {
		codes, x, scale := e.base("codes"), e.base("x"), e.load(at(e.base("scales"), offset), nil, e.vec())
		inverse, sum := e.div(e.constant(1), scale), e.constant(0)
		e.countDown(e.length("codes"), panelRows, func() {
			miss := e.load(at(x, offset), nil, e.vec())
			level := e.round(e.mul(miss, inverse), nearest)
			level = e.binary(e.VMINPS, e.binary(e.VMAXPS, level, least), most) // NaN gives the least
			e.store(e.unary(e.VCVTPS2DQ, e.add(level, zero)), nil, at(codes, offset))
			e.VFNMADD231PS(level, scale, miss)
			e.VFMADD231PS(miss, miss, sum)
			e.ADDQ(imm(4*panelRows), x)
			e.ADDQ(imm(4*panelRows), codes)
		})
		e.store(sum, nil, at(e.base("errors"), offset))
	}
	restore()
	e.ret()
}
