package audio

import "slices"

// mp3Overlap is how many samples after its own a frame has an effect on.
const mp3Overlap = 2 * granuleLines

// An mp3Synthesizer turns frames of layer III, all of one rate, into samples.
type mp3Synthesizer struct {
	bands       mp3Bands
	mainData    []byte // The last frame's, after what it could use of those before.
	reservoir   int    // The bytes at the end of mainData that are left for later frames.
	spectra     [2]mp3Spectrum
	filterbanks [2]mp3Filterbank
	wasMono     bool
	out         [2 * 2 * granuleLines]float32
}

// take adds a frame's main data, and returns that which starts with its own. It fails if some is in frames that
// were cut away.
func (s *mp3Synthesizer) take(h mp3Header, frame []byte) (data []byte, ok bool) {
	side, main := h.split(frame)
	back, size := h.mainData(side)
	s.mainData = append(slices.Delete(s.mainData, 0, len(s.mainData)-s.reservoir), main...)
	ok = back <= s.reservoir
	spare := len(s.mainData)
	if ok {
		data = s.mainData[s.reservoir-back:]
		spare = max(len(data)-size, 0)
	}
	s.reservoir = min(spare, h.maxReservoir())
	return data, ok
}

// decode returns a frame's samples in so many channels, whatever the number of its own. They are valid until the next
// call. A frame whose main data is gone adds silence.
func (s *mp3Synthesizer) decode(h mp3Header, frame []byte, channels int) ([]float32, error) {
	side, _ := h.split(frame)
	data, whole := s.take(h, frame)
	main, own := bitReader{data: data}, h.channels()
	if s.wasMono && own == 2 {
		s.filterbanks[1] = s.filterbanks[0]
	}
	s.wasMono = own == 1
	out := s.out[:own*h.samples()]
	for first := 0; first < h.granules(); first += own {
		for channel := range own {
			var g mp3Granule
			if whole {
				var err error
				if g, err = h.granule(side, first+channel); err != nil {
					return nil, err
				}
			}
			s.spectra[channel].mp3Granule = g
			s.spectra[channel].read(&main, h, channel, &s.bands)
		}
		if h.midSideStereo() || h.intensityStereo() {
			separate(h, &s.spectra[0], &s.spectra[1])
		}
		for channel := range own {
			samples := out[first*granuleLines+channel:]
			s.filterbanks[channel].synthesize(samples, own, &s.spectra[channel], s.bands.mixedLines)
		}
	}
	switch {
	case own > channels:
		return mix(out, own, allChannels), nil
	case own < channels:
		for i, x := range slices.Backward(out) {
			s.out[2*i], s.out[2*i+1] = x, x
		}
	}
	return s.out[:channels*h.samples()], nil
}
