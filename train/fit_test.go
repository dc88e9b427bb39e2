package train_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/train"
)

func batches(size int, values ...float32) data.Source {
	return data.Batch(data.FromArrays(kiln.NewArray(values)), size)
}

func valueOf(t *testing.T, eng *kiln.Engine, v *kiln.Var) float64 {
	t.Helper()
	a, err := eng.Get(v)
	if err != nil {
		t.Fatal(err)
	}
	x, err := a.Float()
	if err != nil {
		t.Fatal(err)
	}
	return x
}

func wantNear(t *testing.T, what string, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateApprox(1e-6, 1e-7)); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// scripted is a task whose training loss is its one weight, so that a step takes the rate off it, and whose
// validation losses are given in advance.
type scripted struct {
	weight *kiln.Var
	task   train.Task
	cv     data.Source
	traces int
}

func newScripted(losses []float32, opts ...optim.Option) *scripted {
	s := &scripted{weight: kiln.NewParam(kiln.Float32, kiln.Constant(0))}
	s.task = train.Task{Model: s.weight, Optimizer: optim.NewSGD(kiln.Vars(s.weight), 0.008, opts...)}
	s.task.Loss = func(m *train.Meter, in ...kiln.Tensor) kiln.Tensor {
		s.traces++
		if m.Graph().Training() {
			return in[0].Mul(s.weight).Mean()
		}
		return in[0].Mean()
	}
	s.cv = data.FromSeq(func(yield func([]*kiln.Array, error) bool) {
		next := losses[:1]
		losses = losses[1:]
		yield([]*kiln.Array{kiln.NewArray(next)}, nil)
	})
	return s
}

func TestHalving(t *testing.T) {
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		s := newScripted([]float32{4, 2, 3, 1, 0.995, 0.9949, 0}, optim.Momentum(0.5))
		var weights, rates []float64
		var best []bool
		_, err := train.Fit(t.Context(), eng, s.task, batches(1, 1, 1), train.Epochs(20), train.Validate(s.cv),
			train.Halving(0.01, 0.001), train.AfterEpoch(func(r train.Report) error {
				weights, rates, best = append(weights, valueOf(t, eng, s.weight)), append(rates, r.Rate),
					append(best, r.Best)
				return nil
			}))
		if err != nil {
			t.Fatal(err)
		}
		if want := []float64{0.008, 0.008, 0.004, 0.002, 0.001}; !slices.Equal(rates, want) {
			t.Errorf("the rates were %v, want %v", rates, want)
		}
		wantNear(t, "best", best, []bool{true, false, true, true, true})
		// Two steps from a momentum of 0 move the weight by 2.5 times the rate.
		wantNear(t, "weights", weights, []float64{-0.02, -0.02, -0.03, -0.035, -0.0375})
		if s.traces != 2 {
			t.Errorf("the loss was traced %d times, want once to train and once to validate", s.traces)
		}
	})
}

func TestEarlyStopKeepsTheBestWeights(t *testing.T) {
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		s := newScripted([]float32{3, 4, 2, 2, 5, 0})
		reports, err := train.Fit(t.Context(), eng, s.task, batches(1, 1), train.Epochs(20), train.Validate(s.cv),
			train.EarlyStop(2))
		if err != nil || len(reports) != 5 {
			t.Fatalf("got %d epochs, %v; want 5", len(reports), err)
		}
		wantNear(t, "the weight", valueOf(t, eng, s.weight), -3*0.008)
	})
}

func TestDivergenceRestoresTheBestWeights(t *testing.T) {
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		s := newScripted([]float32{3, 2, float32(math.NaN())})
		reports, err := train.Fit(t.Context(), eng, s.task, batches(1, 1), train.Epochs(5), train.Validate(s.cv),
			train.Halving(0.01, 0.001))
		if !errors.Is(err, train.ErrDiverged) || !strings.Contains(err.Error(), "epoch 2") || len(reports) != 1 {
			t.Fatalf("got %d epochs, %v", len(reports), err)
		}
		wantNear(t, "the weight", valueOf(t, eng, s.weight), -0.008)
	})
}

