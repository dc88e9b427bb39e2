package cuda

import (
	"cmp"
	"errors"

	"github.com/kiln/kiln/internal/nv/driver"
)

// Raw gives the callback of [Stream.Do] what it needs to call NVIDIA's libraries itself.
// Its methods fail once the callback has returned.
type Raw struct {
	s *Stream
	k *call
}

// Do calls fn with the goroutine locked to its thread and the stream's context current there, for calls that
// the package does not wrap. It works in a capture too, and fn may use the rest of the package.
// An error from fn is returned as it is, unless the GPU has faulted.
func (s *Stream) Do(fn func(r *Raw) error) error {
	var fnErr error
	err := s.context().callback("Do", fn == nil, func(k *call) error {
		if err := k.hold(&s.resource); err != nil {
			return err
		}
		r := &Raw{s, k}
		defer func() { r.k = nil }()
		return k.timed(s, "raw calls", func() error {
			fnErr = fn(r)
			return fnErr
		})
	})
	if driver.Fault() != nil {
		return err
	}
	return cmp.Or(fnErr, err)
}

// callback makes the call for work that runs a function of the user's.
func (c *Context) callback(op string, isNil bool, fn func(k *call) error) error {
	err := driver.Fault()
	if isNil {
		err = errors.New("the function is nil")
	}
	if err == nil {
		callbacks.Add(1)
		defer callbacks.Add(-1)
		err = c.enter(false, fn)
	}
	return c.fail(op, err)
}

// get runs one of the methods that return an address or a handle.
func (r *Raw) get(op string, fn func() (uintptr, error)) (value uintptr, err error) {
	if r == nil || r.k == nil {
		return 0, errors.New("cuda: " + op + ": the callback has returned")
	}
	err = relaxed(func() error {
		value, err = fn()
		return err
	})
	return value, r.k.c.fail(op, err)
}

// Stream returns the CUstream, which lasts until the stream is closed.
func (r *Raw) Stream() uintptr {
	if r == nil || r.s == nil {
		return 0
	}
	return uintptr(r.s.handle)
}

// Addr returns the address of a buffer's first element, and counts as a use of it on the stream: the buffer is
// zeroed by then if it is new, and a graph being captured holds it. The address lasts until the buffer is freed.
// Whoever keeps it for other streams or graphs must order that work, and finish it before the buffer is freed.
func (r *Raw) Addr(m Memory) (uintptr, error) {
	return r.get("Addr", func() (uintptr, error) { return r.k.use(r.s, regionOf(m), readWrite) })
}

// BLAS returns a cublasLtHandle_t, which lasts as long as the context.
func (r *Raw) BLAS() (uintptr, error) {
	return r.get("BLAS", func() (uintptr, error) {
		h, err := r.k.c.libs.blasHandle()
		return uintptr(h), err
	})
}

// streamHandle is get for what the stream makes on first use. That serves one goroutine at a time.
func (r *Raw) streamHandle(op string, fn func() (uintptr, error)) (uintptr, error) {
	return r.get(op, func() (uintptr, error) {
		r.s.libs.mu.Lock()
		defer r.s.libs.mu.Unlock()
		return fn()
	})
}

// DNN returns the stream's cudnnHandle_t. It serves one goroutine at a time, until the stream is closed.
func (r *Raw) DNN() (uintptr, error) {
	return r.streamHandle("DNN", func() (uintptr, error) {
		h, err := r.s.dnnLocked()
		return uintptr(h), err
	})
}

// Rand returns the stream's curandGenerator_t. It serves one goroutine at a time, until the stream is closed.
// A capture has none.
func (r *Raw) Rand() (uintptr, error) {
	return r.streamHandle("Rand", func() (uintptr, error) {
		if r.s.capture != nil {
			return 0, errCapturing
		}
		g, err := r.s.generatorLocked()
		return uintptr(g), err
	})
}

// Workspace returns the stream's scratch memory for library calls, which [Gemm] uses too: 32 MiB from compute
// capability 9, and 4 MiB before. It serves one goroutine at a time, until the stream, or its graph, is closed.
func (r *Raw) Workspace() (addr uintptr, size int64, err error) {
	addr, err = r.streamHandle("Workspace", func() (addr uintptr, err error) {
		addr, size, err = r.s.workspaceLocked(r.k)
		return addr, err
	})
	return addr, size, err
}
