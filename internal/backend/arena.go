package backend

import "fmt"

// Arena is the working memory that a device's executables share, which they can since they run one after another.
// Its size is the largest need among the executables that have run and are still open.
type Arena struct {
	buffer Buffer
	bytes  int
	needs  map[Executable]int
}

// Reserve returns the arena, grown if need be. Its contents do not last from one run to the next.
func (a *Arena) Reserve(d Device, e Executable, bytes int) (Buffer, error) {
	if a.buffer == nil || bytes > a.bytes {
		if err := a.free(); err != nil {
			return nil, err
		}
		buffer, err := d.Alloc(bytes)
		if err != nil {
			return nil, fmt.Errorf("the step needs %d MiB of working memory; try a smaller batch: %w", bytes>>20, err)
		}
		a.buffer, a.bytes = buffer, bytes
	}
	if a.needs == nil {
		a.needs = map[Executable]int{}
	}
	a.needs[e] = bytes
	return a.buffer, nil
}

// Growth returns how much more memory it takes to have an arena of some size.
func (a *Arena) Growth(bytes int) int64 { return int64(max(bytes-a.bytes, 0)) }

// Release notes that an executable is closed, and frees the arena if it is far larger than the others need.
func (a *Arena) Release(e Executable) error {
	delete(a.needs, e)
	for _, bytes := range a.needs {
		if 2*bytes >= a.bytes {
			return nil
		}
	}
	return a.free()
}

func (a *Arena) free() error {
	buffer := a.buffer
	if buffer == nil {
		return nil
	}
	a.buffer, a.bytes = nil, 0
	return buffer.Free()
}
