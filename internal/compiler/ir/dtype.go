package ir

import (
	"math"
	"slices"

	"github.com/kiln/kiln/internal/half"
)

// DType is the type of a tensor's elements.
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
	I8
	I16
	U16
	I4 // each in a byte of its own
	U4
)

// dtypes describes each type. Two combine in the first that both reach by following wider, as in PyTorch: any float
// is wider than any integer.
var dtypes = [...]struct {
	name        string
	size        int
	float       bool
	least, most int64 // unless it is a float type
	wider       []DType
}{
	Invalid: {name: "invalid"},
	Bool:    {name: "bool", size: 1, most: 1, wider: []DType{U4, I4}},
	U4:      {name: "u4", size: 1, most: 15, wider: []DType{U8, I8}},
	I4:      {name: "i4", size: 1, least: -8, most: 7, wider: []DType{I8}},
	U8:      {name: "u8", size: 1, most: math.MaxUint8, wider: []DType{U16, I16}},
	I8:      {name: "i8", size: 1, least: math.MinInt8, most: math.MaxInt8, wider: []DType{I16}},
	U16:     {name: "u16", size: 2, most: math.MaxUint16, wider: []DType{I32}},
	I16:     {name: "i16", size: 2, least: math.MinInt16, most: math.MaxInt16, wider: []DType{I32}},
	I32:     {name: "i32", size: 4, least: math.MinInt32, most: math.MaxInt32, wider: []DType{I64}},
	I64:     {name: "i64", size: 8, least: math.MinInt64, most: math.MaxInt64, wider: []DType{F16, BF16}},
	F16:     {name: "f16", size: 2, float: true, wider: []DType{F32}},
	BF16:    {name: "bf16", size: 2, float: true, wider: []DType{F32}},
	F32:     {name: "f32", size: 4, float: true, wider: []DType{F64}},
	F64:     {name: "f64", size: 8, float: true},
}

// Valid reports whether d is one of the element types.
func (d DType) Valid() bool { return d != Invalid && int(d) < len(dtypes) }

func (d DType) String() string {
	if !d.Valid() {
		d = Invalid
	}
	return dtypes[d].name
}

// Size is the number of bytes in one element.
func (d DType) Size() int { return dtypes[d].size }

// IsFloat reports whether d is a floating-point type.
func (d DType) IsFloat() bool { return d.Valid() && dtypes[d].float }

// IsInt reports whether d is an integer type. Bool is not.
func (d DType) IsInt() bool { return d.Valid() && d != Bool && !dtypes[d].float }

// IsHalf reports whether d is a 16-bit float type.
func (d DType) IsHalf() bool { return d == F16 || d == BF16 }

// Covers reports whether d is the type in which it combines with another.
func (d DType) Covers(other DType) bool {
	return d == other || slices.ContainsFunc(dtypes[other].wider, d.Covers)
}

// Promote returns the type in which values of types a and b combine.
func Promote(a, b DType) DType {
	switch {
	case a.Covers(b):
		return a
	case b.Covers(a):
		return b
	}
	for reached := []DType{a}; len(reached) > 0; reached = append(reached[1:], dtypes[reached[0]].wider...) {
		if reached[0].Covers(b) {
			return reached[0]
		}
	}
	return Invalid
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
	if d == Bool {
		return bit(x != 0)
	}
	least, most := d.Range()
	return (x-least)&(most-least) + least
}

// Truncate converts x to d, which is not a float type. It rounds towards zero and saturates; NaN gives 0, or true.
func (d DType) Truncate(x float64) int64 {
	least, most := d.Range()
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

// Range returns the least and the greatest value of d, which is not a float type.
func (d DType) Range() (least, most int64) {
	if !d.Valid() {
		return 0, 0
	}
	return dtypes[d].least, dtypes[d].most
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

// Narrow returns the type that a product reads an operand of type d in.
func (p Precision) Narrow(d DType) DType {
	if d == F32 && p == PrecisionBF16 {
		return BF16
	}
	return d
}

func (p Precision) String() string {
	if p > PrecisionBF16 {
		return "invalid"
	}
	return [...]string{"fp32", "tf32", "bf16"}[p]
}
