package simd

import (
	"math"

	"github.com/kiln/kiln/internal/half"
)

// goPairs is in no level, since in plain Go it is faster to widen the operands.
var goPairs = pairKernels{
	multiply:   multiplyPairsGo,
	packPanels: packPairsGo(goPanelCols, func(x uint16) uint16 { return x }),
	packStrips: packPairsGo(stripRows, half.ToBF16),
	packRows:   packPairRowsGo,
}

// multiplyPairsGo is multiplyGo for pairs. The second values of each are multiplied and added first.
func multiplyPairsGo(t *tile) {
	for i := range t.rows {
		a := t.a[i/stripRows*t.aStrip+i%stripRows*t.aRow:]
		for j := range t.cols {
			b := t.b[j/goPanelCols*t.bPanel+j%goPanelCols:]
			var sum float32
			for k := range ceilDiv(t.depth, 2) {
				x, y := math.Float32bits(a[k*t.aDepth]), math.Float32bits(b[k*t.bDepth])
				sum += half.FromBF16(uint16(x>>16)) * half.FromBF16(uint16(y>>16))
				sum += half.FromBF16(uint16(x)) * half.FromBF16(uint16(y))
			}
			t.put(i, j, sum)
		}
	}
}

// packPairsGo returns a function that pairs each even row of src with the next, and cuts the result into panels of the
// given width, each contiguous in dst.
func packPairsGo[T any](width int, narrow func(T) uint16) func([]float32, int, []T, int, int, int) {
	return func(dst []float32, panelStride int, src []T, ldSrc, depth, cols int) {
		for k := 0; k < depth; k += 2 {
			for c := range cols {
				dst[c/width*panelStride+k/2*width+c%width] = pairOf(src[k*ldSrc+c:], ldSrc, depth-k, narrow)
			}
		}
	}
}

// packPairRowsGo pairs the neighbors in each row of src.
func packPairRowsGo(dst []float32, ldDst int, src []float32, ldSrc, rows, depth int) {
	for r := range rows {
		for k := 0; k < depth; k += 2 {
			dst[r*ldDst+k/2] = pairOf(src[r*ldSrc+k:], 1, depth-k, half.ToBF16)
		}
	}
}

// pairOf returns the first pair of n values that are step apart.
func pairOf[T any](values []T, step, n int, narrow func(T) uint16) float32 {
	bits := uint32(narrow(values[0]))
	if n > 1 {
		bits |= uint32(narrow(values[step])) << 16
	}
	return math.Float32frombits(bits)
}
