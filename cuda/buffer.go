package cuda

import (
	"errors"
	"fmt"
	"unsafe"
)

// Element is what a buffer can hold. Keep half and bfloat16 values as uint16.
type Element interface {
	int8 | uint8 | int16 | uint16 | int32 | uint32 | int64 | uint64 | float32 | float64
}

// Buffer is an array in a GPU's memory or in pinned host memory, or a view of part of one.
type Buffer[T Element] struct{ r region }

// Memory is a *[Buffer] of any type.
type Memory interface{ region() region }

func (b *Buffer[T]) region() region {
	if b == nil {
		return region{}
	}
	return b.r
}

func sizeOf[T Element]() int64 { return int64(unsafe.Sizeof(T(0))) }

// bytesFor returns the size of n elements.
func bytesFor[T Element](n int) (int64, error) {
	const largest = 1 << 60 // leaves room to round up
	if n < 0 || int64(n) > largest/sizeOf[T]() {
		return 0, fmt.Errorf("a buffer cannot have %d elements", n)
	}
	return int64(n) * sizeOf[T](), nil
}

// Alloc returns n zeros in device memory, aligned to 256 bytes, from the pool of the stream's context.
// Any stream of that context can use the buffer, and s does so most cheaply.
// In a capture the buffer is allocated and zeroed once, not at each replay.
func Alloc[T Element](s *Stream, n int) (*Buffer[T], error) {
	size, err := bytesFor[T](n)
	if err != nil {
		return nil, s.context().fail("Alloc", err)
	}
	a, err := s.allocate(size)
	if err != nil {
		return nil, err
	}
	return (*Buffer[T])(&a.buffer), nil
}

// AllocPinned returns n zeros in pinned host memory, which Go reads and writes through [Buffer.Host].
// Copies between it and a GPU are queued and run at the link's full speed, and kernels can use it directly.
// Pinning is slow, so keep the buffer and reuse it.
func AllocPinned[T Element](c *Context, n int) (b *Buffer[T], err error) {
	err = c.run("AllocPinned", func(k *call) error {
		size, err := bytesFor[T](n)
		if err != nil {
			return err
		}
		a, err := k.allocatePinned(size)
		if err == nil {
			b = (*Buffer[T])(&a.buffer)
		}
		return err
	})
	return b, err
}

// Len returns the number of elements.
func (b *Buffer[T]) Len() int { return int(b.region().size / sizeOf[T]()) }

// Slice returns a view of the elements from lo up to, but not including, hi.
func (b *Buffer[T]) Slice(lo, hi int) (*Buffer[T], error) {
	if lo < 0 || hi < lo || hi > b.Len() {
		return nil, fmt.Errorf("cuda: Slice: [%d:%d] is out of range for %d elements", lo, hi, b.Len())
	}
	r := b.region()
	return &Buffer[T]{region{r.mem, r.offset + int64(lo)*sizeOf[T](), int64(hi-lo) * sizeOf[T]()}}, nil
}

// Bytes returns a view of the buffer as bytes.
func (b *Buffer[T]) Bytes() *Buffer[byte] { return &Buffer[byte]{b.region()} }

// View returns a view of m as elements of type T. Its start and length must be whole numbers of them.
func View[T Element](m Memory) (*Buffer[T], error) {
	r := regionOf(m)
	if size := sizeOf[T](); r.offset%size != 0 || r.size%size != 0 {
		return nil, fmt.Errorf("cuda: View: %d bytes at offset %d are not whole elements of %T", r.size, r.offset, T(0))
	}
	return &Buffer[T]{r}, nil
}

func regionOf(m Memory) region {
	if m == nil {
		return region{}
	}
	return m.region()
}

// Host returns the elements of a pinned buffer, or nil for one that is on the device or freed.
// Leave them alone while queued work uses them. The slice is not Go's memory: touching it after the buffer is
// freed, or its context closed, crashes the program.
func (b *Buffer[T]) Host() []T {
	r := b.region()
	if r.mem == nil || r.mem.pinned == nil {
		return nil
	}
	c := r.mem.ctx
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.refs == 0 || r.mem.closed {
		return nil
	}
	return unsafe.Slice((*T)(r.host()), b.Len())
}

// Zero queues a fill with zeros.
func (b *Buffer[T]) Zero(s *Stream) error {
	return s.run("Zero", func(k *call) error {
		r := b.region()
		addr, err := k.use(s, r, overwrite)
		if err != nil || r.size == 0 {
			return err
		}
		return k.timed(s, "zero", func() error { return s.handle.Memset(addr, 0, r.size) })
	})
}

// Free releases the buffer and all its views; a view of only a part cannot be freed. Work that is queued, and
// graphs that are not closed, go on using the memory. Freeing a pinned buffer waits for that work.
func (b *Buffer[T]) Free() error {
	r := b.region()
	switch {
	case r.mem == nil:
		return errors.New("cuda: Free: the buffer is nil")
	case r.size != r.mem.size:
		return errors.New("cuda: Free: this is a slice of a buffer; free the whole")
	}
	return r.mem.free()
}
