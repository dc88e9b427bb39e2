package train_test

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/dist"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/train"
)

// shardedRun is two epochs whose result does not depend on the number of workers.
type shardedRun struct {
	workers int
	how     dist.Sharding
	src     data.Source // or else ten batches that divide evenly
	dirs    []string    // for the ranks' checkpoints, in turn
	stopAt  int         // a batch of rank 0's, from 1
	log     bytes.Buffer
}

// run returns the weights and the totals of each epoch.
func (r *shardedRun) run(t *testing.T, device string) (result []float64, err error) {
	model := nn.Sequential{nn.NewLinear(3, 5), nn.Tanh, nn.NewLinear(5, 5), nn.Tanh, nn.NewLinear(5, 2)}
	err = inGroup(t, device, r.workers, func(eng *kiln.Engine, g *dist.Group) error {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		src, logger := r.src, train.Logger(slog.New(slog.NewTextHandler(&r.log, nil)))
		if src == nil {
			src = evenBatches(func() {
				if rankIn(g) == 0 {
					if r.stopAt--; r.stopAt == 0 {
						stop()
					}
				}
			})
		}
		opts := []train.Option{
			workersOf(g), train.Epochs(2), train.Validate(dealtOr(r.src)), train.LookAfterEveryStep(), logger,
			train.Compile(kiln.WithPrecision(kiln.FP32)),
		}
		if r.how != 0 {
			opts = append(opts, train.Shard(r.how))
		}
		if r.dirs != nil {
			c, err := train.OpenCheckpoints(r.dirs[rankIn(g)%len(r.dirs)], "job", logger, workersOf(g))
			if err != nil {
				return err
			}
			defer c.Close()
			opts = append(opts, train.Checkpoint(c, 0))
		}
		reports, err := train.Fit(ctx, eng, train.Task{
			Model: model, // with a layer that is frozen
			Optimizer: optim.NewAdamW(kiln.Vars([]any{model[0], model[4]}), 0.05, optim.Epsilon(1e-3),
				optim.ClipNorm(0.5), optim.Accumulate(3)),
			Loss: func(_ *train.Meter, in ...kiln.Tensor) kiln.Tensor {
				return model.Forward(in[0]).Sub(1).Square().Sum(1).Mean()
			},
		}, src, opts...)
		if err != nil {
			return ignore(err, context.Canceled)
		}
		file, err := weightsOf(ctx, eng, g, model, r.how != 0)
		if rankIn(g) == 0 && err == nil {
			result = figuresOf(t, file, kiln.Vars(model), reports)
		}
		return err
	})
	return result, err
}

func ignore(err, expected error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}

func dealtOr(src data.Source) data.Source {
	if src == nil {
		return evenBatches(func() {})
	}
	return src
}

func evenBatches(taken func()) data.Source {
	return sourceFunc(func(_ context.Context, e data.Epoch) iter.Seq2[[]*kiln.Array, error] {
		return func(yield func([]*kiln.Array, error) bool) {
			for step, own := int(e.Position), 12/max(e.Shards, 1); step < 10; step++ {
				taken()
				values, err := kiln.Data[float32](enginetest.Random(step, 12, 3))
				if !yield([]*kiln.Array{kiln.NewArray(values[3*own*e.Shard:][:3*own], own, 3)}, err) {
					return
				}
			}
		}
	})
}

func figuresOf(t *testing.T, file []byte, vars *kiln.VarSet, reports []train.Report) (figures []float64) {
	eng := enginetest.Open(t, "cpu")
	err := eng.Load(bytes.NewReader(file), vars)
	for _, v := range vars.All() {
		a, getting := eng.Get(v)
		values, reading := kiln.Data[float64](a)
		figures, err = append(figures, values...), errors.Join(err, getting, reading)
	}
	if err != nil {
		t.Error(err)
	}
	for _, r := range reports {
		figures = append(figures, r.Training.Loss(), float64(r.Training.Examples()), r.Validation.Loss())
	}
	return figures
}

func (r *shardedRun) mustRun(t *testing.T, device string) *kiln.Array {
	t.Helper()
	result, err := r.run(t, device)
	if err != nil {
		t.Fatal(err)
	}
	return kiln.NewArray(result)
}

func TestShardedWorkersWithUnevenDataMakeOneWorkersUpdates(t *testing.T) {
	for _, device := range []string{"cpu", "cuda"} {
		t.Run(device, func(t *testing.T) {
			want := (&shardedRun{workers: 1, src: dealt()}).mustRun(t, device)
			for _, how := range []dist.Sharding{dist.ShardState, dist.ShardWeights} {
				got := (&shardedRun{workers: 3, how: how, src: dealt()}).mustRun(t, device)
				enginetest.Near(t, "weights and totals", got, want, enginetest.TolF32)
			}
		})
	}
}

func TestAShardedRunGoesOnWithAnyWorkers(t *testing.T) {
	want, dirs := (&shardedRun{workers: 1}).mustRun(t, "cpu"), []string{t.TempDir()}
	for _, r := range []*shardedRun{
		{workers: 2, stopAt: 2}, {workers: 4, how: dist.ShardWeights, stopAt: 5},
		{workers: 2, how: dist.ShardState, stopAt: 5}, {workers: 3, stopAt: 2},
		{workers: 4, how: dist.ShardWeights, stopAt: 2},
	} {
		r.dirs = dirs
		if got := r.mustRun(t, "cpu"); got.Shape()[0] > 0 || bytes.Contains(r.log.Bytes(), []byte("begins again")) {
			t.Fatalf("%d workers end with %v, and log\n%s", r.workers, got, &r.log)
		}
	}
	enginetest.Near(t, "weights and totals", (&shardedRun{workers: 1, dirs: dirs}).mustRun(t, "cpu"), want,
		enginetest.TolF32)
}

func TestACheckpointNeedsEveryRanksFile(t *testing.T) {
	want := (&shardedRun{workers: 1}).mustRun(t, "cpu")
	for name, damage := range map[string]func(path string) error{
		"missing": os.Remove, "cut off": func(path string) error { return os.Truncate(path, 7) },
	} {
		dirs := []string{t.TempDir()}
		(&shardedRun{workers: 4, how: dist.ShardWeights, dirs: dirs, stopAt: 14}).mustRun(t, "cpu")
		paths, _ := filepath.Glob(filepath.Join(dirs[0], "*-rank3.share"))
		if err := damage(slices.Max(paths)); err != nil {
			t.Fatal(err)
		}
		r := &shardedRun{workers: 2, how: dist.ShardWeights, dirs: dirs}
		enginetest.Near(t, name, r.mustRun(t, "cpu"), want, enginetest.TolF32)
		if !bytes.Contains(r.log.Bytes(), []byte(filepath.Base(slices.Max(paths)))) {
			t.Errorf("the log does not name the file that is %s:\n%s", name, &r.log)
		}
	}
}

func TestShardingRefuses(t *testing.T) {
	_, err := (&shardedRun{workers: 2, how: dist.ShardState, dirs: []string{t.TempDir(), t.TempDir()}}).run(t, "cpu")
	wantError(t, err, "rank 1: sharding needs a folder that all ranks share")
	err = each(t, "cpu", 2, func(eng *kiln.Engine, _ int, group train.Option) error {
		_, err := train.Fit(t.Context(), eng, newScripted(nil).task, batches(1, 1), group, train.SyncEvery(2),
			train.Shard(dist.ShardState))
		return err
	})
	wantError(t, err, "not with SyncEvery or Async")
}
