package train

import (
	"context"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/dist"
)

// lockstepSharing is what workers in lockstep have in common. Each round begins by counting the workers that have data,
// inside the graph. A worker that has data never reads it, and so never waits for the device. One that has none does,
// to learn whether to go on.
type lockstepSharing struct {
	noSharing
	group   *dist.Group
	buffers *kiln.VarSet
	counter *kiln.Program
}

func newLockstepSharing(eng *kiln.Engine, task Task, group *dist.Group) lockstepSharing {
	s := lockstepSharing{noSharing: noSharing{task}, group: group, buffers: buffersOf(kiln.Vars(task.Model))}
	s.counter = eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor { return s.group.Sum(in[0]) })
	return s
}

// count is the collective that adds up the workers that have data, and the examples in their batches.
func (s lockstepSharing) count(ctx context.Context, working int64) (*kiln.Array, error) {
	out, err := s.counter.Run(ctx, kiln.NewArray([]int64{working, 0}))
	if err != nil {
		return nil, err
	}
	return out[0], nil
}

// countOthers is count for a worker with no data.
func (s lockstepSharing) countOthers(ctx context.Context) (working, examples int64, err error) {
	a, err := s.count(ctx, 0)
	if err != nil {
		return 0, 0, err
	}
	totals, err := kiln.Data[int64](a)
	if err != nil {
		return 0, 0, err
	}
	return totals[0], totals[1], nil
}

func (lockstepSharing) lockstep() bool { return true }

// end takes rank 0's buffers, such as a batch norm's statistics.
func (s lockstepSharing) end(ctx context.Context) error { return s.group.Share(ctx, s.buffers) }

func (s lockstepSharing) close() { s.counter.Close() }

// gradientSharing workers add up their gradients in every step.
type gradientSharing struct {
	lockstepSharing
	empty *kiln.Program // the update of a worker with no batch
}

func newGradientSharing(f *fit) sharing {
	r := &gradientSharing{lockstepSharing: newLockstepSharing(f.eng, f.task, f.workers.group)}
	r.empty = f.eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		r.update(g.Full(kiln.Float32, 0), in[0])
		return nil
	}, f.compileOptions(true)...)
	return r
}

func (r *gradientSharing) minimize(loss, examples kiln.Tensor) {
	total := r.group.Sum(kiln.Stack(0, loss.Graph().Full(kiln.Int64, 1), examples))[0].At(0, 1)
	if !r.task.Summed {
		loss = loss.Mul(examples.Cast(kiln.Float64).Div(total.Maximum(1)).Cast(loss.DType()))
	}
	r.update(loss, total)
}

func (r *gradientSharing) update(loss, examples kiln.Tensor) {
	loss.Graph().With(func() { r.noSharing.minimize(loss, examples) }, r.group.SumGrads())
}

func (*gradientSharing) sumsGradients() {}

func (r *gradientSharing) idle(ctx context.Context) (bool, error) {
	working, examples, err := r.countOthers(ctx)
	if working == 0 {
		return false, err
	}
	_, err = r.empty.Run(ctx, kiln.Scalar(examples))
	return true, err
}

func (r *gradientSharing) close() {
	r.lockstepSharing.close()
	r.empty.Close()
}

// averageSharing workers each take some steps, and then average their parameters.
type averageSharing struct {
	lockstepSharing
	averager     *dist.Averager
	steps, every int // in this round, and in a full one
}

func newAverageSharing(f *fit) (sharing, error) {
	averager, err := dist.NewAverager(f.workers.group, f.model.Params())
	if err != nil {
		return nil, err
	}
	lockstep := newLockstepSharing(f.eng, f.task, f.workers.group)
	return &averageSharing{lockstepSharing: lockstep, averager: averager, every: f.kind.Every}, nil
}

func (a *averageSharing) start(_ context.Context, resumed bool) error {
	if resumed {
		return nil
	}
	return a.averager.Reset()
}

func (a *averageSharing) stepped(ctx context.Context) (bool, error) {
	a.steps++
	if a.steps < a.every {
		return false, nil
	}
	return true, a.contribute(ctx)
}

func (a *averageSharing) contribute(ctx context.Context) error {
	if _, err := a.count(ctx, 1); err != nil {
		return err
	}
	weight := float64(a.steps)
	a.steps = 0
	return a.averager.Average(ctx, weight)
}

func (a *averageSharing) idle(ctx context.Context) (bool, error) {
	if a.steps > 0 {
		return true, a.contribute(ctx)
	}
	if working, _, err := a.countOthers(ctx); working == 0 {
		return false, err
	}
	return true, a.averager.Average(ctx, 0)
}

func (a *averageSharing) vars() *kiln.VarSet { return a.averager.State() }

func (a *averageSharing) end(ctx context.Context) error {
	if err := a.averager.Finish(ctx, 0); err != nil {
		return err
	}
	return a.lockstepSharing.end(ctx)
}

// close frees the last average. If that fails, so has the engine, and its next use says so.
func (a *averageSharing) close() {
	a.lockstepSharing.close()
	_ = a.averager.Close()
}
