package engine

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
)

func mib(bytes int64) int64 { return (bytes + 1<<20 - 1) >> 20 }

// variableBytes returns the size of a step's variables, and how much of that the store has yet to allocate.
func (c *Step) variableBytes(s *Store, state *State) (all, missing int64) {
	count := func(bytes int, present bool) {
		all += int64(bytes)
		if !present {
			missing += int64(bytes)
		}
	}
	for _, v := range c.Vars {
		count(v.Bytes(), s.values[state.standIn(v).Var] != nil)
	}
	for _, shared := range c.constants {
		count(shared.v.Bytes(), s.values[shared.v] != nil)
	}
	for _, use := range c.exe.Vars() {
		if source := use.Var.Source; source != nil {
			count(use.Var.Bytes(), s.values[source] != nil && s.values[source].Narrow != nil)
		}
	}
	return all, missing
}

// checkRoom refuses a step that cannot fit on the device, before anything is taken for it.
func (c *Step) checkRoom(s *Store, state *State) error {
	variables, missing := c.variableBytes(s, state)
	working, more := c.exe.Memory()
	if missing+more == 0 {
		return nil
	}
	room, err := s.Device.Room()
	if err != nil || missing+more <= room {
		return err
	}
	device, _ := s.Device.Name()
	return tooLarge(variables, working, missing+more-room, missing > room, device+" has")
}

// tooLarge is the error for a step that needs some bytes more than there are.
func tooLarge(variables, working, over int64, variablesAlone bool, than string) error {
	cure := "use a smaller batch"
	if variablesAlone {
		cure = "use a smaller model, an optimizer with less state, or a device with more memory"
	}
	const needs = "%w: the step needs %d MiB for its weights and other variables"
	if working == 0 {
		return fmt.Errorf(needs+", which is %d MiB more than %s, before any memory to work in; %s",
			cuda.ErrOutOfMemory, mib(variables), mib(over), than, cure)
	}
	return fmt.Errorf(needs+" and %d MiB to work in, which is %d MiB more than %s; %s",
		cuda.ErrOutOfMemory, mib(variables), mib(working), mib(over), than, cure)
}

// excess returns by how much a step is over a limit, if there is one, or over what the device can spare.
func (e *Engine) excess(ctx context.Context, c *Step, limit int64) (over, variables int64, err error) {
	err = e.Do(ctx, func(s *Store) error {
		const spare = 512 << 20 // for inputs, libraries and other programs
		all, missing := c.variableBytes(s, nil)
		working, more := c.exe.Memory()
		room, err := s.Device.Room()
		if more > 0 {
			over = missing + more - room + min(spare, room/16)
		}
		if limit > 0 {
			over = max(over, all+working-limit)
		}
		variables = all
		return err
	})
	return over, variables, err
}

// compileToFit compiles a step and, while it does not fit, again with more of its forward pass computed twice. What the
// compiler saves is a guess until its plan is made.
func (e *Engine) compileToFit(ctx context.Context, c *Step, g *ir.Graph, opts backend.Options) (err error) {
	const tries = 8
	c.exe, err = e.store.Device.Compile(ctx, g, opts)
	backward := slices.ContainsFunc(g.Nodes, func(n *ir.Node) bool { return n.Gradient })
	if err != nil || !backward && opts.MemoryLimit == 0 {
		return err
	}
	defer func() {
		if err != nil {
			_ = e.Tidy(func(*Store) error { return c.exe.Close() }) // the first error says more
		}
	}()
	first, _ := c.exe.Memory()
	over, variables, err := e.excess(ctx, c, opts.MemoryLimit)
	hopeful := backward && over < first && !opts.Unfused
	for try, asked := 0, int64(0); err == nil && over > 0 && hopeful && try < tries; try++ {
		asked += over + first/100*int64(try)
		opts.Saving = &backend.Saving{Bytes: asked}
		err = e.recompile(ctx, c, g, opts)
		if err == nil {
			over, variables, err = e.excess(ctx, c, opts.MemoryLimit)
		}
		hopeful = opts.Saving.Saved >= asked
	}
	if err == nil && over > 0 && opts.Saving != nil { // so that a refusal names the least that would do
		opts.Saving = &backend.Saving{Bytes: math.MaxInt64}
		err = e.recompile(ctx, c, g, opts)
	}
	working, _ := c.exe.Memory()
	if err == nil && opts.MemoryLimit > 0 && variables+working > opts.MemoryLimit {
		if variables > opts.MemoryLimit { // so nothing was tried, and it may need less to work in
			working = 0
		}
		return tooLarge(variables, working, variables+working-opts.MemoryLimit, working == 0, "its limit")
	}
	if working < first {
		c.Note = fmt.Sprintf("to fit in memory, the step computes some values twice or in chunks: it works in %d MiB "+
			"in place of %d, and takes about %.0f%% longer", mib(working), mib(first), max(100*opts.Saving.Time, 1))
	}
	return err
}

// recompile gives a step another executable, if that works in less memory.
func (e *Engine) recompile(ctx context.Context, c *Step, g *ir.Graph, opts backend.Options) error {
	other, err := e.store.Device.Compile(ctx, g, opts)
	if err != nil {
		return err
	}
	return e.Do(context.Background(), func(*Store) error {
		before, _ := c.exe.Memory()
		if after, _ := other.Memory(); after < before {
			c.exe, other = other, c.exe
		}
		return other.Close()
	})
}
