package tools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/kaldi/batch"
	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/kaldi/nnet"
	"github.com/kiln/kiln/internal/kaldi/table"
)

// maxPause is how long nnet-forward waits for another utterance before it answers those that it has.
const maxPause = 2 * time.Millisecond

// tiny is what Kaldi adds to a probability before it takes the logarithm.
const tiny = 1e-20

type forwarder struct {
	*session
	device                 deviceFlags
	transform, counts      string
	noSoftmax, applyLog    bool
	priorScale, priorFloor float64
}

func nnetForward(f *flags) func(*session) error {
	t := &forwarder{}
	t.device.define(f, "no", 1)
	f.string(&t.transform, "feature-transform", "", transformHelp)
	f.bool(&t.noSoftmax, "no-softmax", false, "Leave out a final <Softmax> or <BlockSoftmax>")
	f.bool(&t.applyLog, "apply-log", false, "Take the logarithm of the outputs")
	f.string(&t.counts, "class-frame-counts", "", "A vector of each class's frames, whose log-priors are subtracted")
	f.float(&t.priorScale, "prior-scale", 1, "Multiply the log-priors by this")
	f.float(&t.priorFloor, "prior-floor", 1e-10, "Rule out a class whose prior is under this")
	return t.run
}

func (t *forwarder) run(s *session) error {
	t.session = s
	if t.applyLog && t.noSoftmax {
		return errors.New("give only one of --apply-log=true and --no-softmax=true")
	}
	m, err := s.readModels(t.transform, s.args[0])
	if err != nil {
		return err
	}
	finish, err := t.shapeOutput(m)
	if err != nil {
		return err
	}
	eng, precision, err := t.device.open(s)
	if err != nil {
		return err
	}
	defer eng.Close()
	w, err := table.Create(s.ctx, s.args[2], kio.Matrices, s.env)
	if err != nil {
		return err
	}
	mapper := batch.NewMapper(eng, slices.Concat(m.transform, m.model), finish, precision)
	return cmp.Or(t.write(w, mapper.Map(s.ctx, t.readFeatures(m), false)), w.Close())
}

// shapeOutput takes a final softmax off the model if asked to, and returns what follows the model.
func (t *forwarder) shapeOutput(m *models) (func(kiln.Tensor) kiln.Tensor, error) {
	last := m.model[len(m.model)-1]
	if t.noSoftmax {
		if body, removed := m.model.WithoutLast(nnet.Softmax, nnet.BlockSoftmax); removed {
			m.model = body
			t.logf("Removing <%s> from the nnet %s", last.Type, t.args[0])
		} else {
			t.warnf("Last component 'NOT-REMOVED' by --no-softmax=true, the component was <%s>", last.Type)
		}
	}
	if t.applyLog &&
		!slices.Contains([]nnet.Type{nnet.Softmax, nnet.BlockSoftmax, nnet.HiddenSoftmax, nnet.Sigmoid}, last.Type) {
		t.warnf("Applying 'log()' to the outputs of <%s>, which need not be probabilities", last.Type)
	}
	var priors []float32
	if t.counts != "" {
		var err error
		priors, err = t.logPriors(last.Out)
		if err != nil {
			return nil, fmt.Errorf("--class-frame-counts: %w", err)
		}
	}
	return func(y kiln.Tensor) kiln.Tensor {
		if t.applyLog {
			y = y.Add(tiny).Log()
		}
		if priors != nil {
			y = y.Sub(y.Graph().Const(kiln.NewArray(priors)))
		}
		return y
	}, nil
}

func (t *forwarder) logPriors(classes int) ([]float32, error) {
	counts, err := kio.ReadFile(t.ctx, t.counts, kio.DoubleVectors, t.env)
	if err != nil {
		return nil, err
	}
	if len(counts) != classes {
		return nil, fmt.Errorf("%s has %d classes, but the model has %d outputs", t.counts, len(counts), classes)
	}
	total, floored := 0.0, 0
	for _, count := range counts {
		total += count
	}
	if valid := slices.Min(counts) >= 0 && total > 0 && total <= math.MaxFloat64; !valid {
		return nil, fmt.Errorf("the counts in %s must be finite, at least 0, and not all 0", t.counts)
	}
	priors := make([]float32, classes)
	for i, count := range counts {
		prior := math.Log(count/total + tiny)
		if count/total < t.priorFloor {
			prior, floored = math.Sqrt(math.MaxFloat32), floored+1
		}
		priors[i] = float32(t.priorScale) * float32(prior)
	}
	t.logf("Floored %d pdf-priors", floored)
	return priors, nil
}

// readFeatures yields the features as they come, and nil whenever they pause.
func (t *forwarder) readFeatures(m *models) batch.Utterances {
	type arrival struct {
		u   *batch.Utterance
		err error
	}
	return func(yield func(*batch.Utterance, error) bool) {
		ctx, cancel := context.WithCancel(t.ctx)
		defer cancel() // The reader is not waited for: it may be stuck on standard input.
		ready := make(chan arrival, 16)
		go func() {
			defer close(ready)
			for u, err := range t.features(ctx, t.args[1]) {
				if err == nil && u.Len() > 0 {
					err = m.checkFeatures(t.args[1], u)
				}
				select {
				case ready <- arrival{u, err}:
				case <-ctx.Done():
					return
				}
			}
		}()
		for {
			var a arrival
			var open bool
			select {
			case a, open = <-ready:
			case <-time.After(maxPause):
				if !yield(nil, nil) {
					return
				}
				a, open = <-ready
			}
			if !open {
				a.err = ctx.Err()
			}
			if a.err != nil {
				yield(nil, a.err)
			}
			if !open || a.err != nil || !yield(a.u, nil) {
				return
			}
		}
	}
}

func (t *forwarder) write(w *table.Writer[kio.Matrix], results batch.Utterances) error {
	began, done, frames := time.Now(), 0, 0
	for u, err := range results {
		if err != nil {
			return err
		}
		if err := batch.CheckFinite(&u.Features); err != nil {
			return fmt.Errorf("the output for utterance %s: %w", u.Key, err)
		}
		if err := w.Write(u.Key, &u.Features); err != nil {
			return err
		}
		done, frames = done+1, frames+u.Len()
		t.vlogf(2, "Processed utterance %d, %s, %dfrm", done, u.Key, u.Len())
		if done%100 == 1 {
			t.vlogf(1, "After %d utterances: %s", done, speed(began, int64(frames)))
		}
	}
	t.logf("Done %d files in %s", done, speed(began, int64(frames)))
	if done == 0 {
		return fmt.Errorf("%s has no utterances", t.args[1])
	}
	return nil
}

func speed(began time.Time, frames int64) string {
	elapsed := max(time.Since(began), time.Microsecond) // a coarse clock may measure nothing
	return fmt.Sprintf("%s min, processing %s frames per sec",
		figure(elapsed.Minutes()), figure(float64(frames)/elapsed.Seconds()))
}
