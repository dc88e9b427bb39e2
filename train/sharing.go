package train

import (
	"cmp"
	"context"
	"fmt"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/feed"
)

// sharing is how the workers of a pass keep their models together. Its methods that take a context are collectives.
//
// A round is the steps between two exchanges. Workers in lockstep all take part in each, with data or without.
type sharing interface {
	lockstep() bool
	// minimize traces the update of a worker that has a batch.
	minimize(loss, examples kiln.Tensor)
	// start begins a pass from the weights that the model has, or goes on with one from a checkpoint.
	start(ctx context.Context, resumed bool) error
	// stepping comes before each step.
	stepping(ctx context.Context) error
	// stepped follows each step, and reports whether a round has ended.
	stepped(ctx context.Context) (bool, error)
	// idle makes a round for a worker whose data has run out, and reports whether there was one to make.
	idle(ctx context.Context) (bool, error)
	// vars are what a checkpoint between rounds needs.
	vars() *kiln.VarSet
	// kept is what any checkpoint needs of this worker, so that none of its steps is lost.
	kept() *kiln.VarSet
	// pause calls save between rounds, with the variables as a checkpoint should have them.
	pause(ctx context.Context, save func(context.Context) error) error
	// end gives every worker the same model, after the last round.
	end(ctx context.Context) error
	// resetChange says that the model has been put back to earlier weights.
	resetChange() error
	close()
}

// sharingKind is all that a place inside an epoch depends on.
type sharingKind struct {
	Workers int  `json:"workers"`
	Async   bool `json:"async"`
	Every   int  `json:"every"`
}

func (c *config) sharingKind() sharingKind {
	switch {
	case c.master != nil:
		return sharingKind{c.workers.size(), true, cmp.Or(c.syncEvery, feed.ExchangeEvery)}
	case c.workers.size() > 1:
		return sharingKind{c.workers.size(), false, max(c.syncEvery, 1)}
	}
	return sharingKind{1, false, 1}
}

// ownOptimizerState reports whether each worker's optimizer has a state of its own.
func (k sharingKind) ownOptimizerState() bool { return k.Async || k.Every > 1 }

func (k sharingKind) String() string {
	switch {
	case k.Async:
		return fmt.Sprintf("%d async workers that exchange every %d steps", k.Workers, k.Every)
	case k.Every > 1:
		return fmt.Sprintf("%d workers that average every %d steps", k.Workers, k.Every)
	case k.Workers > 1:
		return fmt.Sprintf("%d workers", k.Workers)
	}
	return "one worker"
}

func newSharing(ctx context.Context, f *fit) (sharing, error) {
	switch {
	case f.kind.Async:
		return newAsyncSharing(ctx, f)
	case f.kind.Every > 1:
		return newAverageSharing(f)
	case f.kind.Workers > 1 && !hasShards(f.eng): // or else the pass makes its own
		return newGradientSharing(f), nil
	}
	return noSharing{f.task}, nil
}

// noSharing is a worker that needs no other, and the base of those that do.
type noSharing struct{ task Task }

func (a noSharing) minimize(loss, examples kiln.Tensor) {
	if a.task.BeforeUpdate != nil {
		a.task.BeforeUpdate(examples)
	}
	a.task.Optimizer.Minimize(loss)
}

func (noSharing) pause(ctx context.Context, save func(context.Context) error) error { return save(ctx) }

func (noSharing) lockstep() bool                        { return false }
func (noSharing) start(context.Context, bool) error     { return nil }
func (noSharing) stepping(context.Context) error        { return nil }
func (noSharing) stepped(context.Context) (bool, error) { return true, nil }
func (noSharing) idle(context.Context) (bool, error)    { return false, nil }
func (noSharing) vars() *kiln.VarSet                    { return nil }
func (noSharing) end(context.Context) error             { return nil }
func (noSharing) kept() *kiln.VarSet                    { return nil }
func (noSharing) resetChange() error                    { return nil }
func (noSharing) close()                                {}
