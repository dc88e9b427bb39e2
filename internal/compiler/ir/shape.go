package ir

import (
	"fmt"
	"slices"
)

// Shape holds the length of each axis. A scalar has none.
type Shape []int

// maxElements keeps sizes in bytes far from overflow.
const maxElements = 1 << 48

// Size is the number of elements.
func (s Shape) Size() int {
	size := 1
	for _, n := range s {
		size *= n
	}
	return size
}

// Check reports a negative length, or more elements than any machine holds.
func (s Shape) Check() error {
	size := 1
	for _, n := range s {
		if n < 0 {
			return fmt.Errorf("shape %v has a negative length", s)
		}
		if n > maxElements/size {
			return fmt.Errorf("shape %v has too many elements", s)
		}
		size *= max(n, 1)
	}
	return nil
}

// Equal reports whether two shapes are the same.
func (s Shape) Equal(t Shape) bool { return slices.Equal(s, t) }

// With returns a copy of s in which one axis has another length.
func (s Shape) With(axis, n int) Shape {
	t := slices.Clone(s)
	t[axis] = n
	return t
}

// Strides returns the row-major distance, in elements, between neighbours along each axis.
func (s Shape) Strides() []int {
	strides, step := make([]int, len(s)), 1
	for i := len(s) - 1; i >= 0; i-- {
		strides[i] = step
		step *= max(s[i], 1)
	}
	return strides
}

// Unravel returns the coordinates of the element with a row-major index.
func (s Shape) Unravel(index int) []int {
	at := make([]int, len(s))
	for i := len(s) - 1; i >= 0; i-- {
		at[i], index = index%s[i], index/s[i]
	}
	return at
}

// BroadcastShapes returns the shape to which NumPy's rule stretches a and b, if there is one.
func BroadcastShapes(a, b Shape) (Shape, bool) {
	if len(a) < len(b) {
		a, b = b, a
	}
	out := slices.Clone(a)
	for i, n := range b {
		switch at := &out[len(a)-len(b)+i]; {
		case *at == 1:
			*at = n
		case n != 1 && n != *at:
			return nil, false
		}
	}
	return out, true
}

// Range returns 0, 1, ..., n-1.
func Range(n int) []int {
	r := make([]int, n)
	for i := range r {
		r[i] = i
	}
	return r
}

// Type is an element type and a shape.
type Type struct {
	DType DType
	Shape Shape
}

func (t Type) String() string { return fmt.Sprintf("%v%v", t.DType, []int(t.Shape)) }

// Bytes is the size of a dense tensor of this type.
func (t Type) Bytes() int { return t.Shape.Size() * t.DType.Size() }

// Same reports whether two types are equal.
func (t Type) Same(u Type) bool { return t.DType == u.DType && t.Shape.Equal(u.Shape) }
