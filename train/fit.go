package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
)

// Optimizer updates a model. The optimizers of package optim are such. If it has a method Flush, as they do, Fit traces
// that at the end of each epoch.
type Optimizer interface {
	// Minimize traces one step down the gradient of a loss.
	Minimize(loss kiln.Tensor)
	// Rate returns the scalar that holds the learning rate.
	Rate() *kiln.Var
	// State returns the optimizer's own variables.
	State() *kiln.VarSet
}

// Task is what [Fit] trains. Only its first three fields are required.
type Task struct {
	// Model is anything that [kiln.Vars] takes.
	Model     any
	Optimizer Optimizer
	Loss      Loss
	// State holds any other variables that go from step to step, such as a recurrent layer's state. They are put in
	// checkpoints, and each worker has its own.
	State any
	// Summed says that the loss is a sum over the batch's examples, and not their mean. [Workers] then add up their
	// gradients as they are, without weighing each by its share of the examples.
	Summed bool
	// BeforeUpdate is traced before each Minimize, with the number of examples behind that update, as an Int64 scalar.
	// Those of all the workers count, where their gradients are added up.
	BeforeUpdate func(examples kiln.Tensor)
}

// Fit trains on the batches of src, and returns a report of each epoch that was finished, also with an error.
// It takes every [Option]. Under [Halving] or [EarlyStop] the model is left with its best weights, also after an error.
func Fit(ctx context.Context, eng *kiln.Engine, task Task, src data.Source, opts ...Option) (_ []Report, err error) {
	c, err := configure("Fit", opts, "Epochs", "Seed", "Validate", "EarlyStop", "Halving", "Compile", "Logger",
		"AfterEpoch", "OnProgress", "Checkpoint", "OnResume", "Workers", "SyncEvery", "Async", "Shard")
	if err != nil {
		return nil, err
	}
	defer func() { c.workers.fail(err) }()
	if eng == nil || src == nil || task.Model == nil || task.Optimizer == nil || task.Loss == nil {
		return nil,
			errors.New("Fit needs an engine, a source, and a task with a model, an optimizer and a loss; one is nil")
	}
	if err := c.checkForFit(c.sharding != 0 || hasShards(eng)); err != nil {
		return nil, fmt.Errorf("Fit: %w", err)
	}
	f := &fit{
		config: c, eng: eng, task: task, model: kiln.Vars(task.Model), kind: c.sharingKind(), bestLoss: math.Inf(1),
	}
	if err := errors.Join(f.model.Err(), kiln.Vars(task.State).Err()); err != nil {
		return nil, err
	}
	defer f.close()
	if err := f.begin(ctx, src); err != nil {
		return nil, err
	}
	for err == nil && !f.finished() {
		epoch := len(f.reports) + 1
		err = f.epoch(ctx, epoch)
		if err != nil {
			err = fmt.Errorf("epoch %d: %w", epoch, err)
		}
	}
	return f.reports, f.end(context.WithoutCancel(ctx), err)
}

// fit is the state of a run.
type fit struct {
	*config
	eng               *kiln.Engine
	task              Task
	model             *kiln.VarSet
	kind              sharingKind
	training, scoring *pass

	reports     []Report
	stopped     bool    // by the schedule or a hook
	rate        float64 // at the start of this epoch
	bestLoss    float64
	sinceBest   int     // epochs
	bestWeights *backup // under Halving and EarlyStop
	firstState  *backup // the optimizer's, under Halving
	trained     *backup // the random state at the end of the training pass, for a checkpoint during validation
}

func (f *fit) finished() bool { return f.stopped || len(f.reports) >= f.epochs }

// optimizerState leaves out the rate.
func (f *fit) optimizerState() *kiln.VarSet {
	opt := f.task.Optimizer
	return opt.State().Filter(func(_ string, v *kiln.Var) bool { return v != opt.Rate() })
}

// reserve has the engine take the memory for all of the run's variables at once, so that it can say how much is needed
// if they do not fit. It also fixes the order in which the engine meets the model's, and so their first values.
func (f *fit) reserve(ctx context.Context) (err error) {
	all := []*kiln.VarSet{f.model, f.optimizerState()}
	backUp := func(wanted bool, live *kiln.VarSet) (b *backup) {
		if wanted && err == nil {
			b, err = newBackup(f.eng, live)
			err = cmp.Or(err, f.shardLike(b))
			all = append(all, b.kept)
		}
		return b
	}
	f.firstState = backUp(f.halving != nil, f.optimizerState())
	f.bestWeights = backUp(f.halving != nil || f.patience > 0, f.model)
	f.trained = backUp(f.validation != nil && f.checkpoints != nil, f.eng.RandomState())
	if err != nil {
		return err
	}
	readAll := f.eng.Compile(func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
		for _, v := range kiln.Vars(all).All() {
			g.Read(v)
		}
		return nil
	})
	defer readAll.Close()
	return readAll.Prepare(ctx)
}

