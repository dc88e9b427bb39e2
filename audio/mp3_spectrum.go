package audio

import (
	"math"
	"slices"
)

// An mp3Band is a run of lines that share a scale factor.
type mp3Band struct {
	start, end int
	window     int // Of a short block's three, or else wholeBlock.
}

const wholeBlock = 3

// mp3Bands holds the bands of each layout, in the order that they are stored.
type mp3Bands struct {
	layouts    [3][]mp3Band
	mixedLines int // Those that are long in mixed bands.
}

func newMP3Bands(rate int) (b mp3Bands) {
	add := func(layout, width, window int) {
		start := 0
		if n := len(b.layouts[layout]); n > 0 {
			start = b.layouts[layout][n-1].end
		}
		b.layouts[layout] = append(b.layouts[layout], mp3Band{start, start + width, window})
	}
	long, short := mp3BandWidths(rate)
	for _, width := range long {
		add(longBands, width, wholeBlock)
	}
	for _, width := range short {
		for window := range 3 {
			add(shortBands, width, window)
		}
	}
	upper := b.layouts[shortBands][3*3:]
	b.mixedLines = upper[0].start
	lower := slices.IndexFunc(b.layouts[longBands], func(band mp3Band) bool { return band.start == b.mixedLines })
	b.layouts[mixedBands] = slices.Concat(b.layouts[longBands][:lower], upper)
	return b
}

// regionEnds returns the line after each region of a granule's pairs.
func (b *mp3Bands) regionEnds(g *mp3Granule) [3]int {
	long, end := b.layouts[longBands], 2*g.pairs
	after := func(bands int) int {
		if bands >= len(long) {
			return end
		}
		return min(long[bands].start, end)
	}
	switch g.block {
	case normalBlock:
		return [3]int{after(g.regionBands[0]), after(g.regionBands[0] + g.regionBands[1]), end}
	case shortBlock:
		return [3]int{min(b.mixedLines, end), end, end}
	}
	return [3]int{after(8), end, end}
}

// An mp3Spectrum is one channel of a granule.
type mp3Spectrum struct {
	mp3Granule
	bands      []mp3Band
	factors    [39]int
	factorBits [39]uint
	lines      [granuleLines]float32
}

// read takes a granule's main data, and leaves the reader after it.
func (s *mp3Spectrum) read(b *bitReader, h mp3Header, channel int, bands *mp3Bands) {
	end, codebook := b.pos+s.bits, sharedMP3Codebook()
	s.bands = bands.layouts[s.layout()]
	s.readFactors(b, h, channel)
	clear(s.lines[:])
	start := 0
	for i, next := range bands.regionEnds(&s.mp3Granule) {
		codebook.readPairs(s.lines[start:next], b, end, s.tables[i])
		start = next
	}
	codebook.readQuads(s.lines[start:], b, end, s.quadTable)
	b.pos = end
	s.scale()
}

func (s *mp3Spectrum) readFactors(b *bitReader, h mp3Header, channel int) {
	counts, bits := h.factorSizes(&s.mp3Granule, channel)
	band := 0
	for group, count := range counts {
		for range count {
			if s.reused&(8>>group) == 0 {
				s.factors[band], s.factorBits[band] = int(b.unsigned(bits[group])), bits[group]
			}
			band++
		}
	}
	clear(s.factors[band:]) // The highest frequencies have none.
}

// quarterOctaves returns 2^(steps/4).
func quarterOctaves(steps int) float32 {
	fractions := [4]float32{1, 1.189207115, math.Sqrt2, 1.681792831}
	return fractions[steps&3] * float32(math.Ldexp(1, steps>>2))
}

func (s *mp3Spectrum) scale() {
	const unitGain, windowGainStep = 210, 8
	for i, band := range s.bands {
		steps := s.gain - unitGain - s.factorStep*s.factors[i]
		if band.window != wholeBlock {
			steps -= windowGainStep * s.windowGains[band.window]
		} else if s.preemphasis {
			steps -= s.factorStep * mp3Preemphasis[i]
		}
		gain, lines := quarterOctaves(steps), s.lines[band.start:band.end]
		for j := range lines {
			lines[j] *= gain
		}
	}
}

// separate turns the channels of joint stereo into left and right.
func separate(h mp3Header, first, second *mp3Spectrum) {
	// Above the second channel's last sound in a window, the first holds both.
	var sounded [wholeBlock + 1]bool
	for i, band := range slices.Backward(second.bands) {
		a, b := first.lines[band.start:band.end], second.lines[band.start:band.end]
		if h.intensityStereo() {
			if slices.ContainsFunc(b, func(x float32) bool { return x != 0 }) {
				sounded[band.window], sounded[wholeBlock] = true, true
			}
			if left, right, ok := second.intensities(h, i); ok && !sounded[band.window] {
				for j, x := range a {
					a[j], b[j] = left*x, right*x
				}
				continue
			}
		}
		if h.midSideStereo() {
			for j, mid := range a {
				a[j], b[j] = (mid+b[j])*(math.Sqrt2/2), (mid-b[j])*(math.Sqrt2/2)
			}
		}
	}
}

// intensities returns each channel's share of a band, unless its position says that it has none.
func (s *mp3Spectrum) intensities(h mp3Header, band int) (left, right float32, ok bool) {
	windows := 1
	if s.block == shortBlock {
		windows = 3
	}
	if band >= len(s.bands)-windows { // It has no factor of its own.
		band -= windows
	}
	position := s.factors[band]
	if h.version() == mpeg1 {
		sin, cos := math.Sincos(float64(position) * math.Pi / 12)
		return float32(sin / (sin + cos)), float32(cos / (sin + cos)), position < 7
	}
	ok = position == 0 || position != 1<<s.factorBits[band]-1
	weaker := quarterOctaves(-((position + 1) / 2) << (s.factorCode & 1))
	if position%2 == 1 {
		return weaker, 1, ok
	}
	return 1, weaker, ok
}
