package gpu

import (
	"errors"
	"fmt"
	"sync"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/backend/gpu/codegen"
	"github.com/kiln/kiln/internal/compile"
	"github.com/kiln/kiln/internal/ir"
	"github.com/kiln/kiln/internal/loop"
	"github.com/kiln/kiln/internal/nv/cublaslt"
	"github.com/kiln/kiln/internal/nv/cudnn"
	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/nvrtc"
)

// launcher queues one step of a plan.
type launcher func(q *queue) error

// builder makes an executable's launchers.
type builder struct {
	*executable
	opts      backend.Options
	functions map[string]*driver.Function // by source
	sources   []string                    // still to be compiled
	counters  int
	products  map[cublaslt.Gemm]*product
	plans     map[cudnn.Operation]*cudnn.Plan
	refused   map[string]bool
}

const lanes = 4

func (d *device) Compile(g *ir.Graph, opts backend.Options) (backend.Executable, error) {
	refused := map[string]bool{}
	for {
		e, err := d.compile(g, opts, refused)
		r, again := errors.AsType[*refusal](err)
		if !again || refused[r.key] {
			return e, err
		}
		refused[r.key] = true
		d.logger.Debug("running without cuDNN", "reason", err)
	}
}

func (b *builder) target() compile.Target {
	return compile.Target{
		Claim: b.claim, BF16: b.device.sm() >= 80, F16: true, Bias: true, ChannelBytes: vectorBytes, Lanes: lanes, Bundles: true, Prepare: b.prepare,
	}
}

func (d *device) compile(g *ir.Graph, opts backend.Options, refused map[string]bool) (_ backend.Executable, err error) {
	e := &executable{device: d, launchers: map[*compile.Step]launcher{}, instances: map[string]*instance{}}
	b := &builder{
		executable: e, opts: opts, refused: refused,
		functions: map[string]*driver.Function{}, products: map[cublaslt.Gemm]*product{}, plans: map[cudnn.Operation]*cudnn.Plan{},
	}
	if e.plan, err = compile.Compile(g, b.target(), opts); err != nil {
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
func (b *builder) prepare(steps []*compile.Step) error {
	overlap := b.device.sm() >= 90 && !b.opts.Unfused
	for _, s := range steps {
		if s.Call == nil {
			b.launchers[s] = b.kernel(s, overlap)
		}
	}
	var compiled error
	var group sync.WaitGroup
	defer group.Wait()
	sources := b.sources
	b.sources = nil
	binaries := make([][]byte, len(sources))
	group.Go(func() { compiled = b.device.compileAll(sources, binaries) })

	for _, s := range steps {
		var err error
		switch {
		case s.Call == nil:
		case s.Call.Op == ir.OpMatMul:
			b.launchers[s], err = b.matMul(s)
		default:
			b.launchers[s], err = b.call(s)
		}
		if err != nil {
			return fmt.Errorf("%s: %s: %w", s.Pos(), s.Name(), err)
		}
	}
	if group.Wait(); compiled != nil {
		return compiled
	}
	return b.load(sources, binaries)
}

func (d *device) compileAll(sources []string, binaries [][]byte) error {
	errs, turns := make([]error, len(sources)), make(chan struct{}, d.threads)
	var group sync.WaitGroup
	for i, source := range sources {
		turns <- struct{}{}
		group.Go(func() {
			defer func() { <-turns }()
			binary, err := nvrtc.Cached(codegen.Source(source, d.sm()))
			binaries[i], errs[i] = binary.Cubin, err
		})
	}
	group.Wait()
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *builder) load(sources []string, binaries [][]byte) error {
	return b.device.main.Do(func(*cuda.Raw) error {
		for i, source := range sources {
			module, err := driver.LoadModule(binaries[i])
			if err != nil {
				return err
			}
			b.cleanups = append(b.cleanups, module.Unload)
			if *b.functions[source], err = module.Function(codegen.Entry); err != nil {
				return err
			}
		}
		return nil
	})
}

// function returns where the kernel with some source will be, once it is loaded.
func (b *builder) function(source string) *driver.Function {
	if b.functions[source] == nil {
		b.functions[source], b.sources = new(driver.Function), append(b.sources, source)
		if b.opts.Dump != nil {
			fmt.Fprintf(b.opts.Dump, "== kernel %d\n%s\n", len(b.functions)-1, source)
		}
	}
	return b.functions[source]
}

func (b *builder) kernel(s *compile.Step, overlap bool) launcher {
	k := codegen.Generate(s.Kernels, codegen.Target{
		Multiprocessors: b.device.info.Multiprocessors, Deterministic: b.opts.Tuning == backend.Deterministic,
	})
	function, storages, counters := b.function(k.Source), k.Storages, uintptr(4*b.counters)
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

func reserve(s *compile.Step, bytes int64) {
	if bytes > 0 {
		s.Scratch = &loop.Storage{Bytes: int(bytes)}
	}
}
