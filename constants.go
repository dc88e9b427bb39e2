package kiln

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// A program that does not train keeps what it computes from weights alone, such as a convolution's weight with its
// batch norm folded in. A second step makes those constants again whenever a weight has changed.

// constant is the variable for one of them, which all the engine's programs share.
type constant struct {
	v     *Var
	users int
}

// splitConstants takes the constants out of a step, and compiles what makes them.
func (e *Engine) splitConstants(ctx context.Context, c *compiled, opts backend.Options) (err error) {
	rest, constants := compiler.SplitConstants(c.graph)
	if constants == nil {
		return nil
	}
	maker := &compiled{recording: &recording{vars: slices.Clone(c.vars)}}
	if maker.exe, err = e.device.Compile(ctx, constants.Graph, opts); err != nil {
		return err
	}
	return e.locked(context.Background(), func() error {
		c.graph, c.maker, c.keys, c.constants = rest, maker, constants.Keys, map[*ir.Var]*Var{}
		maker.constants = c.constants
		for i, key := range c.keys {
			v := constants.Graph.Updates[i].Var
			if e.constants[key] == nil {
				e.constants[key] = &constant{v: &Var{typ: v.Type, ir: v}}
			}
			e.constants[key].users++
			c.constants[v] = e.constants[key].v
		}
		return nil
	})
}

// makeConstants brings a step's constants up to date.
func (e *Engine) makeConstants(ctx context.Context, maker *compiled, state *State) error {
	if err := e.ready(ctx, maker, state); err != nil {
		return err
	}
	uses := maker.exe.Vars()
	newest, oldest, borrowed := uint64(0), uint64(math.MaxUint64), false
	for i, use := range uses {
		if use.Written {
			oldest = min(oldest, maker.values[i].changed)
		} else {
			newest, borrowed = max(newest, maker.values[i].changed), borrowed || state.holds(use.Var)
		}
	}
	if oldest > newest && !borrowed {
		return nil
	}
	_, err := e.launch(ctx, maker, nil, nil)
	for i, use := range uses {
		if use.Written && (borrowed || err != nil) { // nobody else may take them for fresh
			maker.values[i].changed = 0
		}
	}
	return err
}

// constantValue returns a constant's value, which is older than any weight until it is made.
func (e *Engine) constantValue(v *Var) (val *value, err error) {
	if val = e.values[v.ir]; val == nil {
		if val, err = e.valueOf(v); err == nil {
			val.changed = 0
		}
	}
	return val, err
}

// releaseConstants frees those of a step's constants that no other has.
func (e *Engine) releaseConstants(c *compiled) (err error) {
	if c.maker == nil {
		return nil
	}
	for _, key := range c.keys {
		shared := e.constants[key]
		if shared.users--; shared.users == 0 {
			err = errors.Join(err, e.values[shared.v.ir].free())
			delete(e.values, shared.v.ir)
			delete(e.constants, key)
		}
	}
	return errors.Join(err, c.maker.exe.Close())
}