func TestHooksAndLog(t *testing.T) {
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		s := newScripted([]float32{3, 2})
		var log bytes.Buffer
		var passes []train.Progress
		reports, err := train.Fit(t.Context(), eng, s.task, batches(1, 1), train.Epochs(5), train.Validate(s.cv),
			train.Logger(slog.New(slog.NewTextHandler(&log, nil))),
			train.OnProgress(func(p train.Progress) {
				if p.Done {
					passes = append(passes, p)
				}
			}),
			train.AfterEpoch(func(r train.Report) error {
				if r.Epoch == 2 {
					return train.ErrStop
				}
				return eng.Set(s.task.Optimizer.Rate(), kiln.Scalar(0.1))
			}))
		if err != nil || len(reports) != 2 || reports[1].Rate != 0.1 {
			t.Fatalf("got %+v, %v", reports, err)
		}
		wantNear(t, "the weight", valueOf(t, eng, s.weight), -0.108)
		if len(passes) != 4 || !passes[2].Training || passes[3].Training || passes[3].Epoch != 2 {
			t.Errorf("the passes were %+v", passes)
		}
		if text := log.String(); strings.Count(text, "\n") != 2 ||
			!strings.Contains(text, "validation.loss=2 best=true") {
			t.Errorf("the log is:\n%s", text)
		}
	})
}

func TestSeedAndEpochReachTheSource(t *testing.T) {
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		src := &recorded{Source: batches(1, 1)}
		if _, err := train.Fit(t.Context(), eng, newScripted(nil).task, src, train.Epochs(2), train.Seed(9),
			train.Validate(src)); err != nil {
			t.Fatal(err)
		}
		wantNear(t, "epochs", src.epochs, []data.Epoch{
			{Seed: 9, Number: 1}, {Seed: 9}, {Seed: 9, Number: 2}, {Seed: 9},
		})
	})
}

func TestErrorsEndTraining(t *testing.T) {
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		failure := errors.New("failure")
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		for _, c := range []struct {
			want   error
			epochs int
			src    data.Source
			hook   func(train.Report) error
		}{
			{
				failure, 0, data.FromSeq(func(yield func([]*kiln.Array, error) bool) { yield(nil, failure) }),
				func(train.Report) error { return nil },
			},
			{failure, 1, batches(1, 1), func(train.Report) error { return failure }},
			{context.Canceled, 1, batches(1, 1), func(train.Report) error { cancel(); return nil }},
		} {
			reports, err := train.Fit(ctx, eng, newScripted(nil).task, c.src, train.Epochs(3), train.AfterEpoch(c.hook))
			if !errors.Is(err, c.want) || len(reports) != c.epochs {
				t.Errorf("got %d epochs, %v; want %d, %v", len(reports), err, c.epochs, c.want)
			}
		}
	})
}

func TestMisuse(t *testing.T) {
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		fit := func(src data.Source, opts ...train.Option) error {
			_, err := train.Fit(t.Context(), eng, newScripted(nil).task, src, opts...)
			return err
		}
		evaluate := func(loss func(m *train.Meter, x kiln.Tensor) kiln.Tensor, opts ...train.Option) error {
			_, err := train.Evaluate(t.Context(), eng, func(m *train.Meter,
				in ...kiln.Tensor) kiln.Tensor {
				return loss(m, in[0])
			}, batches(2, 1, 2), opts...)
			return err
		}
		src := batches(1, 1)
		for want, err := range map[string]error{
			"Epochs: 0 is less than 1":      fit(src, train.Epochs(0)),
			"need the option Validate":      fit(src, train.EarlyStop(1)),
			"must be at least 0":            fit(src, train.Halving(math.NaN(), 0)),
			"AfterEpoch: its argument":      fit(src, train.AfterEpoch(nil)),
			"one is nil":                    fit(nil),
			"the data has no examples":      fit(batches(1)),
			"Evaluate has no option Epochs": evaluate(nil, train.Epochs(2)),
			"must be a scalar":              evaluate(func(_ *train.Meter, x kiln.Tensor) kiln.Tensor { return x }),

			"returned no tensor": evaluate(func(*train.Meter, kiln.Tensor) kiln.Tensor { return kiln.Tensor{} }),
			"takes integers or bools": evaluate(func(m *train.Meter, x kiln.Tensor) kiln.Tensor {
				m.Count(x)
				return x.Sum()
			}),
			"both integers and floats": evaluate(func(m *train.Meter, x kiln.Tensor) kiln.Tensor {
				m.Add("m", x)
				m.Add("m", x.Less(0))
				return x.Sum()
			}),
		} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	})
}
