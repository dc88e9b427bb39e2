package kiln

import (
	"cmp"
	"context"
	"fmt"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// ready brings all that a step reads up to date.
func (e *Engine) ready(ctx context.Context, c *compiled, state *State) (err error) {
	if err := e.bind(c, state); err != nil {
		return err
	}
	if c.maker != nil {
		if err := e.makeConstants(ctx, c.maker, state); err != nil {
			return err
		}
	}
	for i, use := range c.exe.Vars() {
		if use.Var.Source != nil {
			if c.buffers[i], err = e.narrowed(ctx, c.values[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

// bind finds the values of a compiled step's variables, unless it has them.
func (e *Engine) bind(c *compiled, state *State) error {
	if c.values != nil && c.generation == e.generation && c.state == state {
		return nil
	}
	if c.values == nil {
		if err := e.checkRoom(c, state); err != nil {
			return err
		}
	}
	var unseen []*Var
	values := make(map[*ir.Var]*value, len(c.vars))
	for _, v := range c.vars {
		val, err := e.valueOf(state.standIn(v))
		if err != nil {
			return err
		}
		if values[v.ir] = val; v.param && v.name.Load() == nil {
			unseen = append(unseen, v)
		}
	}
	for _, v := range c.vars {
		if unseen != nil && v.param {
			e.unseen[v] = unseen
		}
	}
	uses := c.exe.Vars()
	found := make([]*value, len(uses))
	for i, use := range uses {
		v := cmp.Or(use.Var.Source, use.Var)
		if found[i] = values[v]; found[i] == nil {
			var err error
			if found[i], err = e.constantValue(c.constants[v]); err != nil {
				return err
			}
		}
	}
	c.values, c.buffers, c.generation, c.state = found, c.buffers[:0], e.generation, state
	for _, val := range found {
		c.buffers = append(c.buffers, val.buffer)
	}
	return nil
}

// checkRoom refuses a step that cannot fit on the device, before anything is taken for it.
func (e *Engine) checkRoom(c *compiled, state *State) error {
	var variables, missing int64
	count := func(bytes int, present bool) {
		if variables += int64(bytes); !present {
			missing += int64(bytes)
		}
	}
	for _, v := range c.vars {
		count(v.ir.Bytes(), e.values[state.standIn(v).ir] != nil)
	}
	for _, v := range c.constants {
		count(v.ir.Bytes(), e.values[v.ir] != nil)
	}
	for _, use := range c.exe.Vars() {
		if source := use.Var.Source; source != nil {
			count(use.Var.Bytes(), e.values[source] != nil && e.values[source].narrow != nil)
		}
	}
	working, more := c.exe.Memory()
	if missing+more == 0 {
		return nil
	}
	room, err := e.device.Room()
	if err != nil || missing+more <= room {
		return err
	}
	cure := "use a smaller batch"
	if missing > room {
		cure = "use a smaller model, an optimizer with less state, or a device with more memory"
	}
	mib := func(bytes int64) int64 { return (bytes + 1<<20 - 1) >> 20 }
	if working == 0 {
		return fmt.Errorf("%w: the step needs %d MiB for its weights and other variables, which is %d MiB more than %s has, before any memory to work in; %s",
			cuda.ErrOutOfMemory, mib(variables), mib(missing-room), e.Device(), cure)
	}
	return fmt.Errorf("%w: the step needs %d MiB for its weights and other variables and %d MiB to work in, which is %d MiB more than %s has; %s",
		cuda.ErrOutOfMemory, mib(variables), mib(working), mib(missing+more-room), e.Device(), cure)
}
