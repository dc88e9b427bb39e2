package simd

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/half"
	"github.com/kiln/kiln/internal/raw"
)

var specials = []float32{
	0, float32(math.Copysign(0, -1)), 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, inf, -inf, nan,
	math.MaxFloat32, -math.MaxFloat32, math.SmallestNonzeroFloat32, -math.SmallestNonzeroFloat32, 0x1p-126, 1e-20,
	88.72283, 88.72284, -87.4, -103.9, -104.1, 8388607.5, 65504, 65520,
}

// awkward returns n values, a third of them special.
func awkward(r *rand.Rand, n int) []float32 {
	values := random(r, n)
	for i := range values {
		values[i] *= 8
		if r.IntN(3) == 0 {
			values[i] = specials[r.IntN(len(specials))]
		}
	}
	return values
}

// lengths covers every remainder on both sides of the widest unrolled loop.
func lengths() (all []int) {
	for n := range 36 {
		all = append(all, n)
	}
	return append(all, 63, 64, 65, 81, 127, 128, 333)
}

// An elementwiseCase runs a primitive on inputs x, y and z, of which it may ignore some, and a scalar.
type elementwiseCase struct {
	name  string
	run   func(dst, x, y, z []float32, s float32)
	want  func(x, y, z, s float64) float64
	exact bool
}

func unaryCase(name string, f func(dst, a []float32), want func(float64) float64, exact bool) elementwiseCase {
	return elementwiseCase{
		name, func(dst, x, _, _ []float32, _ float32) { f(dst, x) },
		func(x, _, _, _ float64) float64 { return want(x) }, exact,
	}
}

func binaryCase(name string, f func(dst, a, b []float32), want func(x, y float64) float64) elementwiseCase {
	return elementwiseCase{
		name, func(dst, x, y, _ []float32, _ float32) { f(dst, x, y) },
		func(x, y, _, _ float64) float64 { return want(x, y) }, true,
	}
}

func scalarCase(name string, f func(dst, a []float32, s float32), want func(x, s float64) float64) elementwiseCase {
	return elementwiseCase{
		name, func(dst, x, _, _ []float32, s float32) { f(dst, x, s) },
		func(x, _, _, s float64) float64 { return want(x, s) }, true,
	}
}

var approximations = []elementwiseCase{
	unaryCase("Rsqrt", Rsqrt, func(x float64) float64 { return 1 / math.Sqrt(x) }, false),
	unaryCase("Exp", Exp, math.Exp, false),
	unaryCase("Log", Log, math.Log, false),
	unaryCase("Tanh", Tanh, math.Tanh, false),
	unaryCase("Sigmoid", Sigmoid, func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }, false),
	unaryCase("Erf", Erf, math.Erf, false),
}

var elementwiseCases = append([]elementwiseCase{
	binaryCase("Add", Add, func(x, y float64) float64 { return x + y }),
	binaryCase("Sub", Sub, func(x, y float64) float64 { return x - y }),
	binaryCase("Mul", Mul, func(x, y float64) float64 { return x * y }),
	binaryCase("Div", Div, func(x, y float64) float64 { return x / y }),
	binaryCase("Max", Max, func(x, y float64) float64 { return max(x, y) }),
	binaryCase("Min", Min, func(x, y float64) float64 { return min(x, y) }),
	binaryCase("Less", Less, func(x, y float64) float64 { return float64(truth(x < y)) }),
	binaryCase("LessEq", LessEq, func(x, y float64) float64 { return float64(truth(x <= y)) }),
	binaryCase("Equal", Equal, func(x, y float64) float64 { return float64(truth(x == y)) }),
	binaryCase("NotEqual", NotEqual, func(x, y float64) float64 { return float64(truth(x != y)) }),
	scalarCase("AddScalar", AddScalar, func(x, s float64) float64 { return x + s }),
	scalarCase("MulScalar", MulScalar, func(x, s float64) float64 { return x * s }),
	scalarCase("MaxScalar", MaxScalar, func(x, s float64) float64 { return max(x, s) }),
	scalarCase("MinScalar", MinScalar, func(x, s float64) float64 { return min(x, s) }),
	scalarCase("ScalarSub", ScalarSub, func(x, s float64) float64 { return s - x }),
	scalarCase("ScalarDiv", ScalarDiv, func(x, s float64) float64 { return s / x }),
	scalarCase("Fill", func(dst, _ []float32, s float32) { Fill(dst, s) }, func(_, s float64) float64 { return s }),
	unaryCase("Neg", Neg, func(x float64) float64 { return -x }, true),
	unaryCase("Abs", Abs, math.Abs, true),
	unaryCase("Sqrt", Sqrt, math.Sqrt, true),
	unaryCase("Floor", Floor, math.Floor, true),
	unaryCase("Ceil", Ceil, math.Ceil, true),
	unaryCase("Round", Round, math.RoundToEven, true),
	{"Select", func(dst, x, y, z []float32, _ float32) { Select(dst, x, y, z) }, func(x, y, z, _ float64) float64 {
		if x != 0 {
			return y
		}
		return z
	}, true},
}, approximations...)

