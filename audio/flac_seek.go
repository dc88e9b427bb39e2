package audio

// seek searches the file by the numbers in its frames' headers. Many files have no table of seek points, and in others
// they are ten seconds apart.
func (d *flacDecoder) seek(target int64) (int64, error) {
	if !d.src.seekable() {
		return 0, nil
	}
	// A frame starts at low, with sample d.pos. The one that has target starts from there up to high.
	low, high, highSample := d.src.pos, d.src.size, d.length
	frame := int64(d.first.samples)
	for step := 1; high-low > 1 && target-d.pos >= 2*frame; step++ {
		share := 0.5
		if highSample > target && step%3 != 0 { // Guesses are usually close, and halving bounds the steps when not.
			share = float64(target-frame-d.pos) / float64(highSample-d.pos)
		}
		guess := min(max(low+int64(share*float64(high-low)), low+1), high-1)
		pos, sample, ok := d.findFrame(guess, high)
		switch {
		case !ok:
			high = guess
		case sample > target:
			high, highSample = guess, sample
		default:
			low, d.pos = pos, sample
		}
	}
	d.src.moveTo(low)
	return d.pos, nil
}

// findFrame returns the byte and the sample at which the first sound frame from one byte up to another starts. If it
// gives up, the search ends earlier in the file, and reading from there meets the damage.
func (d *flacDecoder) findFrame(from, to int64) (pos, sample int64, ok bool) {
	const maxFalseHeaders = 4
	d.src.moveTo(from)
	for falseHeaders := 0; d.src.pos < to && !d.src.ended() && falseHeaders < maxFalseHeaders; d.src.skipToSync() {
		h, ok := d.peekHeader()
		pos, sample = d.src.pos, d.firstSample(h)
		if !ok || sample <= d.pos || d.length != unknownLength && sample >= d.length {
			continue
		}
		if err := d.decodeFrame(h); err == nil {
			return pos, sample, true
		}
		falseHeaders++
	}
	return 0, 0, false
}
