package cuda_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/nv/sim"
)

func TestWriteAndRead(t *testing.T) {
	c := open(t)
	s := c.Stream()
	for _, n := range []int{0, 1, 1<<18 - 1, 1 << 18, 1<<19 + 1, 5<<18 + 3} { // around the chunks of staging
		equal(t, download(t, s, upload(t, s, ramp(n))), ramp(n))
		pin := must(cuda.AllocPinned[float32](c, n))(t)
		ok(t, pin.Write(t.Context(), s, ramp(n)))
		equal(t, pin.Host(), ramp(n))
		equal(t, download(t, s, pin), ramp(n))
	}
}

func TestCopyInEachDirection(t *testing.T) {
	c := open(t)
	s := c.Stream()
	const n = 1000
	pinned := func() *cuda.Buffer[float32] { return must(cuda.AllocPinned[float32](c, n))(t) }
	chain := []*cuda.Buffer[float32]{pinned(), floats(t, s, n), floats(t, s, n), pinned(), pinned()}
	copy(chain[0].Host(), ramp(n))
	for i, to := range chain[1:] {
		ok(t, to.CopyFrom(s, chain[i]))
	}
	ok(t, s.Wait(t.Context()))
	equal(t, chain[4].Host(), ramp(n))
	ok(t, chain[4].Zero(s), s.Wait(t.Context()))
	equal(t, chain[4].Host(), make([]float32, n))
	if chain[1].Host() != nil {
		t.Error("device memory has a host slice")
	}
}

func TestCopyBetweenContexts(t *testing.T) {
	check := func(t *testing.T, here, there *cuda.Context) {
		s, far := must(here.NewStream())(t), there.Stream()
		x, y := floats(t, s, 1000), floats(t, far, 1000)
		ok(t, slowFill(far, y, 1), x.CopyFrom(s, y), y.Zero(far))
		holds(t, s, x, 1)
		ok(t, slowFill(s, x, 2), y.CopyFrom(s, x))
		holds(t, far, y, 2)
		pin := must(cuda.AllocPinned[float32](there, 1000))(t)
		ok(t, pin.CopyFrom(s, x), far.Wait(t.Context()))
		equal(t, pin.Host()[999:], []float32{2})

		fails(t, y.Zero(s), "not of the stream's context")
		ok(t, y.Free())
		is(t, x.CopyFrom(s, y), cuda.ErrClosed)
	}
	t.Run("one GPU", func(t *testing.T) { check(t, open(t), open(t)) })
	t.Run("two GPUs", func(t *testing.T) {
		if simulate(t, sim.Devices(sim.Device{}, sim.Device{})) {
			check(t, open(t), openNamed(t, "cuda:1"))
		}
	})
}

func TestViews(t *testing.T) {
	s := open(t).Stream()
	x := upload(t, s, ramp(8))
	middle := must(must(x.Slice(1, 7))(t).Slice(1, 3))(t)
	equal(t, download(t, s, must(cuda.View[uint32](middle.Bytes()))(t)),
		[]uint32{math.Float32bits(2), math.Float32bits(3)})
	ok(t, must(x.Slice(6, 8))(t).CopyFrom(s, middle), middle.Zero(s))
	equal(t, download(t, s, x), []float32{0, 1, 0, 0, 4, 5, 2, 3})
	if base := addressOf(t, s, x); base%256 != 0 || addressOf(t, s, middle) != base+8 {
		t.Errorf("the buffer is at %#x and its slice at %#x", base, addressOf(t, s, middle))
	}
}

func TestMisuseOfBuffers(t *testing.T) {
	c := open(t)
	s := c.Stream()
	x, short := floats(t, s, 8), floats(t, s, 7)
	part := must(x.Slice(1, 8))(t)
	for _, bounds := range [][2]int{{-1, 2}, {3, 2}, {0, 9}} {
		fails(t, second(x.Slice(bounds[0], bounds[1])), "out of range for 8")
	}
	fails(t, short.CopyFrom(s, x), "source has 8", "destination has 7")
	fails(t, x.Write(t.Context(), s, ramp(9)), "slice has 9", "buffer has 8")
	fails(t, x.Read(t.Context(), s, nil), "slice has 0")
	fails(t, part.CopyFrom(s, must(x.Slice(0, 7))(t)), "overlap")
	fails(t, second(cuda.View[float64](part)), "not whole elements")
	fails(t, part.Free(), "free the whole")
	fails(t, second(cuda.Alloc[int64](s, -1)), "-1 elements")
	fails(t, second(cuda.AllocPinned[int64](c, math.MaxInt)), "elements")

	pin := must(cuda.AllocPinned[float32](c, 8))(t)
	ok(t, x.Free(), pin.Free())
	for _, b := range []*cuda.Buffer[float32]{x, pin} {
		for _, err := range []error{
			b.Free(), b.Bytes().Free(), b.Zero(s), b.Read(t.Context(), s, ramp(8)), add(s, 1, b, short),
		} {
			is(t, err, cuda.ErrClosed)
		}
	}
	is(t, short.CopyFrom(s, part), cuda.ErrClosed)
	if pin.Host() != nil {
		t.Error("freed memory has a host slice")
	}
	holds(t, s, short, 0)
}

