package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
)

// ErrDiverged is the cause of the error that stops a pass whose loss is NaN or infinite. To find the op that makes a
// NaN, run again with [kiln.Checked] in [Compile].
var ErrDiverged = errors.New("the loss is NaN or infinite")

// errCancelled matches a context's error at which all the workers have stopped together, between two steps.
var errCancelled = errors.New("cancelled")

// Progress is the state of a pass.
type Progress struct {
	// Epoch counts from 1. It is 0 for validation before the first epoch, and in [Evaluate].
	Epoch int
	// Training tells the pass that updates the model from one that only scores it.
	Training bool
	// Done is set at the end of the pass.
	Done    bool
	Totals  Totals
	Elapsed time.Duration
}

// passRun is one run of a pass. Now and then, at a sync point between steps, the host reads the totals. Only there do
// the workers wait for each other's hosts, so only there do they save or stop.
type passRun struct {
	*pass
	callerCtx context.Context // the caller's
	ctx       context.Context // of the work, which may have to outlast that
	state     Progress

	began, lastSync, saved time.Time
	rounds                 int64 // since the last sync point
	savedAt                int64 // a position
	busy                   int   // workers that had batches left at the last sync point
}

func (p *pass) run(ctx context.Context, epoch int) (Progress, error) {
	w := &passRun{pass: p, callerCtx: ctx, ctx: ctx, state: Progress{Epoch: epoch, Training: p.training}}
	if p.checkpoints != nil || p.workers.size() > 1 {
		w.ctx = context.WithoutCancel(ctx)
	}
	if !p.resumed {
		p.position, p.elapsed = 0, 0
		if err := p.tally.clear(p.eng); err != nil {
			return w.state, err
		}
	}
	if err := p.monitor.reset(p.eng, p.position); err != nil {
		return w.state, err
	}
	if err := p.sharing.start(w.ctx, p.resumed); err != nil {
		return w.state, err
	}
	now := time.Now()
	p.resumed, w.began, w.lastSync, w.saved, w.savedAt = false, now.Add(-p.elapsed), now, now, p.position
	err := w.batches()
	if err == nil {
		err = w.finish()
	}
	return w.state, err
}

// sourceContext returns the context for the source. A worker must read on to the next sync point, but not wait for
// ever.
func (w *passRun) sourceContext() (context.Context, context.CancelFunc) {
	const patience = 20 * time.Second
	if w.workers.size() == 1 {
		return context.WithCancel(w.callerCtx)
	}
	ctx, cancel := context.WithCancel(w.ctx)
	stop := context.AfterFunc(w.callerCtx, func() {
		select {
		case <-ctx.Done():
		case <-time.After(patience):
			cancel()
		}
	})
	return ctx, func() { stop(); cancel() }
}

func (w *passRun) batches() error {
	e := data.Epoch{Seed: w.seed, Position: w.position}
	if w.workers.size() > 1 {
		e.Shard, e.Shards = w.workers.rank(), w.workers.size()
	}
	if w.training { // every validation sees the same batches, so that its losses can be compared
		e.Number = w.state.Epoch
	}
	w.epoch = e.Number
	ctx, cancel := w.sourceContext()
	defer cancel()
	batches, stepped := w.holdLastSteps(w.src.Open(ctx, e))
	for batch, err := range batches {
		switch {
		case err == nil:
			err = w.step(batch)
			if err == nil {
				err = stepped()
			}
		case ctx.Err() != nil:
			return w.interrupted(ctx)
		case w.eng.GPU() == nil: // so it is the source's own
			return err
		}
		if err != nil {
			return nameBatch(err, w.position)
		}
	}
	if ctx.Err() != nil { // a source may just end when it is cancelled
		return w.interrupted(ctx)
	}
	return nil
}

// interrupted ends a pass whose source was cancelled. Workers in lockstep can stop only at an agreed sync point.
func (w *passRun) interrupted(ctx context.Context) error {
	if w.sharing.lockstep() || w.ctx.Err() != nil {
		return ctx.Err()
	}
	return nameBatch(w.syncPoint(false), w.position)
}

func (w *passRun) step(batch []*kiln.Array) error {
	if err := w.sharing.stepping(w.ctx); err != nil {
		return err
	}
	// The CPU fails in the run that has the bad data. A GPU fails later, and refuses the run in hand.
	_, err := w.program.Run(w.ctx, batch...)
	if err == nil || w.eng.GPU() == nil {
		w.position++
	}
	if err != nil {
		return err
	}
	if round, err := w.sharing.stepped(w.ctx); err != nil || !round {
		return err
	}
	return w.endRound()
}

