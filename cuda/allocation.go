package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/kiln/kiln/internal/nv/driver"
)

// An allocation is the memory behind a buffer and all its views. The context's mutex guards what changes.
//
// Device memory has a home stream: the one whose arena it came from. Work there is already ordered after the
// block's previous user and before its next. Any other stream waits for the home stream before its first use,
// and the home stream waits for it when the memory is freed.
type allocation struct {
	resource
	ctx          *Context
	addr         uintptr
	size         int64
	block        *block             // for device memory of any size but 0
	pinned       unsafe.Pointer     // for host memory
	needsZeroing bool               // zeroing waits for the first use, which may overwrite it all
	buffer       struct{ r region } // the Buffer that Alloc returns, kept here to save a heap allocation
	otherStreams []*Stream          // the streams other than its home stream that have used it
}

// A region is a range of an allocation, in bytes.
type region struct {
	mem          *allocation
	offset, size int64
}

func (a *allocation) whole() region { return region{a, 0, a.size} }

func (a *allocation) homeStream() *Stream { return a.block.segment.arena.stream }

func (r region) context() *Context {
	if r.mem == nil {
		return nil
	}
	return r.mem.ctx
}

func (r region) host() unsafe.Pointer { return unsafe.Add(r.mem.pinned, r.offset) }

func (r region) overlaps(other region) bool {
	return r.mem == other.mem && max(r.offset, other.offset) < min(r.offset+r.size, other.offset+other.size)
}

func (c *Context) newAllocation(size int64, b *block) *allocation {
	a := &allocation{ctx: c, size: size, block: b}
	a.resource = resource{kind: "buffer", owner: a}
	a.buffer.r = a.whole()
	if b != nil {
		a.addr, a.needsZeroing = b.addr, true
	}
	return a
}

// arenaFor returns where s allocates. A capture's streams are short-lived and run nothing, so they have no memory.
func (c *Context) arenaFor(s *Stream) *arena {
	if s.capture != nil {
		return &c.stream.arena
	}
	return &s.arena
}

// allocate returns size bytes of device memory. It enters the context only if the pool has to grow.
func (s *Stream) allocate(size int64) (a *allocation, err error) {
	if c := s.context(); c != nil && size > 0 && driver.Fault() == nil {
		var b *block
		c.mu.Lock()
		if c.refs > 0 && !s.closed && !c.pool.separate {
			b = c.pool.take(c.arenaFor(s), roundUp(size, alignment), false)
		}
		c.mu.Unlock()
		if b != nil {
			return c.newAllocation(size, b), nil
		}
	}
	err = s.run("Alloc", func(k *call) error {
		a, err = k.allocate(s, size)
		return err
	})
	return a, err
}

func (k *call) allocate(s *Stream, size int64) (*allocation, error) {
	c := k.c
	if size == 0 {
		return c.newAllocation(0, nil), nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	get := c.pool.get
	if c.pool.separate {
		get = c.pool.getSeparate
	}
	b, err := get(c.arenaFor(s), size)
	if err != nil {
		return nil, err
	}
	if b == nil {
		return nil, c.outOfMemoryLocked(size)
	}
	return c.newAllocation(size, b), nil
}

func (c *Context) outOfMemoryLocked(size int64) error {
	free, total, _ := driver.MemoryInfo()
	stats := c.pool.stats
	limit := ""
	if c.pool.limit > 0 {
		limit = fmt.Sprintf(", with a limit of %v", byteCount(c.pool.limit))
	}
	return fmt.Errorf("%w on %s: asked for %v; this context has %v in use and %v reserved%s; the GPU has %v free of %v",
		ErrOutOfMemory, c.device.ID(), byteCount(size), byteCount(stats.InUse), byteCount(stats.Reserved), limit,
		byteCount(free), byteCount(total))
}

func (k *call) allocatePinned(size int64) (*allocation, error) {
	p, err := driver.AllocHost(max(size, 1))
	if errors.Is(err, driver.ErrOutOfMemory) {
		err = fmt.Errorf("%w on the host: asked to pin %v", ErrOutOfMemory, byteCount(size))
	}
	if err != nil {
		return nil, err
	}
	clear(unsafe.Slice((*byte)(p), size))
	a := k.c.newAllocation(size, nil)
	a.pinned, a.addr = p, uintptr(p)
	k.track(&a.resource)
	return a, nil
}

// An access says what work does with a region.
type access bool

const (
	readWrite access = false
	overwrite access = true // it writes every byte before it reads any
)

// use returns the address of r for work that the call will queue on s, and holds it for that.
func (k *call) use(s *Stream, r region, how access) (uintptr, error) {
	a := r.mem
	if a == nil {
		return 0, errors.New("the buffer is nil")
	}
	if a.ctx != k.c {
		return 0, errors.New("the buffer is not of the stream's context")
	}
	k.c.mu.Lock()
	defer k.c.mu.Unlock()
	if err := k.holdLocked(&a.resource); err != nil {
		return 0, err
	}
	if a.needsZeroing && (how != overwrite || r.size < a.size || s.capture != nil) {
		if err := a.homeStream().handle.Memset(a.addr, 0, a.size); err != nil {
			return 0, err
		}
	}
	a.needsZeroing = false
	if s.capture != nil {
		s.capture.holdLocked(a)
		return a.addr + uintptr(r.offset), nil
	}
	return a.addr + uintptr(r.offset), a.addStreamLocked(s)
}

// addStreamLocked records that s uses the memory. The first time, it makes s wait for the home stream.
func (a *allocation) addStreamLocked(s *Stream) error {
	if a.block != nil && a.homeStream() == s || slices.Contains(a.otherStreams, s) {
		return nil
	}
	if a.block != nil {
		if err := a.ctx.orderLocked(a.homeStream(), s); err != nil {
			return err
		}
	}
	a.otherStreams = append(slices.DeleteFunc(a.otherStreams, func(other *Stream) bool { return other.released }), s)
	return nil
}

// free enters the context only if other streams or calls are involved.
func (a *allocation) free() error {
	c := a.ctx
	c.mu.Lock()
	simple := c.refs > 0 && a.block != nil && !a.closed && a.holds == 0 && len(a.otherStreams) == 0 &&
		driver.Fault() == nil
	if simple {
		a.closed = true
		c.pool.put(a.block)
	}
	c.mu.Unlock()
	if simple {
		return nil
	}
	return c.runEvenIfFaulted("Free", func(k *call) error { return k.close(&a.resource) })
}

func (a *allocation) release(*call) (err error) {
	if a.pinned != nil {
		return a.releasePinned()
	}
	if a.block == nil {
		return nil
	}
	a.ctx.mu.Lock()
	defer a.ctx.mu.Unlock()
	for _, other := range a.otherStreams {
		err = cmp.Or(err, a.ctx.orderLocked(other, a.homeStream()))
	}
	a.ctx.pool.put(a.block)
	return err
}

// releasePinned waits for the streams that used the memory, without keeping other goroutines out meanwhile.
func (a *allocation) releasePinned() (err error) {
	for _, other := range a.otherStreams {
		e, eventErr := driver.NewEvent(false)
		if eventErr != nil {
			return eventErr
		}
		a.ctx.mu.Lock()
		if !other.released {
			err = cmp.Or(err, e.Record(other.handle))
		}
		a.ctx.mu.Unlock()
		err = cmp.Or(err, e.Synchronize(), e.Destroy())
	}
	return cmp.Or(err, driver.FreeHost(a.pinned))
}
