package train_test

import (
	"context"
	"errors"
	"iter"
	"math"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/dist"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/train"
)

func TestNoAsyncStepIsLost(t *testing.T) {
	for _, device := range []string{"cpu", "cuda"} {
		t.Run(device, func(t *testing.T) {
			weight := kiln.NewParam(kiln.Float32, kiln.Constant(0))
			master, err := dist.NewMaster(kiln.Vars(weight))
			if err != nil {
				t.Fatal(err)
			}
			defer master.Close()
			var engines [3]*kiln.Engine
			err = each(t, device, len(engines), func(eng *kiln.Engine, rank int, group train.Option) error {
				engines[rank] = eng
				task := train.Task{Model: weight, Optimizer: optim.NewSGD(kiln.Vars(weight), 1)}
				task.Loss = func(m *train.Meter, _ ...kiln.Tensor) kiln.Tensor { return m.Graph().Read(weight).Neg() }
				src := batches(1, make([]float32, 100)...)
				_, err := train.Fit(t.Context(), eng, task, src, group, train.Async(master), train.Epochs(2),
					train.Validate(src), train.EarlyStop(5),
					train.AfterEpoch(func(r train.Report) error {
						if loss := r.Validation.Loss(); math.Abs(loss+100*float64(r.Epoch)) > 0.01 {
							t.Errorf("the model that was validated after epoch %d has %v steps in it", r.Epoch, -loss)
						}
						return nil
					}))
				return err
			})
			if err != nil || master.Workers() != 0 {
				t.Fatalf("%v, and %d workers have not left", err, master.Workers())
			}
			for _, eng := range engines {
				enginetest.Near(t, "the weight", kiln.Scalar(valueOf(t, eng, weight)), kiln.Scalar(200.0),
					enginetest.TolF32)
			}
		})
	}
}

// Each step adds 1 to the weight. The run is stopped every few steps, or after each epoch, until it has finished.
func TestNoAsyncStepIsLostAtACheckpoint(t *testing.T) {
	for _, device := range []string{"cpu", "cuda"} {
		for name, stopAfter := range map[string]int{"inside epochs": 4, "between epochs": 0} {
			t.Run(name+"/"+device, func(t *testing.T) {
				dir, runs := t.TempDir(), 1
				weight, finished := climb(t, device, dir, stopAfter)
				for ; !finished && runs < 20; runs++ {
					weight, finished = climb(t, device, dir, stopAfter)
				}
				if runs < 2 {
					t.Error("it was never stopped")
				}
				enginetest.Near(t, "the weight", kiln.Scalar(weight), kiln.Scalar(60.0), enginetest.TolF32)
			})
		}
	}
}

// climb goes on with two epochs of 30 steps, until a worker has taken stopAfter batches, or else until the second
// begins.
func climb(t *testing.T, device, dir string, stopAfter int) (height float64, finished bool) {
	errBroken := errors.New("the source is broken")
	weight := kiln.NewParam(kiln.Float32, kiln.Constant(0))
	master, err := dist.NewMaster(kiln.Vars(weight))
	if err != nil {
		t.Fatal(err)
	}
	defer master.Close()
	err = each(t, device, 3, func(eng *kiln.Engine, rank int, group train.Option) error {
		c, err := train.OpenCheckpoints(dir, "climb", quiet, group)
		if err != nil {
			return err
		}
		defer c.Close()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		taken := 0
		src := sourceFunc(func(reading context.Context, e data.Epoch) iter.Seq2[[]*kiln.Array, error] {
			return func(yield func([]*kiln.Array, error) bool) {
				for batch, err := range batches(1, make([]float32, 30)...).Open(reading, e) {
					taken++
					if taken == stopAfter {
						cancel()
					}
					// A failure saves nothing, so the first epoch's checkpoint is the last.
					if stopAfter == 0 && taken > 10 {
						err = errBroken
					}
					if !yield(batch, err) {
						return
					}
				}
			}
		})
		task := train.Task{Model: weight, Optimizer: optim.NewSGD(kiln.Vars(weight), 1)}
		task.Loss = func(m *train.Meter, _ ...kiln.Tensor) kiln.Tensor { return m.Graph().Read(weight).Neg() }
		_, err = train.Fit(ctx, eng, task, src, group, train.Async(master), train.SyncEvery(2), train.Epochs(2),
			train.Checkpoint(c, 0))
		if rank == 0 {
			height, finished = valueOf(t, eng, weight), err == nil
		}
		if errors.Is(err, context.Canceled) {
			return nil
		}
		return err
	})
	if err != nil && !strings.Contains(err.Error(), errBroken.Error()) {
		t.Fatal(err)
	}
	return height, finished
}
