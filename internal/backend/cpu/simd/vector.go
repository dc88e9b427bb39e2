package simd

// vectorKernels holds one level's vector primitives. They check nothing: the exported functions do.
type vectorKernels struct {
	add, sub, mul, div, max, min, less, lessEq, equal, notEqual func(dst, a, b []float32)

	addScalar, mulScalar, maxScalar, minScalar, scalarSub, scalarDiv func(dst, a []float32, s float32)

	neg, abs, sqrt, rsqrt, exp, log, tanh, sigmoid, erf, floor, ceil, round func(dst, a []float32)

	mulAdd, choose func(dst, a, b, c []float32)
	axpy           func(dst, x []float32, s float32, y []float32)
	fill           func(dst []float32, s float32)

	sum, maxOf, minOf func(a []float32) float32

	fromBF16, fromF16 func(dst []float32, a []uint16)
	toBF16, toF16     func(dst []uint16, a []float32)
	fromUint8         func(dst []float32, a []uint8)
	toUint8           func(dst []uint8, a []float32)
	fromInt8          func(dst []float32, a []int8)
	fromInt32         func(dst []float32, a []int32)

	widenRowsBF16, widenRowsF16 rowWidener

	addBias func(dst, scores, bias []float32)
	peak    func(a []float32) float32
	expSum  func(a []float32, s float32) float32

	gatherLines func(dst, src []float32, lines []int, offset, length int)
	transpose   func(dst []float32, ldDst int, src []float32, ldSrc, rows, cols int)
}

// first returns the first n elements of a. Unlike a[:n], it panics if they reach past its length.
func first[T any](a []T, n int) []T { return a[:n:len(a)] }

// Add sets dst to a+b.
func Add(dst, a, b []float32) { active.add(dst, first(a, len(dst)), first(b, len(dst))) }

// Sub sets dst to a-b.
func Sub(dst, a, b []float32) { active.sub(dst, first(a, len(dst)), first(b, len(dst))) }

// Mul sets dst to a*b.
func Mul(dst, a, b []float32) { active.mul(dst, first(a, len(dst)), first(b, len(dst))) }

// Div sets dst to a/b.
func Div(dst, a, b []float32) { active.div(dst, first(a, len(dst)), first(b, len(dst))) }

// Max sets dst to the greater of a and b, or NaN if either is NaN.
func Max(dst, a, b []float32) { active.max(dst, first(a, len(dst)), first(b, len(dst))) }

// Min sets dst to the lesser of a and b, or NaN if either is NaN.
func Min(dst, a, b []float32) { active.min(dst, first(a, len(dst)), first(b, len(dst))) }

// Less sets dst to 1 where a < b and 0 elsewhere.
func Less(dst, a, b []float32) { active.less(dst, first(a, len(dst)), first(b, len(dst))) }

// LessEq sets dst to 1 where a <= b and 0 elsewhere.
func LessEq(dst, a, b []float32) { active.lessEq(dst, first(a, len(dst)), first(b, len(dst))) }

// Equal sets dst to 1 where a == b and 0 elsewhere.
func Equal(dst, a, b []float32) { active.equal(dst, first(a, len(dst)), first(b, len(dst))) }

// NotEqual sets dst to 1 where a != b and 0 elsewhere.
func NotEqual(dst, a, b []float32) { active.notEqual(dst, first(a, len(dst)), first(b, len(dst))) }

// AddScalar sets dst to a+s.
func AddScalar(dst, a []float32, s float32) { active.addScalar(dst, first(a, len(dst)), s) }

// MulScalar sets dst to a*s.
func MulScalar(dst, a []float32, s float32) { active.mulScalar(dst, first(a, len(dst)), s) }

// MaxScalar sets dst to the greater of a and s, or NaN if either is NaN.
func MaxScalar(dst, a []float32, s float32) { active.maxScalar(dst, first(a, len(dst)), s) }

// MinScalar sets dst to the lesser of a and s, or NaN if either is NaN.
func MinScalar(dst, a []float32, s float32) { active.minScalar(dst, first(a, len(dst)), s) }

// ScalarSub sets dst to s-a.
func ScalarSub(dst, a []float32, s float32) { active.scalarSub(dst, first(a, len(dst)), s) }

// ScalarDiv sets dst to s/a.
func ScalarDiv(dst, a []float32, s float32) { active.scalarDiv(dst, first(a, len(dst)), s) }

// Neg sets dst to -a.
func Neg(dst, a []float32) { active.neg(dst, first(a, len(dst))) }

// Abs sets dst to the magnitude of a.
func Abs(dst, a []float32) { active.abs(dst, first(a, len(dst))) }

// Sqrt sets dst to the square root of a.
func Sqrt(dst, a []float32) { active.sqrt(dst, first(a, len(dst))) }

// Rsqrt sets dst to one over the square root of a.
func Rsqrt(dst, a []float32) { active.rsqrt(dst, first(a, len(dst))) }

// Exp sets dst to e to the power a.
func Exp(dst, a []float32) { active.exp(dst, first(a, len(dst))) }

