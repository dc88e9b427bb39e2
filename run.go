package kiln

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/raw"
)

// run is one execution of a program.
type run struct {
	engine  *Engine
	pending backend.Pending // nil if it was done when it was queued
	explain []func(code int64) *DataError
	outcome [2]int64 // of its checks
	mutates bool

	// For a run that mutates: closed when it has left the engine's queue, after which err does not change.
	settled chan struct{}
	err     error
}

// execute queues a compiled step.
func (e *Engine) execute(ctx context.Context, c *compiled, state *State, out, in []*Array) error {
	values := make([]backend.Value, len(in)+len(out), len(in)+len(out)+2)
	for i, a := range in {
		if a.engine != e { // on the host, or brought there from another engine
			data, err := a.bytes(ctx)
			if err != nil {
				return fmt.Errorf("input %d: %w", i, err)
			}
			values[i].Host = data
		}
	}
	r := &run{engine: e, explain: c.explain, mutates: c.changes != nil && state == nil, outcome: [2]int64{passed}}
	if c.explain != nil {
		values = append(values, backend.Value{Host: raw.Bytes(r.outcome[:1])}, backend.Value{Host: raw.Bytes(r.outcome[1:])})
	}
	err := e.locked(ctx, func() error {
		for i, a := range slices.Concat(in, out) {
			switch {
			case a.engine == e && a.buffer == nil:
				return errFreed
			case a.engine == e:
				values[i].Device = a.buffer
			case i >= len(in):
				values[i].Host = a.host
			}
		}
		return e.queue(ctx, c, state, r, values[:len(in)], values[len(in):])
	})
	if err != nil {
		return err
	}
	for _, a := range out {
		a.run = r
	}
	if r.mutates || c.explain == nil {
		return nil
	}
	// Such a run serves one request, so its error must go to that caller and no other.
	err = r.wait(context.WithoutCancel(ctx))
	if _, bad := errors.AsType[*DataError](err); bad && c.changes != nil {
		return errors.Join(err, e.Set(state.standIn(e.held), Scalar(false)))
	}
	return err
}

func (e *Engine) queue(ctx context.Context, c *compiled, state *State, r *run, in, out []backend.Value) (err error) {
	// A state has its own flag for holding updates, so to change the engine's variables it must know that they are free.
	shared := state != nil && slices.ContainsFunc(c.changes, func(v *Var) bool { return state.standIn(v) == v })
	if err := e.report(ctx, shared); err != nil {
		return err
	}
	if err := e.ready(ctx, c, state); err != nil {
		return err
	}
	if r.pending, err = e.launch(ctx, c, in, out); err != nil {
		return err
	}
	if !r.mutates {
		return nil
	}
	r.settled = make(chan struct{})
	e.queued = append(e.queued, r)
	if r.pending == nil {
		return e.report(ctx, false)
	}
	return nil
}

// launch queues a step that is ready, and notes what it changes.
func (e *Engine) launch(ctx context.Context, c *compiled, in, out []backend.Value) (backend.Pending, error) {
	uses := c.exe.Vars()
	for _, peers := range c.peers {
		if err := peers.Begin(); err != nil {
			return nil, err
		}
	}
	pending, err := c.exe.Run(ctx, c.buffers, in, out)
	for i, use := range uses {
		if use.Written {
			e.touch(c.values[i])
		}
	}
	for i, use := range uses {
		if use.Written && use.Var.Source != nil {
			c.values[i].fresh = err == nil
		}
	}
	return pending, err
}

// finish waits for the device, and returns the run's own error.
func (r *run) finish(ctx context.Context) error {
	if r.pending != nil {
		if err := r.pending.Wait(ctx); err != nil {
			return err
		}
	}
	if which := r.outcome[0]; which != passed {
		return r.explain[which](r.outcome[1])
	}
	return nil
}

// wait returns the run's error, or that of an earlier one that held its updates back.
func (r *run) wait(ctx context.Context) error {
	if err := r.finish(ctx); !r.mutates || ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return err
	}
	select {
	case <-r.settled:
		if r.err == nil {
			return nil
		}
	default:
	}
	err := r.engine.locked(ctx, func() error {
		err := r.engine.settle(ctx, false)
		if r.err != nil && errors.Is(r.engine.pending, r.err) {
			r.engine.pending = nil
		}
		return err
	})
	if err != nil && !errors.Is(err, errClosed) {
		return err
	}
	return r.err
}

// settle takes the runs that are done, or all of them, off the queue. After one that failed a check, the device
// holds back every update, so those behind it share its error; then the hold is lifted.
func (e *Engine) settle(ctx context.Context, all bool) error {
	for len(e.queued) > 0 {
		r := e.queued[0]
		if !all && r.pending != nil && !r.pending.Done() {
			break
		}
		err, count := r.finish(ctx), 1
		if err != nil && errors.Is(err, ctx.Err()) {
			return err
		}
		if bad, ok := errors.AsType[*DataError](err); ok {
			count, bad.Held = len(e.queued), len(e.queued)
			if err := e.write(e.held, []byte{0}); err != nil {
				return err
			}
		}
		for _, r := range e.queued[:count] {
			r.err = err
			close(r.settled)
		}
		e.queued = slices.Delete(e.queued, 0, count)
		if e.pending == nil {
			e.pending = err
		}
	}
	return nil
}

// report returns, once, an error of an earlier run that nobody has been given.
func (e *Engine) report(ctx context.Context, all bool) error {
	if err := e.settle(ctx, all); err != nil {
		return err
	}
	err := e.pending
	e.pending = nil
	return err
}

// drain waits for all queued work, and reports.
func (e *Engine) drain(ctx context.Context) error {
	if err := e.report(ctx, true); err != nil {
		return err
	}
	return e.device.Wait(ctx)
}

func checkResults(e *Engine, want []ir.Type, out, in []*Array) error {
	if len(out) != len(want) {
		return fmt.Errorf("the program has %d results, and there are %d arrays for them", len(want), len(out))
	}
	for i, a := range out {
		switch err := a.check(); {
		case err != nil:
			return fmt.Errorf("result %d: %w", i, err)
		case !a.typ.Same(want[i]):
			return fmt.Errorf("result %d is %v, and its array is %v", i, want[i], a.typ)
		case a.engine != nil && a.engine != e:
			return fmt.Errorf("the array for result %d is on another engine", i)
		case slices.ContainsFunc(slices.Concat(out[:i], in), a.overlaps):
			return fmt.Errorf("the array for result %d is also an input or another result", i)
		case a.engine == nil && a.run != nil && a.run.pending != nil:
			_ = a.run.pending.Wait(context.Background()) // so that the earlier run does not fill it later
		}
	}
	return nil
}
