package cuda

import (
	"cmp"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/kiln/kiln/internal/nv/driver"
)

// A call is one operation on a context. While it lasts, the goroutine is locked to its thread, the context is
// current there, and neither the context nor any resource that the call holds is released.
type call struct {
	c    *Context
	held []*resource
	args driver.Args
}

var calls = sync.Pool{New: func() any { return new(call) }}

// callbacks counts the user's functions now running inside a call. While there are any, a call may be
// nested in one, and has to leave its thread as it found it.
var callbacks atomic.Int32

// run runs fn in a call, unless the GPU has faulted, and names op in the error.
func (c *Context) run(op string, fn func(k *call) error) error {
	if fault := driver.Fault(); fault != nil {
		return c.fail(op, fault)
	}
	return c.runEvenIfFaulted(op, fn)
}

// runEvenIfFaulted is run for work that must go on after a fault: releasing things.
func (c *Context) runEvenIfFaulted(op string, fn func(k *call) error) error {
	return c.fail(op, c.enter(true, fn))
}

// enter runs fn in a call, and shuts a closed context down after its last call.
// With relax, fn may allocate and wait even if its thread is in a capture.
func (c *Context) enter(relax bool, fn func(k *call) error) (err error) {
	if c == nil {
		return errors.New("a nil or zero value has no context")
	}
	c.mu.Lock()
	if c.refs == 0 {
		c.mu.Unlock()
		return closedError("context")
	}
	c.calls++
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		c.calls--
		last := c.calls == 0 && c.refs == 0
		c.mu.Unlock()
		if last {
			err = cmp.Or(err, c.shutDown())
		}
	}()
	return c.onThread(relax, fn)
}

// onThread runs fn with the context current.
func (c *Context) onThread(relax bool, fn func(k *call) error) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if callbacks.Load() > 0 {
		if outer, _ := driver.Current(); outer != 0 && outer != c.handle {
			defer outer.SetCurrent() //nolint:errcheck // It fails only for a closed context, which no callback is in.
		}
	}
	if err := c.handle.SetCurrent(); err != nil && driver.Fault() == nil {
		return err
	}
	k := calls.Get().(*call)
	k.c = c
	defer func() {
		err = cmp.Or(err, k.drop(k.held))
		clear(k.held)
		k.c, k.held = nil, k.held[:0]
		calls.Put(k)
	}()
	if relax {
		return relaxed(func() error { return fn(k) })
	}
	return fn(k)
}

// relaxed lets fn allocate and wait even if its thread is in a capture.
func relaxed(fn func() error) error {
	if captures.active.Load() == 0 || driver.Fault() != nil {
		return fn()
	}
	return driver.Relaxed(fn)
}

// A resource is something that a context owns. It is released once it is closed and nothing holds it.
// The context's mutex guards it.
type resource struct {
	kind   string
	owner  interface{ release(k *call) error }
	closed bool
	holds  int
	serial int // its place in the order of creation, if the context tracks it
}

// track registers r, so that closing the context releases it if it is still open.
func (k *call) track(r *resource) {
	k.c.mu.Lock()
	defer k.c.mu.Unlock()
	k.c.serial++
	r.serial = k.c.serial
	k.c.live[r] = struct{}{}
}

// hold keeps r until the call ends.
func (k *call) hold(r *resource) error {
	k.c.mu.Lock()
	defer k.c.mu.Unlock()
	return k.holdLocked(r)
}

func (k *call) holdLocked(r *resource) error {
	if r.closed {
		return closedError(r.kind)
	}
	r.holds++
	k.held = append(k.held, r)
	return nil
}

// close marks r closed. It is released when this call and all its other holders are done.
func (k *call) close(r *resource) error {
	k.c.mu.Lock()
	defer k.c.mu.Unlock()
	err := k.holdLocked(r)
	r.closed = true
	return cmp.Or(err, driver.Fault())
}

// drop undoes one hold on each resource, the last first.
func (k *call) drop(held []*resource) (err error) {
	c := k.c
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := len(held) - 1; i >= 0; i-- {
		r := held[i]
		r.holds--
		if r.holds == 0 && r.closed {
			delete(c.live, r)
			c.mu.Unlock()
			err = cmp.Or(err, relaxed(func() error { return r.owner.release(k) }))
			c.mu.Lock()
		}
	}
	return err
}

// closeNow is close for a resource that the package made for itself. It does not wait for the call to end.
func (k *call) closeNow(r *resource) error {
	k.c.mu.Lock()
	r.closed = true
	r.holds++
	k.c.mu.Unlock()
	return k.drop([]*resource{r})
}

// withContext runs fn in a call on another context, which can hold that context's resources, while k's own
// context stays current.
func (k *call) withContext(other *Context, fn func(theirs *call) error) error {
	callbacks.Add(1)
	defer callbacks.Add(-1)
	return other.enter(true, func(theirs *call) error {
		return k.c.onThread(true, func(*call) error { return fn(theirs) })
	})
}
