package train

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
)

// pass runs a step on every batch of a worker's shard of a source.
type pass struct {
	*config
	eng      *kiln.Engine
	src      data.Source
	training bool
	sharing  sharing
	program  *kiln.Program
	flush    *kiln.Program // the optimizer's, if it has one
	tally    tally
	unused   tally // of the batches that count for nothing
	monitor  divergenceMonitor
	save     func(context.Context) error // a checkpoint inside the pass, or nil
	stride   int64                       // rounds between sync points, for workers in lockstep

	epoch    int   // that its source is opened for
	position int64 // batches so far
	elapsed  time.Duration
	resumed  bool // those two and the tally come from a checkpoint, and the next run goes on from them
}

// newPass returns a pass that trains, or that only scores if it has no way of sharing. It must be closed.
func newPass(eng *kiln.Engine, task Task, s sharing, src data.Source, c *config) *pass {
	p := &pass{
		config: c, eng: eng, src: src, training: s != nil, sharing: s, stride: 1, monitor: newDivergenceMonitor(),
	}
	if !p.training {
		p.sharing = noSharing{}
	}
	if c.workers.size() > 1 && hasShards(eng) {
		p.sharing = newShardedSharing(p, task)
	}
	p.program = eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		value, examples := p.tally.measure(g, task, in)
		p.monitor.watch(g, value, in)
		if p.training {
			p.sharing.minimize(value, examples)
		}
		return nil
	}, c.compileOptions(p.training)...)
	if opt, ok := task.Optimizer.(interface{ Flush(*kiln.Graph) kiln.Tensor }); ok && p.training {
		p.flush = eng.Compile(func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
			return []kiln.Tensor{opt.Flush(g)}
		}, c.compileOptions(true)...)
	}
	return p
}

func (c *config) compileOptions(training bool) []kiln.CompileOption {
	mode := kiln.Inference()
	if training {
		mode = kiln.Training()
	}
	return slices.Insert(slices.Clone(c.compile), 0, kiln.CompileOption(mode))
}

// close frees what the pass holds on the device. If that fails, so has the engine, and its next use says so.
func (p *pass) close() {
	p.program.Close()
	p.sharing.close()
	if p.flush != nil {
		p.flush.Close()
	}
	lanes := []*kiln.Var{p.monitor.record}
	for _, s := range append(p.tally.sums(), p.unused.sums()...) {
		lanes = append(lanes, s.lanes)
	}
	_ = p.eng.Release(kiln.Vars(lanes))
}

// stored returns the pass's place, or after its end only the form of its totals.
func (p *pass) stored(partial bool) (s storedPass, err error) {
	if partial {
		s.Position = p.position
	}
	s.Sums, err = p.tally.stored(p.eng, partial)
	return s, err
}

func (p *pass) restore(s storedPass) error {
	p.position = s.Position
	return p.tally.restore(s.Sums)
}

// Evaluate adds up a loss and its metrics over one epoch of src, in inference mode.
// Its options are [Seed], [Compile], [OnProgress] and [Workers], each of which must have the same weights.
func Evaluate(ctx context.Context, eng *kiln.Engine, loss Loss, src data.Source, opts ...Option) (_ Totals, err error) {
	c, err := configure("Evaluate", opts, "Seed", "Compile", "OnProgress", "Workers")
	if err != nil {
		return Totals{}, err
	}
	defer func() { c.workers.fail(err) }()
	if eng == nil || loss == nil || src == nil {
		return Totals{}, errors.New("Evaluate needs an engine, a loss and a source, and one is nil")
	}
	p := newPass(eng, Task{Loss: loss}, nil, src, c)
	defer p.close()
	end, err := p.run(ctx, 0)
	if err != nil {
		return Totals{}, err
	}
	return end.Totals, nil
}
