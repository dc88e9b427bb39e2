// Package features turns samples into the features of speech recognition, as traced ops: Kaldi's filterbanks and
// MFCCs, and Whisper's log-mel spectrogram.
//
// In a step, a Fourier transform is one matrix product with the window folded in. It is in FP32 whatever the step's
// precision, since the weak bins of a frame lie 60 dB or more under its strong ones. Kaldi's tools take the spectra
// from [HostSpectra] instead, which rounds as Kaldi does.
package features

import (
	"math"

	"github.com/kiln/kiln"
)

// fourierBasis returns [len(window), 2*bins]: the windowed cosines of a transform of some size, and then its sines.
func fourierBasis(window []float64, size, bins int) *kiln.Array {
	basis := make([]float32, len(window)*2*bins)
	for i, weight := range window {
		for k := range bins {
			sin, cos := math.Sincos(2 * math.Pi * float64(i*k%size) / float64(size))
			basis[i*2*bins+k], basis[(2*i+1)*bins+k] = float32(weight*cos), float32(weight*sin)
		}
	}
	return kiln.NewArray(basis, len(window), 2*bins)
}

// power maps frames [..., length] to their power spectra [..., bins].
func power(frames kiln.Tensor, basis *kiln.Array) kiln.Tensor {
	parts := product(frames, frames.Graph().Const(basis)).Split(-1, 2)
	return parts[0].Square().Add(parts[1].Square())
}

func product(a, b kiln.Tensor) (c kiln.Tensor) {
	a.Graph().With(func() { c = a.MatMul(b) }, kiln.WithPrecision(kiln.FP32))
	return c
}

// triangle is 1 at the centre, and falls to 0 at both edges.
func triangle[T float32 | float64](x, left, centre, right T) T {
	return max(min((x-left)/(centre-left), (right-x)/(right-centre)), 0)
}
