package main

import "math"

// softmaxKernels emits the passes over a row of attention's scores. list adds a kernel to the table.
func (e *emitter) softmaxKernels(list func(name string) string) {
	e.elementwise(list("addBias"), "(dst, scores, bias []float32)", "scores bias", 2, func(x []vec) vec {
		return e.choose(e.compare(x[1], equal, e.constant(math.Inf(-1))), x[1], e.add(x[0], x[1]))
	})
	e.reduction(list("peak"), math.Inf(-1), func(a, b vec) vec { return e.binary(e.VMAXPS, b, a) })
	e.expSum(list("expSum"))
}

// expSum emits the kernel that expSumGo defines.
func (e *emitter) expSum(name string) {
	const leastExponent = -87
	e.function(name, "(a []float32, s float32) float32")
	s, _ := e.Param("s").Resolve() // The signature has it.
	a, shift, total := e.base("a"), e.broadcast(s.Addr), e.constant(0)
	e.sweep(e.length("a"), e.vectors, func(_ int, in func(gpr) mem, mask op) {
		x := e.sub(e.load(in(a), mask, e.vec()), shift)
		p, n := e.expParts(e.atLeast(x, leastExponent))
		if e.isa == avx512 {
			p = e.binary(e.VSCALEFPS, p, n)
		} else {
			p = e.mul(p, e.addInt(e.shift(e.VPSLLD, e.unary(e.VCVTPS2DQ, n), 23), e.constant(1)))
		}
		p = e.keep(e.compare(x, notLess, e.constant(leastExponent)), p)
		e.store(p, mask, in(a))
		if mask != nil {
			p = e.keep(mask, p)
		}
		e.VADDPS(p, total, total)
	})
	e.returnCombined(total, e.add)
}
