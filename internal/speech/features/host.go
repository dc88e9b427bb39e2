package features

import "math/rand/v2"

// HostSpectra takes the spectra of frames in Go, with every rounding that Kaldi makes. [Extractor.Apply] is nearer
// the true values, but in a narrow bin far under a frame's peak, Kaldi's can be 1e-2 away from those.
// It is for one goroutine at a time.
type HostSpectra struct {
	extractor *Extractor
	fft       *fft
	noise     *rand.Rand
	frame     []float32 // with the zeros that pad it
	pairs     []complex64
}

// HostSpectra returns nil unless frames are padded to a power of two, or are as long as one.
func (e *Extractor) HostSpectra() *HostSpectra {
	if e.size&(e.size-1) != 0 {
		return nil
	}
	return &HostSpectra{
		extractor: e, fft: newFFT(e.size), noise: rand.New(rand.NewPCG(1, 1)),
		frame: make([]float32, e.size), pairs: make([]complex64, e.size/2),
	}
}

// Frequencies returns the number of values in a spectrum.
func (h *HostSpectra) Frequencies() int { return len(h.pairs) }

// Compute fills spectra and energies for [Extractor.FromSpectra], for as many frames as there are energies. The
// samples are from -1 to 1.
func (h *HostSpectra) Compute(spectra, energies, samples []float32) {
	e, n := h.extractor, h.Frequencies()
	for i := range energies {
		energies[i] = h.prepare(samples[i*e.Shift:][:e.Length])
		for j := range h.pairs {
			h.pairs[j] = complex(h.frame[2*j], h.frame[2*j+1])
		}
		h.fft.power(spectra[i*n:][:n], h.pairs)
	}
}

// prepare makes the frame that is transformed, and returns its energy if the features have that.
func (h *HostSpectra) prepare(samples []float32) (energy float32) {
	k, frame := &h.extractor.options, h.frame[:len(samples)]
	var sum float64
	for i, x := range samples {
		x *= FullScale
		if k.Dither != 0 {
			x += float32(k.Dither * h.noise.NormFloat64())
		}
		frame[i] = x
		sum += float64(x)
	}
	if k.RemoveDC {
		mean := float32(sum) / float32(len(frame))
		for i := range frame {
			frame[i] -= mean
		}
	}
	if k.Energy && k.RawEnergy {
		energy = sumOfSquares(frame)
	}
	before, share := frame[0], float32(k.Preemphasis)
	for i, weight := range h.extractor.window {
		frame[i], before = (frame[i]-float32(share*before))*weight, frame[i]
	}
	if k.Energy && !k.RawEnergy {
		energy = sumOfSquares(frame)
	}
	return energy
}

func sumOfSquares(values []float32) float32 {
	var sum float64
	for _, x := range values {
		sum += float64(x) * float64(x)
	}
	return float32(sum)
}
