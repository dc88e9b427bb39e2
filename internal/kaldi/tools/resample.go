package tools

import "math"

// resample changes a rate with Kaldi's short filter. Package audio's is sharper, and so gives other features near the
// top of the band.
func resample(in []float32, from, to int) []float32 {
	const zeros = 6 // of the sinc, on each side
	cutoff := 0.99 * 0.5 * float64(min(from, to)) / float64(from)
	reach := zeros / (2 * cutoff)
	taps := int(reach) + 1
	filters := map[int64][]float32{} // by where an output lies between two inputs, in units of 1/to
	out := make([]float32, (int64(len(in))*int64(to)+int64(from)-1)/int64(from))
	for i := range out {
		before, phase := int(int64(i)*int64(from)/int64(to)), int64(i)*int64(from)%int64(to)
		filter := filters[phase]
		if filter == nil {
			filter = make([]float32, 2*taps+1)
			for j := range filter {
				switch t := float64(j-taps) - float64(phase)/float64(to); {
				case t == 0:
					filter[j] = float32(2 * cutoff)
				case math.Abs(t) < reach:
					window := (1 + math.Cos(math.Pi*t/reach)) / 2
					filter[j] = float32(window * math.Sin(2*math.Pi*cutoff*t) / (math.Pi * t))
				}
			}
			filters[phase] = filter
		}
		for j := max(before-taps, 0); j < min(before+taps+1, len(in)); j++ {
			out[i] += in[j] * filter[j-before+taps]
		}
	}
	return out
}
