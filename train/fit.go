package train

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
)

// Optimizer updates a model. The optimizers of package optim are such.
type Optimizer interface {
	// Minimize traces one step down the gradient of a loss.
	Minimize(loss kiln.Tensor)
	// Rate returns the scalar that holds the learning rate.
	Rate() *kiln.Var
	// State returns the optimizer's own variables.
	State() *kiln.VarSet
}

// Task is what [Fit] trains.
type Task struct {
	// Model is anything that [kiln.Vars] takes.
	Model     any
	Optimizer Optimizer
	Loss      Loss
}

// Fit trains on the batches of src, and returns a report of each epoch that was finished, also with an error.
// It takes every [Option]. Under [Halving] or [EarlyStop] the model is left with its best weights, also after an error.
func Fit(ctx context.Context, eng *kiln.Engine, task Task, src data.Source, opts ...Option) ([]Report, error) {
	c, err := configure("Fit", opts,
		"Epochs", "Seed", "Validate", "EarlyStop", "Halving", "Compile", "Logger", "AfterEpoch", "OnProgress")
	switch {
	case err != nil:
		return nil, err
	case eng == nil || src == nil || task.Model == nil || task.Optimizer == nil || task.Loss == nil:
		return nil, errors.New("Fit needs an engine, a source, and a task with a model, an optimizer and a loss; one is nil")
	case c.validation == nil && (c.halving != nil || c.patience > 0):
		return nil, errors.New("Fit: Halving and EarlyStop follow the validation loss, and need the option Validate")
	}
	f := &fit{config: c, eng: eng, opt: task.Optimizer, bestLoss: math.Inf(1)}
	f.training = newPass(eng, task.Loss, task.Optimizer, src, c)
	defer f.training.close()
	defer func() {
		f.bestWeights.release()
		f.firstState.release()
	}()
	if c.validation != nil {
		f.scoring = newPass(eng, task.Loss, nil, c.validation, c)
		defer f.scoring.close()
	}
	if err := f.begin(ctx, kiln.Vars(task.Model)); err != nil {
		return nil, err
	}
	for more := true; more && len(f.reports) < c.epochs; {
		if more, err = f.epoch(ctx); err != nil {
			err = fmt.Errorf("epoch %d: %w", f.current, err)
			break
		}
	}
	if restoring := f.bestWeights.restore(); err == nil {
		err = restoring
	}
	return f.reports, err
}

// fit is the state of a run.
type fit struct {
	*config
	eng               *kiln.Engine
	opt               Optimizer
	training, scoring *pass

	current     int
	reports     []Report
	bestLoss    float64
	sinceBest   int     // epochs
	bestWeights *backup // under Halving and EarlyStop
	firstState  *backup // the optimizer's, under Halving
}

func (f *fit) begin(ctx context.Context, model *kiln.VarSet) (err error) {
	if err := model.Err(); err != nil {
		return err
	}
	if f.halving != nil {
		start, err := f.scoring.run(ctx, 0)
		if err != nil {
			return fmt.Errorf("validating before the first epoch: %w", err)
		}
		f.bestLoss = start.Totals.Loss()
		state := f.opt.State().Filter(func(_ string, v *kiln.Var) bool { return v != f.opt.Rate() })
		if f.firstState, err = newBackup(f.eng, state); err != nil {
			return err
		}
	}
	if f.halving != nil || f.patience > 0 {
		f.bestWeights, err = newBackup(f.eng, model)
	}
	return err
}

// epoch trains, validates and reports, and says whether to go on.
func (f *fit) epoch(ctx context.Context) (more bool, err error) {
	f.current++
	r := Report{Epoch: f.current}
	if r.Rate, err = readRate(f.eng, f.opt.Rate()); err != nil {
		return false, err
	}
	end, err := f.training.run(ctx, r.Epoch)
	r.Training, r.Elapsed, more = end.Totals, end.Elapsed, true
	if err == nil && f.scoring != nil {
		more, err = f.validate(ctx, &r)
	}
	if errors.Is(err, ErrDiverged) {
		err = fmt.Errorf("%w; try a learning rate below %v", err, r.Rate)
	}
	if err != nil {
		return false, err
	}
	f.reports = append(f.reports, r)
	if f.logger != nil {
		r.log(ctx, f.logger)
	}
	for _, hook := range f.afterEpoch {
		if err := hook(r); errors.Is(err, ErrStop) {
			more = false
		} else if err != nil {
			return false, err
		}
	}
	return more, nil
}

// validate scores the model into r, applies the schedule, and says whether to go on.
func (f *fit) validate(ctx context.Context, r *Report) (more bool, err error) {
	end, err := f.scoring.run(ctx, r.Epoch)
	if err != nil {
		return false, fmt.Errorf("validating: %w", err)
	}
	before := f.bestLoss
	r.Validation, r.Best = end.Totals, end.Totals.Loss() < before
	f.sinceBest++
	if r.Best {
		f.bestLoss, f.sinceBest = r.Validation.Loss(), 0
		err = f.bestWeights.keep()
	} else if f.halving != nil {
		err = f.bestWeights.restore()
	}
	more = f.patience == 0 || f.sinceBest < f.patience
	if err != nil || f.halving == nil {
		return more, err
	}
	halve, stop := f.halving.next(before, f.bestLoss)
	if err = f.firstState.restore(); err == nil && halve {
		err = halveRate(f.eng, f.opt.Rate())
	}
	return more && !stop, err
}