// Log sets dst to the natural logarithm of a.
func Log(dst, a []float32) { active.log(dst, first(a, len(dst))) }

// Tanh sets dst to the hyperbolic tangent of a.
func Tanh(dst, a []float32) { active.tanh(dst, first(a, len(dst))) }

// Sigmoid sets dst to 1/(1+exp(-a)).
func Sigmoid(dst, a []float32) { active.sigmoid(dst, first(a, len(dst))) }

// Erf sets dst to the error function of a.
func Erf(dst, a []float32) { active.erf(dst, first(a, len(dst))) }

// Floor sets dst to a rounded down.
func Floor(dst, a []float32) { active.floor(dst, first(a, len(dst))) }

// Ceil sets dst to a rounded up.
func Ceil(dst, a []float32) { active.ceil(dst, first(a, len(dst))) }

// Round sets dst to a rounded to the nearest integer, ties to even.
func Round(dst, a []float32) { active.round(dst, first(a, len(dst))) }

// MulAdd sets dst to a*b+c. Whether the product is rounded first depends on the level.
func MulAdd(dst, a, b, c []float32) {
	active.mulAdd(dst, first(a, len(dst)), first(b, len(dst)), first(c, len(dst)))
}

// AXPY sets dst to s*x+y. Whether the product is rounded first depends on the level.
func AXPY(dst, x []float32, s float32, y []float32) {
	active.axpy(dst, first(x, len(dst)), s, first(y, len(dst)))
}

// Fill sets every element of dst to s.
func Fill(dst []float32, s float32) { active.fill(dst, s) }

// Select sets dst to b where cond is zero and to a elsewhere. The side not chosen has no effect, even if it is NaN.
func Select(dst, cond, a, b []float32) {
	active.choose(dst, first(cond, len(dst)), first(a, len(dst)), first(b, len(dst)))
}

// runLength is the most that is summed in one run. Longer sums go by halves, so their error grows only with the
// logarithm of the length.
const runLength = 4096

// Sum returns the sum of a, added in an order that depends only on its length and the level.
func Sum(a []float32) float32 {
	if half := len(a) / 2; len(a) > runLength {
		return Sum(a[:half]) + Sum(a[half:])
	}
	return active.sum(a)
}

// MaxOf returns the greatest element of a: NaN if there is one, and -Inf if a is empty.
func MaxOf(a []float32) float32 { return active.maxOf(a) }

// MinOf returns the least element of a: NaN if there is one, and +Inf if a is empty.
func MinOf(a []float32) float32 { return active.minOf(a) }

// FromBF16 widens bfloat16 values.
func FromBF16(dst []float32, a []uint16) { active.fromBF16(dst, first(a, len(dst))) }

// ToBF16 narrows to bfloat16, rounding to nearest, ties to even.
func ToBF16(dst []uint16, a []float32) { active.toBF16(dst, first(a, len(dst))) }

// FromF16 widens IEEE 754 binary16 values.
func FromF16(dst []float32, a []uint16) { active.fromF16(dst, first(a, len(dst))) }

// ToF16 narrows to IEEE 754 binary16, rounding to nearest, ties to even.
func ToF16(dst []uint16, a []float32) { active.toF16(dst, first(a, len(dst))) }

// FromUint8 converts bytes to their values, 0 to 255.
func FromUint8(dst []float32, a []uint8) { active.fromUint8(dst, first(a, len(dst))) }

// FromInt8 converts signed bytes to their values.
func FromInt8(dst []float32, a []int8) { active.fromInt8(dst, first(a, len(dst))) }

// FromInt32 converts integers to the nearest floats.
func FromInt32(dst []float32, a []int32) { active.fromInt32(dst, first(a, len(dst))) }

// ToUint8 keeps the low byte of each value as an int32, which is rounded towards zero and limited to its range. NaN
// gives 0.
func ToUint8(dst []uint8, a []float32) { active.toUint8(dst, first(a, len(dst))) }

// GatherLines copies runs of src into dst, one after another. Each starts at a line plus the offset. Their length must
// be a positive multiple of 8.
func GatherLines(dst, src []float32, lines []int, offset, length int) {
	for _, line := range lines {
		_, _ = src[line+offset], src[line+offset+length-1]
	}
	active.gatherLines(first(dst, len(lines)*length), src, lines, offset, length)
}

// Transpose sets dst[c*ldDst+r] to src[r*ldSrc+c] for each r below rows and c below cols.
func Transpose(dst []float32, ldDst int, src []float32, ldSrc, rows, cols int) {
	if rows <= 0 || cols <= 0 {
		return
	}
	(&Matrix{dst, ldDst, 1}).check("dst", cols, rows)
	(&Matrix{src, ldSrc, 1}).check("src", rows, cols)
	const side = 64 // A square of this side stays in cache on both sides.
	for r := 0; r < rows; r += side {
		for c := 0; c < cols; c += side {
			active.transpose(dst[c*ldDst+r:], ldDst, src[r*ldSrc+c:], ldSrc, min(side, rows-r), min(side, cols-c))
		}
	}
}
