package cuda

import (
	"cmp"
	"context"
	"fmt"
	"unsafe"

	"github.com/kiln/kiln/internal/nv/driver"
)

const chunkSize = 1 << 20

// A stagingBuffer is pinned memory for copies to and from Go slices, which an asynchronous copy must not be given.
// The host works on one of its two chunks while the device works on the other.
type stagingBuffer struct {
	pinned unsafe.Pointer
	idle   [2]driver.Event // reached when the device is done with each chunk
}

func (st *stagingBuffer) chunk(i int) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(st.pinned, i%2*chunkSize)), chunkSize)
}

func (st *stagingBuffer) wait(ctx context.Context) error {
	return cmp.Or(waitForEvent(ctx, st.idle[0]), waitForEvent(ctx, st.idle[1]))
}

func (st *stagingBuffer) destroy() (err error) {
	for _, e := range st.idle {
		if e != 0 {
			err = cmp.Or(err, e.Destroy())
		}
	}
	return cmp.Or(err, driver.FreeHost(st.pinned))
}

// takeStaging returns a staging buffer that the device is done with. A cancelled copy leaves a busy one behind.
func (c *Context) takeStaging() (*stagingBuffer, error) {
	c.mu.Lock()
	for i, st := range c.staging {
		first, _ := st.idle[0].Query()
		second, _ := st.idle[1].Query()
		if first && second {
			c.staging = append(c.staging[:i], c.staging[i+1:]...)
			c.mu.Unlock()
			return st, nil
		}
	}
	c.mu.Unlock()

	pinned, err := driver.AllocHost(2 * chunkSize)
	if err != nil {
		return nil, err
	}
	st := &stagingBuffer{pinned: pinned}
	for i := range st.idle {
		st.idle[i], err = driver.NewEvent(false)
		if err != nil {
			return nil, cmp.Or(err, st.destroy())
		}
	}
	return st, nil
}

func (c *Context) returnStaging(st *stagingBuffer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.staging = append(c.staging, st)
}

// Write copies src, which has b's length, into b after the work queued on s, and waits until it is there.
// If ctx ends first, any part of src may be written.
func (b *Buffer[T]) Write(ctx context.Context, s *Stream, src []T) error {
	return b.transfer(ctx, s, "Write", src, (*stagingBuffer).write)
}

// Read copies b into dst, which has b's length, after the work queued on s, and returns that work's error.
// If ctx ends first, any part of dst may be written, but none after Read returns.
func (b *Buffer[T]) Read(ctx context.Context, s *Stream, dst []T) error {
	return b.transfer(ctx, s, "Read", dst, (*stagingBuffer).read)
}

func (b *Buffer[T]) transfer(ctx context.Context, s *Stream, op string, host []T,
	move func(*stagingBuffer, context.Context, *call, *Stream, region, []byte) error,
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
		st, err := k.c.takeStaging()
		if err != nil {
			return err
		}
		defer k.c.returnStaging(st)
		return move(st, ctx, k, s, r, unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(host))), r.size))
	})
}

// queue queues the copy of chunk i of r, to or from the staging buffer.
func (st *stagingBuffer) queue(k *call, s *Stream, r region, i int, toStaging bool) error {
	done := int64(i) * chunkSize
	to := region{r.mem, r.offset + done, min(chunkSize, r.size-done)}
	from := region{&allocation{ctx: k.c, pinned: st.pinned, addr: uintptr(st.pinned)}, int64(i % 2 * chunkSize),
		to.size}
	if toStaging {
		to, from = from, to
	}
	return cmp.Or(k.copy(s, to, from), st.idle[i%2].Record(s.handle))
}

func (st *stagingBuffer) write(ctx context.Context, k *call, s *Stream, r region, src []byte) error {
	for i := 0; i*chunkSize < len(src); i++ {
		if i >= 2 {
			if err := waitForEvent(ctx, st.idle[i%2]); err != nil {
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

func (st *stagingBuffer) read(ctx context.Context, k *call, s *Stream, r region, dst []byte) error {
	chunks := (len(dst) + chunkSize - 1) / chunkSize
	for i := range chunks + 1 {
		if i < chunks {
			if err := st.queue(k, s, r, i, true); err != nil {
				return err
			}
		}
		if ready := i - 1; ready >= 0 {
			if err := waitForEvent(ctx, st.idle[ready%2]); err != nil {
				return err
			}
			copy(dst[ready*chunkSize:], st.chunk(ready))
		}
	}
	return nil
}
