package atomicfile

import (
	"cmp"
	"sync"
)

// Background writes one version after another of the same files, on a goroutine of its own. If it falls behind, it
// skips to the latest. The zero value is ready, and holds no goroutine while it has nothing to write.
type Background struct {
	mu      sync.Mutex
	busy    bool
	waiting func() error
	err     error // the first
	done    sync.WaitGroup
}

// Start has write called, unless a later one comes before its turn. It returns any earlier failure.
func (b *Background) Start(write func() error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting = write
	if !b.busy {
		b.busy = true
		b.done.Go(b.work)
	}
	return b.err
}

func (b *Background) work() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.waiting != nil {
		write := b.waiting
		b.waiting = nil
		b.mu.Unlock()
		err := write()
		b.mu.Lock()
		b.err = cmp.Or(b.err, err)
	}
	b.busy = false
}

// Err returns the first failure so far.
func (b *Background) Err() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.err
}

// Wait returns the first failure, once nothing is left to write. It must not run at the same time as Start.
func (b *Background) Wait() error {
	b.done.Wait()
	return b.Err()
}
