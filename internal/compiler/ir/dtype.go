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
)

// dtypes describes each type. Two combine in the first that both reach by following wider, as in PyTorch: any float
// is wider than any integer.
var dtypes = [...]struct {
	name  string
	size  int
	float bool
	wider []DType
}{
	Invalid: {name: "invalid"},
	Bool:    {name: "bool", size: 1, wider: []DType{U8}},
	U8:      {name: "u8", size: 1, wider: []DType{I32}},
	I32:     {name: "i32", size: 4, wider: []DType{I64}},
	I64:     {name: "i64", size: 8, wider: []DType{F16, BF16}},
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
