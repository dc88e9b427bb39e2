package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/kiln/kiln/internal/nv/curand"
)

// Uniform queues a fill of b with numbers from (0, 1], through cuRAND. It cannot be captured.
//
// Each stream draws from its own sequence, which the context's [Seed] and the order in which the streams were
// made decide. So the same fills on the same streams give the same numbers.
func Uniform[T Float](s *Stream, b *Buffer[T]) error {
	return s.run("Uniform", func(k *call) error {
		return k.fill(s, "uniform", b.region(), sizeOf[T](), func(g curand.Generator, addr uintptr, n int) error {
			return g.Uniform(addr, n, sizeOf[T]() == 8)
		})
	})
}

// Normal is like [Uniform] for normally distributed numbers.
func Normal[T Float](s *Stream, b *Buffer[T], mean, stddev T) error {
	return s.run("Normal", func(k *call) error {
		if stddev < 0 || math.IsNaN(float64(stddev)) {
			return fmt.Errorf("the standard deviation is %v", stddev)
		}
		return k.fill(s, "normal", b.region(), sizeOf[T](), func(g curand.Generator, addr uintptr, n int) error {
			return g.Normal(addr, n, sizeOf[T]() == 8, float64(mean), float64(stddev))
		})
	})
}

// fill gives the library only aligned runs of whole groups, since it makes normal numbers in pairs and may store
// several at once. What is left over at either end is drawn in scratch memory and copied.
func (k *call) fill(
	s *Stream, name string, r region, elemSize int64, draw func(curand.Generator, uintptr, int) error,
) error {
	if s.capture != nil {
		return errCapturing
	}
	s.libs.mu.Lock()
	defer s.libs.mu.Unlock()
	g, err := s.generatorLocked()
	if err != nil {
		return err
	}
	if r.mem != nil && r.mem.pinned != nil {
		return errors.New("the buffer is pinned; fill one on the device and copy it")
	}
	addr, err := k.use(s, r, overwrite)
	if err != nil {
		return err
	}
	const group = 32 // bytes
	head := min(r.size, -r.offset&(group-1))
	body := (r.size - head) / group * group
	edge := func(offset, size int64) error {
		if size == 0 {
			return nil
		}
		scratch, err := k.allocate(s, group)
		if err != nil {
			return err
		}
		err = draw(g, scratch.addr, int(group/elemSize))
		if err == nil {
			err = s.handle.Copy(addr+uintptr(offset), scratch.addr, size)
		}
		return cmp.Or(err, k.closeNow(&scratch.resource))
	}
	return k.timed(s, name, func() error {
		err := edge(0, head)
		if err == nil && body > 0 {
			err = draw(g, addr+uintptr(head), int(body/elemSize))
		}
		return cmp.Or(err, edge(head+body, r.size-head-body))
	})
}
