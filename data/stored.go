package data

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/half"
	"github.com/kiln/kiln/internal/raw"
)

// Limits on an array in a file.
const (
	maxAxes       = 8
	maxArrayBytes = 1 << 36
)

// stored describes the array that makes up the rest of a file.
type stored struct {
	kind        byte // b, u, i or f, as in NumPy
	width       int  // of an element, in bytes
	bigEndian   bool
	columnMajor bool
	shape       []int
}

// sizeOf returns the bytes in an array, if that is within the limits.
func sizeOf(shape []int, width int) (int, error) {
	if len(shape) > maxAxes {
		return 0, fmt.Errorf("it has %d axes, and the limit is %d", len(shape), maxAxes)
	}
	size := width
	for _, n := range shape {
		if n > maxArrayBytes/size {
			return 0, fmt.Errorf("its shape %v is over the limit of %d GiB", shape, maxArrayBytes>>30)
		}
		size *= max(n, 1)
	}
	if slices.Contains(shape, 0) {
		return 0, nil
	}
	return size, nil
}

func (t stored) read(s *stream) (*kiln.Array, error) {
	size, err := sizeOf(t.shape, t.width)
	if err != nil {
		return nil, fmt.Errorf("in the header: %w", err)
	}
	if backend.CheckHostMemory(int64(size+size/2)) != nil { // with the buffer before its last growth
		return nil, fmt.Errorf("in the header: its shape %v takes %d MiB, which is too much for this machine's memory",
			t.shape, size>>20)
	}
	contents, err := s.next(size, fmt.Sprintf("the elements, of which shape %v takes %d bytes", t.shape, size))
	if err != nil {
		return nil, err
	}
	if more, err := s.more(); err != nil {
		return nil, err
	} else if more {
		return nil, fmt.Errorf("byte %d: there is more than shape %v holds", s.offset, t.shape)
	}
	if hostIsBig := binary.NativeEndian.Uint16([]byte{0, 1}) == 1; t.bigEndian != hostIsBig && t.width > 1 {
		for element := range slices.Chunk(contents, t.width) {
			slices.Reverse(element)
		}
	}
	if t.columnMajor {
		contents = t.rowMajor(contents)
	}
	return t.array(contents)
}

// rowMajor reorders elements whose first axis changes fastest.
func (t stored) rowMajor(contents []byte) []byte {
	out := raw.Make(len(contents))
	for i := range len(contents) / t.width {
		to, rest := 0, i
		for _, n := range t.shape {
			to, rest = to*n+rest%n, rest/n
		}
		copy(out[to*t.width:], contents[i*t.width:(i+1)*t.width])
	}
	return out
}

// array takes elements in the host's byte order, and widens those of a type that kiln lacks.
func (t stored) array(b []byte) (*kiln.Array, error) {
	switch fmt.Sprintf("%c%d", t.kind, t.width) {
	case "b1":
		return converted(t, b, func(x uint8) bool { return x != 0 }), nil
	case "u1":
		return shaped(b, t.shape), nil
	case "i1":
		return converted(t, b, func(x uint8) int32 { return int32(int8(x)) }), nil
	case "u2":
		return converted(t, b, func(x uint16) int32 { return int32(x) }), nil
	case "i2":
		return converted(t, b, func(x uint16) int32 { return int32(int16(x)) }), nil
	case "u4":
		return converted(t, b, func(x int32) int64 { return int64(uint32(x)) }), nil
	case "i4":
		return shaped(raw.As[int32](b), t.shape), nil
	case "u8":
		if i := slices.IndexFunc(raw.As[int64](b), func(x int64) bool { return x < 0 }); i >= 0 {
			return nil, fmt.Errorf("element %d is over the limit of %d", i, int64(math.MaxInt64))
		}
		fallthrough
	case "i8":
		return shaped(raw.As[int64](b), t.shape), nil
	case "f2":
		return converted(t, b, half.FromF16).Cast(kiln.Float16), nil
	case "f4":
		return shaped(raw.As[float32](b), t.shape), nil
	}
	return shaped(raw.As[float64](b), t.shape), nil
}

func converted[From raw.Element, To kiln.Element](t stored, contents []byte, convert func(From) To) *kiln.Array {
	values := make([]To, len(contents)/t.width)
	for i, x := range raw.As[From](contents) {
		values[i] = convert(x)
	}
	return shaped(values, t.shape)
}
