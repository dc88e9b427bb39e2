package audio

import (
	"encoding/binary"
	"slices"
)

// sideInfoBytes returns the size of what follows the header and its checksum, and says how the main data is coded.
func (h mp3Header) sideInfoBytes() int {
	if h.version() == mpeg1 {
		return 2 + 15*h.channels()
	}
	return 1 + 8*h.channels()
}

// split returns a frame's side information, and the main data after it.
func (h mp3Header) split(frame []byte) (side, main []byte) {
	start := mp3HeaderBytes
	if h.hasChecksum() {
		start += 2
	}
	return frame[start:][:h.sideInfoBytes()], frame[start+h.sideInfoBytes():]
}

// maxReservoir returns how many bytes of a frame's main data can lie in the frames before it.
func (h mp3Header) maxReservoir() int {
	if h.version() == mpeg1 {
		return 511
	}
	return 255
}

// granules returns the number of descriptions that end the side information, one for each channel of each 576 samples.
func (h mp3Header) granules() int { return h.channels() * h.samples() / 576 }

// granule returns a reader at the start of one of them. It has 12 bits of size, 9 more, 8 of gain, the lengths of the
// scale factors, a bit that is set unless the block is a plain one, and then 2 bits for its kind.
func (h mp3Header) granule(side []byte, i int) bitReader {
	size := 63
	if h.version() == mpeg1 {
		size = 59
	}
	return bitReader{data: side, pos: uint(8*len(side) - (h.granules()-i)*size)}
}

// mainData returns how many bytes before the frame's own its main data starts, and how many it has.
func (h mp3Header) mainData(side []byte) (back, size int) {
	back = int(side[0])
	if h.version() == mpeg1 {
		back = int(binary.BigEndian.Uint16(side) >> 7)
	}
	for i := range h.granules() {
		b := h.granule(side, i)
		size += int(b.unsigned(12))
	}
	return back, (size + 7) / 8
}

func (h mp3Header) hasShortBlocks(side []byte) bool {
	const short = 0b110
	before := uint(12 + 9 + 8 + 9)
	if h.version() == mpeg1 {
		before = 12 + 9 + 8 + 4
	}
	for i := range h.granules() {
		b := h.granule(side, i)
		b.pos += before
		if b.unsigned(3) == short {
			return true
		}
	}
	return false
}

// attenuated returns side information whose samples are smaller by the root of 2, which is two steps of gain.
func (h mp3Header) attenuated(side []byte) []byte {
	side = slices.Clone(side)
	for i := range h.granules() {
		gainAt := h.granule(side, i).pos + 12 + 9
		word, shift := binary.BigEndian.Uint16(side[gainAt/8:]), 8-gainAt%8
		binary.BigEndian.PutUint16(side[gainAt/8:], word-min(word>>shift&0xff, 2)<<shift)
	}
	return side
}
