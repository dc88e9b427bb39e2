package imagefile

import (
	"bytes"
	"errors"
	"image"
	"image/jpeg"
	"io"
	"sync"
)

const (
	longestCode = 16
	lookupBits  = 8
)

// huffmanTable is a code whose words of each length are consecutive numbers (annex C).
type huffmanTable struct {
	symbols []byte
	// For each length, the first number past its words, and what to add to a word for its place among the symbols.
	limit, offset [longestCode + 1]int32
	// The short word, if any, that starts each run of lookupBits.
	lookup [1 << lookupBits]struct{ symbol, length byte }
}

// huffmanTables has the tables for DC coefficients, and those for AC ones.
type huffmanTables [2][jpegTables]*huffmanTable

// standardTables returns those of annex K.3, which Motion JPEG leaves out of its frames, and Go's encoder writes.
var standardTables = sync.OnceValue(func() (tables huffmanTables) {
	var encoded bytes.Buffer
	_ = jpeg.Encode(&encoded, image.NewRGBA(image.Rect(0, 0, 1, 1)), nil) // a buffer takes every write
	for marker, data := range segments(inMemory(encoded.Bytes())) {
		if marker == defineHuffman {
			_ = tables.define(data.bytes(0, data.Size())) // they are sound
		}
	}
	return tables
})

// define reads some tables (B.2.4.2).
func (t *huffmanTables) define(b []byte) error {
	damaged := errors.New("a Huffman table is damaged")
	for len(b) > 0 {
		class, slot := b[0]>>4, b[0]&15
		if class > 1 || slot >= jpegTables || len(b) <= longestCode {
			return damaged
		}
		table, symbols := new(huffmanTable), b[1+longestCode:]
		var word, n int32
		for length := 1; length <= longestCode; length++ {
			count := int32(b[length])
			if word+count > 1<<length || int(n+count) > len(symbols) {
				return damaged
			}
			table.limit[length], table.offset[length] = word+count, n-word
			if spare := lookupBits - length; spare >= 0 {
				for i := word << spare; i < (word+count)<<spare; i++ {
					table.lookup[i].symbol, table.lookup[i].length = symbols[i>>spare+n-word], byte(length)
				}
			}
			word, n = 2*(word+count), n+count
		}
		table.symbols = symbols[:n]
		t[class][slot], b = table, symbols[n:]
	}
	return nil
}

// bitReader reads a scan's data. Past a marker or the file's end it gives zeros, and [bitReader.err] says so.
type bitReader struct {
	data    []byte
	bits    uint64 // from the top
	count   int
	padding int // how many zeros have been added
	damaged bool
}

// fill makes over 56 bits ready.
func (r *bitReader) fill() {
	for ; r.count <= 56; r.count += 8 {
		switch d := r.data; {
		case len(d) > 0 && d[0] != 0xff:
			r.bits, r.data = r.bits|uint64(d[0])<<(56-r.count), d[1:]
		case len(d) > 1 && d[1] == 0: // which tells 0xff from a marker
			r.bits, r.data = r.bits|0xff<<(56-r.count), d[2:]
		default:
			r.padding += 8
		}
	}
}

// take returns the next n bits, of at most 16.
func (r *bitReader) take(n int) int32 {
	if r.count < n {
		r.fill()
	}
	v := int32(r.bits >> (64 - n))
	r.bits, r.count = r.bits<<n, r.count-n
	return v
}

// signed returns a number of n bits. Those that start with 0 are negative (F.2.2.1).
func (r *bitReader) signed(n int) int16 {
	v := r.take(n)
	if 2*v < 1<<n {
		v += 1 - 1<<n
	}
	return int16(v)
}

func (r *bitReader) symbol(t *huffmanTable) int {
	if r.count < longestCode {
		r.fill()
	}
	if short := t.lookup[r.bits>>(64-lookupBits)]; short.length > 0 {
		r.bits, r.count = r.bits<<short.length, r.count-int(short.length)
		return int(short.symbol)
	}
	for length := lookupBits + 1; length <= longestCode; length++ {
		if int32(r.bits>>(64-length)) < t.limit[length] {
			return int(t.symbols[r.take(length)+t.offset[length]])
		}
	}
	r.damaged = true
	return 0
}

func (r *bitReader) err() error {
	switch overrun := r.count < r.padding; {
	case (overrun || r.damaged) && len(r.data) < 2:
		return io.ErrUnexpectedEOF
	case overrun:
		return errors.New("its data ends before its pixels do")
	case r.damaged:
		return errors.New("its data is damaged")
	}
	return nil
}

// restart goes past the next marker, which must be the nth restart marker. Cameras may leave padding before it.
func (r *bitReader) restart(n int) error {
	for d := r.data; len(d) > 1; d = d[1:] {
		switch {
		case d[0] != 0xff || d[1] == 0 || d[1] == 0xff:
		case d[1] != firstRestart+byte(n%8):
			return errors.New("a restart marker is missing")
		default:
			*r = bitReader{data: d[2:]}
			return nil
		}
	}
	return io.ErrUnexpectedEOF
}
