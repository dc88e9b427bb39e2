// Package engine is the inside of a kiln.Engine. A [Store] holds the values of variables on one device, a [Step] is a
// compiled graph that is bound to those, and a queue follows the runs whose outcome is not known yet. Each uses only
// those before it, and one lock guards them all.
package engine

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/kiln/kiln/internal/backend"
)

// Engine runs steps on one device.
type Engine struct {
	lock   chan struct{} // a lock that a context can stop waiting for
	closed atomic.Bool
	store  *Store
	queue  queue
}

// ErrClosed is the error of anything that needs an engine after it is closed.
var ErrClosed = errors.New("the engine is closed")

// New returns an engine that owns a device. held is the Bool that keeps steps from changing variables, from when one
// has failed a check until the host has seen that.
func New(device backend.Device, seed uint64, held Var) *Engine {
	store := newStore(device, seed)
	return &Engine{lock: make(chan struct{}, 1), store: store, queue: queue{store: store, held: held}}
}

// Do calls f with the lock held, so between two runs. Work on a GPU must go on the engine's own stream.
func (e *Engine) Do(ctx context.Context, f func(*Store) error) (err error) {
	if e == nil {
		return errors.New("the engine is nil or was not made by Open")
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case e.lock <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-e.lock }()
	defer Recover(&err)
	if e.closed.Load() {
		return ErrClosed
	}
	return f(e.store)
}

// Drained is like Do, once all queued runs are done. An error of theirs that nobody has been given comes instead.
func (e *Engine) Drained(ctx context.Context, f func(*Store) error) error {
	return e.Do(ctx, func(s *Store) error {
		if err := e.queue.drain(ctx); err != nil {
			return err
		}
		return f(s)
	})
}

// Tidy is like Do, for work that closing the engine has already done.
func (e *Engine) Tidy(f func(*Store) error) error {
	if err := e.Do(context.Background(), f); !errors.Is(err, ErrClosed) {
		return err
	}
	return nil
}

// Closed reports whether the engine is closed.
func (e *Engine) Closed() bool { return e.closed.Load() }

// Close waits for queued runs, and closes the device.
func (e *Engine) Close() error {
	return e.Tidy(func(s *Store) error {
		err, device := e.queue.drain(context.Background()), s.Device
		e.closed.Store(true)
		s.values, s.casts, s.constants = nil, nil, nil
		return errors.Join(err, device.Close())
	})
}
