package job

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/dist"
	"github.com/kiln/kiln/internal/comm"
	"github.com/kiln/kiln/internal/comm/spawn"
	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/train"
)

// WorkerFlags say how many workers train, and how they share the model.
type WorkerFlags struct {
	Workers   *int           `vary:"" placeholder:"N" help:"${workers}"`
	Sync      string         `vary:"" enum:"allreduce,async" default:"allreduce" placeholder:"HOW" help:"${sync}"`
	SyncEvery *int           `vary:"" min:"1" placeholder:"K" help:"${sync_every}"`
	BF16Grads bool           `vary:"" name:"bf16-grads" help:"${bf16_grads}"`
	Shard     *string        `vary:"" enum:"state,weights" placeholder:"state|weights" help:"${shard}"`
	Timeout   *time.Duration `vary:"" placeholder:"TIME" help:"${timeout}"`

	launch comm.Launch
}

const maxWorkers = 1024

// Validate checks the flags against each other and against the launcher. Kong calls it.
func (f *WorkerFlags) Validate() (err error) {
	f.launch, err = comm.Launched()
	if err != nil {
		return err
	}
	switch launcher, ranks := f.launch.Launcher, f.launch.Size; {
	case f.Workers != nil && (*f.Workers < 1 || *f.Workers > maxWorkers && ranks == 1):
		return fmt.Errorf("--workers must be from 1 to %d", maxWorkers)
	case f.Timeout != nil && *f.Timeout < time.Second:
		return errors.New("--timeout must be at least 1s")
	case f.BF16Grads && (f.Async() || Or(f.SyncEvery, 1) > 1):
		return errors.New("--bf16-grads is for gradients that are added up in every step, so not with --sync async " +
			"or a --sync-every over 1")
	case f.Shard != nil && (f.Async() || Or(f.SyncEvery, 1) > 1):
		return errors.New("--shard adds up the gradients in every step, so not with --sync async or a --sync-every " +
			"over 1")
	case ranks > 1 && f.Async():
		return fmt.Errorf("--sync async is for the workers of one process, and %s has started %d; leave it out, or "+
			"use --workers alone", launcher, ranks)
	case ranks > 1 && f.Count() != ranks:
		return fmt.Errorf("--workers is %d, but %s has started %d ranks; leave it out", f.Count(), launcher, ranks)
	}
	return nil
}

// Async reports whether each worker takes whole batches of its own.
func (f *WorkerFlags) Async() bool { return f.Sync == "async" }

// Sharding returns how the workers shard the model, or 0 if they do not.
func (f *WorkerFlags) Sharding() dist.Sharding {
	if f.Shard == nil || f.Count() == 1 {
		return 0
	}
	return map[string]dist.Sharding{"state": dist.ShardState, "weights": dist.ShardWeights}[*f.Shard]
}

// Count returns the number of workers in all processes.
func (f *WorkerFlags) Count() int { return Or(f.Workers, f.launch.Size) }

// Sharing returns the number of workers among which each batch is split.
func (f *WorkerFlags) Sharing() int {
	if f.Async() {
		return 1
	}
	return f.Count()
}

// cores returns this process's share of the host's, unless it has been told how many it has.
func (f *WorkerFlags) cores() int {
	if os.Getenv("GOMAXPROCS") != "" || os.Getenv("SLURM_CPUS_PER_TASK") != "" {
		return runtime.GOMAXPROCS(0)
	}
	return runtime.GOMAXPROCS(0) / max(f.launch.Local, 1)
}

func (r *Run) groupOptions() []dist.Option {
	opts := []dist.Option{dist.Logger(r.Log)}
	if r.Workers.Timeout != nil {
		opts = append(opts, dist.Timeout(*r.Workers.Timeout))
	}
	if r.Workers.BF16Grads {
		opts = append(opts, dist.BF16Grads())
	}
	return opts
}

// needsProcesses reports whether each worker must be a process that this one starts, as NCCL wants.
func (r *Run) needsProcesses() bool {
	if r.Workers.launch.Size > 1 || r.Workers.Sharing() == 1 {
		return false
	}
	eng, err := kiln.Open(string(r.Engine.Device), kiln.Logger(nil))
	if err != nil {
		return false // the workers' own engines will say why
	}
	defer eng.Close()
	return eng.GPU() != nil
}

// startProcesses runs the command again as each rank.
func (r *Run) startProcesses(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("--workers: %w", err)
	}
	err = spawn.Run(ctx, r.Workers.Count(), append([]string{self}, r.args...), r.Stdout, r.stderr)
	if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	return nil
}

