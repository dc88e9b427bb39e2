package gpu

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/loop"
	"github.com/kiln/kiln/internal/nv/driver"
)

const (
	timedAlgorithms = 12 // of those that a library suggests
	repeats         = 8
	// worthTuning is the least memory, in bytes, that a call touches for its algorithms to differ by more than noise.
	worthTuning = 1 << 17
	// fillByte makes a small, ordinary number of every float type.
	fillByte = 0x2c
	// never is the time of a candidate that fails.
	never = time.Hour
)

// suggestions is how many of a library's algorithms are worth asking for.
func (b *builder) suggestions() int {
	if b.opts.Tuning == backend.Measured {
		return timedAlgorithms
	}
	return 1
}

// fastest times candidates for some steps on memory of their own, never on live values. If it cannot, such as for want
// of memory, it returns the first, which is the library's guess. It returns an error if none of them runs.
func (b *builder) fastest(steps []*compiler.Step, candidates []*candidate) (best int, measured bool, _ error) {
	d, t := b.device, newTrial(b.executable, steps, candidates)
	if t.counters < worthTuning {
		return 0, false, nil
	}
	d.tuning.Lock()
	defer d.tuning.Unlock()
	d.tuned.Store(true)
	times := make([]time.Duration, len(candidates))
	if err := t.measure(candidates, times); err != nil {
		d.logger.Debug("not tuned", "op", steps[0].Name(), "error", err)
		if slices.Min(times) != never {
			err = nil
		}
		return 0, false, err
	}
	if candidates[0].by == apart { // a trial keeps in the cache what a real step would move through memory
		times[0] += times[0]/16 + time.Microsecond
	}
	best = slices.Index(times, slices.Min(times))
	d.logger.Debug("tuned", "op", steps[0].Name(), "best", candidates[best].by, "times", times)
	return best, true, nil
}

// trial lays out, in one block, all that some steps touch, then counters, and then scratch memory. A variable gets
// several copies, to be used in turn, because in a real step it comes from memory and not from the cache.
type trial struct {
	*executable
	offsets           map[*loop.Storage][]int // of each copy
	counters, scratch int                     // their offsets
	bytes             int

	stream     *cuda.Stream
	base       uintptr
	start, end *cuda.Event
}

func aligned(bytes int) int {
	return (bytes + compiler.Alignment - 1) / compiler.Alignment * compiler.Alignment
}

func newTrial(e *executable, steps []*compiler.Step, candidates []*candidate) *trial {
	t := &trial{executable: e, offsets: map[*loop.Storage][]int{}}
	for _, s := range steps {
		for _, storage := range s.Storages() {
			size, copies := aligned(max(storage.Bytes, 1)), 1
			if storage.Place == loop.Variable {
				copies = min(2*e.device.info.L2Cache/size+1, repeats)
			}
			for len(t.offsets[storage]) < copies {
				t.offsets[storage], t.bytes = append(t.offsets[storage], t.bytes), t.bytes+size
			}
		}
	}
	all := inTurn(candidates...)
	t.counters, t.scratch = t.bytes, t.bytes+aligned(4*all.counters+1)
	t.bytes = t.scratch + all.scratch
	return t
}

func (t *trial) measure(candidates []*candidate, times []time.Duration) (err error) {
	ctx := t.device.ctx
	t.stream = t.device.side
	defer func() { err = errors.Join(err, t.stream.Wait(context.Background())) }()
	for _, event := range []**cuda.Event{&t.start, &t.end} {
		*event, err = ctx.NewEvent(cuda.Timing())
		if err != nil {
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
		t.base, err = r.Addr(memory)
		if err != nil {
			return err
		}
		stream := driver.Stream(r.Stream())
		return errors.Join(stream.Memset(t.base, fillByte, int64(t.counters)),
			stream.Memset(t.base+uintptr(t.counters), 0, int64(t.scratch-t.counters)))
	})
	if err != nil {
		return err
	}

	for i, c := range candidates {
		times[i], err = t.time(c, slices.Min(append(times[:i:i], never)))
		if err != nil {
			times[i] = never
		}
	}
	if slices.Min(times) == never {
		return err
	}
	return nil
}

// time returns how long one call takes. It gives up early on one that is far slower than the best so far.
func (t *trial) time(c *candidate, best time.Duration) (time.Duration, error) {
	repeat := func(s *cuda.Stream, count int) error {
		return s.Do(func(r *cuda.Raw) error {
			q := &queue{executable: t.executable, stream: s, raw: r, trial: map[*loop.Storage]uintptr{}}
			for i := range count {
				for storage, copies := range t.offsets {
					q.trial[storage] = t.base + uintptr(copies[i%len(copies)])
				}
				q.counters, q.scratch, q.followsKernel = t.base+uintptr(t.counters), t.base+uintptr(t.scratch), i > 0
				if err := c.launch(q); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := repeat(t.stream, 1); err != nil { // loads its code
		return 0, err
	}
	once, err := t.span(func() error { return repeat(t.stream, 1) })
	if err != nil || once > 2*best+100*time.Microsecond || once > 2*time.Millisecond {
		return once, err
	}
	graph, err := t.device.ctx.Capture(func(s *cuda.Stream) error { return repeat(s, repeats) })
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
	if err := errors.Join(t.stream.Record(t.start), work(), t.stream.Record(t.end),
		t.end.Wait(context.Background())); err != nil {
		return 0, err
	}
	return t.end.Since(t.start)
}
