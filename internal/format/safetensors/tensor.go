package safetensors

import (
	"fmt"
	"math"
	"slices"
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
	// DType is one of F64, F32, F16, BF16, I64, I32, I16, I8, U8 and BOOL.
	Name, DType string
	// Shape is empty for a scalar.
	Shape []int
	// Data holds the elements, little-endian and row-major. [Read] aligns it to 8 bytes.
	Data []byte
}

var elementSize = map[string]int{
	"F64": 8, "F32": 4, "F16": 2, "BF16": 2,
	"I64": 8, "I32": 4, "I16": 2, "I8": 1, "U8": 1, "BOOL": 1,
}

// entry is a tensor's record in the header.
type entry struct {
	DType   string `json:"dtype"`
	Shape   []int  `json:"shape"`
	Offsets []int  `json:"data_offsets"`
}

// checkSize reports whether size bytes are exactly what the tensor's type and shape call for.
func (t Tensor) checkSize(size int) error {
	want, ok := elementSize[t.DType]
	if !ok {
		return fmt.Errorf("tensor %q has dtype %q; supported are F64, F32, F16, BF16, I64, I32, I16, I8, U8 and BOOL", t.Name, t.DType)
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
	if size != want {
		return fmt.Errorf("tensor %q is %s%v, which takes %d bytes, but has %d", t.Name, t.DType, t.Shape, want, size)
	}
	return nil
}
