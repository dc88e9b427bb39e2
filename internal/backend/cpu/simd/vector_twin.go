package simd

import (
	"math"

	"github.com/kiln/kiln/internal/half"
)

// goVectors defines what the vector primitives compute, and runs where there is no assembly.
var goVectors = vectorKernels{
	add: func(dst, a, b []float32) {
		for i := range dst {
			dst[i] = a[i] + b[i]
		}
	},
	sub: func(dst, a, b []float32) {
		for i := range dst {
			dst[i] = a[i] - b[i]
		}
	},
	mul: func(dst, a, b []float32) {
		for i := range dst {
			dst[i] = a[i] * b[i]
		}
	},
	div: func(dst, a, b []float32) {
		for i := range dst {
			dst[i] = a[i] / b[i]
		}
	},
	max: func(dst, a, b []float32) {
		for i := range dst {
			dst[i] = max(a[i], b[i])
		}
	},
	min: func(dst, a, b []float32) {
		for i := range dst {
			dst[i] = min(a[i], b[i])
		}
	},
	less: func(dst, a, b []float32) {
		for i := range dst {
			dst[i] = truth(a[i] < b[i])
		}
	},
	lessEq: func(dst, a, b []float32) {
		for i := range dst {
			dst[i] = truth(a[i] <= b[i])
		}
	},
	equal: func(dst, a, b []float32) {
		for i := range dst {
			dst[i] = truth(a[i] == b[i])
		}
	},
	notEqual: func(dst, a, b []float32) {
		for i := range dst {
			dst[i] = truth(a[i] != b[i])
		}
	},
	addScalar: func(dst, a []float32, s float32) {
		for i := range dst {
			dst[i] = a[i] + s
		}
	},
	mulScalar: func(dst, a []float32, s float32) {
		for i := range dst {
			dst[i] = a[i] * s
		}
	},
	maxScalar: func(dst, a []float32, s float32) {
		for i := range dst {
			dst[i] = max(a[i], s)
		}
	},
	minScalar: func(dst, a []float32, s float32) {
		for i := range dst {
			dst[i] = min(a[i], s)
		}
	},
	scalarSub: func(dst, a []float32, s float32) {
		for i := range dst {
			dst[i] = s - a[i]
		}
	},
	scalarDiv: func(dst, a []float32, s float32) {
		for i := range dst {
			dst[i] = s / a[i]
		}
	},
	neg: func(dst, a []float32) {
		for i := range dst {
			dst[i] = -a[i]
		}
	},
	abs: func(dst, a []float32) {
		for i := range dst {
			dst[i] = math.Float32frombits(math.Float32bits(a[i]) &^ (1 << 31))
		}
	},
	sqrt: func(dst, a []float32) {
		for i := range dst {
			dst[i] = float32(math.Sqrt(float64(a[i])))
		}
	},
	rsqrt: func(dst, a []float32) {
		for i := range dst {
			dst[i] = float32(1 / math.Sqrt(float64(a[i])))
		}
	},
	exp: func(dst, a []float32) {
		for i := range dst {
			dst[i] = float32(math.Exp(float64(a[i])))
		}
	},
	log: func(dst, a []float32) {
		for i := range dst {
			dst[i] = float32(math.Log(float64(a[i])))
		}
	},
	tanh: func(dst, a []float32) {
		for i := range dst {
			dst[i] = float32(math.Tanh(float64(a[i])))
		}
	},
	sigmoid: func(dst, a []float32) {
		for i := range dst {
			dst[i] = float32(1 / (1 + math.Exp(-float64(a[i]))))
		}
	},
	erf: func(dst, a []float32) {
		for i := range dst {
			dst[i] = float32(math.Erf(float64(a[i])))
		}
	},
	floor: func(dst, a []float32) {
		for i := range dst {
			dst[i] = float32(math.Floor(float64(a[i])))
		}
	},
	ceil: func(dst, a []float32) {
		for i := range dst {
			dst[i] = float32(math.Ceil(float64(a[i])))
		}
	},
	round: func(dst, a []float32) {
		for i := range dst {
			dst[i] = float32(math.RoundToEven(float64(a[i])))
		}
	},
	mulAdd: func(dst, a, b, c []float32) {
		for i := range dst {
			dst[i] = a[i]*b[i] + c[i]
		}
	},
	axpy: func(dst, x []float32, s float32, y []float32) {
		for i := range dst {
			dst[i] = s*x[i] + y[i]
		}
	},
	fill: func(dst []float32, s float32) {
		for i := range dst {
			dst[i] = s
		}
	},
	choose: func(dst, cond, a, b []float32) {
		for i := range dst {
			if cond[i] != 0 {
				dst[i] = a[i]
			} else {
				dst[i] = b[i]
			}
		}
	},
	sum: func(a []float32) float32 {
		var total float64
		for _, x := range a {
			total += float64(x)
		}
		return float32(total)
	},
	maxOf: func(a []float32) float32 {
		best := float32(math.Inf(-1))
		for _, x := range a {
			best = max(best, x)
		}
		return best
	},
	minOf: func(a []float32) float32 {
		best := float32(math.Inf(1))
		for _, x := range a {
			best = min(best, x)
		}
		return best
	},
	fromBF16: fromBF16Go,
	toBF16: func(dst []uint16, a []float32) {
		for i := range dst {
			dst[i] = half.ToBF16(a[i])
		}
	},
	fromF16: fromF16Go,
	toF16: func(dst []uint16, a []float32) {
		for i := range dst {
			dst[i] = half.ToF16(a[i])
		}
	},
	toUint8: func(dst []uint8, a []float32) {
		for i := range dst {
			switch x := a[i]; {
			case x >= 0x1p31:
				dst[i] = math.MaxUint8
			case x > -0x1p31:
				dst[i] = uint8(int32(x))
			default:
				dst[i] = 0
			}
		}
	},
	fromUint8: fromIntegersGo[uint8], fromInt8: fromIntegersGo[int8], fromInt32: fromIntegersGo[int32],
	gatherLines: func(dst, src []float32, lines []int, offset, length int) {
		for i, line := range lines {
			copy(dst[i*length:][:length], src[line+offset:])
		}
	},
	transpose: transposeGo,

	widenRowsBF16: widenRowsGo(fromBF16Go),
	widenRowsF16:  widenRowsGo(fromF16Go),

	addBias: addBiasGo,
	peak:    peakGo,
	expSum:  expSumGo,
}

func fromBF16Go(dst []float32, a []uint16) {
	for i := range dst {
		dst[i] = half.FromBF16(a[i])
	}
}

func fromF16Go(dst []float32, a []uint16) {
	for i := range dst {
		dst[i] = half.FromF16(a[i])
	}
}

func truth(b bool) float32 {
	if b {
		return 1
	}
	return 0
}

func transposeGo(dst []float32, ldDst int, src []float32, ldSrc, rows, cols int) {
	const band = 8 // Rows of src read together, so that each line of dst is written in few visits.
	for r0 := 0; r0 < rows; r0 += band {
		for c := range cols {
			out := dst[c*ldDst+r0:][:min(band, rows-r0)]
			for r := range out {
				out[r] = src[(r0+r)*ldSrc+c]
			}
		}
	}
}

func fromIntegersGo[T uint8 | int8 | int32](dst []float32, a []T) {
	for i := range dst {
		dst[i] = float32(a[i])
	}
}
