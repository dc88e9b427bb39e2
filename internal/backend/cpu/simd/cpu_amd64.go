package simd

func isAMD() bool {
	const auth, enti, cAMD = 0x68747541, 0x69746e65, 0x444d4163 // "AuthenticAMD"
	_, ebx, ecx, edx := cpuid(0, 0)
	return ebx == auth && edx == enti && ecx == cAMD
}

// secondLevelCache returns the size of a core's second-level cache in bytes, or 0 if the processor does not say.
func secondLevelCache() int {
	const intelCaches, extended, amdCaches = 4, 0x80000000, 0x80000006
	if last, _, _, _ := cpuid(0, 0); last >= intelCaches {
		for i := range uint32(8) {
			if kind, shape, sets, _ := cpuid(intelCaches, i); kind&31 != 0 && kind>>5&7 == 2 {
				ways, partitions, line := shape>>22+1, shape>>12&0x3ff+1, shape&0xfff+1
				return int(ways * partitions * line * (sets + 1))
			}
		}
	}
	if last, _, _, _ := cpuid(extended, 0); last >= amdCaches {
		_, _, size, _ := cpuid(amdCaches, 0)
		return int(size>>16) << 10
	}
	return 0
}