// endRound makes a sync point if one is due: by the clock, or in lockstep after as many rounds as the last one set.
func (w *passRun) endRound() error {
	w.rounds++
	due := w.rounds >= w.stride
	if !w.sharing.lockstep() {
		due = time.Since(w.lastSync) >= w.syncInterval() || w.callerCtx.Err() != nil
	}
	if !due {
		return nil
	}
	return w.syncPoint(false)
}

// syncInterval returns the time from one sync point to the next.
func (w *passRun) syncInterval() time.Duration {
	if w.save != nil && w.saveEvery > 0 {
		return min(w.interval, w.saveEvery)
	}
	return w.interval
}

// finish keeps a worker whose shard has run out with the others, until theirs have too.
func (w *passRun) finish() error {
	// Workers that add up their gradients share one window of accumulation, which ends with the last of their shards.
	_, together := w.sharing.(interface{ sumsGradients() })
	if !together {
		if err := w.flushWindow(); err != nil {
			return nameBatch(err, w.position)
		}
	}
	more, err := w.sharing.idle(w.ctx)
	for more && err == nil {
		err = w.endRound()
		if err == nil {
			more, err = w.sharing.idle(w.ctx)
		}
	}
	if err == nil && together {
		err = w.flushWindow()
	}
	for err == nil && !w.state.Done {
		err = w.syncPoint(true)
	}
	return nameBatch(err, w.position)
}

// flushWindow makes the update for the batches that are left over when an optimizer accumulates gradients.
func (w *passRun) flushWindow() error {
	if w.flush == nil {
		return nil
	}
	out, err := w.flush.Run(w.ctx)
	if err != nil {
		return err
	}
	updated, err := out[0].Float()
	if a, ok := w.sharing.(*averageSharing); ok && updated != 0 {
		a.steps = max(a.steps, 1) // so that the update counts in an average
	}
	return err
}

// status is what a worker tells the others at a sync point.
type status struct {
	Totals                 storedTotals
	Done, Cancelled, Moved bool // it has moved since the last checkpoint
	// Rank 0's are followed.
	Save    bool
	Stride  int64
	Elapsed time.Duration
}

// gatherStatus returns the status of all the workers together, and their totals.
func (w *passRun) gatherStatus(done bool) (status, Totals, error) {
	totals, err := w.tally.read(w.eng)
	if err != nil {
		return status{}, Totals{}, err
	}
	mine := status{
		Totals: totals.stored(), Done: done, Cancelled: w.callerCtx.Err() != nil, Moved: w.position != w.savedAt,
		Save: w.saveEvery > 0 && time.Since(w.saved) >= w.saveEvery, Stride: w.stride, Elapsed: time.Since(w.began),
	}
	if !done {
		const growth = 16 // a few steps say little about the speed
		speed := float64(w.syncInterval()) / float64(max(time.Since(w.lastSync), 1))
		mine.Stride = max(int64(float64(w.rounds)*min(speed, growth)), 1)
	}
	each, err := gather(w.ctx, w.workers, mine)
	if err != nil {
		return status{}, Totals{}, err
	}
	all, parts := each[0], []storedTotals{}
	w.busy = 0
	for _, s := range each {
		if !s.Done {
			w.busy++
		}
		all.Done, all.Cancelled, all.Moved = all.Done && s.Done, all.Cancelled || s.Cancelled, all.Moved || s.Moved
		parts = append(parts, s.Totals)
	}
	return all, addTotals(parts...), nil
}

func (w *passRun) syncPoint(done bool) error {
	all, totals, err := w.gatherStatus(done)
	if err != nil {
		return err
	}
	w.state.Totals, w.state.Elapsed, w.state.Done = totals, all.Elapsed, all.Done && !all.Cancelled
	w.elapsed, w.stride, w.rounds = all.Elapsed, all.Stride, 0
	switch {
	case totals.diverged():
		err = w.diverged()
	case w.state.Done && totals.examples == 0:
		err = onAllWorkers(errors.New("the data has no examples"))
	case w.state.Done:
		err = w.sharing.end(w.ctx)
	case w.save != nil && all.Moved && (all.Save || all.Cancelled):
		err = w.sharing.pause(w.ctx, w.save)
		w.saved, w.savedAt = time.Now(), w.position
	}
	if err == nil && all.Cancelled {
		err = onAllWorkers(cmp.Or(w.callerCtx.Err(), context.Canceled), errCancelled)
	}
	if err != nil {
		return err
	}
	for _, hook := range w.progress {
		hook(w.state)
	}
	w.lastSync = time.Now()
	return nil
}

// nameBatch adds the batch's number, from 1, to the error for data that failed a check in a step, given how many
// steps had been queued when it was noticed.
func nameBatch(err error, queued int64) error {
	if bad, ok := errors.AsType[*kiln.DataError](err); ok && bad.Held > 0 && int64(bad.Held) <= queued {
		return fmt.Errorf("batch %d: %w", queued-int64(bad.Held)+1, err)
	}
	return err
}
