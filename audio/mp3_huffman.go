package audio

import (
	"math"
	"strconv"
	"strings"
	"sync"
)

// huffmanIndexBits is how many of a code's first bits are looked up. Few codes are longer, and those are searched for.
const huffmanIndexBits = 10

type huffmanCode struct {
	last       uint32 // The largest 32 bits that start with it.
	bits, x, y uint8
}

// A huffmanTable has no codes if all of its values are zero.
type huffmanTable struct {
	codes []huffmanCode
	index [1 << huffmanIndexBits]uint8 // Of the first code that starts with some bits, or that they start with.
}

func newHuffmanTable(text string) *huffmanTable {
	t := new(huffmanTable)
	var first uint64
	indexed := 0
	for word := range strings.FieldsSeq(text) {
		digits, _ := strconv.ParseUint(word, 20, 16) // The text is ours.
		c := huffmanCode{bits: uint8(digits / 400), x: uint8(digits / 20 % 20), y: uint8(digits % 20)}
		first += 1 << (32 - c.bits)
		c.last = uint32(first - 1)
		for ; indexed <= int(c.last>>(32-huffmanIndexBits)); indexed++ {
			t.index[indexed] = uint8(len(t.codes))
		}
		t.codes = append(t.codes, c)
	}
	return t
}

// find returns the code at the high end of a window.
func (t *huffmanTable) find(window uint64) huffmanCode {
	i := int(t.index[window>>(64-huffmanIndexBits)])
	for uint32(window>>32) > t.codes[i].last {
		i++
	}
	return t.codes[i]
}

// An mp3Codebook turns main data into lines, which are yet to be scaled.
type mp3Codebook struct {
	tables     [len(mp3Codes)]*huffmanTable
	magnitudes [15 + 1<<13]float32 // Each value to the power of 4/3.
}

var sharedMP3Codebook = sync.OnceValue(func() *mp3Codebook {
	c := new(mp3Codebook)
	for i, text := range mp3Codes {
		if text == "" && i > 16 {
			c.tables[i] = c.tables[i-1]
		} else {
			c.tables[i] = newHuffmanTable(text)
		}
	}
	for i := range c.magnitudes {
		c.magnitudes[i] = float32(float64(i) * math.Cbrt(float64(i)))
	}
	return c
})

// line finishes a value whose code has taken some bits of a window. It returns the bits that are then taken.
func (c *mp3Codebook) line(value uint8, window uint64, taken, escapeBits uint) (float32, uint) {
	magnitude := uint(value)
	if value == 15 {
		magnitude += uint(window << (taken % 64) >> (64 - escapeBits))
		taken += escapeBits
	}
	signBits := (uint(value) + 15) / 16 // Zero has none.
	sign := uint32(window<<(taken%64)>>63) << 31
	return math.Float32frombits(math.Float32bits(c.magnitudes[magnitude]) | sign), taken + signBits
}

// readPairs fills lines, which are zero, until the bits end.
func (c *mp3Codebook) readPairs(lines []float32, b *bitReader, end uint, table int) {
	t, escapeBits := c.tables[table], mp3EscapeBits[table]
	for i := 0; i+1 < len(lines) && b.pos < end && t.codes != nil; i += 2 {
		window := b.window()
		code := t.find(window)
		taken := uint(code.bits)
		lines[i], taken = c.line(code.x, window, taken, escapeBits)
		lines[i+1], taken = c.line(code.y, window, taken, escapeBits)
		b.pos += taken
	}
}

// readQuads is the same for lines that come in fours. Some encoders end the bits inside a code, which is then dropped.
func (c *mp3Codebook) readQuads(lines []float32, b *bitReader, end uint, table int) {
	for ; len(lines) > 0 && b.pos < end; lines = lines[min(4, len(lines)):] {
		window := b.window()
		code := c.tables[table].find(window)
		taken := uint(code.bits)
		var quad [4]float32
		for i := range quad {
			quad[i], taken = c.line(code.y>>(3-i)&1, window, taken, 0)
		}
		b.pos += taken
		if b.pos <= end {
			copy(lines, quad[:])
		}
	}
}
