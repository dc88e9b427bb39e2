package kiln

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/engine"
)

// Step is a function that can be compiled: it gets a tensor for each array given to the run, and returns those
// that the run should return.
type Step func(g *Graph, in ...Tensor) []Tensor

// Program is a step, bound to an engine. It is compiled for each set of input types and shapes that it is run
// with, and keeps the 32 that were used last, or as many as its buckets make.
type Program struct {
	engine *Engine
	step   Step
	config compileConfig
	site   ir.Site

	tracing chan struct{}            // a lock: the step's function is not called twice at once
	latest  atomic.Pointer[compiled] // to have been run

	mu       sync.Mutex
	closed   bool
	variants []*compiled              // the latest used first
	building map[string]chan struct{} // by the types of the inputs; closed when that compile has ended
}

const maxVariants = 32

// Compile returns the program for a step. Nothing is traced until the first run, which returns any error.
func (e *Engine) Compile(step Step, opts ...CompileOption) *Program {
	p := &Program{engine: e, step: step, site: caller(), tracing: make(chan struct{}, 1)}
	p.building = map[string]chan struct{}{}
	p.site.Call = ""
	for _, opt := range opts {
		if opt != nil {
			opt.apply(&p.config)
		}
	}
	return p
}

// Run queues the step on the given inputs, which may be reused as soon as it returns, and returns its results.
// On a GPU these may still be on their way: reading one waits. Only a few runs can be queued; after that Run
// waits for the oldest.
//
// A [*DataError] of a program that changes variables comes from reading a result. If nobody does, it comes from a
// later Run, in place of that run, or from the engine's Wait, Get, Save or Close.
func (p *Program) Run(ctx context.Context, in ...*Array) ([]*Array, error) {
	return p.run(ctx, nil, in)
}

func (p *Program) run(ctx context.Context, state *State, in []*Array) ([]*Array, error) {
	if p.config.onDevice && p.config.trims() {
		return nil, errors.New("a Bucket cuts results back on the host, " +
			"so it cannot have Results together with OnDevice")
	}
	in, lengths, err := p.padded(ctx, in, nil)
	if err != nil {
		return nil, err
	}
	c, err := p.acquire(ctx, state, in)
	if err != nil {
		return nil, err
	}
	defer p.release(c)
	out := make([]*Array, len(c.results))
	for i := 0; i < len(out) && err == nil; i++ {
		if p.config.onDevice {
			out[i], err = deviceArray(ctx, p.engine, c.results[i], nil)
			continue
		}
		err = backend.CheckHostMemory(int64(c.results[i].Bytes()))
		if err == nil {
			out[i] = hostArray(c.results[i])
		}
	}
	if err == nil {
		p.latest.Store(c)
		err = c.execute(ctx, p.engine, state, out, in)
	}
	if err == nil {
		err = p.trim(ctx, out, lengths)
	}
	if err != nil {
		for _, a := range out {
			_ = a.Free() // the run's error says more
		}
		return nil, err
	}
	return out, nil
}

// RunInto is [Program.Run] with results put into arrays of the caller's, each of the right type and shape, on the
// host or the engine's device. If any is on the host, it waits until they are filled. Results are not cut back
// to a [Bucket]'s length.
func (p *Program) RunInto(ctx context.Context, out []*Array, in ...*Array) error {
	in, _, err := p.padded(ctx, in, nil)
	if err != nil {
		return err
	}
	c, err := p.acquire(ctx, nil, in)
	if err != nil {
		return err
	}
	defer p.release(c)
	if err := checkResults(p.engine, c.results, out, in); err != nil {
		return fmt.Errorf("%s: RunInto: %w", caller().Pos(), err)
	}
	p.latest.Store(c)
	if err := c.execute(ctx, p.engine, nil, out, in); err != nil {
		return err
	}
	if i := slices.IndexFunc(out, func(a *Array) bool { return a.engine == nil }); i >= 0 {
		return out[i].Wait(context.WithoutCancel(ctx)) // the caller's memory must not be written after this returns
	}
	return nil
}

