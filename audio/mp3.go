package audio

import (
	"errors"
	"io"
	"math"
)

const (
	// maxMP3Junk is how far past the tags the first frame is looked for.
	maxMP3Junk = 1 << 20
	// mp3Run is how many frames in a row show that a header is not an accident of other data.
	mp3Run = 4
	// id3v1Bytes is the size of the tag that starts with "TAG".
	id3v1Bytes = 128
)

// An mp3Decoder finds a stream's frames, among its tags, and trims what the encoder added to the recording.
type mp3Decoder struct {
	src   *source
	first mp3Header
	free  int // The size of a frame with a free bitrate, before its padding, or 0 if the stream starts with none.
	synth mp3Synthesizer

	summary mp3Summary // Files that were joined have one each.
	frames  int64      // Those since the summary.
	pos     int64
	marks   *markTable // Nil without an Index.
}

func openMP3(src *source) (decoder, Info, error) {
	d := &mp3Decoder{src: src}
	leading, _ := parseMP3Header(src.peek(mp3HeaderBytes))
	if leading.freeBitrate() {
		d.first, d.free = leading, freeFrameBytes(src.peek(mp3Run*maxMP3FrameBytes))
	}
	var lead mp3Lead
	if !d.atRun(true) {
		lead = d.skipLead(src.pos + maxMP3Junk)
		switch {
		case d.atRun(false):
		case leading.freeBitrate():
			return nil, Info{}, unsupported("MP3 with a free bitrate, but for frames of one size up to %d bytes,",
				maxMP3FrameBytes)
		default:
			return nil, Info{}, errUnknownFormat
		}
	}
	h, _ := d.header(src.peek(mp3HeaderBytes))
	if h.layer() != layer3 {
		return nil, Info{}, unsupported("MP2")
	}
	if d.lostFrames(lead, h) {
		return nil, Info{}, soundLost(lead.start, "%d bytes at 0s are damaged", lead.size)
	}
	d.first, d.synth.bands = h, newMP3Bands(h.rate())
	info := Info{Format: "MP3", Rate: h.rate(), Channels: h.channels(), Samples: unknownLength}

	// Editors cut and join files without changing the summary, so it is believed only if it has the file's size.
	s, _ := parseMP3Summary(h, src.peek(d.frameBytes(h)))
	extra := src.size - src.pos - s.bytes
	if src.seekable() && s.gapless && s.frames > 0 && (extra == 0 || extra == id3v1Bytes) {
		start, end, _ := s.kept(h)
		info.Samples = end - start
	}
	return d, info, nil
}

// header is [parseMP3Header], but also takes a free bitrate if the size of its frames is known.
func (d *mp3Decoder) header(data []byte) (h mp3Header, ok bool) {
	h, ok = parseMP3Header(data)
	return h, ok || d.free > 0 && h.freeBitrate() && h.sameStream(d.first)
}

func (d *mp3Decoder) frameBytes(h mp3Header) int {
	if h.freeBitrate() {
		return d.free + h.padding()
	}
	return h.frameBytes()
}

// atRun reports whether a summary or a run of frames is next. If short is set, a tag or the file's end may cut the run.
func (d *mp3Decoder) atRun(short bool) bool {
	first, ok := d.header(d.src.peek(mp3HeaderBytes))
	if !ok {
		return false
	}
	data := d.src.peek(mp3Run * maxMP3FrameBytes)
	if _, ok := parseMP3Summary(first, data); ok {
		return true
	}
	for i := range mp3Run {
		h, ok := d.header(data)
		if !ok || !h.sameStream(first) {
			return short && (len(data) == 0 || startsWithTag(data))
		}
		if len(data) < d.frameBytes(h) {
			return short && i > 0
		}
		data = data[d.frameBytes(h):]
	}
	return true
}

// skipToRun moves to the next run of frames, or gives up at a byte.
func (d *mp3Decoder) skipToRun(limit int64) {
	for d.src.pos < limit && !d.src.ended() && !d.atRun(false) {
		d.src.skipToSync()
	}
}

