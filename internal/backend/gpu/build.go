package gpu

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/backend/gpu/codegen"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
	"github.com/kiln/kiln/internal/nv/cublaslt"
	"github.com/kiln/kiln/internal/nv/cudnn"
	"github.com/kiln/kiln/internal/nv/driver"
)

// launcher queues one step of a plan.
type launcher func(q *queue) error

// builder makes an executable's launchers.
type builder struct {
	*executable
	ctx       context.Context // ends the work between kernels; those that are done stay in the cache
	opts      backend.Options
	functions map[string]*driver.Function // by source
	kernels   []codegen.Kernel            // still to be compiled
	counters  int
	products  map[cublaslt.Gemm]*product
	plans     map[cudnn.Operation]*cudnn.Plan
	refused   map[string]bool
}

const lanes = 4

func (d *device) Compile(ctx context.Context, g *ir.Graph, opts backend.Options) (backend.Executable, error) {
	refused := map[string]bool{}
	for {
		e, err := d.compile(ctx, g, opts, refused)
		r, again := errors.AsType[*refusal](err)
		if !again || refused[r.key] {
			return e, err
		}
		refused[r.key] = true
		d.logger.Debug("running without cuDNN", "reason", err)
	}
}

func (b *builder) target() compiler.Target {
	return compiler.Target{
		Claim: b.claim, BF16: b.device.sm() >= 80, F16: true, Bias: true, VectorBytes: vectorBytes, Lanes: lanes, Bundles: true, Prepare: b.prepare,
	}
}

func (d *device) compile(ctx context.Context, g *ir.Graph, opts backend.Options, refused map[string]bool) (_ backend.Executable, err error) {
	e := &executable{device: d, launchers: map[*compiler.Step]launcher{}, instances: map[string]*instance{}}
	b := &builder{
		executable: e, ctx: ctx, opts: opts, refused: refused,
		functions: map[string]*driver.Function{}, products: map[cublaslt.Gemm]*product{}, plans: map[cudnn.Operation]*cudnn.Plan{},
	}
	if e.plan, err = compiler.Compile(ctx, g, b.target(), opts); err != nil {
		return nil, errors.Join(err, e.release())
	}
	e.firstLiteral, e.literalData = len(e.literalData), append(e.literalData, e.plan.Literals...)
	if d.tuned.Swap(false) { // the trials' memory is of other sizes than a step's, so the pool could not reuse it
		if err := d.ctx.ResetPool(); err != nil {
			return nil, errors.Join(err, e.release())
		}
	}
	e.counterBytes = 4 * b.counters
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.executables == nil {
		return nil, errors.New("the engine is closed")
	}
	d.executables[e] = true
	return e, nil
}

// prepare chooses or writes the code for every step. Kernels compile while library calls are tuned.
func (b *builder) prepare(steps []*compiler.Step) error {
	overlap := b.device.sm() >= 90 && !b.opts.Unfused
	for _, s := range steps {
		if s.Call == nil {
			b.launchers[s] = b.kernel(s, overlap)
		}
	}
	finish := b.startCompiling()
	for _, s := range steps {
		err := b.ctx.Err()
		switch {
		case s.Call == nil || err != nil:
		case s.Call.Op == ir.OpMatMul:
			b.launchers[s], err = b.matMul(s)
		default:
			b.launchers[s], err = b.call(s)
		}
		if err != nil {
			_ = finish() // the first error says more
			return fmt.Errorf("%s: %s: %w", s.Pos(), s.Name(), err)
		}
	}
	b.noteStorages(steps)
	return cmp.Or(finish(), b.startCompiling()()) // some calls have kernels of their own
}

func (b *builder) codeTarget() codegen.Target {
	info := b.device.info
	return codegen.Target{Multiprocessors: info.Multiprocessors, SharedMemory: info.SharedMemory, Deterministic: b.opts.Tuning == backend.Deterministic}
}

func (b *builder) kernel(s *compiler.Step, overlap bool) launcher {
	k := codegen.Generate(s.Kernels, b.codeTarget())
	function, storages, counters := b.function(k), k.Storages, uintptr(4*b.counters)
	config := driver.Config{Grid: [3]int{k.Blocks}, Block: [3]int{k.Threads}}
	b.counters += k.Counters
	reserve(s, int64(k.Scratch))
	return func(q *queue) error {
		q.args.Reset()
		for _, storage := range storages {
			q.args.Pointer(q.address(storage))
		}
		q.args.Pointer(q.address(s.Scratch))
		q.args.Pointer(q.executable.counters.address + counters)
		config.Overlap = overlap && q.followsKernel
		return function.Launch(q.handle(), config, &q.args)
	}
}

func reserve(s *compiler.Step, bytes int64) {
	if bytes > 0 {
		s.Scratch = &loop.Storage{Bytes: int(bytes)}
	}
}