// Prepare compiles the program for inputs of the same types and shapes as those given, and every size of each
// [Bucket], without running it, so that no later run has to.
func (p *Program) Prepare(ctx context.Context, like ...*Array) error {
	if p.config.eager {
		return errors.New("an eager program is traced on every run, and cannot be prepared")
	}
	for _, sizes := range everySize(p.config.buckets) {
		in, _, err := p.padded(ctx, like, sizes)
		if err != nil {
			return err
		}
		c, err := p.acquire(ctx, nil, in)
		if err != nil {
			return err
		}
		err = p.engine.core.Prepare(ctx, c.step)
		p.release(c)
		if err != nil {
			return err
		}
	}
	return nil
}

// Kept returns the value that a tensor marked by [Tensor.Keep] or [Tensor.KeepGrad] had in the latest run.
func (p *Program) Kept(name string) (*Array, error) {
	c := p.find(func(c *compiled) bool { return c == p.latest.Load() })
	if c == nil {
		return nil, errors.New("the program has not run")
	}
	defer p.release(c)
	if c.kept[name] == nil {
		return nil, fmt.Errorf("the program keeps no tensor as %q", name)
	}
	return p.engine.Get(c.kept[name])
}

// Close releases the program's kernels and working memory. Closing the engine does so too.
func (p *Program) Close() {
	p.mu.Lock()
	variants := p.variants
	p.closed, p.variants = true, nil
	p.mu.Unlock()
	for _, c := range variants {
		p.release(c)
	}
}

// acquire returns the variant for some inputs, compiling it if need be. The caller must release it.
func (p *Program) acquire(ctx context.Context, state *State, in []*Array) (*compiled, error) {
	fits := func(c *compiled) bool {
		same := func(t ir.Type, a *Array) bool { return t.Same(a.typ) }
		return !p.config.eager && slices.EqualFunc(c.inputs, in, same)
	}
	if c := p.find(fits); c != nil {
		return c, nil
	}
	types := make([]ir.Type, len(in))
	for i, a := range in {
		types[i] = a.typ
	}
	done, err := p.startBuilding(ctx, fmt.Sprint(types))
	if err != nil {
		return nil, err
	}
	defer done()
	if c := p.find(fits); c != nil {
		return c, nil
	}
	if err := p.engine.inner().Do(ctx, func(*engine.Store) error { return nil }); err != nil {
		return nil, err
	}
	r, err := p.record(ctx, types, state, in)
	if err != nil {
		return nil, err
	}
	c, err := r.compile(ctx, p.engine, p.config)
	if err != nil {
		return nil, err
	}
	return c, p.remember(c)
}

// startBuilding waits until nobody else is compiling for the same types. Compiles for other types go on beside it.
func (p *Program) startBuilding(ctx context.Context, types string) (done func(), err error) {
	mine := make(chan struct{})
	for {
		p.mu.Lock()
		other := p.building[types]
		if other == nil {
			p.building[types] = mine
		}
		p.mu.Unlock()
		if other == nil {
			break
		}
		select {
		case <-other:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.building, types)
		close(mine)
	}, nil
}

func (p *Program) find(fits func(*compiled) bool) *compiled {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.variants, fits)
	if i < 0 {
		return nil
	}
	c := p.variants[i]
	copy(p.variants[1:i+1], p.variants[:i])
	p.variants[0] = c
	c.users++
	return c
}

func (p *Program) remember(c *compiled) error {
	limit := max(maxVariants, len(everySize(p.config.buckets)))
	if p.config.eager {
		limit = 1
	}
	p.mu.Lock()
	if p.closed {
		p.mu.Unlock()
		p.engine.core.Discard(c.step)
		return errors.New("the program is closed")
	}
	c.users = 2
	p.variants = slices.Insert(p.variants, 0, c)
	var evicted *compiled
	if len(p.variants) > limit {
		evicted = p.variants[limit]
		p.variants = slices.Delete(p.variants, limit, limit+1)
	}
	p.mu.Unlock()
	if evicted != nil {
		p.release(evicted)
	}
	return nil
}

func (p *Program) release(c *compiled) {
	p.mu.Lock()
	c.users--
	unused := c.users == 0
	p.mu.Unlock()
	if unused {
		p.engine.core.Discard(c.step)
	}
}
