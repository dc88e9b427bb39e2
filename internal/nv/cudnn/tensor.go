package cudnn

import (
	"fmt"
	"slices"
)

// Type is the type of a tensor's elements, a cudnnDataType_t.
type Type int32

// The element types.
const (
	F32  Type = 0
	F64  Type = 1
	F16  Type = 2
	BF16 Type = 9

	i32     Type = 4
	i64     Type = 10
	boolean Type = 11
)

var typeNames = map[Type]string{
	F32: "f32", F64: "f64", F16: "f16", BF16: "bf16", i32: "i32", i64: "i64", boolean: "bool",
}

func (t Type) String() string {
	if name, ok := typeNames[t]; ok {
		return name
	}
	return fmt.Sprintf("type %d", int32(t))
}

func (t Type) isHalf() bool { return t == F16 || t == BF16 }

// A layout is the sizes of a tensor's axes, and their strides in elements.
type layout struct{ dims, strides []int64 }

// rowMajor returns the dense layout whose last axis varies fastest.
func rowMajor(dims ...int64) layout {
	strides := make([]int64, len(dims))
	step := int64(1)
	for i, n := range slices.Backward(dims) {
		strides[i] = step
		step *= n
	}
	return layout{dims, strides}
}

// channelsLast returns the dense layout with axes in cuDNN's order, channels second, and in memory channels last.
func channelsLast(outer, channels int, spatial []int) layout {
	stored := rowMajor(widen(slices.Concat([]int{outer}, spatial, []int{channels}))...).strides
	return layout{
		dims:    widen(slices.Concat([]int{outer, channels}, spatial)),
		strides: slices.Concat([]int64{stored[0], 1}, stored[1:len(stored)-1]),
	}
}

// transposed views the same memory with the last two of four axes swapped.
func (l layout) transposed() layout {
	swap := func(v []int64) []int64 { return []int64{v[0], v[1], v[3], v[2]} }
	return layout{swap(l.dims), swap(l.strides)}
}

func widen(values []int) []int64 {
	wide := make([]int64, len(values))
	for i, v := range values {
		wide[i] = int64(v)
	}
	return wide
}

// A tensor is an edge of a graph.
type tensor struct {
	desc descriptor
	name string
	typ  Type
	layout
}

func (t *tensor) String() string {
	return fmt.Sprintf("%s %v%v strides %v", t.name, t.typ, t.dims, t.strides)
}
