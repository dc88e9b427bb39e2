package gpu

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/backend/gpu/codegen"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
	"github.com/kiln/kiln/internal/nv/cublaslt"
	"github.com/kiln/kiln/internal/nv/cudnn"
	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/kcache"
)

// builder makes an executable's launchers.
type builder struct {
	*executable
	ctx     context.Context // ends the work between kernels; those that are done stay in the cache
	opts    backend.Options
	updated map[*ir.Var]bool
	loop    *ir.Scan // whose body is being compiled, if any
	// exchanges is set if the step has collectives, whose kernels run beside the others.
	exchanges bool

	functions map[string]*function // by source
	turns     chan struct{}        // one for each thread that compiles
	choices   map[kcache.Key][]byte
	products  map[cublaslt.Gemm]*blasPlan
	plans     map[cudnn.Operation]*cudnn.Plan
	probed    map[cudnn.Operation]bool
}

const lanes = 4

func (d *device) Compile(ctx context.Context, g *ir.Graph, opts backend.Options) (_ backend.Executable, err error) {
	e := &executable{device: d, launchers: map[*compiler.Step]launcher{}, instances: map[string]*instance{}}
	b := &builder{
		executable: e, ctx: ctx, opts: opts,
		functions: map[string]*function{}, turns: make(chan struct{}, d.threads), choices: map[kcache.Key][]byte{},
		products: map[cublaslt.Gemm]*blasPlan{}, plans: map[cudnn.Operation]*cudnn.Plan{},
		probed: map[cudnn.Operation]bool{},
	}
	b.updated = map[*ir.Var]bool{}
	for _, u := range g.Updates {
		b.updated[u.Var] = true
	}
	b.exchanges = slices.ContainsFunc(g.Nodes, func(n *ir.Node) bool {
		_, is := n.Attr.(*backend.Collective)
		return is
	})
	e.plan, err = compiler.Compile(ctx, g, b.target(), opts)
	for _, f := range b.functions {
		<-f.compiled
	}
	// The trials' memory is of other sizes than a step's, so the pool could not reuse it.
	if err == nil && d.tuned.Swap(false) {
		err = d.ctx.ResetPool()
	}
	if err != nil {
		return nil, errors.Join(err, e.release())
	}
	e.firstLiteral, e.literalData = len(e.literalData), append(e.literalData, e.plan.Literals...)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.executables == nil {
		return nil, errors.New("the engine is closed")
	}
	d.executables[e] = true
	return e, nil
}

func (b *builder) target() compiler.Target {
	return compiler.Target{
		Claim: b.claim, Accept: b.accept, Prepare: b.prepare,
		BF16: b.device.sm() >= 80, F16: true, Bias: true, InRegisters: true, Bundles: true,
		VectorBytes: vectorBytes, Lanes: lanes, FlopsPerByte: 130,
		Terms: b.tiledTerms(), Parts: codegen.Resident * b.device.info.Multiprocessors,
	}
}

func (b *builder) codeTarget() codegen.Target {
	target := codegen.Target{
		Multiprocessors: b.device.info.Multiprocessors, SharedMemory: b.device.info.SharedMemory,
		Deterministic: b.opts.Tuning == backend.Deterministic,
	}
	if b.hopper() {
		target.Cluster = 8
	}
	return target
}

// hopper reports whether kernels can use all that compute capability 9.0 has: wgmma, the copy engine and clusters.
func (b *builder) hopper() bool { return b.device.sm() == 90 && driver.HasTensorMaps() }

// prepare chooses or writes the code for every step. Kernels compile while calls are tuned.
func (b *builder) prepare(steps []*compiler.Step) error {
	var all, calls []*contest
	for _, s := range steps {
		c := &contest{step: s}
		if s.Call == nil {
			c.winner = b.kernels(s.Kernels)
		} else {
			calls = append(calls, c)
		}
		all = append(all, c)
	}
	if err := b.decide(calls); err != nil {
		return err
	}
	for _, c := range all {
		b.load(c.winner.functions)
		if err := c.winner.compileError(); err != nil {
			return fmt.Errorf("%s: %s: %w", c.step.Pos(), c.step.Name(), err)
		}
		b.install(c.step, c.winner)
	}
	b.noteStorages(steps)
	return nil
}

// install makes a candidate the way that a step runs, and gives it memory of its own.
func (b *builder) install(s *compiler.Step, c *candidate) {
	if c.scratch > 0 {
		s.Scratch = &loop.Storage{Bytes: c.scratch}
	}
	counters := uintptr(b.counterBytes)
	b.counterBytes += 4 * c.counters
	b.launchers[s] = func(q *queue) error {
		q.scratch, q.counters = q.address(s.Scratch), q.executable.counters.address+counters
		return c.launch(q)
	}
}
