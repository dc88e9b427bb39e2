package audio

import (
	"math"
	"sync"
)

const (
	subbands     = 32
	subbandLines = granuleLines / subbands // A granule has as many samples in each subband.
	lowpassSteps = 16                      // The samples of a subband that an output depends on.

	// Each stage is made of dot products of this length, four at a time.
	filterRow    = 2 * dotStep
	paddedSteps  = (subbandLines + 3) / 4 * 4
	historySteps = lowpassSteps - 1
)

// mp3Filters holds the weights that turn lines into samples.
type mp3Filters struct {
	aliasCos, aliasSin [len(mp3AliasTangents)]float32
	// blocks has, for each kind, the windowed inverse MDCT of a subband. Each row is a sample, of two granules.
	blocks [4][2 * subbandLines * filterRow]float32
	// Each of 32 outputs in a row is a filter of two sums over the subbands, which it takes at alternate steps.
	sums [2 * subbands * filterRow]float32
	taps [subbands][filterRow]float32
}

var sharedMP3Filters = sync.OnceValue(func() *mp3Filters {
	f := new(mp3Filters)
	for i, tangent := range mp3AliasTangents {
		sin, cos := math.Sincos(math.Atan(tangent))
		f.aliasSin[i], f.aliasCos[i] = float32(sin), float32(cos)
	}
	for block := range f.blocks {
		for t := range 2 * subbandLines {
			for line := range subbandLines {
				f.blocks[block][t*filterRow+line] = float32(blockWeight(block, t, line))
			}
		}
	}
	for out := range subbands {
		for half := range 2 {
			for band := range subbands {
				angle := float64((16+out+subbands*half)*(2*band+1)) * math.Pi / (2 * subbands)
				f.sums[(2*out+half)*filterRow+band] = float32(math.Cos(angle))
			}
		}
		for age := range lowpassSteps {
			i, sign := out+subbands*age, 1-age&2
			f.taps[out][2*(historySteps-age)+age%2] = float32(sign) * float32(mp3Lowpass[min(i, 512-i)]) * 0x1p-16
		}
	}
	return f
})

// blockWeight returns what a line of a subband adds to its sample t. The windows of a short block take turns at lines.
func blockWeight(block, t, line int) float64 {
	const long, short = 2 * subbandLines, 2 * subbandLines / 3
	window := func(t, size int) float64 { return math.Sin(math.Pi * (float64(t) + 0.5) / float64(size)) }
	cosine := func(t, line, size int) float64 {
		return math.Cos(math.Pi * float64((2*t+1+size/2)*(2*line+1)) / float64(2*size))
	}
	if block == shortBlock {
		t -= (1 + line%3) * short / 2
		if t < 0 || t >= short {
			return 0
		}
		return window(t, short) * cosine(t, line/3, short)
	}
	// On the side of its short neighbour, a block is flat and then falls as that one rises.
	weight, edge := window(t, long), min(t, long-1-t)
	if block == startBlock && t >= long/2 || block == stopBlock && t < long/2 {
		switch {
		case edge < short/2:
			weight = 0
		case edge < short:
			weight = window(edge-short/2, short)
		default:
			weight = 1
		}
	}
	return weight * cosine(t, line, long)
}

// An mp3Filterbank turns one channel's spectra into samples.
type mp3Filterbank struct {
	overlap [subbands][subbandLines]float32
	history [subbands][2 * (historySteps + paddedSteps)]float32 // Each output's two sums, at each step.
}

// synthesize sets a granule of samples, which lie a stride apart in out.
func (m *mp3Filterbank) synthesize(out []float32, stride int, s *mp3Spectrum, mixedLines int) {
	f := sharedMP3Filters()
	var lines [granuleLines + filterRow]float32 // A row reaches past its subband, with weights of zero.
	f.arrange(lines[:], s)
	var steps [subbandLines][subbands]float32
	for band := range subbands {
		block := s.block
		if s.mixed && band*subbandLines < mixedLines {
			block = normalBlock
		}
		var samples [2 * subbandLines]float32
		multiply(samples[:], f.blocks[block][:], lines[band*subbandLines:][:filterRow], filterRow)
		for t, earlier := range &m.overlap[band] {
			steps[t][band] = (samples[t] + earlier) * float32(1-2*(band&t&1)) // Odd subbands are mirrored.
		}
		m.overlap[band] = [subbandLines]float32(samples[subbandLines:])
	}

	for t := range steps {
		var sums [2 * subbands]float32
		multiply(sums[:], f.sums[:], steps[t][:], filterRow)
		for i := range m.history {
			m.history[i][2*(historySteps+t)], m.history[i][2*(historySteps+t)+1] = sums[2*i], sums[2*i+1]
		}
	}
	for i := range m.history {
		history := m.history[i][:]
		var samples [paddedSteps]float32
		multiply(samples[:], history, f.taps[i][:], 2)
		for t, x := range samples[:subbandLines] {
			out[(t*subbands+i)*stride] = x
		}
		copy(history[:2*historySteps], history[2*subbandLines:])
	}
}

// multiply sets out to the product of a matrix, whose rows start a stride apart, and a vector.
func multiply(out, matrix, vector []float32, stride int) {
	for i := 0; i < len(out); i += 4 {
		fourDots((*[4]float32)(out[i:]), vector, matrix[i*stride:], stride)
	}
}

// arrange copies a spectrum's lines in order of frequency, and cancels the aliasing between its long subbands.
func (f *mp3Filters) arrange(lines []float32, s *mp3Spectrum) {
	longLines := 0
	for _, band := range s.bands {
		stored := s.lines[band.start:band.end]
		if band.window == wholeBlock {
			longLines += copy(lines[band.start:], stored)
			continue
		}
		first := band.start - band.window*len(stored) + band.window
		for i, x := range stored {
			lines[first+3*i] = x
		}
	}
	for edge := subbandLines; edge < longLines; edge += subbandLines {
		for i, cos := range &f.aliasCos {
			below, above, sin := lines[edge-1-i], lines[edge+i], f.aliasSin[i]
			lines[edge-1-i], lines[edge+i] = below*cos-above*sin, above*cos+below*sin
		}
	}
}
