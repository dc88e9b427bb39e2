package kiln_test

import (
	"bytes"
	"sync"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
)

// ledger writes each entry at a position, and keeps their total.
type ledger struct{ Entries, Total *kiln.Var }

func newLedger(eng *kiln.Engine) (ledger, *kiln.Program) {
	l := ledger{kiln.NewBuffer(kiln.Float32, kiln.Init{}, 3), kiln.NewBuffer(kiln.Float32, kiln.Init{})}
	return l, eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) tensors {
		g.Assign(l.Total, g.Read(l.Total).Add(in[1].Sum()))
		g.Assign(l.Entries, g.Read(l.Entries).Put(0, in[0], in[1]))
		return tensors{g.Read(l.Total)}
	})
}

func newState(t *testing.T, eng *kiln.Engine, model any) *kiln.State {
	t.Helper()
	state, err := eng.NewState(kiln.Vars(model))
	must(t, err)
	return state
}

func enter(t *testing.T, p *kiln.Program, state *kiln.State, position int32, entry float32) error {
	_, err := p.RunWith(t.Context(), state, labels(position), vector(entry))
	return err
}

func ledgerHolds(t *testing.T, eng *kiln.Engine, vars *kiln.VarSet, want ...float64) {
	t.Helper()
	holds(t, kiln.NewArray(snapshot(t, eng, vars)), want...)
}

func TestStatesStartFromTheEngineAndKeepApart(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		l, write := newLedger(eng)
		enginetest.Call(t, write, labels(0), vector(100))
		var states [8]*kiln.State
		var all sync.WaitGroup
		for i := range states {
			states[i] = newState(t, eng, l)
			for position := range int32(2) { // two goroutines to a state
				all.Go(func() {
					if err := enter(t, write, states[i], 1+position, float32(i)); err != nil {
						t.Error(err)
					}
				})
			}
		}
		all.Wait()
		enginetest.Call(t, write, labels(2), vector(50))
		for i, state := range states {
			ledgerHolds(t, eng, state.Vars(), 100, float64(i), float64(i), float64(100+2*i))
		}
		ledgerHolds(t, eng, kiln.Vars(l), 100, 0, 50, 150)
	})
}

func TestBadDataLeavesAStateAsItWasAndHoldsUpNoOther(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		l, write := newLedger(eng)
		mine, theirs := newState(t, eng, l), newState(t, eng, l)
		must(t, enter(t, write, mine, 2, 1))
		fails(t, dataError(t, enter(t, write, mine, 3, 7)), "index 3")
		ledgerHolds(t, eng, mine.Vars(), 0, 0, 1, 1)
		must(t, enter(t, write, theirs, 1, 2))
		holds(t, enginetest.Call(t, write, labels(0), vector(3))[0], 3)
		must(t, enter(t, write, mine, 0, 4))
		ledgerHolds(t, eng, mine.Vars(), 4, 0, 1, 5)
		ledgerHolds(t, eng, theirs.Vars(), 0, 2, 0, 2)
	})
}

func TestStateSharesTheVariablesThatItDoesNotHold(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		l, write := newLedger(eng)
		mine, theirs := newState(t, eng, l.Entries), newState(t, eng, l.Entries)
		must(t, enter(t, write, mine, 0, 1))
		fails(t, dataError(t, enter(t, write, mine, -1, 7)), "index -1")
		must(t, enter(t, write, theirs, 1, 2))
		ledgerHolds(t, eng, kiln.Vars(l), 0, 0, 0, 3)
		ledgerHolds(t, eng, mine.Vars(), 1, 0, 0)
	})
}

func TestStateVarsCanBeSavedLoadedAndSet(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		l, write := newLedger(eng)
		first, second := newState(t, eng, l), newState(t, eng, l)
		if got := names(first.Vars()); got != "entries total" {
			t.Errorf("the names are %q", got)
		}
		must(t, enter(t, write, first, 0, 5))
		var file bytes.Buffer
		must(t, eng.Save(&file, first.Vars()))
		must(t, eng.Load(&file, second.Vars()))
		must(t, enter(t, write, second, 1, 1))
		must(t, eng.Set(second.Vars().At(1), kiln.Scalar(10)))
		must(t, enter(t, write, second, 2, 2))
		ledgerHolds(t, eng, second.Vars(), 5, 1, 2, 12)
		ledgerHolds(t, eng, first.Vars(), 5, 0, 0, 5)
	})
}

func TestStateClose(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		l, write := newLedger(eng)
		open := newState(t, eng, l)
		must(t, enter(t, write, open, 0, 1))
		before, _ := eng.Memory()
		state := newState(t, eng, l)
		must(t, enter(t, write, state, 0, 1))
		during, _ := eng.Memory()
		must(t, state.Close())
		must(t, state.Close())
		if after, _ := eng.Memory(); during <= before || after != before {
			t.Errorf("the engine held %d bytes before the state, %d with it and %d after", before, during, after)
		}
		fails(t, enter(t, write, state, 0, 1), "the state is closed")
		must(t, enter(t, write, open, 1, 1))
		ledgerHolds(t, eng, open.Vars(), 1, 1, 0, 2)

		fails(t, enter(t, write, nil, 0, 1), "the state is nil")
		fails(t, enter(t, write, newState(t, enginetest.Open(t, "cpu"), l), 0, 1), "another engine's")
		_, err := eng.NewState(kiln.Vars(struct{ hidden *kiln.Var }{l.Total}))
		fails(t, err, "hidden")
		must(t, eng.Close())
		must(t, open.Close())
	})
}
