package simd

import "github.com/kiln/kiln/internal/raw"

// A Format is a way to store floats.
type Format uint8

// The formats.
const (
	F32 Format = iota
	BF16
	F16
	numFormats
)

// Floats is an array in any of the formats.
type Floats struct {
	Format Format
	Data   []byte
}

// A rowWidener converts rows of 16-bit floats. It checks nothing.
type rowWidener func(dst []float32, ldDst int, src []uint16, ldSrc, rows, cols int)

func widenRowsGo(widen func(dst []float32, a []uint16)) rowWidener {
	return func(dst []float32, ldDst int, src []uint16, ldSrc, rows, cols int) {
		for r := range rows {
			widen(dst[r*ldDst:][:cols], src[r*ldSrc:][:cols])
		}
	}
}

// withLastColumns completes a rowWidener that handles only whole vectors.
func withLastColumns(vectors rowWidener, tail func(dst []float32, a []uint16), lanes int) rowWidener {
	rest := widenRowsGo(tail)
	return func(dst []float32, ldDst int, src []uint16, ldSrc, rows, cols int) {
		done := cols &^ (lanes - 1)
		if done > 0 {
			vectors(dst, ldDst, src, ldSrc, rows, done)
		}
		if done < cols {
			rest(dst[done:], ldDst, src[done:], ldSrc, rows, cols-done)
		}
	}
}

// readRows copies rows that start at an offset and are ld apart, as float32. No size is zero.
func (f Floats) readRows(dst []float32, ldDst, offset, ld, rows, cols int) {
	dst, length := first(dst, (rows-1)*ldDst+cols), (rows-1)*ld+cols
	switch f.Format {
	case F32:
		active.copyRows(dst, ldDst, first(raw.As[float32](f.Data)[offset:], length), ld, rows, cols)
	case BF16:
		active.widenRowsBF16(dst, ldDst, first(raw.As[uint16](f.Data)[offset:], length), ld, rows, cols)
	case F16:
		active.widenRowsF16(dst, ldDst, first(raw.As[uint16](f.Data)[offset:], length), ld, rows, cols)
	}
}

// read returns len(spare) values from an offset: where they lie if they are float32, and otherwise in spare.
func (f Floats) read(spare []float32, offset int) []float32 {
	if f.Format == F32 {
		return first(raw.As[float32](f.Data)[offset:], len(spare))
	}
	f.readRows(spare, 0, offset, 0, 1, len(spare))
	return spare
}

// write stores values from an offset on.
func (f Floats) write(offset int, values []float32) {
	switch f.Format {
	case F32:
		copy(first(raw.As[float32](f.Data)[offset:], len(values)), values)
	case BF16:
		ToBF16(first(raw.As[uint16](f.Data)[offset:], len(values)), values)
	case F16:
		ToF16(first(raw.As[uint16](f.Data)[offset:], len(values)), values)
	}
}

// roundToBF16 rounds values in place.
func roundToBF16(values []float32, spare []uint16) {
	ToBF16(spare[:len(values)], values)
	FromBF16(values, spare)
}
