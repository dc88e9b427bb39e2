package audio

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

func TestResampleKeepsTheBandAndRemovesTheRest(t *testing.T) {
	for _, rates := range [][2]int{
		{8000, 16000}, {48000, 16000}, {44100, 16000}, {11025, 16000}, {16000, 8000}, {17600, 16000}, {192000, 16000},
		{44101, 16000}, {7999, 16000}, {16001, 16000}, {999983, 16000}, {1000, 48001},
	} {
		from, to := rates[0], rates[1]
		t.Run(fmt.Sprint(from, " to ", to), func(t *testing.T) {
			lower := min(from, to)
			samples, edge := 600*from/lower, filterWidth*to/lower
			for _, share := range []float64{0.01, 0.3, 0.7, 0.88, 0.9, 1.001, 1.01, 1.1, 1.7, 2.5} {
				hz, amplitude := share*float64(lower)/2, 1.0
				if hz >= float64(from)/2 {
					continue
				}
				if share > 1 {
					amplitude = 0
				}
				got := must(Resample(sine(samples, from, hz, 1), from, to))
				want := sine((samples*to+from-1)/from, to, hz, amplitude)
				near(t, got[edge:len(got)-edge], want[edge:len(want)-edge], 1e-4)
			}
		})
	}
}

func TestResampleHasSilenceAtBothEnds(t *testing.T) {
	for _, n := range []int{0, 1, 2, 50, 5000} {
		for _, from := range []int{8000, 48000, 44101} {
			x := floats(voice(n, from, 1))
			padded := make([]float32, 3*from)
			copy(padded[from:], x)
			want := must(Resample(padded, from, 16000))[16000:][:(n*16000+from-1)/from]
			near(t, must(Resample(x, from, 16000)), want, 0)
		}
	}
}

func TestResampleLimits(t *testing.T) {
	for _, c := range [][3]int{{1, 0, 16000}, {1, 16000, -1}, {1, 16000, maxRate + 1}, {2 << 20, minRate, maxRate}} {
		if _, err := Resample(make([]float32, c[0]), c[1], c[2]); err == nil {
			t.Errorf("%d samples from %d to %d Hz: no error", c[0], c[1], c[2])
		}
	}
	for from := 8001; from < 8001+2*maxFilters; from++ {
		must(Resample([]float32{1}, from, 8000))
	}
	if len(filters.byRatio) > maxFilters {
		t.Errorf("%d filters are kept", len(filters.byRatio))
	}
}

func TestFourDotsAgreesWithGo(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 6))
	values := make([]float32, 2000)
	for i := range values {
		values[i] = float32(rng.IntN(200) - 100) // Their sums are exact in any order.
	}
	for range 200 {
		n, stride := dotStep*(1+rng.IntN(20)), rng.IntN(300)
		a, b := values[rng.IntN(99):][:n], values[rng.IntN(99):][:3*stride+n]
		var got, want [4]float32
		fourDots(&got, a, b, stride)
		fourDotsGo(&want, a, b, stride)
		near(t, got[:], want[:], 0)
	}
}
