package data

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln"
)

// elements cuts and joins arrays of one type.
type elements interface {
	// rows returns the function that gives each row of a.
	rows(a *kiln.Array) (func(i int) *kiln.Array, error)
	// stack joins arrays of one shape along a new first axis.
	stack(parts []*kiln.Array) (*kiln.Array, error)
	// pad extends the first axis of a to a length.
	pad(a *kiln.Array, length int, fill float64) (*kiln.Array, error)
}

func elementsOf(d kiln.DType) elements {
	switch d {
	case kiln.Bool:
		return heldAs[bool]{}
	case kiln.Uint8:
		return heldAs[uint8]{}
	case kiln.Int32:
		return heldAs[int32]{}
	case kiln.Int64:
		return heldAs[int64]{}
	case kiln.Float64:
		return heldAs[float64]{}
	}
	return heldAs[float32]{} // which holds the other types exactly
}

type heldAs[T kiln.Element] struct{}

// shaped is kiln.NewArray, except that no shape gives a scalar.
func shaped[T kiln.Element](values []T, shape []int) *kiln.Array {
	if len(shape) == 0 {
		return kiln.Scalar(values[0])
	}
	return kiln.NewArray(values, shape...)
}

func (heldAs[T]) array(d kiln.DType, values []T, shape []int) *kiln.Array {
	a := shaped(values, shape)
	if a.DType() != d {
		return a.Cast(d)
	}
	return a
}

func (h heldAs[T]) rows(a *kiln.Array) (func(int) *kiln.Array, error) {
	values, err := kiln.Data[T](a)
	shape := a.Shape()
	size := len(values) / max(shape[0], 1)
	return func(i int) *kiln.Array { return h.array(a.DType(), values[i*size:(i+1)*size], shape[1:]) }, err
}

func (h heldAs[T]) stack(parts []*kiln.Array) (*kiln.Array, error) {
	var all []T
	for _, part := range parts {
		values, err := kiln.Data[T](part)
		if err != nil {
			return nil, err
		}
		if all == nil {
			all = make([]T, 0, len(parts)*len(values))
		}
		all = append(all, values...)
	}
	return h.array(parts[0].DType(), all, append([]int{len(parts)}, parts[0].Shape()...)), nil
}

func (h heldAs[T]) pad(a *kiln.Array, length int, fill float64) (*kiln.Array, error) {
	values, err := kiln.Data[T](a)
	if err != nil {
		return nil, err
	}
	filler := kiln.Scalar(fill).Cast(a.DType())
	if held, _ := filler.Float(); held != fill && !a.DType().IsFloat() {
		return nil, fmt.Errorf("it is %v, which cannot hold the fill %v", a.DType(), fill)
	}
	one, err := kiln.Data[T](filler)
	if err != nil {
		return nil, err
	}
	shape := a.Shape()
	shape[0] = length
	size, err := sizeOf(shape, 1)
	if err != nil {
		return nil, err
	}
	padded := slices.Repeat(one, size)
	copy(padded, values)
	return h.array(a.DType(), padded, shape), nil
}
