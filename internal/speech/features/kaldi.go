package features

import (
	"fmt"
	"math"
	"math/bits"

	"github.com/kiln/kiln"
)

// Kaldi holds the options of compute-fbank-feats and compute-mfcc-feats, with the meanings that they have there.
type Kaldi struct {
	Rate                    float64 // in Hz
	FrameLength, FrameShift float64 // in ms
	Dither, Preemphasis     float64
	Window                  string
	Blackman                float64
	RemoveDC, PowerOfTwo    bool

	Bins                         int
	Low, High, VTLNLow, VTLNHigh float64 // in Hz; the high ones may count down from half the rate

	Energy, RawEnergy, HTKOrder bool
	EnergyFloor                 float64

	Log, Power bool // both are set for MFCCs
	Cepstra    int  // or 0 for filterbanks
	Lifter     float64
}

// Fbank returns Kaldi's defaults for filterbanks.
func Fbank() Kaldi {
	return Kaldi{
		Rate: 16000, FrameLength: 25, FrameShift: 10, Dither: 1, Preemphasis: 0.97, Window: "povey", Blackman: 0.42,
		RemoveDC: true, PowerOfTwo: true, Bins: 23, Low: 20, VTLNLow: 100, VTLNHigh: -500, RawEnergy: true,
		Log: true, Power: true,
	}
}

// MFCC returns Kaldi's defaults for MFCCs.
func MFCC() Kaldi {
	k := Fbank()
	k.Energy, k.Cepstra, k.Lifter = true, 13, 22
	return k
}

// FullScale is what Kaldi multiplies samples from -1 to 1 by.
const FullScale = 32768

const (
	maxFrame = 8192    // samples, since a transform's matrix has the square of them
	epsilon  = 0x1p-23 // the floor under every logarithm
)

// Extractor computes one kind of Kaldi's features.
type Extractor struct {
	Length, Shift int // of a frame, in samples

	options       Kaldi
	size          int // of the transform
	window        []float32
	basis, cosine *kiln.Array
}

// Extractor checks the options.
func (k Kaldi) Extractor() (*Extractor, error) {
	samples := func(ms float64) int { return int(min(float64(float32(k.Rate))*0.001*float64(float32(ms)), 1<<30)) }
	e := &Extractor{Length: samples(k.FrameLength), Shift: samples(k.FrameShift), options: k}
	switch {
	case k.Rate <= 0 || e.Length < 2 || e.Length > maxFrame || e.Shift < 1 || e.Shift > maxFrame:
		return nil, fmt.Errorf("at %v Hz a frame has %d samples and its shift %d, which are not from 2 and 1 to %d",
			k.Rate, e.Length, e.Shift, maxFrame)
	case k.Preemphasis < 0 || k.Preemphasis > 1:
		return nil, fmt.Errorf("the preemphasis coefficient %v is not from 0 to 1", k.Preemphasis)
	case k.Bins < 3 || k.Bins > maxFrame:
		return nil, fmt.Errorf("the number of mel bins is %d, and must be from 3 to %d", k.Bins, maxFrame)
	case k.Cepstra > k.Bins:
		return nil, fmt.Errorf("%d cepstra are more than the %d mel bins", k.Cepstra, k.Bins)
	}
	e.size = e.Length
	if k.PowerOfTwo {
		e.size = 1 << bits.Len(uint(e.Length-1))
	}
	window, err := k.window(e.Length)
	if err != nil {
		return nil, err
	}
	if _, err := e.Filters(1); err != nil {
		return nil, err
	}
	for _, weight := range window {
		e.window = append(e.window, float32(weight))
	}
	e.basis, e.cosine = fourierBasis(window, e.size, e.size/2), k.cosineTransform()
	return e, nil
}

func (k Kaldi) window(length int) ([]float64, error) {
	blackman := float64(float32(k.Blackman)) // as Kaldi holds it
	shape := map[string]func(angle float64) float64{
		"hanning":     func(a float64) float64 { return 0.5 - 0.5*math.Cos(a) },
		"hamming":     func(a float64) float64 { return 0.54 - 0.46*math.Cos(a) },
		"povey":       func(a float64) float64 { return math.Pow(0.5-0.5*math.Cos(a), 0.85) },
		"sine":        func(a float64) float64 { return math.Sin(a / 2) },
		"rectangular": func(float64) float64 { return 1 },
		"blackman":    func(a float64) float64 { return blackman - 0.5*math.Cos(a) + (0.5-blackman)*math.Cos(2*a) },
	}[k.Window]
	if shape == nil {
		return nil, fmt.Errorf("the window %q is not povey, hamming, hanning, sine, rectangular or blackman", k.Window)
	}
	window := make([]float64, length)
	for i := range window {
		window[i] = shape(2 * math.Pi * float64(i) / float64(length-1))
	}
	return window, nil
}

// cosineTransform returns [bins, cepstra], with the lifter folded in.
func (k Kaldi) cosineTransform() *kiln.Array {
	matrix := make([]float32, k.Bins*k.Cepstra)
	for c := range k.Cepstra {
		scale := math.Sqrt(2 / float64(k.Bins))
		if c == 0 && !k.HTKOrder {
			scale /= math.Sqrt2
		}
		if k.Lifter != 0 {
			scale *= 1 + k.Lifter/2*math.Sin(math.Pi*float64(c)/k.Lifter)
		}
		for bin := range k.Bins {
			matrix[bin*k.Cepstra+c] = float32(scale * math.Cos(math.Pi*(float64(bin)+0.5)*float64(c)/float64(k.Bins)))
		}
	}
	return kiln.NewArray(matrix, k.Bins, k.Cepstra)
}

