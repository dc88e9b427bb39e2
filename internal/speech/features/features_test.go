package features

import (
	"math"
	"math/cmplx"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/audiotest"
	"github.com/kiln/kiln/internal/testing/enginetest"
)

// The values are compared with Kaldi's in internal/kaldi/tools, and with transformers' in internal/speech.

func TestFeaturesAreTheSameEverywhereAndInAnyPrecision(t *testing.T) {
	k := MFCC()
	k.Dither = 0
	e, err := k.Extractor()
	if err != nil {
		t.Fatal(err)
	}
	filters, _ := e.Filters(1)
	step := func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		return []kiln.Tensor{e.Apply(in[0].Mul(FullScale), g.Const(filters)), Whisper(in[0], 80)}
	}
	in := []*kiln.Array{kiln.NewArray(audiotest.Tones(WhisperRate, "ah"), 2, 2560)}
	want := enginetest.Run(t, enginetest.Open(t, "ref"), step, in)
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		got := enginetest.Run(t, eng, step, in, kiln.WithPrecision(kiln.BF16))
		enginetest.Near(t, "the MFCCs", got[0], want[0], 1e-3)
		enginetest.Near(t, "the log-mel spectrogram", got[1], want[1], 1e-3)
	})
}

// Kaldi's tools take the other path, so this is what holds a step's features to Kaldi's.
func TestAStepAgreesWithTheHostsSpectra(t *testing.T) {
	samples, random := audiotest.Tones(16000, "abc defgh"), rand.New(rand.NewPCG(1, 2))
	for i := range samples {
		samples[i] = samples[i]/4 + float32(0.05*random.NormFloat64()) + 0.1
	}
	for name, change := range map[string]func(*Kaldi){
		"fbank":        func(*Kaldi) {},
		"mfcc":         func(k *Kaldi) { *k = MFCC() },
		"80 bins":      func(k *Kaldi) { k.Bins, k.Energy = 80, true },
		"8 kHz":        func(k *Kaldi) { k.Rate, k.Bins = 8000, 40 },
		"late energy":  func(k *Kaldi) { k.Energy, k.RawEnergy, k.Window = true, false, "hamming" },
		"plain frames": func(k *Kaldi) { k.RemoveDC, k.Preemphasis, k.Window = false, 0, "rectangular" },
	} {
		t.Run(name, func(t *testing.T) {
			k := Fbank()
			change(&k)
			k.Dither = 0
			e, err := k.Extractor()
			if err != nil {
				t.Fatal(err)
			}
			filters, _ := e.Filters(1)
			host, frames := e.HostSpectra(), (len(samples)-e.Length)/e.Shift+1
			spectra, energies := make([]float32, frames*host.Frequencies()), make([]float32, frames)
			host.Compute(spectra, energies, samples)
			out := enginetest.Run(t, enginetest.Open(t, "cpu"), func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
				return []kiln.Tensor{e.Apply(in[0].Mul(FullScale), in[3]).Sub(e.FromSpectra(in[1], in[2], in[3]))}
			}, []*kiln.Array{
				kiln.NewArray(samples, 1, len(samples)), kiln.NewArray(spectra, 1, frames, host.Frequencies()),
				kiln.NewArray(energies, 1, frames), filters,
			})
			zeros := kiln.NewArray(make([]float32, frames*e.Dim()), 1, frames, e.Dim())
			enginetest.Near(t, "the difference", out[0], zeros, 1e-3)
		})
	}
}

func TestFFTOfEverySize(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for size := 2; size <= maxFrame; size *= 2 {
		pairs, got := make([]complex64, size/2), make([]float32, size/2)
		first, second := random.IntN(size/2), random.IntN(size/2)
		pairs[first] = 1
		pairs[second] += 2i
		newFFT(size).power(got, pairs)
		for k := range got {
			turn := func(i int) complex128 { return cmplx.Rect(1, -2*math.Pi*float64(i*k)/float64(size)) }
			want := math.Pow(cmplx.Abs(turn(2*first)+2*turn(2*second+1)), 2)
			if !(math.Abs(float64(got[k])-want) < 1e-3) {
				t.Fatalf("frequency %d of %d has the power %v, want %v", k, size, got[k], want)
			}
		}
	}
}

func TestAToneIsInItsBin(t *testing.T) {
	tone := make([]float32, 1600)
	for i := range tone {
		tone[i] = float32(math.Sin(2 * math.Pi * 1000 * float64(i) / WhisperRate))
	}
	out := enginetest.Run(t, enginetest.Open(t, "cpu"), func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		return []kiln.Tensor{Whisper(in[0], 80).At(2, 5)}
	}, []*kiln.Array{kiln.NewArray(tone, 1, len(tone))})
	bins := enginetest.Floats(t, out[0])
	if got := slices.Index(bins, slices.Max(bins)); got != 26 { // 15 of 45.25 mel, in 81 steps
		t.Errorf("1 kHz is in bin %d, want 26", got)
	}
}
