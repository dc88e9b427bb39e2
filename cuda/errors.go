package cuda

import (
	"errors"
	"fmt"
	"sync"

	"github.com/kiln/kiln/internal/nv/driver"
)

// Errors wrap these, for errors.Is.
var (
	// ErrNoDevice means that there is no driver, no GPU, or none that can be used.
	ErrNoDevice = errors.New("no usable GPU")
	// ErrOutOfMemory means that an allocation failed. The context still works.
	ErrOutOfMemory = errors.New("out of memory")
	// ErrClosed means that something was used, or released again, after its release.
	ErrClosed = errors.New("closed or freed")
	// ErrFault means that a kernel has faulted. Only a new process can use a GPU again.
	ErrFault = errors.New("the GPU has faulted, and cannot be used until the process restarts")
)

var errCapturing = errors.New("this cannot be part of a capture")

func closedError(kind string) error { return fmt.Errorf("the %s is %w", kind, ErrClosed) }

var firstFault struct {
	sync.Once
	err error
}

// fail returns the error of the call named op: a fault if there has been one, since it causes all else.
func (c *Context) fail(op string, err error) error {
	if err == nil {
		return nil
	}
	if fault := driver.Fault(); fault != nil {
		firstFault.Do(func() {
			hint := ""
			if k := c.lastLaunched(); k != nil {
				hint = "; the last kernel launched was " + k.name +
					" (CUDA_LAUNCH_BLOCKING=1 makes that the one at fault)"
			}
			firstFault.err = fmt.Errorf("%w: %w, first seen by %s%s", ErrFault, fault, op, hint)
		})
		err = firstFault.err
	}
	return fmt.Errorf("cuda: %s: %w", op, err)
}

func (c *Context) lastLaunched() *Kernel {
	if c == nil {
		return nil
	}
	return c.launched.Load()
}

// byteCount prints a size for people.
type byteCount int64

func (n byteCount) String() string {
	switch {
	case n >= 1<<30:
		return fmt.Sprintf("%.2f GiB", float64(n)/(1<<30))
	case n >= 1<<20:
		return fmt.Sprintf("%.2f MiB", float64(n)/(1<<20))
	}
	return fmt.Sprintf("%d bytes", int64(n))
}