// accepts allows an approximation 3e-7 of relative error, or one step among the denormals, and never the wrong sign.
func (c elementwiseCase) accepts(got float32, want float64) bool {
	if same(got, float32(want)) {
		return true
	}
	near := math.Abs(float64(got)-want) <= 3e-7*math.Abs(want)+math.SmallestNonzeroFloat32
	return !c.exact && near && want != 0 && !math.IsInf(want, 0) && math.Signbit(float64(got)) == math.Signbit(want)
}

func TestElementwise(t *testing.T) {
	eachLevel(t, func(t *testing.T) {
		r := newRand(1)
		for _, c := range elementwiseCases {
			for _, n := range lengths() {
				values, s := awkward(r, n), awkward(r, 1)[0]
				x, xIntact := guarded(values, r.IntN(16))
				y, _ := guarded(awkward(r, n), r.IntN(16))
				z, _ := guarded(awkward(r, n), r.IntN(16))
				dst, intact := guarded(make([]float32, n), r.IntN(16))
				c.run(dst, x, y, z, s)
				intact(t)
				wantSame(t, c.name+"'s input", x, values)
				for i, got := range dst {
					if want := c.want(float64(x[i]), float64(y[i]), float64(z[i]), float64(s)); !c.accepts(got, want) {
						t.Fatalf("%s at %d of %d: got %v from %v, %v, %v and scalar %v, want %v",
							c.name, i, n, got, x[i], y[i], z[i], s, want)
					}
				}
				c.run(x, x, y, z, s)
				xIntact(t)
				wantSame(t, c.name+" in place", x, dst)
			}
		}
	})
}

// everyMagnitude returns the specials and values spread evenly over all bit patterns.
func everyMagnitude() []float32 {
	values := slices.Clone(specials)
	for bits := uint64(0); bits < 1<<32; bits += 40009 {
		values = append(values, math.Float32frombits(uint32(bits)))
	}
	return values
}

func TestApproximationsOverTheWholeRange(t *testing.T) {
	x := everyMagnitude()
	dst := make([]float32, len(x))
	eachLevel(t, func(t *testing.T) {
		for _, c := range approximations {
			c.run(dst, x, nil, nil, 0)
			for i, got := range dst {
				if want := c.want(float64(x[i]), 0, 0, 0); !c.accepts(got, want) {
					t.Fatalf("%s(%v) = %v, want %v", c.name, x[i], got, want)
				}
			}
		}
	})
}

func TestMultiplyAdds(t *testing.T) {
	eachLevel(t, func(t *testing.T) {
		r := newRand(2)
		for _, n := range lengths() {
			x, y, z := random(r, n), random(r, n), random(r, n)
			sum, sumIntact := guarded(z, n%16)
			scaled, scaledIntact := guarded(z, n%16)
			MulAdd(sum, x, y, sum)
			AXPY(scaled, x, 0.3, scaled)
			sumIntact(t)
			scaledIntact(t)
			for i := range n {
				if !(math.Abs(float64(sum[i]-(x[i]*y[i]+z[i]))) < 3e-7 &&
					math.Abs(float64(scaled[i]-(0.3*x[i]+z[i]))) < 3e-7) {
					t.Fatalf("at %d of %d: MulAdd gave %v and AXPY %v from %v, %v, %v",
						i, n, sum[i], scaled[i], x[i], y[i], z[i])
				}
			}
		}
	})
}

func TestReductions(t *testing.T) {
	eachLevel(t, func(t *testing.T) {
		r := newRand(3)
		for _, n := range append(lengths(), 3*runLength+5) {
			a, _ := guarded(random(r, n), r.IntN(16))
			AddScalar(a, a, float32(n%3-1)*2) // All negative or all positive shows up a stray zero.
			var sum float64
			greatest, least := -inf, inf
			for _, x := range a {
				sum += float64(x)
				greatest, least = max(greatest, x), min(least, x)
			}
			limit := 1e-6 * float64(n)
			if !(math.Abs(float64(Sum(a))-sum) <= limit) {
				t.Fatalf("length %d: Sum is %v, want %v", n, Sum(a), sum)
			}
			wantSame(t, "MaxOf and MinOf", []float32{MaxOf(a), MinOf(a)}, []float32{greatest, least})
			for i := range min(n, 130) {
				kept := a[i]
				a[i] = nan
				wantSame(t, "with a NaN", []float32{Sum(a), MaxOf(a), MinOf(a)}, []float32{nan, nan, nan})
				a[i] = kept
			}
		}
	})
}

