package ir

import (
	"math"

	"github.com/kiln/kiln/internal/half"
)

// DType is the type of a tensor's elements. The order is that of promotion.
type DType uint8

// The element types.
const (
	Invalid DType = iota
	Bool
	U8
	I32
	I64
	F16
	BF16
	F32
	F64
)

var dtypes = [...]struct {
	name string
	size int
}{
	Invalid: {"invalid", 0}, Bool: {"bool", 1}, U8: {"u8", 1}, I32: {"i32", 4}, I64: {"i64", 8},
	F16: {"f16", 2}, BF16: {"bf16", 2}, F32: {"f32", 4}, F64: {"f64", 8},
}

// Valid reports whether d is one of the element types.
func (d DType) Valid() bool { return d > Invalid && d <= F64 }

func (d DType) String() string {
	if !d.Valid() {
		d = Invalid
	}
	return dtypes[d].name
}

// Size is the number of bytes in one element.
func (d DType) Size() int { return dtypes[d].size }

// IsFloat reports whether d is a floating-point type.
func (d DType) IsFloat() bool { return d >= F16 }

// IsInt reports whether d is an integer type. Bool is not.
func (d DType) IsInt() bool { return d >= U8 && d <= I64 }

// Promote returns the type in which values of types a and b combine.
func Promote(a, b DType) DType {
	if min(a, b) == F16 && max(a, b) == BF16 {
		return F32
	}
	return max(a, b)
}

// Round returns the value of float type d that is nearest to x.
func (d DType) Round(x float64) float64 {
	switch d {
	case F16:
		return float64(half.FromF16(half.ToF16(float32(x))))
	case BF16:
		return float64(half.FromBF16(half.ToBF16(float32(x))))
	case F32:
		return float64(float32(x))
	}
	return x
}

// Wrap reduces x to the range of d, which is not a float type.
func (d DType) Wrap(x int64) int64 {
	switch d {
	case Bool:
		if x != 0 {
			return 1
		}
	case U8:
		return int64(uint8(x))
	case I32:
		return int64(int32(x))
	}
	return x
}

// Truncate converts x to d, which is not a float type. It rounds towards zero and saturates; NaN gives 0, or true.
func (d DType) Truncate(x float64) int64 {
	least, most := d.intRange()
	switch {
	case d == Bool && x != 0:
		return 1
	case math.IsNaN(x):
		return 0
	case x <= float64(least):
		return least
	case x >= float64(most):
		return most
	}
	return int64(x)
}

func (d DType) intRange() (least, most int64) {
	switch d {
	case Bool:
		return 0, 1
	case U8:
		return 0, math.MaxUint8
	case I32:
		return math.MinInt32, math.MaxInt32
	}
	return math.MinInt64, math.MaxInt64
}

// Scalar is one element: F for the float types, I for the others.
type Scalar struct {
	F float64
	I int64
}

// ScalarOf returns x as an element of type d. A float keeps its digits, so that the reference back end sees them.
func ScalarOf(d DType, x float64) Scalar {
	if d.IsFloat() {
		return Scalar{F: x}
	}
	return Scalar{I: d.Truncate(x)}
}

// Convert casts an element from one type to another.
func (s Scalar) Convert(from, to DType) Scalar {
	switch {
	case from.IsFloat() && to.IsFloat():
		return Scalar{F: to.Round(s.F)}
	case from.IsFloat():
		return Scalar{I: to.Truncate(s.F)}
	case to.IsFloat():
		return Scalar{F: to.Round(float64(s.I))}
	}
	return Scalar{I: to.Wrap(s.I)}
}

// Precision is how matrix products and convolutions of float32 tensors are computed.
type Precision uint8

// The precisions.
const (
	PrecisionFP32 Precision = iota
	PrecisionTF32
	PrecisionBF16
)

func (p Precision) String() string {
	if p > PrecisionBF16 {
		return "invalid"
	}
	return [...]string{"fp32", "tf32", "bf16"}[p]
}
