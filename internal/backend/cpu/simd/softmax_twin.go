package simd

// leastExponent is the least argument for which expSum does not give zero. Its results are never denormal.
const leastExponent = -87

// addBiasGo sets dst to scores+bias, and to -Inf where the bias is, even if the score is NaN.
func addBiasGo(dst, scores, bias []float32) {
	for i := range dst {
		if bias[i] == minusInf {
			dst[i] = minusInf
		} else {
			dst[i] = scores[i] + bias[i]
		}
	}
}

// peakGo returns the greatest of a. If a has a NaN, the levels differ in what they return.
func peakGo(a []float32) float32 {
	peak := minusInf
	for _, x := range a {
		if x > peak {
			peak = x
		}
	}
	return peak
}

// expSumGo sets a to exp(a-s), and returns the sum of that. No element is above s.
func expSumGo(a []float32, s float32) (sum float32) {
	for i, x := range a {
		a[i] = 0
		if !(x-s < leastExponent) {
			a[i] = exp(x - s)
		}
		sum += a[i]
	}
	return sum
}
