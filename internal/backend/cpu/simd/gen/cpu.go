package main

import "github.com/mmcloughlin/avo/reg"

// cpuKernels emits the two instructions that every amd64 processor has and Go does not offer.
func (e *emitter) cpuKernels() {
	e.function("pause", "()")
	e.PAUSE()
	e.RET()

	e.function("cpuid", "(leaf, subleaf uint32) (eax, ebx, ecx, edx uint32)")
	e.Load(e.Param("leaf"), reg.EAX)
	e.Load(e.Param("subleaf"), reg.ECX)
	e.CPUID()
	for i, r := range []gpr{reg.EAX, reg.EBX, reg.ECX, reg.EDX} {
		e.Store(r, e.ReturnIndex(i))
	}
	e.RET()
}
