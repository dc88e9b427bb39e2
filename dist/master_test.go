package dist_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/dist"
	"github.com/kiln/kiln/internal/nv/sim"
	et "github.com/kiln/kiln/internal/testing/enginetest"
)

// placement says where a master is, and where its workers are in turn.
type placement struct {
	master  string
	workers []string
}

// eachPlacement runs body with every way in which a worker can reach a master. Without two GPUs, those that need them
// run on the simulator.
func eachPlacement(t *testing.T, body func(t *testing.T, at placement)) {
	for _, at := range []placement{
		{"", []string{"cpu", "ref"}},
		{"", []string{"cuda:0"}},
		{"", []string{"cuda:0", "cpu"}},
		{"cpu", []string{"cuda:0", "cpu"}},
		{"", []string{"cuda:0", "cuda:1", "cpu"}},
	} {
		t.Run(strings.Join(at.workers, "+")+"@"+at.master, func(t *testing.T) {
			if slices.Contains(at.workers, "cuda:1") {
				if gpus, _ := cuda.Devices(); len(gpus) < 2 && !sim.Inside(t, sim.Devices(sim.Device{}, sim.Device{})) {
					return
				}
			}
			if slices.Contains(at.workers, "cuda:0") {
				et.Open(t, "cuda")
			}
			body(t, at)
		})
	}
}

// member is a worker with its engine.
type member struct {
	*dist.Worker
	eng *kiln.Engine
}

// start returns a master that n workers have joined.
func (at placement) start(t *testing.T, vars *kiln.VarSet, n int) (*dist.Master, []member) {
	t.Helper()
	m, err := dist.NewMaster(vars, dist.MasterOn(at.master))
	succeed(t, err)
	members := make([]member, n)
	for i := range members {
		members[i].eng = at.open(t, i)
		members[i].Worker, err = m.Join(t.Context(), members[i].eng)
		succeed(t, err)
	}
	t.Cleanup(func() { succeed(t, m.Close()) })
	return m, members
}

func (at placement) open(t *testing.T, i int) *kiln.Engine {
	return et.Open(t, at.workers[i%len(at.workers)], kiln.Seed(uint64(i)))
}

var onCPUs = placement{workers: []string{"cpu"}}

func succeed(tb testing.TB, errs ...error) {
	tb.Helper()
	if err := errors.Join(errs...); err != nil {
		tb.Fatal(err)
	}
}

// counters returns parameters that start at 0 and fill three slices.
func counters() *kiln.VarSet {
	var vars []*kiln.Var
	for _, n := range []int{8193, 3, 0, 8192, 5} {
		vars = append(vars, kiln.NewParam(kiln.Float64, kiln.Init{}, n))
	}
	return kiln.Vars(vars)
}

// adder returns a function that queues a step, which adds to every element of the variables.
func adder(t *testing.T, eng *kiln.Engine, vars *kiln.VarSet) func(x float64) error {
	p := eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		for _, v := range vars.All() {
			g.Assign(v, g.Read(v).Add(in[0]))
		}
		return nil
	})
	return func(x float64) error {
		_, err := p.Run(t.Context(), kiln.Scalar(x))
		return err
	}
}

func elementsOf(t *testing.T, eng *kiln.Engine, vars *kiln.VarSet) (all []float64) {
	t.Helper()
	for _, v := range vars.All() {
		a, err := eng.Get(v)
		succeed(t, err)
		all = append(all, et.Floats(t, a)...)
	}
	return all
}

// allAre fails unless every element of the variables is want.
func allAre(t *testing.T, eng *kiln.Engine, vars *kiln.VarSet, want float64) {
	t.Helper()
	for i, got := range elementsOf(t, eng, vars) {
		if got != want {
			t.Fatalf("element %d on %s is %v, want %v", i, eng.Device(), got, want)
		}
	}
}

func snapshotOf(t *testing.T, m *dist.Master) *kiln.Engine {
	t.Helper()
	eng := et.Open(t, "cpu")
	succeed(t, m.Snapshot(t.Context(), eng))
	return eng
}

// Workers step, exchange, leave and join again side by side, while snapshots are taken.
func TestMasterLosesNoStep(t *testing.T) {
	eachPlacement(t, func(t *testing.T, at placement) {
		const workers, steps = 3, 20
		ctx, vars := t.Context(), counters()
		m, members := at.start(t, vars, workers)
		var group sync.WaitGroup
		for i, w := range members {
			group.Go(func() {
				add := adder(t, w.eng, vars)
				var err error
				for step := 1; step <= steps && err == nil; step++ {
					err = add(float64(i + 1))
					switch {
					case err != nil:
					case step == 7+i:
						err = w.Leave(ctx)
						if err == nil {
							w.Worker, err = m.Join(ctx, w.eng)
						}
					case step == 13:
						err = w.Pull(ctx, vars)
					case step%3 == 0:
						err = w.Exchange(ctx)
					}
				}
				if err := errors.Join(err, w.Leave(ctx), w.eng.Close()); err != nil {
					t.Error(err)
				}
			})
		}
		defer group.Wait()
		viewer := at.open(t, 0)
		for done := false; !done && !t.Failed(); {
			done = m.Workers() == 0
			succeed(t, m.Snapshot(ctx, viewer))
			allAre(t, viewer, vars, elementsOf(t, viewer, vars)[0])
		}
		group.Wait()
		allAre(t, snapshotOf(t, m), vars, steps*(1+2+3))
	})
}

