package cuda

import (
	"cmp"
	"errors"
	"slices"

	"github.com/kiln/kiln/internal/nv/driver"
)

const (
	alignment   = 256
	segmentUnit = 2 << 20 // the driver's page: it would round smaller requests up

	// A request takes a free block of over largeBlock bytes only if it needs 1/largeShare of it, or else
	// one small buffer could keep a huge segment from going back to the driver.
	largeBlock = 64 << 20
	largeShare = 8
)

// A pool cuts the driver's segments into blocks. Each segment belongs to one stream's arena, so a freed block
// can be handed out again at once: its next user's work is queued behind its last user's. A segment that is
// wholly free moves to another arena once no queued work can be using it.
// The context's mutex guards it.
type pool struct {
	alloc      func(size int64) (uintptr, error)
	free       func(addr uintptr) error
	idle       func(*Stream) bool  // its work is done
	drain      func(*Stream) error // waits until it is
	spare      arena               // of no stream: what closed streams left wholly free
	limit      int64
	separate   bool // every buffer is an allocation of the driver's
	segments   []*segment
	stats      PoolStats
	spareBlock *block // left over from the last merge, and reused by the next split
}

type arena struct {
	stream *Stream
	free   []*block // by size, then address
}

type segment struct {
	arena *arena
	first *block
	size  int64
}

// A block is part of a segment. No two free blocks are neighbours.
type block struct {
	segment    *segment
	addr       uintptr
	size       int64
	used       bool
	prev, next *block
}

func newPool(limit int64) pool {
	return pool{
		limit: limit, separate: driver.SeparateBuffers(), alloc: driver.Alloc, free: driver.Free,
		idle: func(s *Stream) bool {
			done, _ := s.handle.Query()
			return done
		},
		drain: func(s *Stream) error { return s.handle.Synchronize() },
	}
}

func (seg *segment) unused() bool { return !seg.first.used && seg.first.next == nil }

// moveTo moves an unused segment.
func (seg *segment) moveTo(a *arena) {
	seg.arena.remove(seg.first)
	seg.arena = a
	a.insert(seg.first)
}

func (b *block) tooLargeFor(size int64) bool { return b.size > largeBlock && b.size/largeShare > size }

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

func (a *arena) find(size int64, addr uintptr) int {
	i, _ := slices.BinarySearchFunc(a.free, size, func(b *block, size int64) int {
		return cmp.Or(cmp.Compare(b.size, size), cmp.Compare(b.addr, addr))
	})
	return i
}

func (a *arena) insert(b *block) { a.free = slices.Insert(a.free, a.find(b.size, b.addr), b) }

func (a *arena) remove(b *block) {
	i := a.find(b.size, b.addr)
	a.free = slices.Delete(a.free, i, i+1)
}

// take returns the start of the smallest free block that has room, or nil. The size is aligned.
func (p *pool) take(a *arena, size int64, anySize bool) *block {
	i := a.find(size, 0)
	if i == len(a.free) {
		return nil
	}
	b := a.free[i]
	if !anySize && b.tooLargeFor(size) {
		return nil
	}
	a.free = slices.Delete(a.free, i, i+1)
	if b.size > size {
		rest := p.spareBlock
		p.spareBlock = nil
		if rest == nil {
			rest = new(block)
		}
		*rest = block{segment: b.segment, addr: b.addr + uintptr(size), size: b.size - size, prev: b, next: b.next}
		if rest.next != nil {
			rest.next.prev = rest
		}
		b.size, b.next = size, rest
		a.insert(rest)
	}
	b.used = true
	p.stats.Buffers++
	p.stats.InUse += size
	p.stats.Peak = max(p.stats.Peak, p.stats.InUse)
	return b
}

// put frees b and joins it with its free neighbours.
func (p *pool) put(b *block) {
	b.used = false
	p.stats.Buffers--
	p.stats.InUse -= b.size
	a := b.segment.arena
	if next := b.next; next != nil && !next.used {
		a.remove(next)
		p.absorbNext(b)
	}
	if prev := b.prev; prev != nil && !prev.used {
		a.remove(prev)
		p.absorbNext(prev)
		b = prev
	}
	a.insert(b)
}

