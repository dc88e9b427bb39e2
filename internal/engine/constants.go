package engine

import (
	"context"
	"errors"
	"math"
	"strings"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// A program that does not train keeps what it computes from weights alone, such as a convolution's weight with its
// batch norm folded in. A second step makes those constants again whenever a weight has changed.

// constant is the variable for one of them, which all the engine's programs share.
type constant struct {
	v     *ir.Var
	users int
}

// splitConstants compiles what makes a step's constants, and returns the rest of its graph.
func (e *Engine) splitConstants(ctx context.Context, c *Step, g *ir.Graph, opts backend.Options) (*ir.Graph, error) {
	if id, _ := e.store.Device.Name(); strings.HasPrefix(id, "cuda") {
		g = compiler.StackWeights(g)
	}
	rest, constants := compiler.SplitConstants(g)
	if constants == nil {
		return g, nil
	}
	exe, err := e.store.Device.Compile(ctx, constants.Graph, opts)
	if err != nil {
		return nil, err
	}
	return rest, e.Do(context.Background(), func(s *Store) error {
		c.keys, c.constants = constants.Keys, map[*ir.Var]*constant{}
		c.maker = &Step{Trace: Trace{Vars: c.Vars}, exe: exe, constants: c.constants}
		for i, key := range c.keys {
			v := constants.Graph.Updates[i].Var
			if s.constants[key] == nil {
				s.constants[key] = &constant{v: v}
			}
			s.constants[key].users++
			c.constants[v] = s.constants[key]
		}
		return nil
	})
}

// makeConstants runs a step's maker, unless the constants are up to date.
func (c *Step) makeConstants(ctx context.Context, s *Store, state *State) error {
	if err := c.ready(ctx, s, state); err != nil {
		return err
	}
	uses := c.exe.Vars()
	newest, oldest, borrowed := uint64(0), uint64(math.MaxUint64), false
	for i, use := range uses {
		if use.Written {
			oldest = min(oldest, c.values[i].changed)
		} else {
			newest, borrowed = max(newest, c.values[i].changed), borrowed || state.has(use.Var)
		}
	}
	if oldest > newest && !borrowed {
		return nil
	}
	_, err := c.launch(ctx, s, nil, nil)
	for i, use := range uses {
		if use.Written && (borrowed || err != nil) { // other runs must make them again
			c.values[i].changed = 0
		}
	}
	return err
}

// value returns a constant's value, which is older than any weight until it is made.
func (c *constant) value(s *Store) (*Value, error) {
	if val := s.values[c.v]; val != nil {
		return val, nil
	}
	val, err := s.value(Var{Var: c.v, Label: c.v.Name})
	if err == nil {
		val.changed = 0
	}
	return val, err
}

// releaseConstants frees those of a step's constants that no other has.
func (c *Step) releaseConstants(s *Store) (err error) {
	if c.maker == nil {
		return nil
	}
	for _, key := range c.keys {
		shared := s.constants[key]
		shared.users--
		if shared.users == 0 {
			err = errors.Join(err, s.Drop(shared.v))
			delete(s.constants, key)
		}
	}
	return errors.Join(err, c.maker.exe.Close())
}
