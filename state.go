package kiln

import (
	"context"
	"errors"
	"sync"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/engine"
)

// State holds one caller's own values of some variables, such as a key-value cache or a recurrent layer's state.
// Many callers can then share one engine, one model and one compiled program.
type State struct {
	engine *Engine
	own    engine.State
	vars   *VarSet // the stand-ins

	mu     sync.Mutex // one run at a time
	closed bool
}

// NewState returns a state in which each of vars has the value that the engine's has when the state is first used.
// Close it when done.
func (e *Engine) NewState(vars *VarSet) (*State, error) {
	copies, err := Clone(vars)
	if err != nil {
		return nil, err
	}
	s := &State{engine: e, vars: copies}
	s.own.StandIns = map[*ir.Var]engine.Var{e.held.ir: NewBuffer(Bool, Init{}).inner()}
	for i, entry := range copies.entries {
		s.own.StandIns[vars.entries[i].v.ir] = entry.v.inner()
	}
	return s, nil
}

// Vars returns variables that stand for the state's values, under the originals' names. With them the engine can
// get, set, copy or save those values.
func (s *State) Vars() *VarSet { return s.vars }

// Close frees the state's values.
func (s *State) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	return s.engine.core.Tidy(func(store *engine.Store) (err error) {
		for _, v := range s.own.StandIns {
			err = errors.Join(err, store.Drop(v.Var))
		}
		return err
	})
}

// RunWith is [Program.Run] on a caller's state: the step reads and updates the state's values, in place, where it
// would the engine's. A [*DataError] comes from this call itself, leaves the state as it was, and holds up no other
// caller.
func (p *Program) RunWith(ctx context.Context, state *State, in ...*Array) ([]*Array, error) {
	if state == nil || state.engine != p.engine {
		return nil, errors.New("the state is nil or another engine's")
	}
	state.mu.Lock()
	defer state.mu.Unlock()
	if state.closed {
		return nil, errors.New("the state is closed")
	}
	return p.run(ctx, state, in)
}

func (s *State) inner() *engine.State {
	if s == nil {
		return nil
	}
	return &s.own
}
