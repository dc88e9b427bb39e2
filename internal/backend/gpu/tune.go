package gpu

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/loop"
	"github.com/kiln/kiln/internal/nv/driver"
)

// candidate is one way to run a library call.
type candidate struct {
	workspace int64
	run       func(r *cuda.Raw, in, out []uintptr, workspace uintptr) error
}

const (
	timedAlgorithms = 12 // of those that a library suggests
	repeats         = 8
	// worthTuning is the least memory, in bytes, that a call touches for its algorithms to differ by more than noise.
	worthTuning = 1 << 17
	// fillByte makes a small, ordinary number of every float type.
	fillByte = 0x2c
)

// fastest times candidates on memory of their own, never on live values. If it cannot, such as for want of memory,
// it returns the first, which is the library's guess.
func (d *device) fastest(s *compiler.Step, candidates []candidate) (best int, measured bool) {
	t := newTrial(d, s, candidates)
	if len(candidates) == 1 || t.workspace < worthTuning {
		return 0, false
	}
	d.tuning.Lock()
	defer d.tuning.Unlock()
	d.tuned.Store(true)
	times := make([]time.Duration, len(candidates))
	if err := t.measure(candidates, times); err != nil {
		d.logger.Debug("not tuned", "op", s.Name(), "error", err)
		return 0, false
	}
	d.logger.Debug("tuned", "op", s.Name(), "times", times)
	return slices.Index(times, slices.Min(times)), true
}

// trial lays a step's operands out in one block. A variable gets several copies, to be used in turn, because in a
// real step it comes from memory and not from the cache.
type trial struct {
	device    *device
	inputs    int
	offsets   [][]int // of each copy of each operand
	workspace int     // its offset
	bytes     int

	stream     *cuda.Stream
	base       uintptr
	start, end *cuda.Event
}

func newTrial(d *device, s *compiler.Step, candidates []candidate) *trial {
	t := &trial{device: d, inputs: len(s.In)}
	for _, o := range slices.Concat(s.In, s.Out) {
		size, copies := (o.Buffer.Bytes()+compiler.Alignment-1)/compiler.Alignment*compiler.Alignment, 1
		if o.Buffer.Storage.Place == loop.Variable {
			copies = min(2*d.info.L2Cache/size+1, repeats)
		}
		var offsets []int
		for range copies {
			offsets, t.bytes = append(offsets, t.bytes+o.Offset*o.Buffer.DType.Size()), t.bytes+size
		}
		t.offsets = append(t.offsets, offsets)
	}
	t.workspace = t.bytes
	for _, c := range candidates {
		t.bytes = max(t.bytes, t.workspace+int(c.workspace))
	}
	return t
}

func (t *trial) measure(candidates []candidate, times []time.Duration) (err error) {
	ctx := t.device.ctx
	t.stream = t.device.side
	defer func() { err = errors.Join(err, t.stream.Wait(context.Background())) }()
	for _, event := range []**cuda.Event{&t.start, &t.end} {
		if *event, err = ctx.NewEvent(cuda.Timing()); err != nil {
			return err
		}
		defer (*event).Close()
	}
	memory, err := cuda.Alloc[byte](t.stream, t.bytes)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, memory.Free()) }()
	err = t.stream.Do(func(r *cuda.Raw) (err error) {
		if t.base, err = r.Addr(memory); err != nil {
			return err
		}
		return driver.Stream(r.Stream()).Memset(t.base, fillByte, int64(t.workspace))
	})
	if err != nil {
		return err
	}

	const never = time.Hour
	for i, c := range candidates {
		if times[i], err = t.time(c, slices.Min(append(times[:i:i], never))); err != nil {
			times[i] = never
		}
	}
	if slices.Min(times) == never {
		return err
	}
	return nil
}

// time returns how long one call takes. It gives up early on one that is far slower than the best so far.
func (t *trial) time(c candidate, best time.Duration) (time.Duration, error) {
	queue := func(s *cuda.Stream, count int) error {
		return s.Do(func(r *cuda.Raw) error {
			for i := range count {
				addresses := make([]uintptr, len(t.offsets))
				for j, copies := range t.offsets {
					addresses[j] = t.base + uintptr(copies[i%len(copies)])
				}
				if err := c.run(r, addresses[:t.inputs], addresses[t.inputs:], t.base+uintptr(t.workspace)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := queue(t.stream, 1); err != nil { // loads its code
		return 0, err
	}
	once, err := t.span(func() error { return queue(t.stream, 1) })
	if err != nil || once > 2*best+100*time.Microsecond || once > 2*time.Millisecond {
		return once, err
	}
	graph, err := t.device.ctx.Capture(func(s *cuda.Stream) error { return queue(s, repeats) })
	if err != nil {
		return 0, err
	}
	defer graph.Close()
	least := time.Duration(1<<63 - 1)
	for range 3 {
		took, err := t.span(func() error { return graph.Launch(t.stream) })
		if err != nil {
			return 0, err
		}
		least = min(least, took/repeats)
	}
	return least, nil
}

func (t *trial) span(work func() error) (time.Duration, error) {
	if err := errors.Join(t.stream.Record(t.start), work(), t.stream.Record(t.end), t.end.Wait(context.Background())); err != nil {
		return 0, err
	}
	return t.end.Since(t.start)
}