// openWorkers opens an engine for each worker of this process, and joins any other processes.
func (r *Run) openWorkers(ctx context.Context, onGPU kiln.Precision) (err error) {
	f, con := &r.Workers, r.Console
	if f.Count() == 1 && (f.SyncEvery != nil || f.BF16Grads || f.Async()) {
		r.Log.Warn("one worker shares nothing, so --sync, --sync-every and --bf16-grads change nothing; add --workers")
	}
	if f.Count() == 1 && f.Shard != nil {
		r.Log.Warn("one worker holds the whole model, so --shard changes nothing; add --workers")
	}
	here := f.Count() / f.launch.Size
	for range here {
		eng, err := r.Engine.Open(con, onGPU, kiln.Seed(uint64(r.Seed)), kiln.Threads(max(f.cores()/here, 1)))
		if err != nil {
			return err
		}
		r.engines, con = append(r.engines, eng), NewConsole(io.Discard, io.Discard)
		if r.Engine.Device == "auto" { // so that all are on one kind of device
			r.Engine.Device = map[bool]Device{false: "cpu", true: "cuda"}[eng.GPU() != nil]
		}
	}
	r.Show("workers", f.Count())
	r.Show("precision", *r.Engine.Precision)
	if f.Count() > 1 {
		r.Show("sync-every", Or(f.SyncEvery, map[bool]int{false: 1, true: feed.ExchangeEvery}[f.Async()]))
		r.Show("timeout",
			cmp.Or[any](r.shown["timeout"], cmp.Or(os.Getenv(comm.TimeoutVar), comm.DefaultTimeout.String())))
	}
	if f.launch.Size > 1 {
		r.group, err = dist.Join(ctx, r.engines[0], r.groupOptions()...)
	}
	return err
}

// broadcast gives every process the value that rank 0 has.
func (r *Run) broadcast(ctx context.Context, value any) error {
	if r.group == nil {
		return nil
	}
	text, _ := json.Marshal(value) // it is plain data
	a, err := r.group.Broadcast(ctx, kiln.NewArray(text), 0)
	if err == nil {
		text, err = kiln.Data[uint8](a)
	}
	return cmp.Or(err, json.Unmarshal(text, value))
}

// closeWorkers returns the earlier error, if any, of which it tells the other ranks, or else its own.
func (r *Run) closeWorkers(earlier error) (err error) {
	if r.group != nil {
		if !stoppedTogether(earlier) {
			r.group.Abort(earlier)
		}
		err = r.group.Close()
	}
	for _, eng := range r.engines {
		err = errors.Join(err, eng.Close())
	}
	return cmp.Or(earlier, err)
}

// stoppedTogether reports whether an error of training is every worker's, and so no one rank's fault.
func stoppedTogether(err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, train.ErrDiverged)
}

// hardware describes the workers for people.
func (r *Run) hardware() string {
	text := fmt.Sprintf("%s (%s), precision %v", r.engines[0].Device(), r.engines[0].Hardware(), *r.Engine.Precision)
	if r.Workers.Count() > 1 {
		text += fmt.Sprintf(", %d workers, %s", r.Workers.Count(), r.Workers.Sync)
	}
	return text
}

// workerFunc is one worker's part. The options name its group and say how the model is shared; one worker has none.
type workerFunc func(eng *kiln.Engine, rank int, group train.Option, sharing ...train.Option) error

// runWorkers calls work for each worker of this process.
func (r *Run) runWorkers(ctx context.Context, task Task, work workerFunc) error {
	if r.Workers.Count() == 1 {
		return work(r.engines[0], 0, train.Option{})
	}
	var sharing []train.Option
	if r.Workers.SyncEvery != nil {
		sharing = append(sharing, train.SyncEvery(*r.Workers.SyncEvery))
	}
	if r.Workers.Async() {
		master, err := dist.NewMaster(task.Model)
		if err != nil {
			return err
		}
		defer master.Close()
		sharing = append(sharing, train.Async(master))
	}
	how := r.Workers.Sharding()
	if how != 0 {
		sharing = append(sharing, train.Shard(how))
	}
	inGroup := func(eng *kiln.Engine, g *dist.Group) error {
		if loaded := task.Loaded[how]; loaded != nil {
			if err := g.Shard(loaded, how); err != nil {
				return err
			}
		}
		return work(eng, g.Rank(), train.Workers(g), sharing...)
	}
	if r.group != nil {
		return inGroup(r.engines[0], r.group)
	}
	first := make(chan error, 1) // rank 0's, which is either its own or names the rank at fault
	err := dist.Run(context.WithoutCancel(ctx), r.engines, func(_ context.Context, g *dist.Group) error {
		err := inGroup(r.engines[g.Rank()], g)
		if g.Rank() == 0 {
			first <- err
		}
		if stoppedTogether(err) {
			return nil
		}
		return err
	}, r.groupOptions()...)
	if len(first) > 0 {
		return cmp.Or(<-first, err)
	}
	return err
}
