package audio

import (
	"math"
	"sync"
)

// The low-pass filter is a sinc under a Kaiser window. Its gain falls from 1 at 90% of half the lower rate to about
// -100 dB at 100%.
const (
	filterWidth  = 128 // In samples of the lower rate.
	filterCutoff = 0.95
	kaiserBeta   = 9.9

	// A ratio whose terms are at most maxExact has weights for each of its phases.
	maxExact = 1024
	// Any other has this many phases to a sample of the lower rate, and interpolates between four of them.
	coarsePhases = 32
)

// A filter makes up outputs from each down inputs. An output's phase, from 0 up to up, is how far it lies between two
// inputs. A filter is not changed once it is made.
type filter struct {
	up, down int64
	taps     int // The inputs that an output is made from: a multiple of dotStep.
	exact    bool
	phases   int
	weights  []float32 // A row of taps for each phase. Unless exact, there is one more before them and two after.
}

func newFilter(up, down int64) *filter {
	scale := min(1, float64(up)/float64(down))
	f := &filter{up: up, down: down, exact: max(up, down) <= maxExact, phases: int(up)}
	firstRow, rows := 0, f.phases
	halfWidth := filterWidth / 2 / scale
	reach := halfWidth
	if !f.exact {
		f.phases = int(math.Ceil(coarsePhases * scale))
		firstRow, rows, reach = -1, f.phases+3, halfWidth+2
	}
	f.taps = int(math.Ceil(2*reach/dotStep)) * dotStep
	f.weights = make([]float32, rows*f.taps)
	gain := filterCutoff * scale / besselI0(kaiserBeta)
	for i := range f.weights {
		distance := float64(i%f.taps-f.taps/2+1) - float64(firstRow+i/f.taps)/float64(f.phases)
		if edge := distance / halfWidth; math.Abs(edge) < 1 {
			window := besselI0(kaiserBeta * math.Sqrt(1-edge*edge))
			f.weights[i] = float32(gain * sinc(filterCutoff*scale*distance) * window)
		}
	}
	return f
}

// locate returns the number of the first input that an output is made from, and the output's phase.
func (f *filter) locate(output int64) (first, phase int64) {
	rest := output % f.up * f.down
	return output/f.up*f.down + rest/f.up - int64(f.taps/2-1), rest % f.up
}

// apply computes consecutive outputs, given the inputs and the phase of the first.
func (f *filter) apply(out, in []float32, phase int64) {
	if !f.exact {
		f.interpolate(out, in, phase)
		return
	}
	up, down := int(f.up), int(f.down)
	var sums [4]float32
	for i := range min(up, len(out)) { // Outputs that are up apart share their weights.
		place := int(phase) + i*down
		weights, first := f.weights[place%up*f.taps:][:f.taps], place/up
		for ; i+3*up < len(out); i, first = i+4*up, first+4*down {
			fourDots(&sums, weights, in[first:], down)
			out[i], out[i+up], out[i+2*up], out[i+3*up] = sums[0], sums[1], sums[2], sums[3]
		}
		for ; i < len(out); i, first = i+up, first+down {
			fourDots(&sums, weights, in[first:], 0)
			out[i] = sums[0]
		}
	}
}

// interpolate takes each output from the cubic through the results of the four nearest phases.
func (f *filter) interpolate(out, in []float32, phase int64) {
	var y [4]float32
	for i := range out {
		place := phase + int64(i)*f.down
		fine := place % f.up * int64(f.phases)
		fourDots(&y, in[place/f.up:][:f.taps], f.weights[int(fine/f.up)*f.taps:], f.taps)
		t := float32(fine%f.up) / float32(f.up)
		out[i] = t*(t-1)*((t+1)*y[3]-(t-2)*y[0])/6 + (t+1)*(t-2)*((t-1)*y[1]-t*y[2])/2
	}
}

// filters keeps recent filters, since making one can take longer than resampling an utterance.
var filters = struct {
	sync.Mutex
	byRatio map[[2]int64]*filter
}{byRatio: map[[2]int64]*filter{}}

const maxFilters = 32

func cachedFilter(from, to int) *filter {
	divisor := gcd(from, to)
	ratio := [2]int64{int64(to / divisor), int64(from / divisor)}
	filters.Lock()
	defer filters.Unlock()
	if filters.byRatio[ratio] == nil {
		if len(filters.byRatio) == maxFilters {
			clear(filters.byRatio)
		}
		filters.byRatio[ratio] = newFilter(ratio[0], ratio[1])
	}
	return filters.byRatio[ratio]
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

func sinc(x float64) float64 {
	if x == 0 {
		return 1
	}
	return math.Sin(math.Pi*x) / (math.Pi * x)
}

// besselI0 is the modified Bessel function of the first kind and order 0.
func besselI0(x float64) float64 {
	sum := 1.0
	for k, term := 1.0, 1.0; term > 1e-12*sum; k++ {
		term *= x * x / (4 * k * k)
		sum += term
	}
	return sum
}
