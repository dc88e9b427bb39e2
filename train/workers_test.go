package train_test

import (
	"context"
	"errors"
	"iter"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/train"
)

// dealt is a source of 20 batches, each cut into the parts of three shards, or whole. The parts differ in size. One
// shard ends early, and one has nothing.
func dealt() data.Source {
	return sourceFunc(func(_ context.Context, e data.Epoch) iter.Seq2[[]*kiln.Array, error] {
		return func(yield func([]*kiln.Array, error) bool) {
			for step := range 20 {
				cuts := []int{0, 0, 3, 3}
				if step < 12 {
					cuts[3] = 8
				}
				from, to := cuts[e.Shard], cuts[e.Shard+1]
				if e.Shards == 0 {
					to = cuts[3]
				}
				values, err := kiln.Data[float32](enginetest.Random(step, 8, 3))
				if from < to && !yield([]*kiln.Array{kiln.NewArray(values[3*from:3*to], to-from, 3)}, err) {
					return
				}
			}
		}
	})
}

func TestUnevenShardsMakeOneWorkersUpdates(t *testing.T) {
	for _, device := range []string{"cpu", "cuda"} {
		for name, summed := range map[string]bool{"mean": false, "sum": true} {
			t.Run(name+"/"+device, func(t *testing.T) {
				var results [4][]float64
				for _, workers := range []int{1, 3} {
					err := each(t, device, workers, func(eng *kiln.Engine, rank int, group train.Option) (err error) {
						results[workers/3+rank], err = fitDealt(t.Context(), eng, summed, group)
						return err
					})
					if err != nil {
						t.Fatal(err)
					}
				}
				for _, got := range results[1:] {
					enginetest.Near(t, "weights and totals", kiln.NewArray(got), kiln.NewArray(results[0]),
						enginetest.TolF32)
					enginetest.Near(t, "weights and totals", kiln.NewArray(got), kiln.NewArray(results[1]), 0)
				}
			})
		}
	}
}

// fitDealt returns the weights, the totals, and the examples that the updates were told of.
func fitDealt(ctx context.Context, eng *kiln.Engine, summed bool, group train.Option) ([]float64, error) {
	model, told := nn.NewLinear(3, 2), kiln.NewBuffer(kiln.Int64, kiln.Init{})
	task := train.Task{
		Model: model, Optimizer: optim.NewSGD(kiln.Vars(model), 0.01, optim.Momentum(0.5), optim.WeightDecay(0.1)),
		Summed:       summed,
		BeforeUpdate: func(examples kiln.Tensor) { examples.Graph().Assign(told, examples.Add(told)) },
		Loss: func(_ *train.Meter, in ...kiln.Tensor) kiln.Tensor {
			losses := model.Forward(in[0]).Sub(1).Square().Sum(1)
			if summed {
				return losses.Sum()
			}
			return losses.Mean()
		},
	}
	precision := train.Compile(kiln.WithPrecision(kiln.FP32))
	reports, err := train.Fit(ctx, eng, task, dealt(), group, precision)
	if err != nil {
		return nil, err
	}
	scored, err := train.Evaluate(ctx, eng, task.Loss, dealt(), group, precision)
	result := []float64{reports[0].Training.Loss(), float64(reports[0].Training.Examples()), float64(scored.Examples())}
	for _, v := range kiln.Vars([]any{model, told}).All() {
		a, getting := eng.Get(v)
		values, reading := kiln.Data[float64](a)
		result, err = append(result, values...), errors.Join(err, getting, reading)
	}
	return result, err
}

func TestWorkersStartAlikeAndDrawApart(t *testing.T) {
	var weights, drawn [2]float64
	err := each(t, "cpu", 2, func(eng *kiln.Engine, rank int, group train.Option) error {
		weight, last := kiln.NewParam(kiln.Float32, kiln.Constant(float64(1+rank))),
			kiln.NewBuffer(kiln.Float32, kiln.Init{})
		task := train.Task{Model: weight, Optimizer: optim.NewSGD(kiln.Vars(weight), 0)}
		task.Loss = func(m *train.Meter, in ...kiln.Tensor) kiln.Tensor {
			m.Graph().Assign(last, m.Graph().Uniform())
			return in[0].Mul(weight).Mean()
		}
		_, err := train.Fit(t.Context(), eng, task, batches(1, 1, 1), group)
		weights[rank], drawn[rank] = valueOf(t, eng, weight), valueOf(t, eng, last)
		return err
	})
	if err != nil || weights != [2]float64{1, 1} || drawn[0] == drawn[1] {
		t.Errorf("the weights are %v and the draws %v, with %v", weights, drawn, err)
	}
}

func TestOneWorkerStopsThemAll(t *testing.T) {
	hook := func(err error) train.Option { return train.AfterEpoch(func(train.Report) error { return err }) }
	for want, odd := range map[string]train.Option{
		"options: rank 1 has Seed = 3, but rank 0 has 0": train.Seed(3),
		"rank 1 has sharing.every = 2":                   train.SyncEvery(2),
		"rank 1: epoch 1: out of paper":                  hook(errors.New("out of paper")),
		"":                                               hook(train.ErrStop),
	} {
		var reports [2][]train.Report
		var errs [2]error
		_ = each(t, "cpu", 2, func(eng *kiln.Engine, rank int, group train.Option) error {
			reports[rank], errs[rank] = train.Fit(t.Context(), eng, newScripted(nil).task, batches(1, 1, 1), group,
				train.Epochs(3), []train.Option{{}, odd}[rank])
			return nil
		})
		if want != "" {
			wantError(t, errs[0], want)
		} else if errs != [2]error{} || len(reports[0]) != 1 || !reports[0][0].Last {
			t.Errorf("rank 0 has %v, with %v", reports[0], errs)
		}
	}
	_, err := train.Fit(t.Context(), enginetest.Open(t, "cpu"), newScripted(nil).task, batches(1, 1),
		train.SyncEvery(2))
	wantError(t, err, "need the option Workers")
}