// Dim returns the number of values in a frame of features.
func (e *Extractor) Dim() int {
	switch k := e.options; {
	case k.Cepstra > 0:
		return k.Cepstra
	case k.Energy:
		return k.Bins + 1
	}
	return e.options.Bins
}

// The filters are made in float32, in Kaldi's order. Exact ones would move an MFCC by up to 1e-3.
func toMel(hz float32) float32    { return float32(1127 * float32(math.Log(float64(1+hz/700)))) }
func fromMel(mel float32) float32 { return float32(700 * (float32(math.Exp(float64(mel/1127))) - 1)) }

// Filters returns the mel filters [frequencies, bins] under a VTLN warp, which is 1 for none. As in Kaldi, one that is
// too narrow to hold a frequency is all zeros.
func (e *Extractor) Filters(warp float64) (*kiln.Array, error) {
	k, nyquist := e.options, e.options.Rate/2
	if k.High <= 0 {
		k.High += nyquist
	}
	if k.VTLNHigh < 0 {
		k.VTLNHigh += nyquist
	}
	lowKnee, highKnee := k.VTLNLow*max(warp, 1), k.VTLNHigh*min(warp, 1)
	switch {
	case k.Low < 0 || k.High <= k.Low || k.High > nyquist:
		return nil, fmt.Errorf("the filters from %v to %v Hz do not lie between 0 and %v Hz", k.Low, k.High, nyquist)
	case warp != 1 && !(warp > 0 && k.Low < k.VTLNLow && lowKnee < highKnee && k.VTLNHigh < k.High):
		return nil, fmt.Errorf("a warp of %v from %v to %v Hz does not fit the filters from %v to %v Hz",
			warp, k.VTLNLow, k.VTLNHigh, k.Low, k.High)
	}
	low, high, step := float32(k.Low), float32(k.High), float32(k.Rate)/float32(e.size)
	spacing := (toMel(high) - toMel(low)) / float32(k.Bins+1)
	edge := func(i int) float32 {
		mel := toMel(low) + float32(float32(i)*spacing)
		if warp == 1 {
			return mel
		}
		return toMel(k.warped(fromMel(mel), float32(warp)))
	}
	filters := make([]float32, e.size/2*k.Bins)
	for bin := range k.Bins {
		left, centre, right := edge(bin), edge(bin+1), edge(bin+2)
		for i := range e.size / 2 {
			if mel := toMel(float32(i) * step); left < mel && mel < right { // edges may round to the same value
				filters[i*k.Bins+bin] = triangle(mel, left, centre, right)
			}
		}
	}
	return kiln.NewArray(filters, e.size/2, k.Bins), nil
}

// warped divides a frequency by the warp between two knees, and beyond them follows lines to the fixed ends of the
// filters. None of the options' frequencies may count down from half the rate.
func (k Kaldi) warped(hz, warp float32) float32 {
	scale := 1 / warp
	line := func(end, knee float32) float32 {
		slope := (float32(scale*knee) - end) / (knee - end)
		return end + float32(slope*(hz-end))
	}
	low, lowKnee := float32(k.Low), float32(float32(k.VTLNLow)*max(warp, 1))
	high, highKnee := float32(k.High), float32(float32(k.VTLNHigh)*min(warp, 1))
	switch {
	case hz < low || hz > high:
		return hz
	case hz < lowKnee:
		return line(low, lowKnee)
	case hz < highKnee:
		return scale * hz
	}
	return line(high, highKnee)
}

// Apply maps samples [N, S], on Kaldi's scale, to the features [N, frames, Dim] of each frame that lies wholly in them.
// The filters are those of [Extractor.Filters], or one such matrix for each of the N.
func (e *Extractor) Apply(samples, filters kiln.Tensor) kiln.Tensor {
	g, k, frames := samples.Graph(), e.options, samples.Window(1, e.Length, e.Shift)
	if k.Dither != 0 {
		frames = frames.Add(g.Normal(frames.Shape()...).Mul(k.Dither))
	}
	if k.RemoveDC {
		frames = frames.Sub(frames.Mean(-1).Unsqueeze(-1))
	}
	measured := frames
	if k.Preemphasis != 0 {
		before := kiln.Concat(-1, frames.Slice(-1, 0, 1), frames.Slice(-1, 0, e.Length-1))
		frames = frames.Sub(before.Mul(k.Preemphasis))
	}
	if !k.RawEnergy {
		measured = frames.Mul(g.Const(kiln.NewArray(e.window)))
	}
	var energies kiln.Tensor
	if k.Energy {
		energies = measured.Square().Sum(-1)
	}
	return e.FromSpectra(power(frames, e.basis), energies, filters)
}

// FromSpectra is the last part of [Extractor.Apply]. It takes power spectra [N, frames, frequencies] and, if the
// features have them, energies [N, frames].
func (e *Extractor) FromSpectra(spectra, energies, filters kiln.Tensor) kiln.Tensor {
	g, k, x := spectra.Graph(), e.options, spectra
	if !k.Power {
		x = x.Sqrt()
	}
	x = product(x, filters)
	if k.Log {
		x = x.Maximum(epsilon).Log()
	}
	var first kiln.Tensor // the column that HTK has last
	if k.Cepstra > 0 {
		x = product(x, g.Const(e.cosine))
		first, x = x.Slice(-1, 0, 1), x.Slice(-1, 1, k.Cepstra)
	}
	if k.Energy {
		first = energies.Maximum(max(epsilon, k.EnergyFloor)).Log().Unsqueeze(-1)
	}
	switch {
	case first.IsZero():
		return x
	case k.HTKOrder:
		return kiln.Concat(-1, x, first)
	}
	return kiln.Concat(-1, first, x)
}
