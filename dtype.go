package kiln

import (
	"fmt"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// DType is the type of a tensor's elements. Where two types meet in an op, a float type is used over an integer one,
// and otherwise the narrowest that holds both: Uint8 and Int8 give Int16, and Float16 and BFloat16 give Float32.
type DType uint8

// The element types. Float64 is correct everywhere but not tuned.
const (
	Bool     = DType(ir.Bool)
	Uint8    = DType(ir.U8)
	Int32    = DType(ir.I32)
	Int64    = DType(ir.I64)
	Float16  = DType(ir.F16)
	BFloat16 = DType(ir.BF16)
	Float32  = DType(ir.F32)
	Float64  = DType(ir.F64)
)

// The other element types of quantized models. An element of 4 bits takes a byte, and is saved as one of 8.
const (
	Int4   = DType(ir.I4)
	Uint4  = DType(ir.U4)
	Int8   = DType(ir.I8)
	Int16  = DType(ir.I16)
	Uint16 = DType(ir.U16)
)

// String returns a short name, such as "f32".
func (d DType) String() string { return ir.DType(d).String() }

// IsFloat reports whether d is a floating-point type.
func (d DType) IsFloat() bool { return ir.DType(d).IsFloat() }

// Precision is how the matrix products and convolutions of Float32 tensors are computed.
// Variables, sums and statistics stay in float32 under all of them.
type Precision uint8

// The precisions.
const (
	// FP32 is full float32 arithmetic. It is the default.
	FP32 = Precision(ir.PrecisionFP32)
	// TF32 lets a GPU's tensor cores round the operands to 10 bits of mantissa. A processor that has no such
	// mode computes in FP32.
	TF32 = Precision(ir.PrecisionTF32)
	// BF16 rounds the operands to bfloat16, and lets a GPU store activations that way too.
	BF16 = Precision(ir.PrecisionBF16)
)

// String returns "fp32", "tf32" or "bf16".
func (p Precision) String() string { return ir.Precision(p).String() }

// MarshalText implements encoding.TextMarshaler.
func (p Precision) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads what String returns.
func (p *Precision) UnmarshalText(text []byte) error {
	for _, known := range []Precision{FP32, TF32, BF16} {
		if known.String() == string(text) {
			*p = known
			return nil
		}
	}
	return fmt.Errorf("unknown precision %q: use fp32, tf32 or bf16", text)
}