func (p *pool) absorbNext(b *block) {
	p.spareBlock = b.next
	b.size += b.next.size
	b.next = b.next.next
	if b.next != nil {
		b.next.prev = b
	}
}

var errLimit = errors.New("over the limit")

// grow gives the arena a segment with room for size bytes.
func (p *pool) grow(a *arena, size int64) error {
	want := roundUp(size, segmentUnit)
	if p.limit > 0 {
		want = min(want, (p.limit-p.stats.Reserved)/alignment*alignment)
		if want < size {
			return errLimit
		}
	}
	addr, err := p.alloc(want)
	if err != nil {
		return err
	}
	p.add(a, addr, want)
	return nil
}

func (p *pool) add(a *arena, addr uintptr, size int64) {
	seg := &segment{arena: a, size: size}
	seg.first = &block{segment: seg, addr: addr, size: size}
	a.insert(seg.first)
	p.segments = append(p.segments, seg)
	p.stats.Reserved += size
}

// getSeparate is get with no reuse and no rounding, so that a memory checker knows where each buffer ends.
func (p *pool) getSeparate(a *arena, size int64) (*block, error) {
	if err := p.trim(); err != nil || p.limit > 0 && p.stats.Reserved+size > p.limit {
		return nil, err
	}
	addr, err := p.alloc(size)
	if errors.Is(err, driver.ErrOutOfMemory) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	p.add(a, addr, roundUp(size, alignment))
	return p.take(a, roundUp(size, alignment), true), nil
}

// get is take with the driver's help. It returns a nil block, and no error, if memory has run out.
func (p *pool) get(a *arena, size int64) (*block, error) {
	size = roundUp(size, alignment)
	if b := p.take(a, size, false); b != nil {
		return b, nil
	}
	if seg := p.findIdle(size); seg != nil {
		seg.moveTo(a)
		return p.take(a, size, false), nil
	}
	full := func(err error) bool { return errors.Is(err, errLimit) || errors.Is(err, driver.ErrOutOfMemory) }
	err := p.grow(a, size)
	if full(err) {
		err = p.trim()
		if err == nil {
			err = p.grow(a, size)
		}
	}
	if err != nil && !full(err) {
		return nil, err
	}
	return p.take(a, size, true), nil
}

// findIdle returns the smallest segment with room that nothing uses, not even queued work.
func (p *pool) findIdle(size int64) (best *segment) {
	for _, seg := range p.segments {
		if seg.unused() && seg.size >= size && !seg.first.tooLargeFor(size) && (best == nil || seg.size < best.size) &&
			(seg.arena == &p.spare || p.idle(seg.arena.stream)) {
			best = seg
		}
	}
	return best
}

// trim gives wholly free segments back to the driver, after their stream's work.
func (p *pool) trim() (err error) {
	p.segments = slices.DeleteFunc(p.segments, func(seg *segment) bool {
		if err != nil || !seg.unused() {
			return false
		}
		if seg.arena != &p.spare {
			err = p.drain(seg.arena.stream)
		}
		if err == nil {
			err = p.free(seg.first.addr)
		}
		if err != nil {
			return false
		}
		seg.arena.remove(seg.first)
		p.stats.Reserved -= seg.size
		return true
	})
	return err
}

// mergeArena empties a closing stream's arena. What buffers or queued work may still use moves to the arena to.
func (p *pool) mergeArena(from, to *arena) {
	idle := p.idle(from.stream)
	for _, seg := range p.segments {
		if seg.arena == from && idle && seg.unused() {
			seg.moveTo(&p.spare)
		} else if seg.arena == from {
			seg.arena = to
		}
	}
	for _, b := range from.free {
		to.insert(b)
	}
	from.free = nil
}

// destroy gives every segment back, used or not.
func (p *pool) destroy() (err error) {
	for _, seg := range p.segments {
		err = cmp.Or(err, p.free(seg.first.addr))
	}
	p.segments, p.stats = nil, PoolStats{Peak: p.stats.Peak}
	return err
}