func TestMasterIsFilledByTheFirst(t *testing.T) {
	eachPlacement(t, func(t *testing.T, at placement) {
		vars := kiln.Vars(kiln.NewParam(kiln.Float32, kiln.Normal(0, 1), 7))
		m, members := at.start(t, vars, 3)
		succeed(t, m.WaitFilled(t.Context()))
		want := elementsOf(t, at.open(t, 0), vars)
		for i, w := range members {
			if got := elementsOf(t, w.eng, vars); !slices.Equal(got, want) {
				t.Errorf("worker %d starts from %v, want %v", i, got, want)
			}
		}
		if m.Workers() != 3 {
			t.Errorf("there are %d workers, want 3", m.Workers())
		}
	})
}

func TestMasterReset(t *testing.T) {
	eachPlacement(t, func(t *testing.T, at placement) {
		ctx, vars := t.Context(), counters()
		m, members := at.start(t, vars, 2)
		a, b, outsider := members[0], members[1], at.open(t, 1)
		addA, addB := adder(t, a.eng, vars), adder(t, b.eng, vars)
		succeed(t, addA(1), a.Exchange(ctx), addA(2), addB(4), m.Reset(ctx, a.eng))
		allAre(t, b.eng, vars, 3)
		succeed(t, addB(8), a.Exchange(ctx), b.Exchange(ctx))
		allAre(t, snapshotOf(t, m), vars, 11)

		succeed(t, addA(16), adder(t, outsider, vars)(100), m.Reset(ctx, outsider), addB(1), b.Exchange(ctx),
			a.Exchange(ctx))
		allAre(t, a.eng, vars, 101)
	})
}

func TestMasterSnapshotKeepsAWorkersChange(t *testing.T) {
	ctx, vars := t.Context(), counters()
	m, members := onCPUs.start(t, vars, 2)
	a, b := members[0], members[1]
	succeed(t, adder(t, a.eng, vars)(1), adder(t, b.eng, vars)(2), b.Exchange(ctx), m.Snapshot(ctx, a.eng))
	allAre(t, a.eng, vars, 3)
	succeed(t, a.Leave(ctx))
	allAre(t, snapshotOf(t, m), vars, 3)
}

func TestMasterWaits(t *testing.T) {
	// waiting starts a call, and fails unless it blocks.
	waiting := func(t *testing.T, call func(context.Context) error) chan error {
		t.Helper()
		result := make(chan error, 1)
		go func() { result <- call(t.Context()) }()
		synctest.Wait()
		if len(result) > 0 {
			t.Fatalf("the call did not wait, and returned %v", <-result)
		}
		return result
	}
	synctest.Test(t, func(t *testing.T) {
		ctx, vars := t.Context(), kiln.Vars(kiln.NewParam(kiln.Float32, kiln.Init{}))
		m, _ := onCPUs.start(t, vars, 0)
		eng, filled := et.Open(t, "ref"), waiting(t, m.WaitFilled)
		w, err := m.Join(ctx, eng)
		succeed(t, err, <-filled, adder(t, eng, vars)(1))

		unlock, err := m.Lock(ctx)
		succeed(t, err)
		exchanged, viewer := waiting(t, w.Exchange), et.Open(t, "ref")
		brief, cancel := context.WithCancel(ctx)
		left := waiting(t, func(context.Context) error { return w.Leave(brief) })
		cancel()
		if !errors.Is(<-left, context.Canceled) || m.Workers() != 1 {
			t.Error("a Leave that is cancelled must say so, and keep the worker")
		}
		succeed(t, m.Snapshot(ctx, viewer))
		allAre(t, viewer, vars, 0)
		unlock()
		unlock()
		succeed(t, <-exchanged, m.Snapshot(ctx, viewer))
		allAre(t, viewer, vars, 1)

		unlock, err = m.Lock(ctx)
		succeed(t, err, m.Reset(ctx, viewer))
		defer unlock()
		exchanged = waiting(t, w.Exchange)
		succeed(t, m.Close())
		wantText(t, <-exchanged, "the master is closed")
		wantText(t, m.WaitFilled(ctx), "the master is closed")
	})
}

func TestMasterRefuses(t *testing.T) {
	ctx, vars := t.Context(), counters()
	_, err := dist.NewMaster(nil)
	wantText(t, err, "is nil")
	_, err = dist.NewMaster(kiln.Vars(struct{}{}))
	wantText(t, err, "at least one variable")
	_, err = dist.NewMaster(vars, dist.MasterOn("gpu"), dist.MasterOption{})
	wantText(t, err, `cannot be on "gpu"`)

	m, _ := onCPUs.start(t, vars, 0)
	eng := et.Open(t, "cpu")
	wantText(t, m.Snapshot(ctx, eng), "no worker has joined")
	_, err = m.Join(ctx, nil)
	wantText(t, err, "the engine is nil")
	w, err := m.Join(ctx, eng)
	succeed(t, err)
	_, err = m.Join(ctx, eng)
	wantText(t, err, "has joined this master already")
	wantText(t, m.Snapshot(ctx, nil), "the engine is nil")
	wantText(t, w.Push(ctx, nil), "is nil")
	wantText(t, w.Pull(ctx, counters()), `"0" is not one of the master's`)
	succeed(t, w.Leave(ctx), w.Leave(ctx))
	wantText(t, w.Exchange(ctx), "has left")
}
