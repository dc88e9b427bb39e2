package simd

import "golang.org/x/sys/cpu"

//go:generate go run -C gen . ..

func machineLevels() []*level {
	levels := []*level{&goLevel}
	const f16c = 1 << 29
	if _, _, features, _ := cpuid(1, 0); !cpu.X86.HasAVX2 || !cpu.X86.HasFMA || features&f16c == 0 {
		return levels
	}
	levels = append(levels, x86Level("avx2", vectorsAVX2, transformsAVX2, productKernels{
		lanes: 8, panelCols: 16, multiply: multiplyAVX2, dots: dotsAVX2, packPanels: packPanelsAVX2,
		half: halvesAVX2,
	}))
	if cpu.X86.HasAVX512F && cpu.X86.HasAVX512DQ && cpu.X86.HasAVX512VL {
		levels = append(levels, x86Level("avx512", vectorsAVX512, transformsAVX512, productKernels{
			lanes: 16, panelCols: 64, multiply: multiplyAVX512, dots: dotsAVX512, packPanels: packPanelsAVX512,
			half: halvesAVX512,
		}))
		levels[len(levels)-1].roundGroup = roundGroupAVX512
		if cpu.X86.HasAVX512VNNI {
			l := levels[len(levels)-1]
			l.multiply8, l.multiply4 = multiplyInt8AVX512, multiplyInt4AVX512
			l.multiplyIntegers = multiplyIntegersAVX512
		}
		// On Intel's processors VDPBF16PS is no faster than FMA.
		if cpu.X86.HasAVX512BF16 && cpu.X86.HasAVX512BW && cpu.X86.HasBMI2 && isAMD() {
			levels[len(levels)-1].pairs = pairKernels{
				multiplyPairsAVX512, packPairPanelsAVX512, packPairStripsAVX512, packPairRowsAVX512,
			}
		}
	}
	return levels
}

// x86Level completes a level with the kernels that loads and stores limit, for which AVX2 is wide enough, and
// with the integer kernels that need no VNNI.
func x86Level(name string, v vectorKernels, t transformKernels, p productKernels) *level {
	v.transpose, v.gatherLines = transposeAVX2, gatherLinesAVX2
	p.packStrips, p.copyRows, p.mulAddRows = packStripsAVX2, copyRowsAVX2, mulAddRowsAVX2
	q := quantizedKernels{
		multiplyInt8AVX2, multiplyInt4AVX2, multiplyIntegersAVX2, quantizeActivationsAVX2, roundGroupAVX2,
	}
	return &level{name: name, vectorKernels: v, productKernels: p, transformKernels: t, quantizedKernels: q}
}

// withTail completes a conversion that handles only whole vectors.
func withTail[D, S any](vectors, tail func([]D, []S), lanes int) func([]D, []S) {
	return func(dst []D, a []S) {
		vectors(dst, a)
		done := len(dst) &^ (lanes - 1)
		tail(dst[done:], a[done:])
	}
}

// transposeAVX2 covers ragged edges by moving the last band, and the last columns, back to overlap the ones before.
func transposeAVX2(dst []float32, ldDst int, src []float32, ldSrc, rows, cols int) {
	const band, quad = 8, 4
	if rows < band || cols < quad {
		transposeGo(dst, ldDst, src, ldSrc, rows, cols)
		return
	}
	for r := 0; r < rows; r += band {
		r := min(r, rows-band)
		transposeBandAVX2(dst[r:], ldDst, src[r*ldSrc:], ldSrc, cols)
		if c := cols - quad; cols%quad != 0 {
			transposeBandAVX2(dst[c*ldDst+r:], ldDst, src[r*ldSrc+c:], ldSrc, quad)
		}
	}
}
