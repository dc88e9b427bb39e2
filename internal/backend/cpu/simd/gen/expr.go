package main

import "github.com/mmcloughlin/avo/operand"

// The methods here build expressions on vectors. Each returns a new register and leaves its operands alone.

// Predicates of VCMPPS. Only notEqual, notLess and unordered hold for NaN.
const (
	equal     = 0x00
	unordered = 0x03
	notEqual  = 0x04
	less      = 0x11
	lessEq    = 0x12
	notLess   = 0x15
)

// Rounding modes, with the inexact exception suppressed.
const (
	nearest = 8
	down    = 9
	up      = 10
)

const signBit = 1 << 31

func (e *emitter) binary(inst func(...op), a, b vec) vec {
	v := e.vec()
	inst(b, a, v)
	return v
}

func (e *emitter) unary(inst func(...op), a op) vec {
	v := e.vec()
	inst(a, v)
	return v
}

func (e *emitter) add(a, b vec) vec { return e.binary(e.VADDPS, a, b) }
func (e *emitter) sub(a, b vec) vec { return e.binary(e.VSUBPS, a, b) }
func (e *emitter) mul(a, b vec) vec { return e.binary(e.VMULPS, a, b) }
func (e *emitter) div(a, b vec) vec { return e.binary(e.VDIVPS, a, b) }
func (e *emitter) and(a, b vec) vec { return e.binary(e.VANDPS, a, b) }
func (e *emitter) or(a, b vec) vec  { return e.binary(e.VORPS, a, b) }

func (e *emitter) addInt(a, b vec) vec { return e.binary(e.VPADDD, a, b) }
func (e *emitter) subInt(a, b vec) vec { return e.binary(e.VPSUBD, a, b) }

func (e *emitter) shift(inst func(...op), a vec, by int) vec {
	v := e.vec()
	inst(operand.U8(by), a, v)
	return v
}

func (e *emitter) neg(a vec) vec  { return e.binary(e.VXORPS, a, e.bits(signBit)) }
func (e *emitter) abs(a vec) vec  { return e.and(a, e.bits(signBit-1)) }
func (e *emitter) sign(a vec) vec { return e.and(a, e.bits(signBit)) }
func (e *emitter) sqrt(a vec) vec { return e.unary(e.VSQRTPS, a) }

// fma is a*b+c, rounded once.
func (e *emitter) fma(a, b, c vec) vec {
	v := e.unary(e.VMOVAPS, c)
	e.VFMADD231PS(a, b, v)
	return v
}

// atMost and atLeast clamp a, and keep it if it is NaN: the instructions return their second operand then.
func (e *emitter) atMost(a vec, limit float64) vec  { return e.binary(e.VMINPS, e.constant(limit), a) }
func (e *emitter) atLeast(a vec, limit float64) vec { return e.binary(e.VMAXPS, e.constant(limit), a) }

// min is Go's. Taken both ways round, one of the results is the NaN or the negative zero, and its bits prevail.
func (e *emitter) min(a, b vec) vec { return e.or(e.binary(e.VMINPS, a, b), e.binary(e.VMINPS, b, a)) }

// max is Go's.
func (e *emitter) max(a, b vec) vec {
	ordered := e.and(e.binary(e.VMAXPS, a, b), e.binary(e.VMAXPS, b, a))
	return e.choose(e.compare(a, unordered, b), e.or(a, b), ordered)
}

func (e *emitter) round(a vec, mode int) vec {
	v := e.vec()
	if e.isa == avx512 {
		e.VRNDSCALEPS(operand.U8(mode), a, v)
	} else {
		e.VROUNDPS(operand.U8(mode), a, v)
	}
	return v
}

// compare returns a mask for choose and keep.
func (e *emitter) compare(a vec, predicate int, b vec) op {
	var mask op = e.YMM()
	if e.isa == avx512 {
		mask = e.K()
	}
	e.VCMPPS(operand.U8(predicate), b, a, mask)
	return mask
}

// choose is yes in the lanes of mask and no in the others.
func (e *emitter) choose(mask op, yes, no vec) vec {
	if e.isa == avx512 {
		v := e.unary(e.VMOVAPS, no)
		e.VMOVAPS(yes, mask, v)
		return v
	}
	v := e.vec()
	e.VBLENDVPS(mask, yes, no, v)
	return v
}

// keep is a in the lanes of mask and zero in the others.
func (e *emitter) keep(mask op, a vec) vec {
	v := e.vec()
	if e.isa == avx512 {
		e.VMOVAPS_Z(a, mask, v)
	} else {
		e.VANDPS(mask, a, v)
	}
	return v
}

// polynomial evaluates the coefficients, lowest power first, at x.
func (e *emitter) polynomial(x vec, coefficients []float64) vec {
	last := len(coefficients) - 1
	v := e.constant(coefficients[last])
	for i := last - 1; i >= 0; i-- {
		e.VFMADD213PS(e.constant(coefficients[i]), x, v)
	}
	return v
}
