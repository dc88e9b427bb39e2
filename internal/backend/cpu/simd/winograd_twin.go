package simd

// A transform maps count squares of vectors, each channels long, to other squares: a square X becomes M·X·Mᵀ for some
// matrix M. Each side has three distances: between a square's rows, between its columns, and to the next square.
// channels is a multiple of lineFloats.
type transform func(
	dst []float32, dstRow, dstCol, dstNext int, src []float32, srcRow, srcCol, srcNext, count, channels int,
)

// transformKernels holds one level's transforms for [winograd]. Those that spread make a square of 4 by 4, and those
// that fold take one. They are nil where a level's products are so much faster than Go that they would not pay.
type transformKernels struct {
	spreadInput, spreadWeights, spreadOutput, foldOutput, foldWeights transform
}

// The weights' matrices lack the halves of their middle rows or columns, which winogradFactor supplies.
var goTransforms = transformKernels{
	spreadInput:   transformGo([][]int{{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}}),
	spreadWeights: transformGo([][]int{{1, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 1}}),
	spreadOutput:  transformGo([][]int{{1, 0}, {1, 1}, {1, -1}, {0, -1}}),
	foldOutput:    transformGo([][]int{{1, 1, 1, 0}, {0, 1, -1, -1}}),
	foldWeights:   transformGo([][]int{{1, 1, 1, 0}, {0, 1, -1, 0}, {0, 1, 1, 1}}),
}

func transformGo(matrix [][]int) transform {
	return func(
		dst []float32, dstRow, dstCol, dstNext int, src []float32, srcRow, srcCol, srcNext, count, channels int,
	) {
		var sums [4 * lineFloats]float32
		for n := range count {
			for c := 0; c < channels; c += lineFloats {
				for row, down := range matrix {
					for col := range down {
						signedSum(sums[col*lineFloats:], down, src[n*srcNext+col*srcCol+c:], srcRow)
					}
					for col, across := range matrix {
						signedSum(dst[n*dstNext+row*dstRow+col*dstCol+c:], across, sums[:], lineFloats)
					}
				}
			}
		}
	}
}

// signedSum sets a line of dst to the sum of some lines of src, a stride apart, each times its sign unless that is 0.
func signedSum(dst []float32, signs []int, src []float32, stride int) {
	var sum [lineFloats]float32
	for i, sign := range signs {
		if sign != 0 {
			for c, x := range src[i*stride:][:lineFloats] {
				sum[c] += float32(sign) * x
			}
		}
	}
	copy(dst[:lineFloats], sum[:])
}
