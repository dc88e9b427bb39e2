package features

import (
	"math"

	"github.com/kiln/kiln"
)

// The rate of Whisper's samples, and the length and the shift of its frames.
const (
	WhisperRate   = 16000
	whisperLength = 400
	WhisperShift  = 160
)

// Whisper maps samples [N, S], from -1 to 1, to Whisper's log-mel spectrogram [N, bins, S/WhisperShift].
func Whisper(samples kiln.Tensor, bins int) kiln.Tensor {
	const half, frequencies, decades = whisperLength / 2, whisperLength/2 + 1, 8
	window := make([]float64, whisperLength)
	for i := range window {
		window[i] = 0.5 - 0.5*math.Cos(2*math.Pi*float64(i)/whisperLength)
	}
	count := samples.Dim(1)
	mirrored := kiln.Concat(1, samples.Slice(1, 1, half+1).Flip(1), samples,
		samples.Slice(1, count-half-1, count-1).Flip(1))
	frames := mirrored.Window(1, whisperLength, WhisperShift).Slice(1, 0, count/WhisperShift)
	spectra := power(frames, fourierBasis(window, whisperLength, frequencies))
	x := product(spectra, samples.Graph().Const(slaneyFilters(frequencies, bins))).Maximum(1e-10).Log().Div(math.Ln10)
	return x.Maximum(x.Max(1, 2).Sub(decades).Reshape(-1, 1, 1)).Add(4).Div(4).T()
}

// slaneyFilters returns triangles of equal area [frequencies, bins], on a scale that is linear up to 1 kHz and
// logarithmic above.
func slaneyFilters(frequencies, bins int) *kiln.Array {
	const nyquist, kneeHz, kneeMel = WhisperRate / 2, 1000, 15
	step := math.Log(6.4) / 27
	top := kneeMel + math.Log(nyquist/kneeHz)/step
	edge := func(i int) float64 {
		mel := top * float64(i) / float64(bins+1)
		if mel < kneeMel {
			return mel * kneeHz / kneeMel
		}
		return kneeHz * math.Exp((mel-kneeMel)*step)
	}
	filters := make([]float32, frequencies*bins)
	for bin := range bins {
		left, centre, right := edge(bin), edge(bin+1), edge(bin+2)
		for i := range frequencies {
			hz := nyquist * float64(i) / float64(frequencies-1)
			filters[i*bins+bin] = float32(triangle(hz, left, centre, right) * 2 / (right - left))
		}
	}
	return kiln.NewArray(filters, frequencies, bins)
}
