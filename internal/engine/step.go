package engine

import (
	"cmp"
	"context"
	"errors"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// Trace is what running a graph takes, besides the graph.
type Trace struct {
	Vars    []Var     // all that it uses, in the order in which they get their first values
	Changes []*ir.Var // those of the user's that it assigns
	Own     []*ir.Var // those that last only as long as the step
	Peers   []backend.Peers
	// Explain is set if the graph has checks. Its last two outputs then say which failed, or [Passed], and where.
	// Explain makes the error from those, and from the number of runs that changed no variable because of it.
	Explain func(which, code int64, held int) error
}

// Step is a compiled graph.
type Step struct {
	Trace
	// Note, unless it is empty, tells the user how the step was made to fit.
	Note string

	exe backend.Executable

	maker     *Step // of its constants, if it has any
	keys      []compiler.Key
	constants map[*ir.Var]*constant

	// The engine's lock guards the rest: the values of its variables, as of one generation and for one state.
	generation int
	state      *State
	values     []*Value
	buffers    []backend.Buffer
}

// State gives one caller its own values. It has stand-ins for some variables, and for the flag that blocks updates.
type State struct{ StandIns map[*ir.Var]Var }

// has reports whether the state, which may be nil, has its own value of a variable or of what that is a cache of.
func (s *State) has(v *ir.Var) bool { return s != nil && s.StandIns[cmp.Or(v.Source, v)].Var != nil }

func (s *State) standIn(v Var) Var {
	if s.has(v.Var) {
		return s.StandIns[v.Var]
	}
	return v
}

// Compile returns the step for a graph. With constants, what follows from weights alone is kept from run to run.
func (e *Engine) Compile(
	ctx context.Context, g *ir.Graph, t Trace, opts backend.Options, constants bool,
) (_ *Step, err error) {
	defer Recover(&err)
	c := &Step{Trace: t}
	g = e.shard(c, compiler.RecomputeParts(g))
	if constants {
		g, err = e.splitConstants(ctx, c, g, opts)
	}
	if err == nil {
		err = e.compileToFit(ctx, c, g, opts)
	}
	if err != nil {
		_ = e.Tidy(c.releaseConstants)
		return nil, err
	}
	return c, nil
}

// Prepare gives a step's variables their values, so that its first run need not.
func (e *Engine) Prepare(ctx context.Context, c *Step) error {
	return e.Do(ctx, func(s *Store) error { return c.ready(ctx, s, nil) })
}

// Discard releases a step. A device that fails to release memory has failed altogether, and says so at its next use,
// so there is no error to return.
func (e *Engine) Discard(c *Step) {
	_ = e.Tidy(func(s *Store) error { return errors.Join(s.Drop(c.Own...), c.releaseConstants(s), c.exe.Close()) })
}

// ready brings all that a step reads up to date.
func (c *Step) ready(ctx context.Context, s *Store, state *State) error {
	err := c.bind(s, state)
	if err == nil && c.maker != nil {
		err = c.maker.makeConstants(ctx, s, state)
	}
	for i, use := range c.exe.Vars() {
		if err == nil && use.Var.Source != nil {
			c.buffers[i], err = s.narrowed(ctx, c.values[i])
		}
	}
	return err
}

// launch queues a step that is ready, and notes what it changes.
func (c *Step) launch(ctx context.Context, s *Store, in, out []backend.Value) (backend.Pending, error) {
	uses := c.exe.Vars()
	for _, peers := range c.Peers {
		if err := peers.Begin(); err != nil {
			return nil, err
		}
	}
	pending, err := c.exe.Run(ctx, c.buffers, in, out)
	for i, use := range uses {
		if use.Written {
			s.touch(c.values[i])
		}
	}
	for i, use := range uses {
		if use.Written && use.Var.Source != nil {
			c.values[i].Fresh = err == nil
		}
	}
	return pending, err
}

// bind finds the values of the step's variables, unless it has them.
func (c *Step) bind(s *Store, state *State) (err error) {
	if c.values != nil && c.generation == s.generation && c.state == state {
		return nil
	}
	if c.values == nil {
		if err := c.checkRoom(s, state); err != nil {
			return err
		}
	}
	values := make(map[*ir.Var]*Value, len(c.Vars))
	for _, v := range c.Vars {
		values[v.Var], err = s.value(state.standIn(v))
		if err != nil {
			return err
		}
	}
	found := make([]*Value, len(c.exe.Vars()))
	for i, use := range c.exe.Vars() {
		v := cmp.Or(use.Var.Source, use.Var)
		found[i] = values[v]
		if found[i] == nil {
			found[i], err = c.constants[v].value(s)
		} else if use.Written {
			err = s.own(found[i])
		}
		if err != nil {
			return err
		}
	}
	c.values, c.buffers, c.generation, c.state = found, c.buffers[:0], s.generation, state
	for _, val := range found {
		c.buffers = append(c.buffers, val.Buffer)
	}
	return nil
}
