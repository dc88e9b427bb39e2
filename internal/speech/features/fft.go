package features

import (
	"math"
	"math/bits"
	"slices"
)

// An fft is a Fourier transform of real values, whose size is a power of two. It rounds as Kaldi's does, and so is
// less accurate than it could be. The order of its operations matters, and each product is converted to float32 so
// that no compiler fuses it with a sum.
type fft struct {
	rotations []rotation  // by each multiple of a turn over half the size
	roots     []complex64 // of unity, each the product of the one before and the first
}

// A rotation turns a number clockwise with three products.
type rotation struct{ cos, sinLessCos, sinPlusCos float32 }

func (r rotation) of(z complex64) complex64 {
	shared := float32(r.cos * (real(z) + imag(z)))
	return complex(shared+float32(r.sinLessCos*imag(z)), shared-float32(r.sinPlusCos*real(z)))
}

// sinCos has the coefficients of glibc's sinf and cosf, which Kaldi calls on Linux. One result in fifty is a bit away
// from the nearest float32, and that alone moves an MFCC by over 1e-3.
func sinCos(turns float64) (sin, cos float32) {
	angle := float64(float32(2 * math.Pi * turns))
	quarters := math.Round(angle / (math.Pi / 2))
	x := angle - quarters*(math.Pi/2)
	series := func(coefficients ...float64) (sum float64) {
		for _, c := range slices.Backward(coefficients) {
			sum = sum*x*x + c
		}
		return sum
	}
	sin = float32(x * series(1, -0x1.555545995a603p-3, 0x1.1107605230bc4p-7, -0x1.994eb3774cf24p-13))
	cos = float32(series(1, -0x1.ffffffd0c621cp-2, 0x1.55553e1068f19p-5, -0x1.6c087e89a359dp-10, 0x1.99343027bf8c3p-16))
	for range int(quarters) & 3 {
		sin, cos = cos, -sin
	}
	return sin, cos
}

func times(a, b complex64) complex64 {
	re := float32(real(a)*real(b)) - float32(imag(a)*imag(b))
	return complex(re, float32(real(a)*imag(b))+float32(imag(a)*real(b)))
}

// quarterTurn multiplies by -i.
func quarterTurn(z complex64) complex64 { return complex(imag(z), -real(z)) }

// eighthTurn multiplies by the root of -i.
func eighthTurn(z complex64) complex64 {
	const rootHalf = math.Sqrt2 / 2
	return complex(float32(rootHalf*(real(z)+imag(z))), float32(rootHalf*(imag(z)-real(z))))
}

func newFFT(size int) *fft {
	f := &fft{rotations: make([]rotation, size/2), roots: make([]complex64, size/4+1)}
	for i := range f.rotations {
		sin, cos := sinCos(float64(i) / float64(size/2))
		f.rotations[i] = rotation{cos, sin - cos, sin + cos}
	}
	sin, cos := sinCos(-1 / float64(size))
	f.roots[0] = 1
	for i := 1; i < len(f.roots); i++ {
		f.roots[i] = times(f.roots[i-1], complex(cos, sin))
	}
	return f
}

// splitRadix transforms complex values in place, and leaves each result at its index with the bits reversed. There is
// a rotation in every stride for each of them.
func (f *fft) splitRadix(z []complex64, stride int) {
	if len(z) < 4 {
		if len(z) == 2 {
			z[0], z[1] = z[0]+z[1], z[0]-z[1]
		}
		return
	}
	n := len(z) / 4
	a, b, c, d := z[:n], z[n:][:n], z[2*n:][:n], z[3*n:][:n]
	for i := range a {
		u, v := a[i]-c[i], quarterTurn(b[i]-d[i])
		a[i], b[i] = a[i]+c[i], b[i]+d[i]
		switch 2 * i {
		case 0:
			c[i], d[i] = u+v, u-v
		case n:
			c[i], d[i] = eighthTurn(u+v), quarterTurn(eighthTurn(u-v))
		default:
			c[i], d[i] = f.rotations[i*stride].of(u+v), f.rotations[3*i*stride].of(u-v)
		}
	}
	f.splitRadix(z[:2*n], 2*stride)
	if n > 1 {
		f.splitRadix(c, 4*stride)
		f.splitRadix(d, 4*stride)
	}
}

// power sets out to the power at each frequency under half the rate. Each of the pairs holds two values in a row, and
// they are overwritten.
func (f *fft) power(out []float32, pairs []complex64) {
	f.splitRadix(pairs, 1)
	n := len(pairs)
	shift := bits.LeadingZeros(uint(n - 1))
	at := func(k int) complex64 { return pairs[bits.Reverse(uint(k))>>shift] }
	square := func(z complex64) float32 { return (real(z)*real(z) + imag(z)*imag(z)) / 4 }
	out[0] = square(complex(2*(real(pairs[0])+imag(pairs[0])), 0))
	for k := 1; k <= n/2; k++ {
		low, high := at(k), at(n-k)
		high = complex(real(high), -imag(high))
		even, odd := low+high, times(quarterTurn(low-high), f.roots[k]) // twice the transforms of every other value
		out[n-k] = square(even - odd)
		out[k] = square(even + odd)
	}
}
