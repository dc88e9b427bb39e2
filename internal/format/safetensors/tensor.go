package safetensors

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

const (
	metadataKey = "__metadata__"
	// maxHeader is the format's own limit on the JSON header, in bytes.
	maxHeader = 100_000_000
	// maxAxes is as many as NumPy allows.
	maxAxes = 64
)

// Tensor is one named array.
type Tensor struct {
	// DType is the format's name for the elements, such as F32, BF16, I64, U16, F8_E4M3 or BOOL.
	Name, DType string
	// Shape is empty for a scalar.
	Shape []int
	// Data holds the elements, little-endian and row-major. [Read] aligns it to 8 bytes.
	Data []byte
}

// TypeNames gives the format's name for each of kiln's element types.
var TypeNames = [...]string{
	ir.Bool: "BOOL", ir.U8: "U8", ir.I32: "I32", ir.I64: "I64",
	ir.F16: "F16", ir.BF16: "BF16", ir.F32: "F32", ir.F64: "F64",
	ir.I8: "I8", ir.I16: "I16", ir.U16: "U16", ir.I4: "I8", ir.U4: "U8",
}

// Element returns the tensor's element type, which is invalid if kiln lacks it.
func (t Tensor) Element() ir.DType { return ir.DType(max(slices.Index(TypeNames[:], t.DType), 0)) }

// elementSize gives the bytes of each of the format's types, other than those that are packed.
var elementSize = map[string]int{
	"F64": 8, "F32": 4, "F16": 2, "BF16": 2, "C64": 8,
	"I64": 8, "I32": 4, "I16": 2, "I8": 1, "U64": 8, "U32": 4, "U16": 2, "U8": 1, "BOOL": 1,
	"F8_E4M3": 1, "F8_E5M2": 1, "F8_E8M0": 1, "F8_E4M3FNUZ": 1, "F8_E5M2FNUZ": 1,
}

// packedBits gives the width of the types that are narrower than a byte.
var packedBits = map[string]int{"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}

// entry is a tensor's record in the header.
type entry struct {
	DType   string `json:"dtype"`
	Shape   []int  `json:"shape"`
	Offsets []int  `json:"data_offsets"`
}

// checkSize reports whether size bytes are exactly what the tensor's type and shape call for.
func (t Tensor) checkSize(size int) error {
	want := cmp.Or(8*elementSize[t.DType], packedBits[t.DType]) // bits
	if want == 0 {
		return fmt.Errorf("tensor %q has dtype %q, which is none of the format's", t.Name, t.DType)
	}
	if len(t.Shape) > maxAxes {
		return fmt.Errorf("tensor %q has %d axes, and the limit is %d", t.Name, len(t.Shape), maxAxes)
	}
	if slices.Contains(t.Shape, 0) {
		want = 0
	}
	for _, dim := range t.Shape {
		if dim < 0 || dim > 0 && want > math.MaxInt/dim {
			return fmt.Errorf("tensor %q has the impossible shape %v", t.Name, t.Shape)
		}
		want *= dim
	}
	if want%8 != 0 {
		return fmt.Errorf("tensor %q is %s%v, which does not fill whole bytes", t.Name, t.DType, t.Shape)
	}
	want /= 8
	if size != want {
		return fmt.Errorf("tensor %q is %s%v, which takes %d bytes, but has %d", t.Name, t.DType, t.Shape, want, size)
	}
	return nil
}
