package dist

import (
	"context"
	"errors"
	"fmt"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/dist/internal/share"
)

// Worker is an engine that has joined a [Master]. Its change is what its steps, or anything else, have done to its
// variables and the master has not had yet.
//
// Its methods take effect after the runs that the engine has queued. On a GPU they return without waiting for those,
// unless the master is on the CPU. One that is ended by its context has changed nothing.
type Worker struct {
	master *Master
	eng    *kiln.Engine
	port   *share.Port // nil once it has left. The master's storeLock guards it
}

var errWorkerLeft = errors.New("the worker has left its master")

// Exchange adds the worker's change to the master, and takes the result.
func (w *Worker) Exchange(ctx context.Context) error { return w.apply(ctx, share.Exchange, nil) }

// Blend is [Worker.Exchange] for a share of the worker's change to the parameters, over 0 and up to 1. The worker then
// has the master's parameters plus the rest of its change, which counts towards the next exchange.
//
// Where the loss is steep, each of n workers corrects the same error within a few steps, so the sum of their changes
// overshoots n times. With a share of 1/n it does not: a worker's next steps take back what has become needless, and
// all else arrives a little later.
func (w *Worker) Blend(ctx context.Context, share float64) error {
	if !(share > 0 && share <= 1) {
		return fmt.Errorf("Blend: the share %v is not over 0 and up to 1", share)
	}
	return w.withPort(ctx, func() error { return w.port.Blend(ctx, float32(1-share)) })
}

// Discard drops the worker's change, and takes the master's values.
func (w *Worker) Discard(ctx context.Context) error { return w.apply(ctx, share.Take, nil) }

// Push adds the worker's change to some of the master's variables, and leaves the engine's values as they are.
func (w *Worker) Push(ctx context.Context, vars *kiln.VarSet) error {
	return w.applyTo(ctx, share.Push, vars)
}

// Pull brings the other workers' changes to some variables into the engine, and leaves the master as it is.
// The worker's own change stays on top of them, and goes to the master with its next Push, Exchange or Leave.
func (w *Worker) Pull(ctx context.Context, vars *kiln.VarSet) error {
	return w.applyTo(ctx, share.Pull, vars)
}

func (w *Worker) applyTo(ctx context.Context, op share.Op, vars *kiln.VarSet) error {
	if err := vars.Err(); err != nil {
		return err
	}
	only := make(map[*kiln.Var]bool, vars.Len())
	for name, v := range vars.All() {
		only[v] = true
		if !w.master.known[v] {
			return fmt.Errorf("the variable %q is not one of the master's", name)
		}
	}
	return w.apply(ctx, op, only)
}

func (w *Worker) apply(ctx context.Context, op share.Op, only map[*kiln.Var]bool) error {
	return w.withPort(ctx, func() error { return w.port.Apply(ctx, op, only) })
}

func (w *Worker) withPort(ctx context.Context, use func() error) error {
	return w.master.asWorker(ctx, shared, func() error {
		if w.port == nil {
			return errWorkerLeft
		}
		return use()
	})
}

// Leave pushes the worker's change and frees what it holds. The engine keeps its values, and may join again or be
// closed. If ctx ends first the worker stays; after any other error it has left. Leaving again does nothing.
func (w *Worker) Leave(ctx context.Context) error {
	return w.master.asWorker(ctx, exclusive, func() error {
		if w.port == nil {
			return nil
		}
		err := w.port.Apply(ctx, share.Push, nil)
		switch {
		case err == nil:
		case errors.Is(err, ctx.Err()):
			return err
		default:
			err = fmt.Errorf("the worker left without its last change: %w", err)
		}
		return errors.Join(err, w.remove())
	})
}

func (w *Worker) remove() error {
	port := w.port
	w.port = nil
	delete(w.master.workers, w.eng)
	w.master.count.Add(-1)
	return port.Close()
}
