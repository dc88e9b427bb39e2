package audio

import "math/bits"

const maxFLACHeaderBytes = 16

// The ways in which a frame stores two channels as one of them, or their mean, and their difference.
const (
	leftSide = 8 + iota
	sideRight
	midSide
)

// A flacHeader is the start of a frame.
type flacHeader struct {
	size                          int // In bytes.
	samples, rate, bits, channels int
	layout                        int   // One of the ways above, or less for independent channels.
	number                        int64 // Of the frame, or else of its first sample.
	countsSamples                 bool
}

// parseFLACHeader parses the header that data starts with, if any. It may leave the rate and the bits to the stream.
func parseFLACHeader(data []byte, rate, sampleBits int) (h flacHeader, ok bool) {
	const sync, maxSamples = 0x7ffc, 65535
	b := bitReader{data: data}
	field := func(n uint) int { return int(b.unsigned(n)) }
	if field(15) != sync {
		return h, false
	}
	h.countsSamples = field(1) == 1
	sizeCode, rateCode := field(4), field(4)
	h.layout = field(4)
	h.bits = [8]int{sampleBits, 8, 12, 0, 16, 20, 24, 32}[field(3)]
	reserved := field(1)
	h.channels = h.layout + 1
	if h.layout >= leftSide {
		h.channels = 2
	}

	// The number is coded like a character in UTF-8.
	lead := byte(field(8))
	ones := bits.LeadingZeros8(^lead)
	h.number = int64(lead & (0x7f >> ones))
	for range ones - 1 {
		h.number = h.number<<6 | int64(field(8)&0x3f)
	}

	switch {
	case sizeCode == 1:
		h.samples = 192
	case sizeCode >= 8:
		h.samples = 1 << sizeCode
	case sizeCode >= 6:
		h.samples = field(8*uint(sizeCode-5)) + 1
	case sizeCode >= 2:
		h.samples = 144 << sizeCode
	}
	switch rateCode {
	case 12:
		h.rate = 1000 * field(8)
	case 13:
		h.rate = field(16)
	case 14:
		h.rate = 10 * field(16)
	default:
		h.rate = [16]int{rate, 88200, 176400, 192000, 8000, 16000, 22050, 24000, 32000, 44100, 48000, 96000}[rateCode]
	}
	h.size = int(b.pos/8) + 1
	valid := reserved == 0 && h.layout <= midSide && ones != 1 && ones != 8 && h.samples > 0 && h.samples <= maxSamples
	return h, valid && h.size <= len(data) && crc8(data[:h.size]) == 0
}

// crc8 and crc16 are the checksums of a header and of a frame. Each is 0 for bytes that end with their own.
func crc8(data []byte) (sum byte) {
	for _, b := range data {
		sum ^= b
		for range 8 {
			sum = sum<<1 ^ sum>>7*0x07
		}
	}
	return sum
}

func crc16(data []byte) (sum uint16) {
	t := crc16Tables
	for ; len(data) >= 8; data = data[8:] {
		rest := t[5][data[2]] ^ t[4][data[3]] ^ t[3][data[4]] ^ t[2][data[5]] ^ t[1][data[6]] ^ t[0][data[7]]
		sum = t[7][data[0]^byte(sum>>8)] ^ t[6][data[1]^byte(sum)] ^ rest
	}
	for _, b := range data {
		sum = sum<<8 ^ t[0][b^byte(sum>>8)]
	}
	return sum
}

// crc16Tables[n][b] is the checksum of the byte b and n zeros.
var crc16Tables = func() *[8][256]uint16 {
	var t [8][256]uint16
	for b := range 256 {
		sum := uint16(b) << 8
		for n := range t {
			for range 8 {
				sum = sum<<1 ^ sum>>15*0x8005
			}
			t[n][b] = sum
		}
	}
	return &t
}()
