package cuda

import (
	"cmp"
	"errors"
	"fmt"
)

// CopyFrom queues a copy of src, which has b's length and does not overlap it.
// Either buffer may be pinned or on a device.
//
// One of them may be of another context, on another GPU too, except in a capture. The copy then also follows
// the work now queued on that context's own stream, and precedes what is queued there later.
func (b *Buffer[T]) CopyFrom(s *Stream, src *Buffer[T]) error {
	return s.run("CopyFrom", func(k *call) error {
		to, from := b.region(), src.region()
		switch {
		case to.mem == nil || from.mem == nil:
			return errors.New("the buffer is nil")
		case to.size != from.size:
			return fmt.Errorf("the source has %d elements but the destination has %d", src.Len(), b.Len())
		case to.overlaps(from):
			return errors.New("the source and the destination overlap")
		case to.context() != s.ctx && from.context() == s.ctx:
			return k.copyAcross(s, to, from, to)
		case from.context() != s.ctx && to.context() == s.ctx:
			return k.copyAcross(s, to, from, from)
		}
		if _, err := k.use(s, from, readWrite); err != nil {
			return err
		}
		if _, err := k.use(s, to, overwrite); err != nil {
			return err
		}
		return k.copy(s, to, from)
	})
}

// copy queues a copy between regions that are in use.
func (k *call) copy(s *Stream, to, from region) error {
	dst, src, size := to.mem.addr+uintptr(to.offset), from.mem.addr+uintptr(from.offset), to.size
	switch toHost, fromHost := to.mem.pinned != nil, from.mem.pinned != nil; {
	case size == 0:
		return nil
	case toHost && fromHost:
		return k.timed(s, "copy on host", func() error { return s.handle.CopyOnHost(to.host(), from.host(), size) })
	case toHost:
		return k.timed(s, "copy to host", func() error { return s.handle.CopyToHost(to.host(), src, size) })
	case fromHost:
		return k.timed(s, "copy to device", func() error { return s.handle.CopyToDevice(dst, from.host(), size) })
	case to.context().handle != from.context().handle:
		return k.timed(s, "copy between devices", func() error {
			return s.handle.CopyPeer(dst, to.context().handle, src, from.context().handle, size)
		})
	}
	return k.timed(s, "copy on device", func() error { return s.handle.Copy(dst, src, size) })
}

// copyAcross copies when foreign, one of the two regions, is of another context. That context takes the copy
// for work on its own stream, which is tied to s before and after.
func (k *call) copyAcross(s *Stream, to, from, foreign region) error {
	if s.capture != nil {
		return fmt.Errorf("a copy between contexts: %w", errCapturing)
	}
	local := to
	if foreign == to {
		local = from
	}
	if _, err := k.use(s, local, readWrite); err != nil {
		return err
	}
	other := foreign.context()
	return k.withContext(other, func(theirs *call) error {
		err := other.onThread(true, func(*call) error {
			if _, err := theirs.use(other.stream, foreign, readWrite); err != nil {
				return err
			}
			return order(other.stream, s)
		})
		if err != nil {
			return err
		}
		return cmp.Or(k.copy(s, to, from), order(s, other.stream))
	})
}
