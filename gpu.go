package kiln

import (
	"errors"
	"fmt"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/engine"
)

// gpuDevice is what a GPU's back end has beyond the others.
type gpuDevice interface {
	Context() *cuda.Context
	Borrow(memory *cuda.Buffer[byte]) (backend.Buffer, error)
}

// GPU returns the context that the engine works in, or nil if it is not on a GPU. Runs are queued on the context's
// own stream, so other work on that stream is in order with them. The engine closes the context.
func (e *Engine) GPU() *cuda.Context {
	if gpu, ok := e.device.(gpuDevice); ok {
		return gpu.Context()
	}
	return nil
}

// Wrap returns a buffer of the engine's [Engine.GPU] as a device array, to be an input of a run or to take a result
// of [Program.RunInto], with no copy. The buffer must start at a multiple of 16 bytes, and stays the caller's to free.
func (e *Engine) Wrap(buffer cuda.Memory, d DType, shape ...int) (*Array, error) {
	a := &Array{typ: ir.Type{DType: ir.DType(d), Shape: append(ir.Shape{}, shape...)}, engine: e}
	err := e.do(func(*engine.Store) error {
		gpu, ok := e.device.(gpuDevice)
		if !ok {
			return errors.New("the engine is not on a GPU")
		}
		bytes, err := cuda.View[byte](buffer)
		if err != nil {
			return err
		}
		if a.typ.Shape.Check() != nil || !a.typ.DType.Valid() || a.typ.Bytes() != bytes.Len() {
			return fmt.Errorf("the buffer has %d bytes, which is not the size of %v", bytes.Len(), a.typ)
		}
		a.buffer, err = gpu.Borrow(bytes)
		if err != nil {
			return err
		}
		return gpu.Context().Stream().Do(func(r *cuda.Raw) error {
			start, err := r.Addr(bytes)
			a.extent = [2]uintptr{start, start + uintptr(bytes.Len())}
			return err
		})
	})
	if err != nil {
		return nil, fmt.Errorf("%s: Wrap: %w", caller().Pos(), err)
	}
	return a, nil
}
