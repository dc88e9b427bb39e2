package cli

import (
	"cmp"
	"context"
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

// workerFlags say how many workers train, and how they share the model.
type workerFlags struct {
	Workers   *int           `placeholder:"N" help:"Train with this many workers, each on a GPU or on a share of the cores (default: 1, or the ranks of mpirun, srun or torchrun)."`
	Sync      string         `enum:"allreduce,async" default:"allreduce" placeholder:"HOW" help:"allreduce (the default) keeps the workers in step, and splits each batch among them. async lets those of one machine go at their own pace, with whole batches."`
	SyncEvery *int           `placeholder:"K" help:"Steps between a worker's exchanges (default: 1, or 8 under async). Under allreduce, more than 1 averages models in place of gradients."`
	BF16Grads bool           `name:"bf16-grads" help:"Round gradients to bf16 for their all-reduce, which halves the bytes."`
	Timeout   *time.Duration `placeholder:"DURATION" help:"Stop if a worker keeps the others waiting for this long (default: KILN_TIMEOUT, or 5m)."`

	launch comm.Launch
}

const maxWorkers = 1024

func (f *workerFlags) validate() (err error) {
	if f.launch, err = comm.Launched(); err != nil {
		return err
	}
	switch launcher, ranks := f.launch.Launcher, f.launch.Size; {
	case f.Workers != nil && (*f.Workers < 1 || *f.Workers > maxWorkers && ranks == 1):
		return fmt.Errorf("--workers must be from 1 to %d", maxWorkers)
	case f.Timeout != nil && *f.Timeout < time.Second:
		return errors.New("--timeout must be at least 1s")
	case f.BF16Grads && (f.async() || f.SyncEvery != nil && *f.SyncEvery > 1):
		return errors.New("--bf16-grads is for gradients that are added up in every step, so not with --sync async or a --sync-every over 1")
	case ranks > 1 && f.async():
		return fmt.Errorf("--sync async is for the workers of one process, and %s has started %d; leave it out, or use --workers alone", launcher, ranks)
	case ranks > 1 && f.count() != ranks:
		return fmt.Errorf("--workers is %d, but %s has started %d ranks; leave it out", f.count(), launcher, ranks)
	}
	return atLeastOne("sync-every", f.SyncEvery)
}

func (f *workerFlags) async() bool { return f.Sync == "async" }

func (f *workerFlags) count() int {
	if f.Workers != nil {
		return *f.Workers
	}
	return f.launch.Size
}

// needsProcesses reports whether each worker must be a process that this one starts, as NCCL wants.
func (f *workerFlags) needsProcesses(device string) bool {
	if f.launch.Size > 1 || f.count() == 1 || f.async() {
		return false
	}
	eng, err := kiln.Open(device, kiln.Logger(nil))
	if err != nil {
		return false // the workers' own engines will say why
	}
	defer eng.Close()
	return eng.GPU() != nil
}

// startProcesses runs the command again as each rank.
func (f *workerFlags) startProcesses(ctx context.Context, con *console, args []string) error {
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("--workers: %w", err)
	}
	stderr := con.divert(io.Discard)
	defer con.divert(stderr)
	if err = spawn.Run(ctx, f.count(), append([]string{self}, args...), con.stdout, stderr); err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	return nil
}

// crew is the workers of this process. It must be closed.
type crew struct {
	*workerFlags
	engines   []*kiln.Engine
	precision kiln.Precision
	options   []dist.Option
	group     *dist.Group // of a launcher's ranks
}

// worker is one of them at work.
type worker struct {
	eng   *kiln.Engine
	rank  int
	group train.Option   // it is zero for one worker alone
	loop  []train.Option // that, and how the model is shared
}

