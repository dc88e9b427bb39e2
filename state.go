package kiln

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// State holds one caller's own values of some variables, such as a key-value cache or a recurrent layer's state.
// Many callers can then share one engine, one model and one compiled program.
type State struct {
	engine *Engine
	own    map[*ir.Var]*Var // the stand-in for each variable, and for the flag that holds back updates
	vars   *VarSet          // the stand-ins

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
	s := &State{engine: e, own: map[*ir.Var]*Var{e.held.ir: NewBuffer(Bool, Init{})}, vars: copies}
	for i, entry := range copies.entries {
		s.own[vars.entries[i].v.ir] = entry.v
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
	err := s.engine.locked(context.Background(), func() (err error) {
		for _, v := range s.own {
			err = errors.Join(err, s.engine.values[v.ir].free())
			delete(s.engine.values, v.ir)
		}
		return err
	})
	if errors.Is(err, errClosed) {
		return nil
	}
	return err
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

// holds reports whether the state, which may be nil, has its own value of a variable or of what that is a cache of.
func (s *State) holds(v *ir.Var) bool { return s != nil && s.own[cmp.Or(v.Source, v)] != nil }

// standIn returns the variable whose value a run on this state, which may be nil, uses for v.
func (s *State) standIn(v *Var) *Var {
	if s != nil && s.own[v.ir] != nil {
		return s.own[v.ir]
	}
	return v
}
