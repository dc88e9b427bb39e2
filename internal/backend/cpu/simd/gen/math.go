package main

import "math"

// ln2High has so few bits that its product with an exponent is exact.
const (
	ln2High = 355.0 / 512
	ln2Low  = math.Ln2 - ln2High
)

// fit returns the coefficients, lowest power first, of the polynomial that meets f at the Chebyshev nodes of
// [lo, hi]. That is within a bit or so of the best of its degree.
func fit(degree int, lo, hi float64, f func(float64) float64) []float64 {
	n := degree + 1
	x, c := make([]float64, n), make([]float64, n)
	for i := range n {
		x[i] = (lo+hi)/2 + (hi-lo)/2*math.Cos(math.Pi*(float64(i)+0.5)/float64(n))
		c[i] = f(x[i])
	}
	for k := 1; k < n; k++ { // Newton's divided differences,
		for i := n - 1; i >= k; i-- {
			c[i] = (c[i] - c[i-1]) / (x[i] - x[i-k])
		}
	}
	for k := n - 2; k >= 0; k-- { // multiplied out.
		for i := k; i < n-1; i++ {
			c[i] -= x[k] * c[i+1]
		}
	}
	return c
}

// expParts returns p and a whole number n such that exp(x) = p * 2^n.
func (e *emitter) expParts(x vec) (p, n vec) {
	n = e.round(e.mul(x, e.constant(math.Log2E)), nearest)
	r := e.fma(n, e.constant(-ln2High), x)
	r = e.fma(n, e.constant(-ln2Low), r)
	tail := fit(5, -0.35, 0.35, func(r float64) float64 { return math.Expm1(r) / r })
	return e.polynomial(r, append([]float64{1}, tail...)), n
}

// expNormal is exp for arguments whose result is a normal number. It does not keep NaN.
func (e *emitter) expNormal(x vec) vec {
	p, n := e.expParts(x)
	return e.addInt(p, e.shift(e.VPSLLD, e.unary(e.VCVTPS2DQ, n), 23))
}

func (e *emitter) exp(x vec) vec {
	const underflows, overflows = -104, 89
	p, n := e.expParts(e.atLeast(e.atMost(x, overflows), underflows))
	// Masked scores are common, and scaling a zero is fast where underflowing to it is not.
	p = e.keep(e.compare(x, notLess, e.constant(underflows)), p)
	if e.isa == avx512 {
		return e.binary(e.VSCALEFPS, p, n)
	}
	// 2^n may be out of range where the result is not, so it is applied in two halves.
	whole := e.unary(e.VCVTPS2DQ, n)
	half := e.shift(e.VPSRAD, whole, 1)
	for _, part := range []vec{half, e.subInt(whole, half)} {
		p = e.mul(p, e.addInt(e.shift(e.VPSLLD, part, 23), e.constant(1)))
	}
	return p
}

// log splits x into 2^n * (1+f), with 1+f between the square roots of a half and of two.
func (e *emitter) log(x vec) vec {
	const rootHalf = math.Sqrt2 / 2
	denormal := e.compare(x, less, e.constant(0x1p-126))
	offset := e.subInt(e.choose(denormal, e.mul(x, e.constant(0x1p23)), x), e.constant(rootHalf))
	n := e.sub(e.unary(e.VCVTDQ2PS, e.shift(e.VPSRAD, offset, 23)), e.keep(denormal, e.constant(23)))
	f := e.sub(e.addInt(e.and(offset, e.bits(1<<23-1)), e.constant(rootHalf)), e.constant(1))
	tail := fit(8, rootHalf-1, math.Sqrt2-1, func(f float64) float64 { return (math.Log1p(f) - f) / (f * f) })
	p := e.polynomial(f, tail)
	y := e.fma(n, e.constant(math.Ln2), e.fma(e.mul(f, f), p, f))

	zero := e.constant(0)
	y = e.choose(e.compare(x, notLess, e.constant(math.Inf(1))), x, y)
	y = e.choose(e.compare(x, equal, zero), e.constant(math.Inf(-1)), y)
	return e.choose(e.compare(x, less, zero), e.bits(0x7fc00000), y)
}

// saturating builds an odd function f that tends to 1. Below edge it is a polynomial of the given degree in x², times
// x, which keeps tiny arguments accurate and NaN as it is. Above edge it is 1-gap, and from limit on it is 1.
func (e *emitter) saturating(x vec, f func(float64) float64, degree int, edge, limit float64, gap func(vec) vec) vec {
	a := e.atMost(e.abs(x), limit)
	far := gap(a)
	far = e.sub(e.constant(1), far)
	ratio := fit(degree, 0, edge*edge, func(s float64) float64 { return f(math.Sqrt(s)) / math.Sqrt(s) })
	near := e.mul(a, e.polynomial(e.mul(a, a), ratio))
	return e.or(e.choose(e.compare(e.constant(edge), less, a), far, near), e.sign(x))
}

func (e *emitter) tanh(x vec) vec {
	return e.saturating(x, math.Tanh, 5, 0.625, 10, func(a vec) vec {
		below := e.add(e.expNormal(e.add(a, a)), e.constant(1))
		return e.div(e.constant(2), below)
	})
}

func (e *emitter) erf(x vec) vec {
	const edge, limit = 1, 4
	return e.saturating(x, math.Erf, 6, edge, limit, func(a vec) vec {
		logGap := fit(8, 0, limit-edge, func(t float64) float64 { return math.Log(math.Erfc(t + edge)) })
		return e.expNormal(e.polynomial(e.sub(a, e.constant(edge)), logGap))
	})
}

// sigmoid works from exp(-|x|), which cannot overflow.
func (e *emitter) sigmoid(x vec) vec {
	small, one := e.exp(e.or(x, e.bits(signBit))), e.constant(1)
	return e.div(e.choose(e.compare(x, less, e.constant(0)), small, one), e.add(small, one))
}
