package features

import (
	"math"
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
