package engine

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/raw"
)

// Passed is the outcome of a run in which no check failed.
const Passed = math.MaxInt64

// Run is one execution of a step.
type Run struct {
	engine  *Engine
	pending backend.Pending // nil if it was done when it was queued
	explain func(which, code int64, held int) error
	outcome [2]int64 // of its checks

	// For a run that changes the engine's variables: closed when it has left the queue, after which err stays.
	settled chan struct{}
	err     error
}

// Execute queues a step, on the engine's variables or a state's. operands gives its inputs and outputs, under the lock.
func (e *Engine) Execute(
	ctx context.Context, c *Step, state *State, operands func() (in, out []backend.Value, err error),
) (*Run, error) {
	r := &Run{engine: e, explain: c.Explain, outcome: [2]int64{Passed}}
	err := e.Do(ctx, func(*Store) error {
		in, out, err := operands()
		if err != nil {
			return err
		}
		for i := 0; i < len(r.outcome) && c.Explain != nil; i++ {
			out = append(out, backend.Value{Host: raw.Bytes(r.outcome[i:][:1])})
		}
		return e.queue.add(ctx, r, c, state, in, out)
	})
	if err != nil {
		return nil, err
	}
	if r.settled != nil || c.Explain == nil {
		return r, nil
	}
	// Such a run serves one request, so its error must go to that caller and no other.
	err = r.Wait(context.WithoutCancel(ctx))
	if r.outcome[0] != Passed && c.Changes != nil {
		lift := func(s *Store) error { return s.Write(state.standIn(e.queue.held), []byte{0}) }
		err = errors.Join(err, e.Do(context.Background(), lift))
	}
	return r, err
}

// Finish waits until the device has done with the run, which may be nil, and its outputs.
func (r *Run) Finish(ctx context.Context) error {
	if r == nil || r.pending == nil {
		return nil
	}
	return r.pending.Wait(ctx)
}

// Wait returns the run's error, or that of an earlier one that held its updates back.
func (r *Run) Wait(ctx context.Context) error {
	err := r.Finish(ctx)
	if r.settled == nil && err == nil && r.outcome[0] != Passed {
		return r.explain(r.outcome[0], r.outcome[1], 0)
	}
	if r.settled == nil || err != nil && errors.Is(err, ctx.Err()) {
		return err
	}
	select {
	case <-r.settled:
		if r.err == nil {
			return nil
		}
	default:
	}
	err = r.engine.Do(ctx, func(*Store) error {
		q := &r.engine.queue
		err := q.settle(ctx, false)
		if r.err != nil && errors.Is(q.unreported, r.err) {
			q.unreported = nil
		}
		return err
	})
	if err != nil && !errors.Is(err, ErrClosed) {
		return err
	}
	return r.err
}

// queue holds the runs that change variables, until their outcome is known.
type queue struct {
	store      *Store
	held       Var
	runs       []*Run
	unreported error // of a run, not yet returned to anyone
}

func (q *queue) add(ctx context.Context, r *Run, c *Step, state *State, in, out []backend.Value) (err error) {
	// A state has its own flag for holding updates, so to change the engine's variables it must know that they are
	// free.
	shared := state != nil && slices.ContainsFunc(c.Changes, func(v *ir.Var) bool { return !state.has(v) })
	if err := q.report(ctx, shared); err != nil {
		return err
	}
	if err := c.ready(ctx, q.store, state); err != nil {
		return err
	}
	r.pending, err = c.launch(ctx, q.store, in, out)
	if err != nil || c.Changes == nil || state != nil {
		return err
	}
	r.settled = make(chan struct{})
	q.runs = append(q.runs, r)
	if r.pending == nil {
		return q.report(ctx, false)
	}
	return nil
}

// settle takes the runs that are done, or all of them, off the queue. After one that failed a check, the device
// holds back every update, so those behind it share its error; then the hold is lifted.
func (q *queue) settle(ctx context.Context, all bool) error {
	for len(q.runs) > 0 {
		r := q.runs[0]
		if !all && r.pending != nil && !r.pending.Done() {
			break
		}
		err, count := r.Finish(ctx), 1
		if err != nil && errors.Is(err, ctx.Err()) {
			return err
		}
		if err == nil && r.outcome[0] != Passed {
			count = len(q.runs)
			err = r.explain(r.outcome[0], r.outcome[1], count)
			if err := q.store.Write(q.held, []byte{0}); err != nil {
				return err
			}
		}
		for _, r := range q.runs[:count] {
			r.err = err
			close(r.settled)
		}
		q.runs = slices.Delete(q.runs, 0, count)
		q.unreported = cmp.Or(q.unreported, err)
	}
	return nil
}

// report returns, once, an error of an earlier run that nobody has been given.
func (q *queue) report(ctx context.Context, all bool) error {
	if err := q.settle(ctx, all); err != nil {
		return err
	}
	err := q.unreported
	q.unreported = nil
	return err
}

// drain waits for all queued work, and reports.
func (q *queue) drain(ctx context.Context) error {
	if err := q.report(ctx, true); err != nil {
		return err
	}
	return q.store.Device.Wait(ctx)
}
