package train_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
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

// job is a small run that has something of everything a checkpoint must hold.
type job struct {
	device  string
	workers int
	async   bool
	shard   dist.Sharding
	dir     string // for checkpoints, or ""
	opts    []train.Option
	first   nn.Option // of the first layer
	// stopAfter cancels the last worker's context once it has taken that many batches, those of validation included.
	stopAfter int
}

// outcome is what a worker ends with.
type outcome struct {
	weights []byte
	reports []train.Report
	err     error
}

func (o outcome) figures() (lines []string) {
	for _, r := range o.reports {
		lines = append(lines, fmt.Sprintln(r.Epoch, r.Rate, r.Training, r.Validation, r.Best, r.Last))
	}
	return lines
}

func (o outcome) same(other outcome) bool {
	return bytes.Equal(o.weights, other.weights) && slices.Equal(o.figures(), other.figures())
}

type sourceFunc func(context.Context, data.Epoch) iter.Seq2[[]*kiln.Array, error]

func (f sourceFunc) Open(ctx context.Context, e data.Epoch) iter.Seq2[[]*kiln.Array, error] {
	return f(ctx, e)
}

// each calls work for some workers, each with an engine, and a group if there are several.
func each(
	t *testing.T, device string, workers int, work func(eng *kiln.Engine, rank int, group train.Option) error,
) error {
	return inGroup(t, device, workers, func(eng *kiln.Engine, g *dist.Group) error {
		return work(eng, rankIn(g), workersOf(g))
	})
}

func rankIn(g *dist.Group) int {
	if g == nil {
		return 0
	}
	return g.Rank()
}

func workersOf(g *dist.Group) train.Option {
	if g == nil {
		return train.Option{}
	}
	return train.Workers(g)
}

// weightsOf returns a model's file, which only rank 0 gets if it is sharded.
func weightsOf(ctx context.Context, eng *kiln.Engine, g *dist.Group, model any, sharded bool) ([]byte, error) {
	var weights bytes.Buffer
	save := func() error { return eng.Save(&weights, kiln.Vars(model)) }
	if !sharded {
		err := save()
		return weights.Bytes(), err
	}
	err := g.Whole(ctx, save)
	return weights.Bytes(), err
}

func inGroup(t *testing.T, device string, workers int, work func(*kiln.Engine, *dist.Group) error) error {
	var engines []*kiln.Engine
	for range workers {
		engines = append(engines, enginetest.Open(t, device, kiln.Threads(1)))
	}
	if workers == 1 {
		return work(engines[0], nil)
	}
	return dist.Run(t.Context(), engines, func(_ context.Context, g *dist.Group) error {
		return work(engines[g.Rank()], g)
	}, dist.Logger(nil))
}

// run returns rank 0's outcome, having checked that a finished run leaves the others with the same.
func (j job) run(t *testing.T) outcome {
	t.Helper()
	model := nn.Sequential{nn.NewLinear(3, 4, j.first), nn.NewBatchNorm(4), nn.Dropout(0.3), nn.NewLinear(4, 2)}
	opts, outcomes := slices.Clip(j.opts), make([]outcome, j.workers)
	if j.async {
		master, err := dist.NewMaster(kiln.Vars(model))
		if err != nil {
			t.Fatal(err)
		}
		defer master.Close()
		opts = slices.Clip(append(opts, train.Async(master)))
	}
	if j.shard != 0 {
		opts = slices.Clip(append(opts, train.Shard(j.shard)))
	}
	err := inGroup(t, j.device, j.workers, func(eng *kiln.Engine, g *dist.Group) (err error) {
		rank, group := rankIn(g), workersOf(g)
		opts := append(opts, group)
		if j.dir != "" {
			dir := j.dir
			if rank > 0 && j.shard == 0 {
				dir = "" // only rank 0 needs it
			}
			c, err := train.OpenCheckpoints(dir, "job", quiet, group)
			if err != nil {
				return err
			}
			defer c.Close()
			opts = append(opts, train.Checkpoint(c, 0))
		}
		o := &outcomes[rank]
		o.reports, o.err = j.fit(t.Context(), eng, model, rank, opts)
		o.weights, err = weightsOf(t.Context(), eng, g, model, j.shard != 0)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for rank, o := range outcomes {
		if j.shard != 0 {
			o.weights = outcomes[0].weights
		}
		if o.err != nil && !errors.Is(o.err, context.Canceled) || o.err == nil && !o.same(outcomes[0]) {
			t.Fatalf("rank %d ends with %v and %v, and rank 0 with %v", rank, o.err, o.figures(), outcomes[0].figures())
		}
	}
	return outcomes[0]
}

func (j job) fit(
	ctx context.Context, eng *kiln.Engine, model nn.Layer, rank int, opts []train.Option,
) ([]train.Report, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	taken := 0
	examples := func(seed, n int) data.Source {
		src := data.Batch(data.Shuffle(data.FromArrays(enginetest.Random(seed, n, 3), enginetest.Indexes(seed, 2, n))),
			4-rank)
		return sourceFunc(func(ctx context.Context, e data.Epoch) iter.Seq2[[]*kiln.Array, error] {
			return func(yield func([]*kiln.Array, error) bool) {
				for batch, err := range src.Open(ctx, e) {
					taken++
					if taken == j.stopAfter && rank == j.workers-1 {
						cancel()
					}
					if !yield(batch, err) {
						return
					}
				}
			}
		})
	}
	carried := kiln.NewBuffer(kiln.Float32, kiln.Init{})
	task := train.Task{Model: model, Optimizer: optim.NewAdam(kiln.Vars(model), 0.2), State: carried}
	task.Loss = func(m *train.Meter, in ...kiln.Tensor) kiln.Tensor {
		g := m.Graph()
		x := in[0].Add(g.Normal().Mul(0.1)) // in validation too
		if g.Training() {
			x = x.Add(carried)
			g.Assign(carried, x.Mean().Mul(0.5))
		}
		logits := model.Forward(x)
		m.Add("accuracy", logits.ArgMax(1).Equal(in[1]))
		m.Add("sum", x)
		return nn.CrossEntropy(logits, in[1])
	}
	return train.Fit(ctx, eng, task, examples(1, 36), append([]train.Option{
		train.Epochs(4), train.Validate(examples(2, 8)), train.LookAfterEveryStep(), train.Compile(kiln.Deterministic),
	}, opts...)...)
}
