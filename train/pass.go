package train

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
)

// ErrDiverged is the cause of the error that stops a pass whose loss is NaN or infinite.
var ErrDiverged = errors.New("the loss is NaN or infinite")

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

// pass runs a step on every batch of a source.
type pass struct {
	eng      *kiln.Engine
	src      data.Source
	config   *config
	training bool
	program  *kiln.Program
	tally    tally
}

// newPass returns a pass that trains, or that only scores if opt is nil. It must be closed.
func newPass(eng *kiln.Engine, loss Loss, opt Optimizer, src data.Source, c *config) *pass {
	p := &pass{eng: eng, src: src, config: c, training: opt != nil}
	mode := kiln.Inference()
	if p.training {
		mode = kiln.Training()
	}
	p.program = eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		if value := p.tally.measure(g, loss, in); p.training {
			opt.Minimize(value)
		}
		return nil
	}, slices.Insert(slices.Clone(c.compile), 0, kiln.CompileOption(mode))...)
	return p
}

// close frees what the pass holds on the device. If that fails, so has the engine, and its next use says so.
func (p *pass) close() {
	p.program.Close()
	lanes := []*kiln.Var{p.tally.examples.lanes}
	for _, s := range p.tally.metrics {
		lanes = append(lanes, s.lanes)
	}
	_ = p.eng.Release(kiln.Vars(lanes))
}

func (p *pass) run(ctx context.Context, epoch int) (Progress, error) {
	began, state := time.Now(), Progress{Epoch: epoch, Training: p.training}
	look := func() (err error) {
		if state.Totals, err = p.tally.read(p.eng); err != nil {
			return err
		}
		state.Elapsed = time.Since(began)
		switch {
		case state.Totals.diverged():
			return ErrDiverged
		case state.Done && state.Totals.examples == 0:
			return errors.New("the data has no examples")
		}
		for _, hook := range p.config.progress {
			hook(state)
		}
		return nil
	}
	if err := p.tally.clear(p.eng); err != nil {
		return state, err
	}
	e := data.Epoch{Seed: p.config.seed}
	if p.training { // every validation sees the same batches, so that its losses can be compared
		e.Number = epoch
	}
	queued := 0
	for batch, err := range p.src.Open(ctx, e) {
		if err == nil {
			// The CPU fails in the run that has the bad data. A GPU fails later, and refuses the run in hand.
			if _, err = p.program.Run(ctx, batch...); err == nil || p.eng.GPU() == nil {
				queued++
			}
		} else if p.eng.GPU() == nil { // so it is the source's own
			return state, err
		}
		if err == nil && time.Since(began) >= state.Elapsed+p.config.interval {
			err = look()
		}
		if err != nil {
			return state, nameBatch(err, queued)
		}
	}
	if err := ctx.Err(); err != nil { // a source may just end when it is cancelled
		return state, err
	}
	state.Done = true
	err := look()
	return state, nameBatch(err, queued)
}

// nameBatch adds the batch's number, from 1, to the error for data that failed a check in a step, given how many
// steps had been queued when it was noticed.
func nameBatch(err error, queued int) error {
	if bad, ok := errors.AsType[*kiln.DataError](err); ok && bad.Held > 0 && bad.Held <= queued {
		return fmt.Errorf("batch %d: %w", queued-bad.Held+1, err)
	}
	return err
}

// Evaluate adds up a loss and its metrics over one epoch of src, in inference mode.
// Its options are [Seed], [Compile] and [OnProgress].
func Evaluate(ctx context.Context, eng *kiln.Engine, loss Loss, src data.Source, opts ...Option) (Totals, error) {
	c, err := configure("Evaluate", opts, "Seed", "Compile", "OnProgress")
	if err != nil {
		return Totals{}, err
	}
	if eng == nil || loss == nil || src == nil {
		return Totals{}, errors.New("Evaluate needs an engine, a loss and a source, and one is nil")
	}
	p := newPass(eng, loss, nil, src, c)
	defer p.close()
	end, err := p.run(ctx, 0)
	if err != nil {
		return Totals{}, err
	}
	return end.Totals, nil
}
