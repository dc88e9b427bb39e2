package audio

import "encoding/binary"

// An mp3Header is the four bytes that start a frame of MPEG audio.
type mp3Header uint32

const (
	mp3HeaderBytes   = 4
	maxMP3FrameBytes = 2881 // Of layer II, or with a free bitrate. Otherwise layer III's have half as many.

	mpeg25, mpeg2, mpeg1 = 0, 2, 3 // Each version has half the rates of the next.
	layer2, layer3       = 2, 1
)

func (h mp3Header) version() int      { return int(h >> 19 & 3) }
func (h mp3Header) layer() int        { return int(h >> 17 & 3) }
func (h mp3Header) hasChecksum() bool { return h>>16&1 == 0 }
func (h mp3Header) bitrateCode() int  { return int(h >> 12 & 15) }
func (h mp3Header) rateCode() int     { return int(h >> 10 & 3) }
func (h mp3Header) padding() int      { return int(h >> 9 & 1) }

const jointStereo, midSideBit, intensityBit = 1, 1 << 5, 1 << 4

func (h mp3Header) midSideStereo() bool   { return h>>6&3 == jointStereo && h&midSideBit != 0 }
func (h mp3Header) intensityStereo() bool { return h>>6&3 == jointStereo && h&intensityBit != 0 }

// parseMP3Header returns the header that data starts with, if it is of layer II or III and gives its frame's size.
func parseMP3Header(data []byte) (h mp3Header, ok bool) {
	if len(data) < mp3HeaderBytes {
		return 0, false
	}
	h = mp3Header(binary.BigEndian.Uint32(data))
	return h, h.plausible() && (h.layer() == layer2 || h.layer() == layer3) && h.bitrateCode() != 0
}

func (h mp3Header) plausible() bool {
	return h>>21 == 0x7ff && h.version() != 1 && h.bitrateCode() != 15 && h.rateCode() != 3
}

// freeBitrate reports whether h is of layer III, and leaves its frame's size to be found.
func (h mp3Header) freeBitrate() bool {
	return h.plausible() && h.layer() == layer3 && h.bitrateCode() == 0
}

// freeFrameBytes returns the size, before padding, at which the header that starts data recurs, or else 0.
func freeFrameBytes(data []byte) int {
	first, _ := parseMP3Header(data)
	recurs := func(size int) bool {
		h, rest := first, data
		for i := range mp3Run - 1 {
			rest = rest[min(size+h.padding(), len(rest)):]
			if len(rest) == 0 || startsWithTag(rest) {
				return i > 0
			}
			if h, _ = parseMP3Header(rest); !h.freeBitrate() || !h.sameStream(first) {
				return false
			}
		}
		return true
	}
	for size := first.leastFrameBytes() + 1; size < maxMP3FrameBytes; size++ { // With a byte of main data.
		if recurs(size) {
			return size
		}
	}
	return 0
}

func (h mp3Header) sameStream(other mp3Header) bool {
	return h.layer() == other.layer() && h.rate() == other.rate()
}

func (h mp3Header) rate() int {
	return [4]int{44100, 48000, 32000}[h.rateCode()] >> [4]int{mpeg25: 2, mpeg2: 1}[h.version()]
}

func (h mp3Header) channels() int {
	if h>>6&3 == 3 {
		return 1
	}
	return 2
}

// samples returns how many a frame has in each channel.
func (h mp3Header) samples() int {
	if h.version() == mpeg1 || h.layer() == layer2 {
		return 1152
	}
	return 576
}

// Kilobits a second, by their code.
var (
	layer2Bitrates  = [16]int{0, 32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384}
	layer3Bitrates  = [16]int{0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320}
	lowRateBitrates = [16]int{0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160}
)

func (h mp3Header) frameBytes() int {
	bitrates := &layer3Bitrates
	if h.version() != mpeg1 {
		bitrates = &lowRateBitrates
	} else if h.layer() == layer2 {
		bitrates = &layer2Bitrates
	}
	return h.samples()/8*1000*bitrates[h.bitrateCode()]/h.rate() + h.padding()
}
