package ir

import (
	"github.com/kiln/kiln/internal/half"
	"github.com/kiln/kiln/internal/raw"
)

// Get reads element i of data, which holds elements of type d.
func (d DType) Get(data []byte, i int) Scalar {
	switch d {
	case Bool, U8, I8, U4, I4:
		return Scalar{I: d.Wrap(int64(data[i]))}
	case I16, U16:
		return Scalar{I: d.Wrap(int64(raw.As[uint16](data)[i]))}
	case I32:
		return Scalar{I: int64(raw.As[int32](data)[i])}
	case I64:
		return Scalar{I: raw.As[int64](data)[i]}
	case F16:
		return Scalar{F: float64(half.FromF16(raw.As[uint16](data)[i]))}
	case BF16:
		return Scalar{F: float64(half.FromBF16(raw.As[uint16](data)[i]))}
	case F32:
		return Scalar{F: float64(raw.As[float32](data)[i])}
	}
	return Scalar{F: raw.As[float64](data)[i]}
}

// Put writes element i of data, which holds elements of type d.
func (d DType) Put(data []byte, i int, s Scalar) {
	switch d {
	case Bool, U8, I8, U4, I4:
		data[i] = uint8(s.I)
	case I16, U16:
		raw.As[uint16](data)[i] = uint16(s.I)
	case I32:
		raw.As[int32](data)[i] = int32(s.I)
	case I64:
		raw.As[int64](data)[i] = s.I
	case F16:
		raw.As[uint16](data)[i] = half.ToF16(float32(s.F))
	case BF16:
		raw.As[uint16](data)[i] = half.ToBF16(float32(s.F))
	case F32:
		raw.As[float32](data)[i] = float32(s.F)
	default:
		raw.As[float64](data)[i] = s.F
	}
}

// ConvertData casts elements from one type to another. If the types are the same it returns data itself.
func ConvertData(data []byte, from, to DType) []byte {
	if from == to {
		return data
	}
	out := raw.Make(len(data) / from.Size() * to.Size())
	ConvertInto(out, data, from, to)
	return out
}

// ConvertInto casts the elements of src into the start of dst, and returns the number of bytes that they take there.
func ConvertInto(dst, src []byte, from, to DType) int {
	n := len(src) / from.Size()
	switch {
	case from == to:
		copy(dst, src)
	case from == BF16 && to == F32:
		out := raw.As[float32](dst)
		for i, h := range raw.As[uint16](src) {
			out[i] = half.FromBF16(h)
		}
	case from == F64 && to == F32:
		out := raw.As[float32](dst)
		for i, x := range raw.As[float64](src) {
			out[i] = float32(x)
		}
	case from == F64 && to == BF16:
		out := raw.As[uint16](dst)
		for i, x := range raw.As[float64](src) {
			out[i] = half.ToBF16(float32(x))
		}
	default:
		for i := range n {
			to.Put(dst, i, from.Get(src, i).Convert(from, to))
		}
	}
	return n * to.Size()
}