func TestReusedMemoryIsZeroed(t *testing.T) {
	c := open(t)
	s, other := c.Stream(), must(c.NewStream())(t)
	for name, firstUse := range map[string]func(b *cuda.Buffer[float32]){
		"read":   func(*cuda.Buffer[float32]) {},
		"kernel": func(b *cuda.Buffer[float32]) { ok(t, add(s, 1, b, b)) },
		"partial write": func(b *cuda.Buffer[float32]) {
			ok(t, must(b.Slice(0, 1))(t).Write(t.Context(), s, []float32{0}))
		},
		"another stream":  func(b *cuda.Buffer[float32]) { holds(t, other, b, 0) },
		"other overwrite": func(b *cuda.Buffer[float32]) { ok(t, b.Zero(other), other.Wait(t.Context())) },
	} {
		old := floats(t, s, 1000)
		addr := addressOf(t, s, old)
		ok(t, slowFill(s, old, 1), old.Free())
		b := floats(t, s, 1000)
		firstUse(b)
		holds(t, s, b, 0)
		if addressOf(t, s, b) != addr {
			t.Errorf("%s: the freed block is not reused", name)
		}
		ok(t, b.Free())
	}
}

func TestFreeFollowsWorkOnOtherStreams(t *testing.T) {
	c := open(t)
	s, other := c.Stream(), must(c.NewStream())(t)
	old, kept := floats(t, s, 1000), floats(t, other, 1000)
	ok(t, slowFill(other, old, 1), kept.CopyFrom(other, old), old.Free())
	next := upload(t, s, slices.Repeat([]float32{2}, 1000))
	holds(t, other, kept, 1)
	holds(t, s, next, 2)

	pin := must(cuda.AllocPinned[float32](c, 1000))(t)
	ok(t, slowFill(other, pin, 3), kept.CopyFrom(other, pin), pin.Free())
	holds(t, other, kept, 3)
}

func TestPoolStats(t *testing.T) {
	c := open(t)
	stats := func(want cuda.PoolStats) {
		t.Helper()
		equal(t, []cuda.PoolStats{c.PoolStats()}, []cuda.PoolStats{want})
	}
	small, large := floats(t, c.Stream(), 1), floats(t, c.Stream(), 1<<20)
	stats(cuda.PoolStats{InUse: 4<<20 + 256, Peak: 4<<20 + 256, Reserved: 6 << 20, Buffers: 2})
	ok(t, large.Free())
	stats(cuda.PoolStats{InUse: 256, Peak: 4<<20 + 256, Reserved: 6 << 20, Buffers: 1})
	ok(t, c.ResetPool())
	stats(cuda.PoolStats{InUse: 256, Peak: 256, Reserved: 2 << 20, Buffers: 1})
	holds(t, c.Stream(), small, 0)
}

func TestOutOfMemory(t *testing.T) {
	c := open(t)
	s := c.Stream()
	x := upload(t, s, ramp(1<<20))
	tooMuch := 2 * c.Device().TotalMemory / gib
	_, err := cuda.Alloc[byte](s, int(tooMuch*gib))
	is(t, err, cuda.ErrOutOfMemory)
	fails(t, err, fmt.Sprintf("asked for %d.00 GiB", tooMuch), "4.00 MiB in use", "free of")
	y := floats(t, s, 1<<10)
	ok(t, add(s, 1, x, y))
	equal(t, download(t, s, y), ramp(1<<10))
}

func TestMemoryLimit(t *testing.T) {
	c := open(t, cuda.MemoryLimit(9<<20))
	s, other := c.Stream(), must(c.NewStream())(t)
	x := floats(t, other, 1<<20)
	_, err := cuda.Alloc[byte](s, 6<<20)
	is(t, err, cuda.ErrOutOfMemory)
	fails(t, err, "limit of 9.00 MiB")

	// What another stream keeps for reuse has to go back first.
	ok(t, slowFill(other, must(x.Slice(0, 1))(t), 1), x.Free())
	must(cuda.Alloc[byte](s, 9<<20))(t)
	ok(t, other.Wait(t.Context()))
}