// openCrew opens an engine for each worker of this process, and joins any other processes.
func (f *workerFlags) openCrew(ctx context.Context, con *console, flags engineFlags, onGPU kiln.Precision, seed uint64) (_ *crew, err error) {
	c := &crew{workerFlags: f, options: []dist.Option{dist.Logger(con.log)}}
	if f.Timeout != nil {
		c.options = append(c.options, dist.Timeout(*f.Timeout))
	}
	if f.BF16Grads {
		c.options = append(c.options, dist.BF16Grads())
	}
	if f.count() == 1 && (f.SyncEvery != nil || f.BF16Grads || f.async()) {
		con.log.Warn("one worker shares nothing, so --sync, --sync-every and --bf16-grads change nothing; add --workers")
	}
	here := f.count() / f.launch.Size
	opts := []kiln.OpenOption{kiln.Seed(seed), kiln.Threads(max(f.cores()/here, 1))}
	for range here {
		eng, precision, err := flags.openPreferring(onGPU, con, opts...)
		if err != nil {
			return nil, c.close(err)
		}
		c.engines, c.precision, con = append(c.engines, eng), precision, newConsole(io.Discard, io.Discard)
		if flags.Device == "auto" && eng.GPU() == nil {
			flags.Device = "cpu"
		} else if flags.Device == "auto" {
			flags.Device = "cuda"
		}
	}
	if f.launch.Size > 1 {
		if c.group, err = dist.Join(ctx, c.engines[0], c.options...); err != nil {
			return nil, c.close(err)
		}
	}
	return c, nil
}

// share gives every process the value that rank 0 has, which alone has the run's folder.
func (c *crew) share(ctx context.Context, value bool) (bool, error) {
	if c.group == nil {
		return value, nil
	}
	a, err := c.group.Broadcast(ctx, kiln.Scalar(value), 0)
	if err != nil {
		return false, err
	}
	x, err := a.Float()
	return x != 0, err
}

// cores returns this process's share of the host's, unless it has been told how many it has.
func (f *workerFlags) cores() int {
	if os.Getenv("GOMAXPROCS") != "" || os.Getenv("SLURM_CPUS_PER_TASK") != "" {
		return runtime.GOMAXPROCS(0)
	}
	return runtime.GOMAXPROCS(0) / max(f.launch.Local, 1)
}

// close returns the earlier error, if any, of which it tells the other ranks, or else its own.
func (c *crew) close(earlier error) error {
	var err error
	if c.group != nil {
		if !stoppedTogether(earlier) {
			c.group.Abort(earlier)
		}
		err = c.group.Close()
	}
	for _, eng := range c.engines {
		err = errors.Join(err, eng.Close())
	}
	return cmp.Or(earlier, err)
}

// stoppedTogether reports whether an error of training is every worker's, and so no one rank's fault.
func stoppedTogether(err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, train.ErrDiverged)
}

// hardware describes the crew for people.
func (c *crew) hardware() string {
	text := fmt.Sprintf("%s (%s), precision %v", c.engines[0].Device(), c.engines[0].Hardware(), c.precision)
	if c.count() > 1 {
		text += fmt.Sprintf(", %d workers, %s", c.count(), c.Sync)
	}
	return text
}

// inEffect returns the values of the flags that the crew settles.
func (c *crew) inEffect() runOptions {
	values := runOptions{"workers": c.count(), "precision": c.precision}
	if c.count() > 1 {
		values.fill(runOptions{
			"sync-every": map[bool]int{false: 1, true: feed.ExchangeEvery}[c.async()], "bf16-grads": false,
			"timeout": cmp.Or(os.Getenv(comm.TimeoutVar), comm.DefaultTimeout.String()),
		})
	}
	return values
}

// run calls work for each worker of this process.
func (c *crew) run(ctx context.Context, model *kiln.VarSet, work func(worker) error) (err error) {
	if c.count() == 1 {
		return work(worker{eng: c.engines[0]})
	}
	var sharing []train.Option
	if c.SyncEvery != nil {
		sharing = append(sharing, train.SyncEvery(*c.SyncEvery))
	}
	if c.async() {
		master, err := dist.NewMaster(model)
		if err != nil {
			return err
		}
		defer master.Close()
		sharing = append(sharing, train.Async(master))
	}
	as := func(eng *kiln.Engine, g *dist.Group) error {
		return work(worker{eng, g.Rank(), train.Workers(g), append([]train.Option{train.Workers(g)}, sharing...)})
	}
	if c.group != nil {
		return as(c.engines[0], c.group)
	}
	first := make(chan error, 1) // rank 0's, which is either its own or names the rank at fault
	err = dist.Run(context.WithoutCancel(ctx), c.engines, func(_ context.Context, g *dist.Group) error {
		err := as(c.engines[g.Rank()], g)
		if g.Rank() == 0 {
			first <- err
		}
		if stoppedTogether(err) {
			return nil
		}
		return err
	}, c.options...)
	if len(first) > 0 {
		return cmp.Or(<-first, err)
	}
	return err
}