func (f *fit) begin(ctx context.Context, src data.Source) (err error) {
	uncancelled := context.WithoutCancel(ctx) // the workers stop together, at a sync point
	if err := f.shardModel(uncancelled); err != nil {
		return err
	}
	if err := f.reserve(uncancelled); err != nil {
		return err
	}
	if err := f.startTogether(uncancelled); err != nil {
		return err
	}
	if err := errors.Join(f.firstState.save(), f.bestWeights.save()); err != nil {
		return err
	}
	shared, err := newSharing(uncancelled, f)
	if err != nil {
		return err
	}
	f.training = newPass(f.eng, f.task, shared, src, f.config)
	if f.checkpoints != nil {
		f.training.save = func(ctx context.Context) error { return f.save(ctx, true) }
	}
	if f.validation != nil {
		f.scoring = newPass(f.eng, f.task, nil, f.validation, f.config)
	}
	if resumed, err := f.resume(uncancelled); resumed || err != nil || f.halving == nil {
		return err
	}
	start, err := f.scoring.run(ctx, 0)
	if err != nil {
		return fmt.Errorf("validating before the first epoch: %w", err)
	}
	f.bestLoss = start.Totals.Loss()
	return nil
}

// end leaves the model with its best weights, and the last checkpoint on the disk.
func (f *fit) end(ctx context.Context, err error) error {
	f.workers.fail(err)
	together := err == nil || errors.Is(err, errOnAllWorkers)
	closing := f.bestWeights.restore()
	if e, ok := f.training.sharing.(*asyncSharing); ok && closing == nil && together {
		closing = e.reset(ctx) // so that the master has those weights too
	}
	if f.checkpoints != nil {
		workers := f.workers
		if !together || closing != nil {
			workers = workerGroup{}
		}
		// The others wait for rank 0's file, since a launcher kills every rank when one ends with an error.
		_, saving := workers.onRankZero(ctx, func() ([]byte, error) {
			if err := f.checkpoints.flush(); err != nil {
				return nil, fmt.Errorf("saving a checkpoint: %w", err)
			}
			return nil, nil
		})
		closing = cmp.Or(saving, closing)
	}
	if closing != nil && together && !errors.Is(err, ErrDiverged) {
		return closing
	}
	return err
}

func (f *fit) close() {
	for _, p := range []*pass{f.training, f.scoring} {
		if p != nil {
			p.close()
		}
	}
	for _, b := range []*backup{f.bestWeights, f.firstState, f.trained} {
		b.release()
	}
}

// epoch trains, validates, reports and saves.
func (f *fit) epoch(ctx context.Context, number int) (err error) {
	if !f.training.resumed {
		f.rate, err = readRate(f.eng, f.task.Optimizer.Rate())
		if err != nil {
			return err
		}
	}
	end, err := f.training.run(ctx, number)
	r := Report{Epoch: number, Rate: f.rate, Training: end.Totals, Elapsed: end.Elapsed}
	if err == nil && f.scoring != nil {
		err = f.validate(ctx, &r)
	}
	if errors.Is(err, ErrDiverged) && !errors.Is(err, errBadInput) {
		err = fmt.Errorf("%w; try a learning rate below %v", err, r.Rate)
	}
	if err != nil {
		return err
	}
	f.reports = append(f.reports, r)
	ctx = context.WithoutCancel(ctx) // a finished epoch is not given up
	if err := f.finishEpoch(ctx, &f.reports[number-1]); err != nil {
		return err
	}
	return f.save(ctx, false)
}

// finishEpoch logs an epoch, and calls the hooks, any of which, on any worker, may stop the run.
func (f *fit) finishEpoch(ctx context.Context, r *Report) error {
	if f.logger != nil && f.workers.rank() == 0 {
		r.log(ctx, f.logger)
	}
	err := f.withModel(ctx, func() error {
		for _, hook := range f.afterEpoch {
			r.Last = f.finished()
			if err := hook(*r); errors.Is(err, ErrStop) {
				f.stopped = true
			} else if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	stopped, err := gather(ctx, f.workers, f.stopped)
	f.stopped = slices.Contains(stopped, true)
	r.Last = f.finished()
	return err
}

// validate scores the model into r, and applies the schedule.
func (f *fit) validate(ctx context.Context, r *Report) error {
	if err := f.trained.save(); err != nil {
		return err
	}
	end, err := f.scoring.run(ctx, r.Epoch)
	if errors.Is(err, errCancelled) && f.trained != nil {
		if err := errors.Join(f.trained.restore(), f.save(context.WithoutCancel(ctx), true)); err != nil {
			return err
		}
	}
	if err != nil {
		return fmt.Errorf("validating: %w", err)
	}
	before := f.bestLoss
	r.Validation, r.Best = end.Totals, end.Totals.Loss() < before
	f.sinceBest++
	if r.Best {
		f.bestLoss, f.sinceBest = r.Validation.Loss(), 0
		err = f.bestWeights.save()
	} else if f.halving != nil {
		err = errors.Join(f.bestWeights.restore(), f.training.sharing.resetChange())
	}
	f.stopped = f.patience > 0 && f.sinceBest >= f.patience
	if err != nil || f.halving == nil {
		return err
	}
	halve, stop := f.halving.next(before, f.bestLoss)
	err = f.firstState.restore()
	if err == nil && halve {
		err = halveRate(f.eng, f.task.Optimizer.Rate())
	}
	f.stopped = f.stopped || stop
	return err
}
