package kiln

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/raw"
)

// Element is a Go type that an array can be made from or read as. An int is an Int64.
type Element interface {
	bool | uint8 | int8 | uint16 | int16 | int32 | int64 | int | float32 | float64
}

// Array is dense row-major data, on the host or on an engine's device.
//
// An array that a run returned may still be on its way; reading it waits. An array that was made wrongly carries
// the error, and returns it wherever it is used.
type Array struct {
	typ  ir.Type
	host []byte
	err  error
	run  *engine.Run // that fills it

	engine *Engine        // that holds it, if it is on a device
	buffer backend.Buffer // guarded by the engine's lock; nil once freed
	extent [2]uintptr     // the addresses that a wrapped buffer spans
}

// overlaps reports whether two arrays share memory.
func (a *Array) overlaps(b *Array) bool {
	return a == b || raw.Overlap(a.host, b.host) || max(a.extent[0], b.extent[0]) < min(a.extent[1], b.extent[1])
}

func dtypeOf[T Element]() ir.DType {
	switch any(*new(T)).(type) {
	case bool:
		return ir.Bool
	case uint8:
		return ir.U8
	case int8:
		return ir.I8
	case uint16:
		return ir.U16
	case int16:
		return ir.I16
	case int32:
		return ir.I32
	case int64, int:
		return ir.I64
	case float32:
		return ir.F32
	}
	return ir.F64
}

// NewArray returns a host array that shares data's memory. With no shape it has one axis.
func NewArray[T Element](data []T, shape ...int) *Array {
	if len(shape) == 0 {
		shape = []int{len(data)}
	}
	a := &Array{typ: ir.Type{DType: dtypeOf[T](), Shape: slices.Clone(shape)}, host: raw.Bytes(data)}
	a.err = a.typ.Shape.Check()
	if a.err == nil && a.typ.Shape.Size() != len(data) {
		a.err = fmt.Errorf("shape %v holds %d elements, but the slice has %d", shape, a.typ.Shape.Size(), len(data))
	}
	if a.err != nil {
		a.err = fmt.Errorf("%s: NewArray: %w", caller().Pos(), a.err)
	}
	return a
}

// Scalar returns a host array with one element and no axes.
func Scalar[T Element](x T) *Array {
	return &Array{typ: ir.Type{DType: dtypeOf[T]()}, host: raw.Bytes([]T{x})}
}

func hostArray(t ir.Type) *Array { return &Array{typ: t, host: raw.Make(t.Bytes())} }

// DType returns the type of the elements.
func (a *Array) DType() DType { return DType(a.typ.DType) }

// Shape returns the length of each axis.
func (a *Array) Shape() []int { return slices.Clone(a.typ.Shape) }

// Wait returns when the array is filled, with the error of the run that made it, if any.
func (a *Array) Wait(ctx context.Context) error {
	if err := a.check(); err != nil || a.run == nil {
		return err
	}
	return a.run.Wait(ctx)
}

func (a *Array) check() error {
	switch {
	case a == nil:
		return errors.New("the array is nil")
	case a.err == nil && a.typ.DType == ir.Invalid:
		return errors.New("the array is empty: make one with NewArray")
	}
	return a.err
}

// bytes returns the array's elements on the host, waiting for them if need be.
func (a *Array) bytes(ctx context.Context) ([]byte, error) {
	if err := a.Wait(ctx); err != nil {
		return nil, err
	}
	if a.engine == nil {
		return a.host, nil
	}
	data := raw.Make(a.typ.Bytes())
	return data, a.engine.core.Do(ctx, func(s *engine.Store) error {
		if a.buffer == nil {
			return errFreed
		}
		return s.Device.Read(data, a.buffer)
	})
}

var errFreed = errors.New("the array has been freed")

// Data returns an array's elements, converted to T as [Tensor.Cast] would. It waits for the run that fills the
// array and returns that run's error. A host array that already holds T's is not copied.
func Data[T Element](a *Array) ([]T, error) {
	data, err := a.bytes(context.Background())
	if err != nil {
		return nil, err
	}
	return raw.As[T](ir.ConvertData(data, a.typ.DType, dtypeOf[T]())), nil
}

// Float returns the value of an array of one element, as [Data] does.
func (a *Array) Float() (float64, error) {
	data, err := Data[float64](a)
	if err != nil {
		return 0, err
	}
	if len(data) != 1 {
		return 0, fmt.Errorf("the array %v has %d elements, not one", a.typ, len(data))
	}
	return data[0], nil
}

// Cast returns the elements, converted to another type, as a host array. It is the way to make one of a type
// that Go lacks.
func (a *Array) Cast(d DType) *Array {
	data, err := a.bytes(context.Background())
	if err == nil && !ir.DType(d).Valid() {
		err = fmt.Errorf("%d is not an element type", d)
	}
	if err != nil {
		return &Array{err: err}
	}
	return &Array{
		typ: ir.Type{DType: ir.DType(d), Shape: a.typ.Shape}, host: ir.ConvertData(data, a.typ.DType, ir.DType(d)),
	}
}

// Free releases an array that is on a device, once the runs queued so far are done with it.
// It does nothing to a host array.
func (a *Array) Free() error {
	if a == nil || a.engine == nil {
		return nil
	}
	return a.engine.core.Tidy(func(*engine.Store) error {
		buffer := a.buffer
		if buffer == nil {
			return errFreed
		}
		a.buffer = nil
		return buffer.Free()
	})
}

// String gives the type and the first and last elements. It waits for them.
func (a *Array) String() string {
	data, err := a.bytes(context.Background())
	if err != nil {
		return fmt.Sprintf("array(%v)", err)
	}
	const shown = 8 // at each end
	var elements []string
	for i, size := 0, a.typ.Shape.Size(); i < size; i++ {
		if i == shown && size > 2*shown {
			elements, i = append(elements, "..."), size-shown
		}
		switch s := a.typ.DType.Get(data, i); {
		case a.typ.DType.IsFloat():
			elements = append(elements, fmt.Sprintf("%.6g", s.F))
		case a.typ.DType == ir.Bool:
			elements = append(elements, fmt.Sprint(s.I != 0))
		default:
			elements = append(elements, fmt.Sprint(s.I))
		}
	}
	return fmt.Sprintf("%v{%s}", a.typ, strings.Join(elements, " "))
}

// Upload copies an array to the engine's device, where it can feed any number of runs. Free it when done.
func (e *Engine) Upload(a *Array) (*Array, error) {
	data, err := a.bytes(context.Background())
	if err != nil {
		return nil, err
	}
	return deviceArray(context.Background(), e, a.typ, data)
}

// deviceArray returns a new array on an engine's device, which holds data if that is not nil.
func deviceArray(ctx context.Context, e *Engine, t ir.Type, data []byte) (*Array, error) {
	a := &Array{typ: t, engine: e}
	err := e.inner().Do(ctx, func(s *engine.Store) (err error) {
		a.buffer, err = s.Device.Alloc(t.Bytes())
		if err != nil || data == nil {
			return err
		}
		return s.Device.Write(a.buffer, data)
	})
	if err != nil {
		return nil, err
	}
	return a, nil
}