// peekFrame moves past tags and summaries, and returns the next frame that has sound.
func (d *mp3Decoder) peekFrame() (mp3Header, []byte, error) {
	for {
		if err := d.src.skipID3(); err != nil {
			return 0, nil, err
		}
		h, ok := d.header(d.src.peek(mp3HeaderBytes))
		if !ok || !h.sameStream(d.first) {
			if err := d.skipJunk(); err != nil {
				return 0, nil, err
			}
			continue
		}
		frame := d.src.peek(d.frameBytes(h))
		if len(frame) < d.frameBytes(h) {
			return 0, nil, d.endOfPart(io.EOF)
		}
		summary, ok := parseMP3Summary(h, frame)
		if !ok {
			return h, frame, nil
		}
		if err := d.endOfPart(nil); err != nil {
			return 0, nil, err
		}
		d.summary, d.frames = summary, 0
		d.src.skip(int64(len(frame)))
	}
}

// skipJunk moves past bytes that are no frame. They may end the file, or be the tags between files that were joined.
// Anywhere else, they stand where sound has been lost.
func (d *mp3Decoder) skipJunk() error {
	start, now, tag := d.src.pos, duration(d.pos, d.first.rate()), d.src.atTag()
	fileEnded := d.src.at("TAG") && !d.src.at("TAG+") // The other tags' sizes are not read.
	if fileEnded {
		d.src.skip(id3v1Bytes)
		_ = d.src.skipID3() // It fails only at the end.
	}
	lead := d.skipLead(math.MaxInt64)
	if d.src.ended() {
		return d.endOfPart(io.EOF)
	}
	h, _ := d.header(d.src.peek(mp3HeaderBytes))
	if !h.sameStream(d.first) {
		return unsupported("an MP3 whose rate or layer changes, as this one's does at %v,", now)
	}
	_, summary := parseMP3Summary(h, d.src.peek(d.frameBytes(h)))
	if !summary && !tag || fileEnded && d.lostFrames(lead, h) {
		return soundLost(start, "%d bytes at %v are damaged", d.src.pos-start, now)
	}
	return nil
}

// endOfPart returns an error if frames that the summary counts are missing, and otherwise next.
func (d *mp3Decoder) endOfPart(next error) error {
	want := d.summary.frames
	if !d.summary.gapless {
		want-- // Some other encoders count the summary.
	}
	if size := int64(d.first.samples()); d.frames < want {
		return cutShort(d.src.pos, d.frames*size, want*size, d.first.rate())
	}
	return next
}

// advance moves past the frame that peekFrame gave, and returns which of its samples belong to the recording.
func (d *mp3Decoder) advance(h mp3Header) (from, to int64) {
	size := int64(h.samples())
	first := d.frames * size
	start, end, resume := d.summary.kept(h)
	from, to = min(max(start-first, 0), size), size
	if first < resume {
		to = min(max(end-first, 0), size)
	}
	d.src.skip(int64(d.frameBytes(h)))
	d.frames++
	d.pos += to - from
	return from, to
}

// seek counts frames without decoding them, since nothing in the format gives a frame's time exactly.
func (d *mp3Decoder) seek(target int64) (int64, error) {
	last := target - mp3Overlap - int64(d.first.samples()) // Where the last frame that is not decoded may start.
	if d.marks != nil {
		d.resume(last)
	}
	for marked := d.src.pos; d.pos <= last; {
		if d.marks != nil && d.src.pos >= marked+d.marks.spacing {
			d.marks.add(d.mark())
			marked = d.src.pos
		}
		h, frame, err := d.peekFrame()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return 0, err
		}
		d.synth.take(h, frame)
		d.advance(h)
	}
	return d.pos, nil
}

func (d *mp3Decoder) read() ([]float32, error) {
	h, frame, err := d.peekFrame()
	if err != nil {
		return nil, err
	}
	channels := d.first.channels()
	samples, err := d.synth.decode(h, frame, channels)
	if err != nil {
		return nil, soundLost(d.src.pos, "the frame at %v cannot be decoded: %v", duration(d.pos, h.rate()), err)
	}
	from, to := d.advance(h)
	return samples[channels*int(from) : channels*int(to)], nil
}
