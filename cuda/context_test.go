package cuda_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/sim"
)

// world has one of everything.
type world struct {
	c      *cuda.Context
	s      *cuda.Stream
	e      *cuda.Event
	g      *cuda.Graph
	x, pin *cuda.Buffer[float32]
}

func newWorld(t *testing.T, c *cuda.Context) world {
	t.Helper()
	w := world{c: c, s: must(c.NewStream())(t), e: must(c.NewEvent(cuda.Timing()))(t),
		pin: must(cuda.AllocPinned[float32](c, 1))(t)}
	w.x = floats(t, w.s, 1)
	w.g = must(c.Capture(func(s *cuda.Stream) error { return w.x.CopyFrom(s, w.pin) }))(t)
	return w
}

// everyCall returns the error of each call that reaches the GPU, releases last.
func (w world) everyCall() map[string]error {
	ctx, nothing := context.Background(), func(*cuda.Stream) error { return nil }
	_, _, memoryErr := w.c.Memory()
	_, _, bandwidthErr := w.c.Bandwidth()
	return map[string]error{
		"Memory": memoryErr, "Bandwidth": bandwidthErr, "ResetPool": w.c.ResetPool(), "Load": w.c.Load(axpy),
		"NewStream": second(w.c.NewStream()), "NewEvent": second(w.c.NewEvent()),
		"Capture":      second(w.c.Capture(nothing)),
		"StartProfile": second(w.c.StartProfile()),
		"Alloc":        second(cuda.Alloc[int32](w.s, 1)), "AllocPinned": second(cuda.AllocPinned[int32](w.c, 1)),
		"Fork": second(w.s.Fork()), "Stream.Wait": w.s.Wait(ctx), "Do": w.s.Do(func(*cuda.Raw) error { return nil }),
		"Record": w.s.Record(w.e), "WaitEvent": w.s.WaitEvent(w.e),
		"Done": second(w.e.Done()), "Event.Wait": w.e.Wait(ctx), "Since": second(w.e.Since(w.e)),
		"Zero": w.x.Zero(w.s), "CopyFrom": w.x.CopyFrom(w.s, w.pin),
		"Read": w.x.Read(ctx, w.s, make([]float32, 1)), "Write": w.x.Write(ctx, w.s, make([]float32, 1)),
		"Launch": add(w.s, 1, w.x, w.x), "Graph.Launch": w.g.Launch(w.s),
		"Gemm": cuda.Gemm(w.s, 1, 1, 1, 1, w.pin, w.pin, 0, w.x), "Uniform": cuda.Uniform(w.s, w.x),
		"Normal": cuda.Normal(w.s, w.x, 0, 1),
		"Free":   w.x.Free(), "pinned Free": w.pin.Free(), "Graph.Close": w.g.Close(), "Event.Close": w.e.Close(),
		"Stream.Close": w.s.Close(), "Context.Close": w.c.Close(),
	}
}

