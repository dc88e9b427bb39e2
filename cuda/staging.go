package cuda

import (
	"cmp"
	"context"
	"fmt"
	"unsafe"

	"github.com/kiln/kiln/internal/nv/driver"
)

const chunkSize = 1 << 20

// A stage carries Go's memory to and from the device, which cannot be trusted with it after a call returns.
// The host works on one of its two chunks while the device works on the other.
type stage struct {
	pinned unsafe.Pointer
	idle   [2]driver.Event // reached when the device is done with each chunk
}

func (st *stage) chunk(i int) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(st.pinned, i%2*chunkSize)), chunkSize)
}

func (st *stage) wait(ctx context.Context) error {
	return cmp.Or(await(ctx, st.idle[0]), await(ctx, st.idle[1]))
}

func (st *stage) destroy() (err error) {
	for _, e := range st.idle {
		if e != 0 {
			err = cmp.Or(err, e.Destroy())
		}
	}
	return cmp.Or(err, driver.FreeHost(st.pinned))
}

// takeStage returns a stage that the device is done with. A cancelled copy leaves a busy one behind.
func (c *Context) takeStage() (*stage, error) {
	c.mu.Lock()
	for i, st := range c.stages {
		first, _ := st.idle[0].Query()
		second, _ := st.idle[1].Query()
		if first && second {
			c.stages = append(c.stages[:i], c.stages[i+1:]...)
			c.mu.Unlock()
			return st, nil
		}
	}
	c.mu.Unlock()

	pinned, err := driver.AllocHost(2 * chunkSize)
	if err != nil {
		return nil, err
	}
	st := &stage{pinned: pinned}
	for i := range st.idle {
		if st.idle[i], err = driver.NewEvent(false); err != nil {
			return nil, cmp.Or(err, st.destroy())
		}
	}
	return st, nil
}

func (c *Context) returnStage(st *stage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stages = append(c.stages, st)
}

// Write copies src, which has b's length, into b after the work queued on s, and waits until it is there.
// If ctx ends first, any part of src may be written.
func (b *Buffer[T]) Write(ctx context.Context, s *Stream, src []T) error {
	return b.transfer(ctx, s, "Write", src, (*stage).write)
}

// Read copies b into dst, which has b's length, after the work queued on s, and returns that work's error.
// If ctx ends first, any part of dst may be written, but none after Read returns.
func (b *Buffer[T]) Read(ctx context.Context, s *Stream, dst []T) error {
	return b.transfer(ctx, s, "Read", dst, (*stage).read)
}

func (b *Buffer[T]) transfer(ctx context.Context, s *Stream, op string, host []T,
	move func(*stage, context.Context, *call, *Stream, region, []byte) error,
) error {
	return s.run(op, func(k *call) error {
		if s.capture != nil {
			return fmt.Errorf("%w; copy with a pinned buffer", errCapturing)
		}
		r := b.region()
		if r.mem != nil && len(host) != b.Len() {
			return fmt.Errorf("the slice has %d elements but the buffer has %d", len(host), b.Len())
		}
		// A longer write may be cancelled half way, and must not leave the rest unzeroed.
		if _, err := k.use(s, r, access(op == "Write" && r.size <= 2*chunkSize)); err != nil {
			return err
		}
		st, err := k.c.takeStage()
		if err != nil {
			return err
		}
		defer k.c.returnStage(st)
		return move(st, ctx, k, s, r, unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(host))), r.size))
	})
}

// queue queues the copy of chunk i of r, to the stage or from it.
func (st *stage) queue(k *call, s *Stream, r region, i int, toStage bool) error {
	done := int64(i) * chunkSize
	to := region{r.mem, r.offset + done, min(chunkSize, r.size-done)}
	from := region{&allocation{ctx: k.c, pinned: st.pinned, addr: uintptr(st.pinned)}, int64(i % 2 * chunkSize), to.size}
	if toStage {
		to, from = from, to
	}
	return cmp.Or(k.copy(s, to, from), st.idle[i%2].Record(s.handle))
}

func (st *stage) write(ctx context.Context, k *call, s *Stream, r region, src []byte) error {
	for i := 0; i*chunkSize < len(src); i++ {
		if i >= 2 {
			if err := await(ctx, st.idle[i%2]); err != nil {
				return err
			}
		}
		copy(st.chunk(i), src[i*chunkSize:])
		if err := st.queue(k, s, r, i, false); err != nil {
			return err
		}
	}
	return st.wait(ctx)
}

func (st *stage) read(ctx context.Context, k *call, s *Stream, r region, dst []byte) error {
	chunks := (len(dst) + chunkSize - 1) / chunkSize
	for i := range chunks + 1 {
		if i < chunks {
			if err := st.queue(k, s, r, i, true); err != nil {
				return err
			}
		}
		if ready := i - 1; ready >= 0 {
			if err := await(ctx, st.idle[ready%2]); err != nil {
				return err
			}
			copy(dst[ready*chunkSize:], st.chunk(ready))
		}
	}
	return nil
}
