package train_test

import (
	"context"
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/dist"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/train"
)

// linearTask's gradient is the mean of its batch.
func linearTask(opts ...optim.Option) (train.Task, *kiln.Var) {
	w := kiln.NewParam(kiln.Float32, kiln.Constant(0))
	loss := func(_ *train.Meter, in ...kiln.Tensor) kiln.Tensor { return in[0].Mul(w).Mean() }
	return train.Task{Model: w, Optimizer: optim.NewSGD(kiln.Vars(w), 1, opts...), Loss: loss}, w
}

func TestAnEpochsShortWindowIsAnUpdate(t *testing.T) {
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		for every, want := range map[int]float64{4: -6, 3: -6, 2: -15} {
			task, w := linearTask(optim.Accumulate(every))
			if _, err := train.Fit(t.Context(), eng, task, batches(1, 1, 2, 6), train.Epochs(2)); err != nil {
				t.Fatal(err)
			}
			wantNear(t, "the weight", valueOf(t, eng, w), want)
		}
	})
}

// Batches of 3, 3 and 1 examples make the update of one batch of 7, on any number of workers.
func TestWeighedWindowsEqualOneBatch(t *testing.T) {
	for workers := 1; workers <= 2; workers++ {
		engines := []*kiln.Engine{enginetest.Open(t, "cpu"), enginetest.Open(t, "cpu")}[:workers]
		err := dist.Run(t.Context(), engines, func(ctx context.Context, g *dist.Group) error {
			task, w := linearTask(optim.Accumulate(4))
			task.BeforeUpdate = task.Optimizer.(*optim.Optimizer).Weigh
			_, err := train.Fit(ctx, engines[g.Rank()], task, batches(3, 1, 2, 3, 4, 5, 6, 14), train.Workers(g),
				train.Epochs(2))
			wantNear(t, "the weight", valueOf(t, engines[g.Rank()], w), -10.0)
			return err
		}, dist.Logger(nil))
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestWorkersFinishTheirWindows(t *testing.T) {
	for _, every := range []int{1, 2} {
		engines := []*kiln.Engine{enginetest.Open(t, "cpu"), enginetest.Open(t, "cpu")}
		err := dist.Run(t.Context(), engines, func(ctx context.Context, g *dist.Group) error {
			task, w := linearTask(optim.Accumulate(8))
			_, err := train.Fit(ctx, engines[g.Rank()], task, batches(1, 3, 3, 3, 3), train.Workers(g),
				train.SyncEvery(every))
			wantNear(t, "the weight", valueOf(t, engines[g.Rank()], w), -3.0)
			return err
		}, dist.Logger(nil))
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestBadDataIsNamed(t *testing.T) {
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		nan := float32(math.NaN())
		task, _ := linearTask()
		_, err := train.Fit(t.Context(), eng, task, batches(2, 1, 1, 1, 1, 1, nan, nan, 1))
		if !errors.Is(err, train.ErrDiverged) || !strings.HasSuffix(err.Error(), "batch 3 has a NaN in input 0") {
			t.Errorf("got %v", err)
		}
		task, _ = linearTask()
		_, err = train.Fit(t.Context(), eng, task, batches(2, 1, 1, 1, nan), train.Compile(kiln.Checked()))
		if err == nil || !strings.Contains(err.Error(), "batch 2: window_test.go:") ||
			!strings.Contains(err.Error(), "input 0 has a NaN in row 1") {
			t.Errorf("got %v", err)
		}
	})
}
