package audio

import (
	"encoding/binary"
	"errors"
)

// granuleLines is the number of frequencies in a granule, and of the samples that it adds.
const granuleLines = 576

// sideInfoBytes returns the size of what follows the header and its checksum, and says how the main data is coded.
func (h mp3Header) sideInfoBytes() int {
	if h.version() == mpeg1 {
		return 2 + 15*h.channels()
	}
	return 1 + 8*h.channels()
}

// leastFrameBytes returns what split needs of any frame of the stream, which may be stereo and have a checksum.
func (h mp3Header) leastFrameBytes() int { return mp3HeaderBytes + 2 + (h &^ (3 << 6)).sideInfoBytes() }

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

// granules returns the number of descriptions that end the side information, one for each channel of each granule.
func (h mp3Header) granules() int { return h.channels() * h.samples() / granuleLines }

// granuleAt returns a reader at the start of one of them.
func (h mp3Header) granuleAt(side []byte, i int) bitReader {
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
		b := h.granuleAt(side, i)
		size += int(b.unsigned(12))
	}
	return back, (size + 7) / 8
}

// The kinds of block. A short one has three windows, and comes between a start and a stop.
const normalBlock, startBlock, shortBlock, stopBlock = 0, 1, 2, 3

// The ways to divide a granule's lines. Mixed bands are long at the lowest frequencies, and short above them.
const longBands, shortBands, mixedBands = 0, 1, 2

// An mp3Granule says how one channel of a granule is coded. The zero value is silence.
type mp3Granule struct {
	bits        uint // Of main data: the scale factors, and then the lines.
	pairs       int  // Of lines with large values. Those after them come in fours, and are -1, 0 or 1.
	gain        int
	factorCode  uint // It gives the sizes of the scale factors.
	reused      uint // A bit for each group of scale factors that is the granule before's, from the high end of four.
	block       int
	mixed       bool   // Whether the lowest subbands have a normal block instead.
	tables      [3]int // For each region of pairs.
	regionBands [2]int // In the first two regions of a normal block.
	windowGains [3]int
	preemphasis bool
	factorStep  int // In steps of gain, each of which is a quarter of an octave.
	quadTable   int
}

func (g *mp3Granule) layout() int {
	switch {
	case g.block != shortBlock:
		return longBands
	case g.mixed:
		return mixedBands
	}
	return shortBands
}

// granule parses the ith description in the side information.
func (h mp3Header) granule(side []byte, i int) (g mp3Granule, err error) {
	b := h.granuleAt(side, i)
	next := func(bits uint) int { return int(b.unsigned(bits)) }
	g.bits, g.pairs, g.gain = uint(next(12)), next(9), next(8)
	if 2*g.pairs > granuleLines {
		return g, errors.New("it has too many frequencies")
	}
	if h.version() == mpeg1 {
		g.factorCode = uint(next(4))
	} else {
		g.factorCode = uint(next(9))
	}
	if next(1) == 0 {
		g.tables = [3]int{next(5), next(5), next(5)}
		g.regionBands = [2]int{next(4) + 1, next(3) + 1}
	} else {
		g.block, g.mixed = next(2), next(1) == 1
		g.tables = [3]int{next(5), next(5)}
		g.windowGains = [3]int{next(3), next(3), next(3)}
		if g.block == normalBlock {
			return g, errors.New("it has an unknown kind of block")
		}
	}
	if h.version() == mpeg1 {
		g.preemphasis = next(1) == 1
	} else {
		g.preemphasis = g.factorCode >= mpeg2FactorSchemes[0][2].first && !h.holdsPositions(i)
	}
	g.factorStep, g.quadTable = 2<<next(1), 32+next(1)
	if i >= h.channels() && g.block != shortBlock { // Each channel's bits lie just before the descriptions.
		b.pos = h.granuleAt(side, 0).pos - 4*uint(h.granules()-i)
		g.reused = uint(next(4))
	}
	return g, nil
}

// holdsPositions reports whether the scale factors of a channel are, in its silent bands, intensity positions.
func (h mp3Header) holdsPositions(channel int) bool { return h.intensityStereo() && channel == 1 }

// factorSizes returns the number of scale factors in each group, and the bits in each of them.
func (h mp3Header) factorSizes(g *mp3Granule, channel int) (counts [4]int, bits [4]uint) {
	if h.version() == mpeg1 {
		size := mpeg1FactorBits[g.factorCode]
		return mpeg1FactorGroups[g.layout()], [4]uint{size[0], size[0], size[1], size[1]}
	}
	code, schemes := g.factorCode, mpeg2FactorSchemes[0][:]
	if h.holdsPositions(channel) {
		code, schemes = code/2, mpeg2FactorSchemes[1][:]
	}
	for len(schemes) > 1 && code >= schemes[1].first {
		schemes = schemes[1:]
	}
	scheme := &schemes[0]
	code -= scheme.first
	for i := len(bits) - 1; i >= 0; i-- {
		code, bits[i] = code/scheme.radixes[i], code%scheme.radixes[i]
	}
	return scheme.groups[g.layout()], bits
}
