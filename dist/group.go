package dist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/comm"
)

// Group is one worker's place in a job whose workers move in step. Each rank's engine draws random tensors of its own,
// such as dropout masks, even if all were opened with one seed.
type Group struct {
	worker *comm.Worker
	eng    *kiln.Engine
	config *config
	shards *shards
}

// Join makes this process, with its engine, the rank that mpirun, srun or torchrun has given it, and waits for the
// others. With no launcher the group has one member. Ranks on GPUs talk through NCCL, and others through MPI, which
// a process can start only once. The context is for joining only.
//
// It takes every option but [BlockMomentum].
func Join(ctx context.Context, eng *kiln.Engine, opts ...Option) (*Group, error) {
	c, err := configureGroup("Join", opts, "Address", "Token")
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(c.addressFromEnvironment(), eng.Wait(ctx)); err != nil {
		return nil, fmt.Errorf("dist.Join: %w", err)
	}
	c.GPU, c.Device = eng.GPU(), describe(eng)
	w, err := comm.Join(ctx, c.Config)
	if err != nil {
		return nil, err
	}
	if err := bridge.SetRank(eng, w.Rank); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return &Group{w, eng, c, &shards{worker: w}}, nil
}

func describe(eng *kiln.Engine) string { return fmt.Sprintf("%s (%s)", eng.Device(), eng.Hardware()) }

// Run makes a group in this process: it calls work on a goroutine for each engine, whose place in the list is its
// rank. Data moves through host memory, so several GPUs are faster as processes that [Join].
//
// The first error or panic fails the group, ends every worker's context, and is returned with its rank. Run then
// waits up to the [Timeout] for the workers to return, except for one that was found stuck.
//
// It takes [Timeout], [Logger], [BF16Grads] and [BucketBytes].
func Run(
	ctx context.Context, engines []*kiln.Engine, work func(ctx context.Context, g *Group) error, opts ...Option,
) error {
	c, err := configureGroup("Run", opts)
	if err != nil {
		return err
	}
	if len(engines) == 0 || work == nil {
		return errors.New("dist.Run needs at least one engine, and a function")
	}
	for rank, eng := range engines {
		if err := cmp.Or(eng.Wait(ctx), bridge.SetRank(eng, rank)); err != nil {
			return fmt.Errorf("rank %d: %w", rank, err)
		}
		if first := slices.Index(engines, eng); first != rank {
			return fmt.Errorf("ranks %d and %d have the same engine: open one for each, on the same device if need be",
				first, rank)
		}
		if len(engines) > 1 {
			c.Logger.Info("worker", "rank", rank, "device", describe(eng))
		}
	}
	return comm.Run(ctx, len(engines), c.Timeout, func(ctx context.Context, w *comm.Worker) error {
		return work(ctx, &Group{w, engines[w.Rank], c, &shards{worker: w}})
	})
}

// Rank returns this worker's number, from 0.
func (g *Group) Rank() int { return g.worker.Rank }

// Size returns the number of workers.
func (g *Group) Size() int { return g.worker.Size }

// Err returns why the group has failed, or nil if it has not.
func (g *Group) Err() error { return g.worker.Err() }

// Abort fails the group on every rank, with this rank's number and the cause. It does nothing if the cause is nil or
// the group has failed already.
func (g *Group) Abort(cause error) {
	if cause != nil {
		g.worker.Abort(cause)
	}
}

// Close leaves the group, and returns its failure, if any. After [Join] it waits for the other ranks to close too.
// A rank that leaves while others go on to a collective fails the group. [Run] closes its groups itself.
// The engine and its programs may be closed before or after.
func (g *Group) Close() error { return g.worker.Close() }
