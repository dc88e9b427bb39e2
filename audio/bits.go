package audio

import (
	"encoding/binary"
	"math/bits"
)

// A bitReader takes numbers from bytes, most significant bit first. Past their end it reads zeros.
type bitReader struct {
	data []byte
	pos  uint // In bits.
}

// windowBits is how many bits of a window are sure to be real, wherever in a byte it starts.
const windowBits = 57

func (b *bitReader) overrun() bool { return b.pos > 8*uint(len(b.data)) }

// window returns the next bits, at the high end.
func (b *bitReader) window() uint64 {
	if i := b.pos / 8; i+8 <= uint(len(b.data)) {
		return binary.BigEndian.Uint64(b.data[i:]) << (b.pos % 8)
	}
	var padded [8]byte
	copy(padded[:], b.data[min(b.pos/8, uint(len(b.data))):])
	return binary.BigEndian.Uint64(padded[:]) << (b.pos % 8)
}

// unsigned and signed read n bits, from 0 to windowBits.
func (b *bitReader) unsigned(n uint) uint64 {
	w := b.window()
	b.pos += n
	return w >> (64 - n)
}

func (b *bitReader) signed(n uint) int64 { return int64(b.unsigned(n)<<(64-n)) >> (64 - n) }

// unary returns the number of zeros before the next one.
func (b *bitReader) unary() uint64 {
	start := b.pos
	for !b.overrun() {
		if zeros := uint(bits.LeadingZeros64(b.window())); zeros < windowBits {
			b.pos += zeros + 1
			break
		}
		b.pos += windowBits
	}
	return uint64(b.pos - start - 1)
}

// rice fills dst with signed Rice codes: a quotient in unary, then k bits, of which the last is the sign.
func (b *bitReader) rice(dst []int64, k uint) {
	for len(dst) > 0 {
		var done int
		done, b.pos = shortRice(dst, b.data, b.pos, k)
		dst = dst[done:]
		if len(dst) > 0 {
			quotient := b.unary()
			dst[0] = unfold(quotient<<k | b.unsigned(k))
			dst = dst[1:]
		}
	}
}

// shortRice reads codes until one is longer than a window or near the end of data. It returns their number and the
// position after them.
func shortRice(dst []int64, data []byte, pos, k uint) (int, uint) {
	var window uint64
	var left uint // The bits of window that are unread. While there are some, pos is after them.
	for i := range dst {
		size := 65 + k - uint(bits.Len64(window|1))
		if size > left {
			pos -= left
			if pos/8+8 > uint(len(data)) {
				return i, pos
			}
			window = binary.BigEndian.Uint64(data[pos/8:]) << (pos % 8)
			size = 65 + k - uint(bits.Len64(window|1))
			if size > windowBits {
				return i, pos
			}
			pos, left = pos+windowBits, windowBits
		}
		// The code, as a number, is its k bits and the one before them, which stands in for one of the quotient.
		dst[i] = unfold(window>>(-size%64) + uint64(size-k-2)<<(k%64))
		window <<= size % 64
		left -= size
	}
	return len(dst), pos - left
}

func unfold(u uint64) int64 { return int64(u>>1) ^ -int64(u&1) }
