package cuda_test

import (
	"errors"
	"sync"
	"testing"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/nv/driver"
)

func TestGraphWithBranches(t *testing.T) {
	c := open(t)
	own := c.Stream()
	const n = 500
	in, out := must(cuda.AllocPinned[float32](c, n))(t), must(cuda.AllocPinned[float32](c, n))(t)
	x, left, right, replays := floats(t, own, n), floats(t, own, n), floats(t, own, n), floats(t, own, n)
	e := must(c.NewEvent())(t)
	g := must(c.Capture(func(s *cuda.Stream) error {
		ok(t, x.CopyFrom(s, in))
		branch, loose := must(s.Fork(cuda.Priority(1)))(t), must(s.Fork())(t)
		return errors.Join(
			slowFill(branch, right, 100), add(branch, 2, x, right), branch.Record(e),
			left.Zero(s), add(s, 1, x, left),
			s.WaitEvent(e), add(s, 1, right, left), out.CopyFrom(s, left),
			add(loose, 1, x, replays), loose.Close()) // joined by the end of the capture
	}))(t)
	holds(t, own, right, 0)

	for i, s := range []*cuda.Stream{own, must(c.NewStream())(t), own} {
		for j := range in.Host() {
			in.Host()[j] = float32(i + 1)
		}
		ok(t, g.Launch(s), s.Wait(t.Context()))
		equal(t, out.Host()[n-1:], []float32{float32(100 + 3*(i+1))})
	}
	holds(t, own, replays, 1+2+3)
}

func TestGraphKeepsItsMemory(t *testing.T) {
	c := open(t)
	own, s := c.Stream(), must(c.NewStream())(t)
	const n = 1000
	before, out, pin := floats(t, own, n), floats(t, own, n), must(cuda.AllocPinned[float32](c, n))(t)
	g := must(c.Capture(func(s *cuda.Stream) error {
		during := floats(t, s, 1<<20) // makes the pool grow
		part := must(during.Slice(0, n))(t)
		return errors.Join(slowFill(s, before, 1), add(s, 1, before, part), pin.CopyFrom(s, part), out.CopyFrom(s, pin),
			during.Free())
	}))(t)
	ok(t, before.Free(), pin.Free(), c.ResetPool())

	var others []*cuda.Buffer[float32]
	for _, size := range []int{n, n, 1 << 20} {
		others = append(others, floats(t, own, size))
		holds(t, own, others[len(others)-1], 0)
	}
	ok(t, g.Launch(s), g.Launch(s), g.Close())
	others = append(others, floats(t, own, n)) // the graph's block, while its replays may still be queued
	holds(t, own, others[3], 0)
	holds(t, s, out, 2)
	for _, b := range others {
		holds(t, own, b, 0)
		ok(t, b.Free())
	}
	if got := c.PoolStats().Buffers; got != 1 {
		t.Errorf("%d buffers are in use, want 1", got)
	}
}

func TestRawCallsInCapture(t *testing.T) {
	c := open(t)
	x := must(cuda.Alloc[byte](c.Stream(), 2))(t)
	g := must(c.Capture(func(s *cuda.Stream) error {
		return s.Do(func(r *cuda.Raw) error {
			fails(t, second(r.Rand()), "capture")
			workspace, _, err := r.Workspace()
			raw := driver.Stream(r.Stream())
			return errors.Join(err, raw.Memset(workspace, 5, 1), raw.Copy(must(r.Addr(x))(t), workspace, 1))
		})
	}))(t)
	equal(t, download(t, c.Stream(), x), []byte{0, 0})
	ok(t, g.Launch(c.Stream()))
	equal(t, download(t, c.Stream(), x), []byte{5, 0})
	ok(t, x.Free(), g.Close())
	if got := c.PoolStats().InUse; got != 0 {
		t.Errorf("the closed graph keeps %d bytes", got)
	}
}

func TestMisuseDoesNotRuinACapture(t *testing.T) {
	c := open(t)
	own := c.Stream()
	x, y := floats(t, own, 4), floats(t, own, 4)
	inside, outside := must(c.NewEvent())(t), must(c.NewEvent())(t)
	empty := must(c.Capture(func(*cuda.Stream) error { return nil }))(t)
	var kept *cuda.Stream
	g := must(c.Capture(func(s *cuda.Stream) error {
		kept = s
		ok(t, s.Record(inside), own.Record(outside))
		for _, err := range []error{
			s.Wait(t.Context()), x.Read(t.Context(), s, ramp(4)), x.Write(t.Context(), s, ramp(4)), cuda.Uniform(s, x),
			empty.Launch(s),
			inside.Wait(t.Context()), second(inside.Done()), own.WaitEvent(inside), s.WaitEvent(outside),
		} {
			fails(t, err, "capture")
		}
		return slowFill(s, x, 1)
	}))(t)
	is(t, y.Zero(kept), cuda.ErrClosed)
	ok(t, empty.Launch(own), g.Launch(own))
	holds(t, own, x, 1)
}

func TestOtherWorkDuringACapture(t *testing.T) {
	c, doomed := open(t), openOwned(t, "cuda:0")
	own := c.Stream()
	x := floats(t, own, 4)
	holds(t, doomed.Stream(), floats(t, doomed.Stream(), 4), 0)
	work := func() {
		y := upload(t, own, ramp(1<<20))
		equal(t, download(t, own, y), ramp(1<<20))
		ok(t, y.Free())
	}
	g := must(c.Capture(func(s *cuda.Stream) error {
		ok(t, slowFill(s, x, 1))
		work()
		var wg sync.WaitGroup
		wg.Go(work)
		wg.Wait()
		return errors.Join(doomed.Close(), add(s, 1, x, x))
	}))(t)
	ok(t, g.Launch(own))
	holds(t, own, x, 2)
	if got := doomed.PoolStats().Reserved; got != 0 {
		t.Errorf("the closed context keeps %d bytes", got)
	}
}

func TestFailedCaptureLeavesNothing(t *testing.T) {
	c := open(t)
	use := func(s *cuda.Stream) {
		x := floats(t, s, 4)
		ok(t, x.Zero(must(s.Fork())(t)), x.Free())
	}
	mine := errors.New("mine")
	is(t, second(c.Capture(func(s *cuda.Stream) error { use(s); return mine })), mine)
	func() {
		defer func() { equal(t, []any{recover()}, []any{mine}) }()
		_, _ = c.Capture(func(s *cuda.Stream) error { use(s); panic(mine) })
	}()
	if got := c.PoolStats().InUse; got != 0 {
		t.Errorf("%d bytes are in use", got)
	}
	holds(t, c.Stream(), floats(t, c.Stream(), 1<<20), 0)
}
