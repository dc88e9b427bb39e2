package gpu

import (
	"context"
	"errors"
	"sync"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler"
)

const (
	ringSlots = 8
	ringBytes = 32 << 20 // beyond which only two slots are used
)

// ring carries host inputs and results through pinned memory. Its size bounds how far the host can run ahead.
type ring struct {
	device   *device
	up, down *cuda.Stream
	slots    [ringSlots]slot
	queued   int
}

// slot is what one run needs while it is under way: room for its inputs and then its results, on both sides.
type slot struct {
	pinned            *cuda.Buffer[byte]
	memory            *buffer
	arrived, ran, end *cuda.Event
	flight            *flight // the latest to use it
	number            int
}

func (r *ring) open(d *device) (err error) {
	r.device = d
	r.up, err = d.ctx.NewStream()
	if err != nil {
		return err
	}
	r.down, err = d.ctx.NewStream()
	if err != nil {
		return err
	}
	for i := range r.slots {
		for _, event := range []**cuda.Event{&r.slots[i].arrived, &r.slots[i].ran, &r.slots[i].end} {
			*event, err = d.ctx.NewEvent()
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// take returns a free slot with enough room. It prefers the first, so that a caller who waits for each result always
// gets the same addresses, and so one graph.
func (r *ring) take(ctx context.Context, bytes int) (*slot, error) {
	usable := r.slots[:min(max(ringBytes/max(bytes, 1), 2), ringSlots)]
	s := &usable[0]
	for i := range usable {
		if usable[i].flight == nil || usable[i].flight.landed() {
			s = &usable[i]
			break
		}
		if usable[i].number < s.number {
			s = &usable[i]
		}
	}
	if s.flight != nil {
		if err := s.flight.Wait(ctx); err != nil {
			return nil, err
		}
	}
	if bytes > 0 && (s.memory == nil || s.memory.bytes < bytes) {
		return s, r.grow(ctx, s, max(bytes+bytes/8, 4096))
	}
	return s, nil
}

func (r *ring) grow(ctx context.Context, s *slot, bytes int) (err error) {
	if s.memory != nil {
		err = errors.Join(s.memory.Free(), s.pinned.Free())
		s.memory, s.pinned = nil, nil
	}
	if err != nil {
		return err
	}
	s.pinned, err = cuda.AllocPinned[byte](r.device.ctx, bytes)
	if err != nil {
		return err
	}
	s.memory, err = r.device.alloc(bytes)
	if err != nil {
		return errors.Join(err, s.pinned.Free())
	}
	return r.device.main.Wait(ctx) // the pool may have had that memory from work that is still queued
}

// move queues a copy of a range from one side of a slot to the other.
func move(s *cuda.Stream, dst, src *cuda.Buffer[byte], from, to int) error {
	dstPart, err := dst.Slice(from, to)
	if err != nil {
		return err
	}
	srcPart, err := src.Slice(from, to)
	if err != nil {
		return err
	}
	return dstPart.CopyFrom(s, srcPart)
}

func follow(then, first *cuda.Stream, event *cuda.Event) error {
	if err := first.Record(event); err != nil {
		return err
	}
	return then.WaitEvent(event)
}

// run stages the host inputs, calls launch with the address of every input and output, and queues the way back.
func (r *ring) run(
	ctx context.Context, in, out []backend.Value, launch func(in, out []uintptr) error,
) (*flight, error) {
	total := 0
	place := func(values []backend.Value) []int {
		offsets := make([]int, len(values))
		for i, v := range values {
			offsets[i] = total
			if v.Device == nil {
				total += (len(v.Host) + compiler.Alignment - 1) / compiler.Alignment * compiler.Alignment
			}
		}
		return offsets
	}
	inAt := place(in)
	split := total
	outAt := place(out)
	s, err := r.take(ctx, total)
	if err != nil {
		return nil, err
	}
	inAddresses, err := s.addresses(in, inAt)
	if err != nil {
		return nil, err
	}
	outAddresses, err := s.addresses(out, outAt)
	if err != nil {
		return nil, err
	}
	if split > 0 {
		for i, v := range in {
			copyLarge(s.pinned.Host()[inAt[i]:], v.Host)
		}
		if err := errors.Join(move(r.up, s.memory.memory, s.pinned, 0, split),
			follow(r.device.main, r.up, s.arrived)); err != nil {
			return nil, err
		}
	}
	// Even if the launch fails, the slot is busy until what was queued is done.
	failed := launch(inAddresses, outAddresses)
	err = follow(r.down, r.device.main, s.ran)
	f := &flight{end: s.end}
	if failed == nil && err == nil && total > split {
		f.pinned, f.results, f.offsets = s.pinned.Host(), out, outAt
		err = move(r.down, s.pinned, s.memory.memory, split, total)
	}
	if err == nil {
		err = r.finish(s, f)
	}
	if failed != nil {
		return nil, failed
	}
	return f, err
}

// finish marks the end of a flight. All of them end on one stream, so they end in order.
func (r *ring) finish(s *slot, f *flight) error {
	r.queued++
	s.flight, s.number = f, r.queued
	return r.down.Record(s.end)
}

func (s *slot) addresses(values []backend.Value, offsets []int) ([]uintptr, error) {
	addresses := make([]uintptr, len(values))
	for i, v := range values {
		switch b, onDevice := v.Device.(*buffer); {
		case onDevice:
			if b.lent { // its owner may have freed it
				if err := b.locate(); err != nil {
					return nil, err
				}
			}
			addresses[i] = b.address
		case len(v.Host) > 0:
			addresses[i] = s.memory.address + uintptr(offsets[i])
		}
	}
	return addresses, nil
}

// write queues a small write to a buffer.
func (r *ring) write(dst *buffer, src []byte) error {
	s, err := r.take(context.Background(), len(src))
	if err != nil {
		return err
	}
	copy(s.pinned.Host(), src)
	if err := move(r.device.main, dst.memory, s.pinned, 0, len(src)); err != nil {
		return err
	}
	if err := follow(r.down, r.device.main, s.ran); err != nil {
		return err
	}
	return r.finish(s, &flight{end: s.end})
}

func (r *ring) drain(ctx context.Context) error {
	for i := range r.slots {
		if f := r.slots[i].flight; f != nil {
			if err := f.Wait(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// copyLarge copies on several threads if one would be slower than the link.
func copyLarge(dst, src []byte) {
	const least = 1 << 20
	if len(src) < 2*least {
		copy(dst, src)
		return
	}
	var group sync.WaitGroup
	for part, at := max(len(src)/8, least), 0; at < len(src); at += part {
		group.Go(func() { copy(dst[at:], src[at:min(at+part, len(src))]) })
	}
	group.Wait()
}

// flight is a run that has been queued.
type flight struct {
	end     *cuda.Event
	pinned  []byte
	results []backend.Value
	offsets []int

	mu   sync.Mutex
	over bool
	err  error
}

func (f *flight) landed() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.over
}

// Done implements [backend.Pending].
func (f *flight) Done() bool {
	if f.landed() {
		return true
	}
	done, err := f.end.Done()
	return done || err != nil || f.landed()
}

// Wait implements [backend.Pending]. The first caller to see the end copies the results out, which frees the slot.
func (f *flight) Wait(ctx context.Context) error {
	var err error
	if !f.landed() {
		err = f.end.Wait(ctx)
		if err != nil && errors.Is(err, ctx.Err()) {
			return err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.over {
		for i := 0; i < len(f.results) && err == nil; i++ {
			if host := f.results[i].Host; len(host) > 0 {
				copyLarge(host, f.pinned[f.offsets[i]:][:len(host)])
			}
		}
		f.over, f.err, f.results, f.pinned = true, err, nil, nil
	}
	return f.err
}
