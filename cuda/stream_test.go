package cuda_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/nv/cudnn"
	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/sim"
	"github.com/kiln/kiln/internal/testing/testenv"
)

func TestEventsOrderStreams(t *testing.T) {
	c := open(t)
	first, later := must(c.NewStream())(t), must(c.NewStream(cuda.Priority(100)))(t)
	x := floats(t, later, 1000)
	holds(t, later, x, 0)
	e := must(c.NewEvent())(t)
	ok(t, slowFill(first, x, 1), first.Record(e), later.WaitEvent(e))
	holds(t, later, x, 1)
	if !must(e.Done())(t) {
		t.Error("the event is not done")
	}

	holds(t, first, x, 1)
	pin := must(cuda.AllocPinned[float32](c, 10))(t)
	ok(t, slowFill(first, pin, 2))
	ok(t, must(first.Fork())(t).Wait(t.Context()))
	equal(t, pin.Host()[9:], []float32{2})

	other := open(t)
	ok(t, slowFill(first, pin, 3), first.Record(e), other.Stream().WaitEvent(e),
		other.Stream().Wait(context.Background()))
	equal(t, pin.Host()[9:], []float32{3})
	fails(t, other.Stream().Record(e), "not of the stream's context")
}

func TestEventTiming(t *testing.T) {
	c := open(t)
	s := c.Stream()
	start, end := must(c.NewEvent(cuda.Timing()))(t), must(c.NewEvent(cuda.Timing()))(t)
	ok(t, s.Record(start), slowFill(s, floats(t, s, 1000), 1), s.Record(end), end.Wait(t.Context()))
	if d := must(end.Since(start))(t); d <= 0 {
		t.Errorf("a kernel took %v", d)
	}
	fails(t, second(must(c.NewEvent())(t).Since(start)), "Timing")
}

var blocker = cuda.NewKernel("block", `__global__ void block(volatile int* flag) {
	for (long long i = 0; i < 100000000 && *flag == 0; i++) {}
}`)

func TestWaitsEndWithTheirContext(t *testing.T) {
	c := open(t)
	if sim.Active() {
		t.Skip("the simulator cannot run a kernel that waits for the host")
	}
	s, e := c.Stream(), must(c.NewEvent())(t)
	x, flag := upload(t, s, []float32{7}), must(cuda.AllocPinned[int32](c, 1))(t)
	unblock := func() { atomic.StoreInt32(&flag.Host()[0], 1) }
	defer unblock()
	ok(t, s.Launch(blocker, cuda.Config{Grid: cuda.Dim{X: 1}, Block: cuda.Dim{X: 1}}, flag), s.Record(e))

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	is(t, s.Wait(ctx), context.Canceled)
	is(t, e.Wait(ctx), context.Canceled)
	abandoned := make([]float32, 1)
	is(t, x.Read(ctx, s, abandoned), context.Canceled)
	if must(e.Done())(t) {
		t.Error("the event is done before its kernel")
	}

	unblock()
	ok(t, e.Wait(t.Context()))
	holds(t, s, x, 7)
	equal(t, abandoned, []float32{0})
}

func TestDo(t *testing.T) {
	c := open(t)
	s := must(c.NewStream())(t)
	x := must(cuda.Alloc[byte](s, 4))(t)
	var kept *cuda.Raw
	ok(t, s.Do(func(r *cuda.Raw) error {
		kept = r
		workspace, size, err := r.Workspace()
		ok(t, err)
		raw := driver.Stream(r.Stream())
		tail := workspace + uintptr(size) - 2
		return errors.Join(raw.Memset(tail, 9, 2), raw.Copy(must(r.Addr(x))(t)+1, tail, 2))
	}))
	equal(t, download(t, s, x), []byte{0, 9, 9, 0})
	fails(t, second(kept.Addr(x)), "has returned")

	mine := errors.New("mine")
	is(t, s.Do(func(*cuda.Raw) error { return mine }), mine)
	ok(t, x.Free(), s.Close())
	if got := c.PoolStats().InUse; got != 0 {
		t.Errorf("the closed stream keeps %d bytes", got)
	}
}

func TestHandles(t *testing.T) {
	c := open(t)
	testenv.Need(t, "cudnn", second(cudnn.Load()))
	handles := func(s *cuda.Stream) (h [3]uintptr) {
		ok(t, s.Do(func(r *cuda.Raw) error {
			h = [3]uintptr{must(r.BLAS())(t), must(r.DNN())(t), must(r.Rand())(t)}
			return nil
		}))
		return h
	}
	s := must(c.NewStream())(t)
	own, other := handles(c.Stream()), handles(s)
	if min(own[0], own[1], own[2]) == 0 || own != handles(c.Stream()) || own[1] == other[1] || own[2] == other[2] {
		t.Errorf("two streams have the handles %x and %x", own, other)
	}
	ok(t, s.Close())
	if got := handles(must(c.NewStream())(t)); got[1] != other[1] {
		t.Error("a closed stream's cuDNN handle is not reused")
	}
}

func TestClosedContextLeavesItsDNNHandleToAnother(t *testing.T) {
	handle := func(c *cuda.Context) (h uintptr) {
		ok(t, c.Stream().Do(func(r *cuda.Raw) (err error) {
			h, err = r.DNN()
			return err
		}))
		return h
	}
	heir := open(t)
	first := must(cuda.Open(heir.Device().ID(), cuda.Logger(nil)))(t)
	left := handle(first)
	ok(t, first.Close())
	if handle(heir) != left {
		t.Error("a new handle was made")
	}
}
