package audio

import "bytes"

// An mp3Lead describes the bytes between a file's ID3 tags and its first run of frames.
type mp3Lead struct {
	start, size int64
	zeros       int64     // At its start.
	tag         bool      // Whether a tag follows the zeros.
	head        mp3Header // Its first bytes, which need not be a header.
}

// skipLead moves to the first run of frames, or gives up at a byte.
func (d *mp3Decoder) skipLead(limit int64) mp3Lead {
	lead := mp3Lead{start: d.src.pos}
	lead.head, _ = parseMP3Header(d.src.peek(mp3HeaderBytes))
	for d.src.pos < limit && d.src.at("\x00") {
		data := d.src.peek(maxMP3FrameBytes)
		d.src.skip(int64(len(data) - len(bytes.TrimLeft(data, "\x00"))))
	}
	lead.zeros, lead.tag = d.src.pos-lead.start, d.src.atTag()
	d.skipToRun(limit)
	lead.size = d.src.pos - lead.start
	return lead
}

// lostFrames reports whether a lead stands where frames were. It does not if it is padding or a tag before the
// encoder's first frame, or the end of the frame that a stream was cut in. The run that h starts is next.
func (d *mp3Decoder) lostFrames(lead mp3Lead, h mp3Header) bool {
	frame := d.src.peek(d.frameBytes(h))
	if _, summary := parseMP3Summary(h, frame); summary || lead.size == 0 {
		return false
	}
	side, _ := h.split(frame)
	if back, _ := h.mainData(side); back == 0 && (lead.zeros == lead.size || lead.tag) {
		return false
	}

	const holeZeros = 64 // More than a frame's header and side information.
	const paddingBit, highestBitrate = 1 << 9, 14 << 12
	least, most := d.frameSizes()
	switch {
	case lead.zeros >= holeZeros || lead.head.plausible() && lead.head.sameStream(h):
		most = least // This looks like no frame's end.
	case least < most: // The frame that was cut may have been larger than any of these.
		most = min(2*most, (h&^(15<<12) | highestBitrate | paddingBit).frameBytes())
	case byte(lead.head>>24) == byte(h>>16): // A padded frame, but for its first byte, is as long as the others.
		most++
	}
	return lead.size >= int64(most)
}

// frameSizes returns the least and the greatest size, before padding, of the frames that are next.
func (d *mp3Decoder) frameSizes() (least, most int) {
	least = maxMP3FrameBytes
	for data := d.src.peek(sourceBuffer); ; {
		h, ok := d.header(data)
		if !ok {
			return least, most
		}
		size := d.frameBytes(h)
		least, most = min(least, size-h.padding()), max(most, size-h.padding())
		data = data[min(size, len(data)):]
	}
}
