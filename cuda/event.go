package cuda

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/kiln/kiln/internal/nv/driver"
)

// Event marks a point in a stream. It stands for its latest record; one never recorded counts as reached.
type Event struct {
	resource
	ctx     *Context
	handle  driver.Event
	timing  bool
	capture atomic.Pointer[capture] // the one that its latest record is in
}

// An EventOption configures a new event.
type EventOption struct{ set func(*eventOptions) }

type eventOptions struct{ timing bool }

// Timing makes an event note when it is reached, for [Event.Since]. Recording it then costs more.
func Timing() EventOption { return EventOption{func(o *eventOptions) { o.timing = true }} }

// NewEvent returns an event.
func (c *Context) NewEvent(opts ...EventOption) (e *Event, err error) {
	err = c.run("NewEvent", func(k *call) error {
		timing := apply(eventOptions{}, opts).timing
		handle, err := driver.NewEvent(timing)
		if err != nil {
			return err
		}
		e = &Event{ctx: c, handle: handle, timing: timing}
		e.resource = resource{kind: "event", owner: e}
		k.track(&e.resource)
		return nil
	})
	return e, err
}

// Record sets e, an event of the same context, to the end of the work now queued.
func (s *Stream) Record(e *Event) error {
	return s.run("Record", func(k *call) error {
		if e.context() != s.ctx {
			return errors.New("the event is not of the stream's context")
		}
		if err := k.hold(&e.resource); err != nil {
			return err
		}
		e.capture.Store(s.capture)
		return e.handle.Record(s.handle)
	})
}

// WaitEvent holds the stream's later work back until e is reached. It does not block the caller.
// The event may be of another context. In a capture, it must have been recorded in that capture.
func (s *Stream) WaitEvent(e *Event) error {
	return s.run("WaitEvent", func(k *call) error {
		wait := func(k *call) error {
			if err := k.hold(&e.resource); err != nil {
				return err
			}
			if e.capture.Load() != s.capture {
				return errors.New("an event cannot tie work in a capture to work outside it; branch with Fork")
			}
			return s.handle.WaitEvent(e.handle)
		}
		if e.context() == s.ctx {
			return wait(k)
		}
		return k.withContext(e.context(), wait)
	})
}

func (e *Event) context() *Context {
	if e == nil {
		return nil
	}
	return e.ctx
}

// holdUncaptured holds an event that the host can ask about.
func (k *call) holdUncaptured(e *Event) error {
	if e.capture.Load() != nil {
		return errors.New("the event was recorded in a capture, so it is never reached")
	}
	return k.hold(&e.resource)
}

// Done reports whether the event is reached.
func (e *Event) Done() (done bool, err error) {
	err = e.context().run("Done", func(k *call) error {
		err = k.holdUncaptured(e)
		if err == nil {
			done, err = e.handle.Query()
		}
		return err
	})
	return done, err
}

// Wait returns when the event is reached, with the error of the work before it, or when ctx ends.
func (e *Event) Wait(ctx context.Context) error {
	return e.context().run("Wait", func(k *call) error {
		if err := k.holdUncaptured(e); err != nil {
			return err
		}
		return waitForEvent(ctx, e.handle)
	})
}

// Since returns the GPU's time from start to e. Both need [Timing], and must have been reached.
func (e *Event) Since(start *Event) (d time.Duration, err error) {
	err = e.context().run("Since", func(k *call) error {
		if start.context() != e.ctx || !start.timing || !e.timing {
			return errors.New("it takes two events of one context, both made with Timing")
		}
		err = errors.Join(k.holdUncaptured(start), k.holdUncaptured(e))
		if err == nil {
			d, err = e.handle.Since(start.handle)
		}
		return err
	})
	return d, err
}

// Close releases the event. Streams that wait for it still do.
func (e *Event) Close() error {
	return e.context().runEvenIfFaulted("Close", func(k *call) error { return k.close(&e.resource) })
}

func (e *Event) release(*call) error { return e.handle.Destroy() }

// spinFor is how long await polls without sleeping. The shortest sleep takes about a millisecond, which is
// more than many a training step.
const spinFor = 5 * time.Millisecond

// waitForEvent waits for e. The driver's own wait cannot be interrupted, so it polls if ctx can end.
func waitForEvent(ctx context.Context, e driver.Event) error {
	if ctx == nil || ctx.Done() == nil {
		return e.Synchronize()
	}
	for start := time.Now(); ; {
		if done, err := e.Query(); done || err != nil {
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if waited := time.Since(start); waited > spinFor {
			time.Sleep(min(waited/64, 2*time.Millisecond))
		}
	}
}
