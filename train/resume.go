package train

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln"
)

// checkpointVars returns the variables that a checkpoint must hold, inside an epoch or after the last of f's reports.
func (f *fit) checkpointVars(partial bool) checkpointVars {
	h := checkpointVars{
		shared: map[string]any{"model": f.model, "rate": f.task.Optimizer.Rate()},
		own:    map[string]any{"random": f.eng.RandomState(), "state": f.task.State},
	}
	if kept := f.training.sharing.kept(); kept != nil {
		h.own["kept"] = kept
	}
	if partial && f.workers.size() > 1 {
		h.own["model"], h.shared["sharing"] = buffersOf(f.model), f.training.sharing.vars()
	}
	if partial || f.halving == nil { // or else it is back at its start
		h.shared["optimizer"] = f.optimizerState()
		if f.kind.ownOptimizerState() {
			h.own["optimizer"] = h.shared["optimizer"]
		}
	}
	if f.hasSeparateBest(partial) {
		h.shared["best"] = f.bestWeights.kept
	}
	return h
}

// hasSeparateBest reports whether there are best weights that the model may not have.
func (f *fit) hasSeparateBest(partial bool) bool {
	return f.bestWeights != nil && (partial || f.halving == nil && f.sinceBest > 0)
}

// save starts a checkpoint, if the run has any.
func (f *fit) save(ctx context.Context, partial bool) error {
	if f.checkpoints == nil {
		return nil
	}
	s := storedFit{
		BestLoss: number(f.bestLoss), SinceBest: f.sinceBest, Halving: f.halving != nil && f.halving.on,
		Stopped: f.stopped, Sharing: f.kind, Partial: partial, Rate: number(f.rate), Elapsed: f.training.elapsed,
	}
	for _, r := range f.reports {
		s.Reports = append(s.Reports, r.stored())
	}
	mine, err := f.training.stored(partial)
	if err != nil {
		return err
	}
	s.Workers, err = gather(ctx, f.workers, mine)
	if err != nil {
		return err
	}
	if err := f.checkpoints.save(ctx, f.eng, f.checkpointVars(partial), s, partial); err != nil {
		return fmt.Errorf("saving a checkpoint: %w", err)
	}
	return nil
}

// resume takes up the latest checkpoint, and reports whether there was one.
func (f *fit) resume(ctx context.Context) (bool, error) {
	c, s := f.checkpoints, storedFit{}
	if c == nil {
		return false, nil
	}
	if hasShards(f.eng) {
		if err := c.checkShared(ctx); err != nil {
			return false, err
		}
	}
	found, err := c.latest(ctx, f.eng, true, &s)
	// The epochs of a model that needs sharding are too long to begin again.
	goesOn := found != nil && (found.shares != nil || hasShards(f.eng)) &&
		!s.Sharing.ownOptimizerState() && !f.kind.ownOptimizerState()
	if found != nil && s.Partial && s.Sharing != f.kind && !goesOn {
		if err := c.writable(ctx); err != nil { // there may be no earlier checkpoint
			return false, err
		}
		f.logf("%s is from inside epoch %d, with %v, so with %v that epoch begins again",
			found.path, len(s.Reports)+1, s.Sharing, f.kind)
		s = storedFit{}
		found, err = c.latest(ctx, f.eng, false, &s)
	}
	if found == nil {
		return false, err
	}
	if err := f.takeState(s); err != nil {
		return false, fmt.Errorf("%s: %w", found.path, err)
	}
	if !f.finished() {
		if err := c.writable(ctx); err != nil {
			return false, err
		}
	}
	h := f.checkpointVars(s.Partial)
	load := func() error {
		if s.Sharing == f.kind {
			return found.restore(f.eng, h, f.workers.rank(), true)
		}
		delete(h.own, "kept")
		err := found.restore(f.eng, h, f.workers.rank(), false)
		// The task's state may have the shape of a worker's part of a batch. It then starts afresh.
		if f.workers.firstError(ctx, err) != nil {
			delete(h.own, "state")
			err = found.restore(f.eng, h, f.workers.rank(), false)
		}
		return errors.Join(err, f.training.sharing.resetChange())
	}
	if err := load(); err != nil {
		return false, err
	}
	f.announce(found.path, s)
	if !f.hasSeparateBest(s.Partial) {
		return true, errors.Join(f.bestWeights.save(), f.callOnResume(ctx))
	}
	if err := errors.Join(f.bestWeights.restore(), f.callOnResume(ctx)); err != nil {
		return false, err
	}
	return true, load()
}

// takeState restores all but the variables.
func (f *fit) takeState(s storedFit) error {
	if len(s.Workers) == 0 || len(s.Workers) != s.Sharing.Workers {
		return errors.New("it was not written by Fit")
	}
	f.bestLoss, f.sinceBest, f.stopped, f.rate = float64(s.BestLoss), s.SinceBest, s.Stopped, float64(s.Rate)
	if f.halving != nil {
		f.halving.on = s.Halving
	}
	for i, r := range s.Reports {
		f.reports = append(f.reports, r.report(i+1))
	}
	if n := len(f.reports); n > 0 && !f.finished() {
		f.reports[n-1].Last = false // there are more epochs now
	}
	if s.Sharing != f.kind && !s.Partial {
		return nil
	}
	f.training.resumed, f.training.elapsed = s.Partial, s.Elapsed
	if s.Sharing != f.kind {
		return f.training.restore(merge(s.Workers, f.workers.rank() == 0))
	}
	return f.training.restore(s.Workers[f.workers.rank()])
}

func (f *fit) announce(path string, s storedFit) {
	switch {
	case f.finished():
	case s.Partial:
		f.logf("continuing from %s, after step %d of epoch %d", path, s.Workers[0].Position, len(f.reports)+1)
	case s.Sharing != f.kind:
		f.logf("continuing from %s, after epoch %d, with %v in place of %v", path, len(f.reports), f.kind, s.Sharing)
	default:
		f.logf("continuing from %s, after epoch %d", path, len(f.reports))
	}
}

func (f *fit) logf(format string, args ...any) {
	if f.workers.rank() == 0 {
		f.checkpoints.log.Info(fmt.Sprintf(format, args...))
	}
}

func (f *fit) callOnResume(ctx context.Context) error {
	return f.withModel(ctx, func() error {
		for _, hook := range f.onResume {
			if err := hook(slices.Clone(f.reports)); err != nil {
				return err
			}
		}
		return nil
	})
}

func buffersOf(model *kiln.VarSet) *kiln.VarSet {
	return model.Filter(func(_ string, v *kiln.Var) bool { return !v.IsParam() })
}