func TestLongSumsKeepTheirPrecision(t *testing.T) {
	a := make([]float32, 1<<20)
	Fill(a, 0.1)
	eachLevel(t, func(t *testing.T) {
		if got, want := float64(Sum(a)), float64(a[0])*float64(len(a)); !(math.Abs(got-want) < 2e-6*want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

// checkConversion runs convert on prefixes of src and on all of it.
func checkConversion[D, S any](
	t *testing.T, name string, src []S, convert func([]D, []S), want func(S) D, equal func(D, D) bool,
) {
	t.Helper()
	for _, n := range append(lengths(), len(src)) {
		dst := make([]D, n+guardLength)
		convert(dst[:n], src[len(src)-n:])
		for i, got := range dst {
			var expected D
			if i < n {
				expected = want(src[len(src)-n+i])
			}
			if !equal(got, expected) {
				t.Fatalf("%s at %d of %d: got %v, want %v", name, i, n, got, expected)
			}
		}
	}
}

func TestConversions(t *testing.T) {
	floats, halves, octets := everyMagnitude(), make([]uint16, 1<<16), make([]uint8, 512)
	for i := range halves {
		halves[i], octets[i%len(octets)] = uint16(i), uint8(i)
		// Ties for bfloat16, and for binary16.
		floats = append(floats, math.Float32frombits(uint32(i)<<16|0x8000),
			math.Float32frombits(0x38000000+uint32(i)<<12))
	}
	equal := func(a, b uint16) bool { return a == b }
	eachLevel(t, func(t *testing.T) {
		checkConversion(t, "FromBF16", halves, FromBF16, half.FromBF16, same)
		checkConversion(t, "FromF16", halves, FromF16, half.FromF16, same)
		checkConversion(t, "ToBF16", floats, ToBF16, half.ToBF16, equal)
		checkConversion(t, "ToF16", floats, ToF16, half.ToF16, equal)
		checkConversion(t, "FromUint8", octets, FromUint8, func(b uint8) float32 { return float32(b) }, same)
		checkConversion(t, "FromInt8", raw.As[int8](octets), FromInt8, func(b int8) float32 { return float32(b) }, same)
		words := raw.As[int32](raw.Bytes(floats))
		checkConversion(t, "FromInt32", words, FromInt32, func(i int32) float32 { return float32(i) }, same)
		checkConversion(t, "ToUint8", floats, ToUint8, func(x float32) uint8 {
			if x != x {
				return 0
			}
			return uint8(int64(min(max(float64(x), math.MinInt32), math.MaxInt32)))
		}, func(a, b uint8) bool { return a == b })
	})
}

func TestGatherLines(t *testing.T) {
	src, _ := guarded(random(newRand(1), 200), 1)
	eachLevel(t, func(t *testing.T) {
		for _, length := range []int{8, 32, 56, 128} {
			got, intact := guarded(make([]float32, 3*length), 3)
			GatherLines(got, src, []int{60, -5, 195 - length}, 5, length)
			intact(t)
			wantSame(t, "the lines", got, slices.Concat(src[65:][:length], src[:length], src[200-length:]))
			if panicValue(func() { GatherLines(got, src, []int{196 - length}, 5, length) }) == nil {
				t.Error("a line past the end is read")
			}
		}
	})
}

func TestTranspose(t *testing.T) {
	sizes := []int{0, 1, 3, 4, 7, 8, 9, 16, 21, 64, 75}
	eachLevel(t, func(t *testing.T) {
		r := newRand(4)
		for _, rows := range sizes {
			for _, cols := range sizes {
				ldSrc, ldDst := cols+r.IntN(3), rows+r.IntN(3)
				src, want := random(r, rows*ldSrc), random(r, cols*ldDst)
				dst, intact := guarded(want, r.IntN(16))
				for i := range rows * cols {
					want[i%cols*ldDst+i/cols] = src[i/cols*ldSrc+i%cols]
				}
				Transpose(dst, ldDst, src, ldSrc, rows, cols)
				intact(t)
				wantSame(t, "transposed", dst, want)
			}
		}
	})
}

func TestShortInputsPanic(t *testing.T) {
	long := make([]float32, 64)
	short := long[:63] // Spare capacity must not count.
	for name, call := range map[string]func(){
		"Add":           func() { Add(long, long, short) },
		"Exp":           func() { Exp(long, short) },
		"ToF16":         func() { ToF16(make([]uint16, 64), short) },
		"Transpose src": func() { Transpose(long, 8, short, 8, 8, 8) },
		"Transpose dst": func() { Transpose(short, 8, long, 8, 8, 8) },
	} {
		if panicValue(call) == nil {
			t.Errorf("%s accepted a short slice", name)
		}
	}
}
