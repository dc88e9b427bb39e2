package train

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/dist"
	"github.com/kiln/kiln/internal/feed"
)

// asyncSharing workers go at their own pace, and blend their changes into a master.
type asyncSharing struct {
	noSharing
	fit    *fit
	worker *dist.Worker
	steps  int // since the last exchange

	// A checkpoint holds the master's model. This is that model plus the change that the worker has not pushed.
	ahead *backup
}

func newAsyncSharing(ctx context.Context, f *fit) (_ sharing, err error) {
	e := &asyncSharing{noSharing: noSharing{f.task}, fit: f}
	// Joining takes the master's values, which may be those of an earlier run.
	if err := e.reset(ctx); err != nil {
		return nil, err
	}
	e.worker, err = f.master.Join(ctx, f.eng)
	if err != nil {
		return nil, err
	}
	err = f.workers.group.Barrier(ctx)
	if err == nil && f.master.Workers() != f.workers.size() {
		err = fmt.Errorf("Async: %d of the %d workers have joined this master; they must all be in one process, with "+
			"the same master",
			f.master.Workers(), f.workers.size())
	}
	if err == nil {
		e.ahead, err = newBackup(f.eng, f.model.Params())
	}
	if err == nil {
		err = e.resetChange()
	}
	if err != nil {
		e.close()
		return nil, err
	}
	return e, nil
}

// reset gives the master and every worker rank 0's model. It writes to their engines, so none may be using its own.
func (e *asyncSharing) reset(ctx context.Context) error {
	if err := e.fit.workers.group.Barrier(ctx); err != nil {
		return err
	}
	_, err := e.fit.workers.onRankZero(ctx, func() ([]byte, error) { return nil, e.fit.master.Reset(ctx, e.fit.eng) })
	return err
}

func (e *asyncSharing) start(ctx context.Context, _ bool) error {
	if err := e.reset(ctx); err != nil {
		return err
	}
	return e.ahead.restore()
}

func (e *asyncSharing) stepped(ctx context.Context) (bool, error) {
	e.steps++
	if e.steps < e.fit.kind.Every {
		return true, nil
	}
	e.steps = 0
	return true, e.worker.Blend(ctx, 1/float64(e.fit.kind.Workers))
}

// idle gives the whole change, so that an epoch's model has every step in it.
func (e *asyncSharing) idle(ctx context.Context) (bool, error) { return false, e.worker.Exchange(ctx) }

// holdLastSteps returns a worker's batches, and what to call after each step, which holds rank 0 back before its last
// [feed.ClosingSteps].
func (w *passRun) holdLastSteps(
	batches iter.Seq2[[]*kiln.Array, error],
) (_ iter.Seq2[[]*kiln.Array, error], stepped func() error) {
	e, async := w.sharing.(*asyncSharing)
	if !async || w.workers.rank() != 0 || w.workers.size() == 1 {
		return batches, func() error { return nil }
	}
	near, alone := false, false
	countdown, counts := w.src.(feed.Countdown)
	if !counts {
		batches = feed.Ending(batches, feed.ClosingSteps+1, func() { near = true })
	}
	return batches, func() (err error) {
		if alone || !near && (!counts || countdown.Left() > feed.ClosingSteps+1) {
			return nil
		}
		for err == nil && !alone {
			err = w.syncPoint(false)
			alone = w.busy == 1
		}
		if err != nil {
			return err
		}
		return e.worker.Exchange(w.ctx)
	}
}

func (e *asyncSharing) end(ctx context.Context) error {
	if err := e.worker.Pull(ctx, e.ahead.live); err != nil {
		return err
	}
	return errors.Join(e.ahead.save(), e.worker.Discard(ctx))
}

func (e *asyncSharing) pause(ctx context.Context, save func(context.Context) error) error {
	if err := e.end(ctx); err != nil {
		return err
	}
	return errors.Join(save(ctx), e.ahead.restore())
}

func (e *asyncSharing) kept() *kiln.VarSet { return e.ahead.kept }

func (e *asyncSharing) resetChange() error { return e.ahead.save() }

// close leaves the master. If that fails, so has the engine or the master, and its next use says so.
func (e *asyncSharing) close() {
	e.ahead.release()
	_ = e.worker.Leave(context.Background())
}
