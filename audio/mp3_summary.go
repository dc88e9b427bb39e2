package audio

import "slices"

// An mp3Summary is what an encoder says of a stream, in a first frame that has no sound.
type mp3Summary struct {
	frames, bytes  int64 // Zero if not given.
	delay, padding int64 // The samples that the encoder added at the start and at the end.
	gapless        bool  // Whether delay and padding are given.
}

// parseMP3Summary parses a Xing, Info or VBRI frame.
func parseMP3Summary(h mp3Header, frame []byte) (s mp3Summary, ok bool) {
	const vbriAt, hasFrames, hasBytes, hasIndex, hasQuality = 36, 1, 2, 4, 8
	text := func(at int) string { return string(frame[min(at, len(frame)):min(at+4, len(frame))]) }
	start := mp3HeaderBytes + h.sideInfoBytes() // Even after a checksum.
	if len(frame) < start || slices.Max(frame[mp3HeaderBytes+2:start]) > 0 {
		return s, false
	}
	if text(vbriAt) == "VBRI" {
		return s, true
	}
	if text(start) != "Xing" && text(start) != "Info" {
		return s, false
	}
	b := bitReader{data: frame, pos: 8 * uint(start+4)}
	flags := b.unsigned(32)
	if flags&hasFrames != 0 {
		s.frames = int64(b.unsigned(32))
	}
	if flags&hasBytes != 0 {
		s.bytes = int64(b.unsigned(32))
	}
	if flags&hasIndex != 0 {
		b.pos += 8 * 100
	}
	if flags&hasQuality != 0 {
		b.pos += 32
	}
	if slices.Contains([]string{"LAME", "Lavf", "Lavc"}, text(int(b.pos/8))) {
		b.pos += 8 * 21
		s.delay, s.padding, s.gapless = int64(b.unsigned(12)), int64(b.unsigned(12)), true
	}
	return s, true
}

// kept returns the ranges of decoded samples that are the recording: from start up to end, and from resume on, should
// there be more frames than the summary says.
func (s mp3Summary) kept(h mp3Header) (start, end, resume int64) {
	const decoderDelay = 529
	if !s.gapless {
		return 0, 0, 0
	}
	start, resume = s.delay+decoderDelay, s.frames*int64(h.samples())
	return start, max(start, min(resume-s.padding+decoderDelay, resume)), resume
}