func TestUseAfterClose(t *testing.T) {
	w := newWorld(t, openOwned(t, "cuda:0"))
	ok(t, w.c.Retain(), w.c.Close(), w.g.Launch(w.s), w.c.Close())
	for name, err := range w.everyCall() {
		if !errors.Is(err, cuda.ErrClosed) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	is(t, w.c.Retain(), cuda.ErrClosed)
	if w.pin.Host() != nil || w.c.PoolStats().Reserved != 0 {
		t.Errorf("memory outlives its context: %+v", w.c.PoolStats())
	}
}

func TestUseAfterOwnClose(t *testing.T) {
	w := newWorld(t, open(t))
	own := w.c.Stream()
	ok(t, w.s.Close(), w.e.Close(), w.g.Close())
	for _, err := range []error{
		w.s.Close(), w.s.Wait(t.Context()), w.x.Zero(w.s), second(cuda.Alloc[int32](w.s, 1)),
		w.e.Close(), own.Record(w.e), own.WaitEvent(w.e), w.e.Wait(t.Context()),
		w.g.Close(), w.g.Launch(own),
	} {
		is(t, err, cuda.ErrClosed)
	}
	fails(t, own.Close(), "closes with the context")
	holds(t, own, w.x, 0) // it outlives its stream
}

func TestNilAndZeroValues(t *testing.T) {
	zero := world{new(cuda.Context), new(cuda.Stream), new(cuda.Event), new(cuda.Graph), new(cuda.Buffer[float32]), nil}
	for _, w := range []world{{}, zero} {
		for name, err := range w.everyCall() {
			if err == nil {
				t.Errorf("%s did not fail", name)
			}
		}
	}
	c := open(t)
	s, x := c.Stream(), floats(t, c.Stream(), 1)
	for i, err := range []error{
		s.Record(nil), s.WaitEvent(nil), s.Do(nil), second(c.Capture(nil)), c.Load(nil),
		s.Launch(new(cuda.Kernel), cuda.Elementwise(1)),
		x.CopyFrom(s, nil), zero.x.Zero(s), zero.pin.Read(t.Context(), s, nil), add(s, 1, nil, x), zero.g.Launch(s),
		cuda.Gemm(s, 1, 1, 1, 1, nil, nil, 0, x), cuda.Uniform(s, zero.pin), new(cuda.Profile).Stop(),
		second(new(cuda.Raw).BLAS()),
	} {
		if err == nil {
			t.Errorf("call %d did not fail", i)
		}
	}
}

func TestCloseInsideCallback(t *testing.T) {
	c := openOwned(t, "cuda:0")
	x := floats(t, c.Stream(), 64)
	ok(t, c.Stream().Do(func(r *cuda.Raw) error {
		addr := must(r.Addr(x))(t)
		ok(t, x.Free(), c.Close())
		s := driver.Stream(r.Stream()) // all is still there
		return cmp.Or(s.Memset(addr, 1, 256), s.Synchronize())
	}))
	if got := c.PoolStats().Reserved; got != 0 {
		t.Errorf("%d bytes are left after the callback", got)
	}
}

func TestCloseWhileInUse(t *testing.T) {
	c := openOwned(t, "cuda:0")
	ok(t, c.Load(axpy))
	var started, ended sync.WaitGroup
	for range 8 {
		w := newWorld(t, c)
		started.Add(1)
		ended.Go(func() {
			started.Done()
			for {
				if err := cmp.Or(add(w.s, 1, w.x, w.x), w.g.Launch(w.s), w.s.Wait(t.Context())); err != nil {
					is(t, err, cuda.ErrClosed)
					return
				}
			}
		})
	}
	started.Wait()
	ok(t, c.Close())
	ended.Wait()
	if got := c.PoolStats().Reserved; got != 0 {
		t.Errorf("%d bytes are left", got)
	}
}

func TestManyGoroutines(t *testing.T) {
	t.Run("one GPU", func(t *testing.T) { crowd(t, open(t), open(t)) })
	t.Run("two GPUs", func(t *testing.T) {
		if simulate(t, sim.Devices(sim.Device{}, sim.Device{})) {
			crowd(t, open(t), openNamed(t, "cuda:1"))
		}
	})
}

// crowd has 64 goroutines work on two contexts, while the collector runs and threads lose their context.
func crowd(t *testing.T, contexts ...*cuda.Context) {
	var handles [2]driver.Context
	for i, c := range contexts {
		ok(t, c.Stream().Do(func(*cuda.Raw) (err error) {
			handles[i], err = driver.Current()
			return err
		}))
	}
	isCurrent := func(i int) error {
		runtime.Gosched()
		if got, err := driver.Current(); got != handles[i] {
			return errors.Join(err, fmt.Errorf("context %#x is current, want %#x", got, handles[i]))
		}
		return nil
	}
	round := func(mine int, value float32) error {
		c, other := contexts[mine], contexts[1-mine]
		s, err := c.NewStream()
		if err != nil {
			return err
		}
		x, err := cuda.Alloc[float32](s, 100)
		got := make([]float32, 100)
		err = errors.Join(err,
			s.Launch(fill, cuda.Elementwise(99), x, 99, value, 0),
			s.Do(func(*cuda.Raw) error {
				nested := func(*cuda.Raw) error { return isCurrent(1 - mine) }
				return errors.Join(isCurrent(mine), other.Stream().Do(nested), isCurrent(mine))
			}),
			add(c.Stream(), 0, x, must(x.Slice(0, 0))(t)),
			x.Read(t.Context(), s, got), x.Free(), s.Close())
		if err == nil && (got[0] != value || got[98] != value || got[99] != 0) {
			err = fmt.Errorf("got %v, want %v and a last 0", got, value)
		}
		return err
	}

	ctx, stop := context.WithCancel(t.Context())
	var noise, workers sync.WaitGroup
	noise.Go(func() {
		for ctx.Err() == nil {
			runtime.GC()
			_ = driver.Context(0).SetCurrent()
		}
	})
	for id := range 64 {
		workers.Go(func() {
			for i := range 10 {
				if err := round((id+i)%2, float32(100*id+i)); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	workers.Wait()
	stop()
	noise.Wait()
}

// A fault ends all use of GPUs, so this test has a process of its own.
func TestFault(t *testing.T) {
	const childVar = "KILN_TEST_FAULT"
	if os.Getenv(childVar) == "" {
		open(t)
		cmd := exec.CommandContext(t.Context(), must(os.Executable())(t), "-test.run=^TestFault$", "-test.v",
			"-test.timeout=2m")
		cmd.Env = append(os.Environ(), childVar+"=1")
		if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS") {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	w, bystander := newWorld(t, openOwned(t, "cuda:0")), newWorld(t, openOwned(t, "cuda:0"))
	ok(t, w.s.Launch(fill, cuda.Elementwise(1), uintptr(4096), 1, 1.0, 0))
	first := w.s.Wait(t.Context())
	is(t, first, cuda.ErrFault)
	words := []string{"CUDA_ERROR_ILLEGAL_ADDRESS", "first seen by Wait", "launched was fill"}
	fails(t, first, words...)
	for _, w := range []world{w, bystander} {
		for _, err := range w.everyCall() {
			is(t, err, cuda.ErrFault)
			fails(t, err, words...)
		}
	}
	fails(t, second(cuda.Open("auto")), words...)
}

// Other processes change a GPU's free memory too, so each check has several tries. A leak fails them all.
func TestNoLeaks(t *testing.T) {
	c := open(t)
	free := func() int64 {
		ok(t, c.ResetPool())
		free, _, err := c.Memory()
		ok(t, err)
		return free
	}
	check := func(rounds int, round func()) {
		if testing.Short() {
			rounds /= 10
		}
		var lost []int64
		for range 5 {
			before := free()
			for range rounds {
				round()
			}
			if peak := c.PoolStats().Reserved; peak > 16<<20 {
				t.Fatalf("the pool grew to %d bytes", peak)
			}
			after := free()
			if stats := c.PoolStats(); stats != (cuda.PoolStats{}) {
				t.Fatalf("the pool is left with %+v", stats)
			}
			if after >= before {
				return
			}
			lost = append(lost, before-after)
		}
		t.Errorf("each try of %d rounds lost memory: %v bytes", rounds, lost)
	}
	check(10_000, func() {
		s, e := must(c.NewStream())(t), must(c.NewEvent())(t)
		x := floats(t, s, 1<<14)
		ok(t, s.Launch(fill, cuda.Elementwise(1), x, 1, 1.0, 0), s.Record(e), e.Close(), x.Free(), s.Close())
	})
	check(20, func() {
		w := newWorld(t, openOwned(t, "cuda:0"))
		ok(t, w.g.Launch(w.s), add(w.s, 1, w.x, w.x), w.x.Write(t.Context(), w.s, []float32{1}), cuda.Uniform(w.s, w.x),
			w.c.Close())
	})
}
