package sim_test

import (
	"testing"

	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/sim"
)

const (
	late  sim.Option = "KILN_SIM_EAGER=0"
	eager sim.Option = "KILN_SIM_EAGER=1"
)

func (g gpu) waitFor(waiter, s driver.Stream) {
	g.Helper()
	event := must(driver.NewEvent(false))
	g.ok(event.Record(s), waiter.WaitEvent(event), event.Destroy())
}

func (g gpu) capture(body func()) driver.GraphExec {
	g.ok(g.stream.BeginCapture())
	body()
	graph := must(g.stream.EndCapture())
	exec := must(graph.Instantiate())
	g.ok(graph.Destroy())
	return exec
}

func TestWorkRunsWhenAwaited(t *testing.T) {
	onGPU(t, func(g gpu) {
		f, side, x := kernel(appendDigit), must(driver.NewStream(0)), upload[int32](g, 0)
		g.ok(launch(f, side, 1, 1, x, 1), launch(f, g.stream, 1, 1, x, 2))
		expect[int32](g, "without a wait", x, 2)
		g.waitFor(g.stream, side)
		expect[int32](g, "with a wait", x, 21)

		host := pinned[int32](1)
		p, size := span(host)
		host[0] = 3
		g.ok(g.stream.CopyToDevice(x, p, size))
		host[0] = 4
		expect[int32](g, "a pinned buffer reused early", x, 4)

		other := pinned[int32](1)
		q, _ := span(other)
		g.ok(g.stream.CopyOnHost(q, p, size))
		early := other[0]
		if err := g.stream.Synchronize(); early != -1 || other[0] != 4 || err != nil {
			g.Errorf("a pinned buffer held %d before the wait and %d after; error %v", early, other[0], err)
		}

		start, end := must(driver.NewEvent(true)), must(driver.NewEvent(true))
		g.ok(start.Record(g.stream), launch(f, g.stream, 1, 1, x, 5), g.stream.CopyToHost(p, x, size),
			end.Record(g.stream))
		must(end.Query()) // The first answer may be no.
		if done := must(end.Query()); !done || host[0] != 45 {
			g.Errorf("after polling: done is %v and the value %d", done, host[0])
		}
		if elapsed := must(end.Since(start)); elapsed <= 0 {
			g.Errorf("the work took %v", elapsed)
		}
	}, late)
}

func TestGraphOrder(t *testing.T) {
	check := func(want int32) func(gpu) {
		return func(g gpu) {
			f, side, x := kernel(appendDigit), must(driver.NewStream(0)), upload[int32](g, 0)
			exec := g.capture(func() {
				g.ok(launch(f, g.stream, 1, 1, x, 1))
				g.waitFor(side, g.stream)
				g.ok(launch(f, side, 1, 1, x, 2), launch(f, g.stream, 1, 1, x, 3))
				g.waitFor(g.stream, side)
				g.ok(launch(f, g.stream, 1, 1, x, 4))
			})
			expect[int32](g, "after the capture", x, 0)
			g.ok(exec.Launch(g.stream))
			expect(g, "the first replay", x, want)
			for range 20 {
				g.ok(g.stream.Memset(x, 0, 4), exec.Launch(g.stream))
				if got := download[int32](g, x, 1)[0]; got != 1234 && got != want {
					g.Fatalf("a replay ran in the order %d", got)
				}
			}
		}
	}
	t.Run("late", func(t *testing.T) { onGPU(t, check(1324), late) })
	t.Run("eager", func(t *testing.T) { onGPU(t, check(1234), eager) })
}

func TestGraphKeepsAddresses(t *testing.T) {
	onGPU(t, func(g gpu) {
		host, x := pinned[int32](1), upload[int32](g, 0)
		p, size := span(host)
		exec := g.capture(func() { g.ok(g.stream.CopyToDevice(x, p, size)) })
		for host[0] = range 3 {
			g.ok(exec.Launch(g.stream))
			expect(g, "a replayed copy", x, host[0])
		}
		g.ok(driver.Free(x), exec.Launch(g.stream))
		g.refused("a replay on freed memory", g.stream.Synchronize(), 700)
	})
}

func TestCaptureRules(t *testing.T) {
	onGPU(t, func(g gpu) {
		side, x, before := must(driver.NewStream(0)), upload[int32](g, 0), must(driver.NewEvent(false))
		g.ok(before.Record(side))
		alloc := func() error { return errOf(driver.Alloc(4)) }
		for _, c := range []struct {
			name      string
			call      func() error
			want, end driver.Status
		}{
			{"allocation", alloc, 900, 901},
			{"relaxed allocation", func() error { return driver.Relaxed(alloc) }, 0, 0},
			{"another thread's allocation", func() error {
				return elsewhere(func() error { _ = g.context.SetCurrent(); return alloc() })
			}, 0, 0},
			{"a wait for the stream", g.stream.Synchronize, 900, 901},
			{"a wait for another stream", side.Synchronize, 900, 901},
			{"an event from outside", func() error { return g.stream.WaitEvent(before) }, 905, 901},
			{"loading a module", func() error { return errOf(driver.LoadModule(compile(appendDigit))) }, 0, 0},
			{"an unjoined stream", func() error { g.waitFor(side, g.stream); return side.Memset(x, 0, 4) }, 0, 904},
			{"ending on another thread", func() error {
				return elsewhere(func() error { return errOf(g.stream.EndCapture()) })
			}, 908, 401},
		} {
			check := func(what string, err error, want driver.Status) {
				if want != 0 || err != nil {
					g.refused(what, err, want)
				}
			}
			g.ok(g.stream.BeginCapture(), g.stream.Memset(x, 1, 4))
			check(c.name, c.call(), c.want)
			check("the end after "+c.name, errOf(g.stream.EndCapture()), c.end)
			expect[int32](g, "after "+c.name, x, 0)
		}
		g.refused("the legacy stream", driver.Stream(0).BeginCapture(), 900)
	})
}
