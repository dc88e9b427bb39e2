package cuda

import (
	"cmp"
	"context"
	"errors"

	"github.com/kiln/kiln/internal/nv/driver"
)

// Stream is a queue of work for a GPU.
type Stream struct {
	resource
	ctx     *Context
	handle  driver.Stream
	number  int      // in order of creation; the context's own is 0
	capture *capture // the one that it records into, instead of running work
	libs    streamLibraries

	// The context's mutex guards these.
	arena    arena
	released bool // and so all its work is done
}

// A StreamOption configures a new stream.
type StreamOption struct{ set func(*streamOptions) }

type streamOptions struct{ priority int }

// Priority has the GPU start a stream's kernels ahead of those from streams of a lower level.
// The default is 0, the lowest. Levels past the GPU's highest count as that.
func Priority(level int) StreamOption {
	return StreamOption{func(o *streamOptions) { o.priority = level }}
}

// NewStream returns another stream.
func (c *Context) NewStream(opts ...StreamOption) (s *Stream, err error) {
	err = c.run("NewStream", func(k *call) error {
		s, err = k.newStream(nil, opts)
		return err
	})
	return s, err
}

func (k *call) newStream(rec *capture, opts []StreamOption) (*Stream, error) {
	priority := 0
	if level := apply(streamOptions{}, opts).priority; level > 0 {
		least, greatest, err := driver.PriorityRange()
		if err != nil {
			return nil, err
		}
		priority = least - min(level, least-greatest)
	}
	handle, err := driver.NewStream(priority)
	if err != nil {
		return nil, err
	}
	c := k.c
	s := &Stream{ctx: c, handle: handle, capture: rec}
	s.resource = resource{kind: "stream", owner: s}
	s.arena.stream = s
	k.track(&s.resource)
	c.mu.Lock()
	defer c.mu.Unlock()
	if rec != nil {
		s.holds++ // until the capture ends
		rec.streams = append(rec.streams, s)
	} else {
		s.number = c.streams
		c.streams++
	}
	return s, nil
}

// Fork returns a new stream whose work starts after the work now queued on s.
// In a capture it makes a branch of the graph, which is joined and closed when the capture ends.
func (s *Stream) Fork(opts ...StreamOption) (branch *Stream, err error) {
	err = s.run("Fork", func(k *call) error {
		branch, err = k.newStream(s.capture, opts)
		if err != nil {
			return err
		}
		return order(s, branch)
	})
	return branch, err
}

// order is orderLocked with an event of its own, for streams that are in a capture or of two contexts.
// The context of first is current.
func order(first, s *Stream) error {
	e, err := driver.NewEvent(false)
	if err != nil {
		return err
	}
	err = e.Record(first.handle)
	if err == nil {
		err = s.handle.WaitEvent(e)
	}
	return cmp.Or(err, e.Destroy())
}

func (s *Stream) context() *Context {
	if s == nil {
		return nil
	}
	return s.ctx
}

// run runs fn in a call that holds s.
func (s *Stream) run(op string, fn func(k *call) error) error {
	return s.context().run(op, func(k *call) error {
		if err := k.hold(&s.resource); err != nil {
			return err
		}
		return fn(k)
	})
}

// Wait returns when the work now queued is done, with its error, or when ctx ends. The work goes on then.
func (s *Stream) Wait(ctx context.Context) error {
	return s.run("Wait", func(*call) error {
		if s.capture != nil {
			return errCapturing
		}
		if ctx == nil || ctx.Done() == nil {
			return s.handle.Synchronize()
		}
		e, err := driver.NewEvent(false) // unlike the stream, it is done even if others go on queueing
		if err != nil {
			return err
		}
		err = e.Record(s.handle)
		if err == nil {
			err = waitForEvent(ctx, e)
		}
		return cmp.Or(err, e.Destroy())
	})
}

// Close waits for the queued work and releases the stream. Buffers allocated on it stay valid.
func (s *Stream) Close() error {
	return s.context().runEvenIfFaulted("Close", func(k *call) error {
		if s == s.ctx.stream {
			return errors.New("a context's own stream closes with the context")
		}
		return k.close(&s.resource)
	})
}

func (s *Stream) release(k *call) (err error) {
	c := s.ctx
	if s.capture == nil {
		err = s.handle.Synchronize()
	}
	err = cmp.Or(err, s.releaseLibraries(k))
	c.mu.Lock()
	if s != c.stream && s.capture == nil {
		c.pool.mergeArena(&s.arena, &c.stream.arena)
		err = cmp.Or(err, c.orderLocked(s, c.stream)) // the pool may have queued more since
	}
	s.released = true
	c.mu.Unlock()
	return cmp.Or(err, s.handle.Destroy())
}
