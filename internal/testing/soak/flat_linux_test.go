package soak_test

import (
	"errors"
	"io"
	"math"
	"testing"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/dist"
	et "github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/train"
)

const (
	batch      = 16
	batchBytes = batch * (6*6 + 1) * 4
)

// newTask returns a small classifier of 6 x 6 images, with library calls, running statistics and random numbers.
func newTask() train.Task {
	model := nn.Sequential{
		nn.NewConv2d(1, 4, 3), nn.NewBatchNorm(4), nn.ReLU, nn.Flatten{}, nn.Dropout(0.1), nn.NewLinear(4*4*4, 10),
	}
	return train.Task{
		Model: model, Optimizer: optim.NewAdam(kiln.Vars(model), 1e-3),
		Loss: func(_ *train.Meter, in ...kiln.Tensor) kiln.Tensor {
			return nn.CrossEntropy(model.Forward(in[0]), in[1])
		},
	}
}

// batches returns that many, of which the last is short.
func batches(count int) data.Source {
	n := count*batch - 3
	return data.Prefetch(data.Batch(data.Shuffle(data.FromArrays(et.Random(1, n, 1, 6, 6), et.Indexes(1, 10, n))),
		batch), 2)
}

func TestTrainingStaysFlat(t *testing.T) {
	for _, device := range []string{"cpu", "cuda"} {
		t.Run(device, func(t *testing.T) {
			const warmEpochs = 3
			perEpoch, least, duration := 200, 2000, time.Duration(0)
			switch {
			case full && device == "cpu":
				perEpoch, duration = 20_000, 10*time.Minute // few epochs, since Fit keeps a report of each
			case full:
				perEpoch, least = 2000, 100_000
			case testing.Short() || device == "cuda": // which may be the simulator
				perEpoch, least = 10, 50
			}
			eng, task := et.Open(t, device, kiln.Threads(1)), newTask()
			var before []gauge
			var start time.Time
			epochs, enough := 0, errors.New("enough")
			afterEpoch := func(train.Report) error {
				must(t, eng.Save(io.Discard, kiln.Vars(task.Model)))
				epochs++
				steps := (epochs - warmEpochs) * perEpoch
				if steps == 0 {
					before, start = usage(t, eng), time.Now()
				}
				if steps < least || time.Since(start) < duration {
					return nil
				}
				t.Logf("%d steps in %v", steps, time.Since(start))
				staysFlat(t, eng, before)
				return enough
			}
			_, err := train.Fit(t.Context(), eng, task, batches(perEpoch),
				train.Epochs(math.MaxInt32), train.Validate(batches(3)), train.AfterEpoch(afterEpoch))
			if !errors.Is(err, enough) {
				t.Fatalf("training ended with %v", err)
			}
		})
	}
}

// Each round leaves its program, its variables and an array for Close to release.
func TestOpeningAndClosingStaysFlat(t *testing.T) {
	for _, device := range []string{"cpu", "cuda"} {
		t.Run(device, func(t *testing.T) {
			warm, rounds := 3, 10
			if full {
				warm, rounds = 20, 200
			}
			watcher := et.Open(t, device) // it keeps the driver's context, whose end would sweep leaks away
			round := func() {
				ctx, task := t.Context(), newTask()
				eng, err := kiln.Open(watcher.Device(), kiln.Logger(nil), kiln.Threads(3))
				must(t, err)
				master, err := dist.NewMaster(kiln.Vars(task.Model))
				must(t, err)
				worker, err := master.Join(ctx, eng)
				must(t, err)
				labels, err := eng.Upload(et.Indexes(1, 10, batch))
				must(t, err)
				step := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
					loss := task.Loss(nil, in...)
					task.Optimizer.Minimize(loss)
					return []kiln.Tensor{loss}
				}, kiln.Training())
				for i := range 3 { // the second is captured as a graph
					et.Call(t, step, et.Random(i, batch, 1, 6, 6), labels)
				}
				must(t, errors.Join(worker.Exchange(ctx), master.Close(), eng.Close()))
			}
			for range warm {
				round()
			}
			before, start := usage(t, watcher), time.Now()
			for range rounds {
				round()
			}
			t.Logf("%d rounds in %v", rounds, time.Since(start))
			staysFlat(t, watcher, before)
		})
	}
}
