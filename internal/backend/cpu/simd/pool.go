package simd

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// spinTime is how long a thread polls before it parks. Waking a parked one costs about as much.
	spinTime = 200 * time.Microsecond
	// spinsPerYield is how many polls pass between offers of the processor to other goroutines.
	spinsPerYield = 256
	// cacheLine separates words that different threads write. Processors fetch 64-byte lines in pairs.
	cacheLine = 128
)

// A Pool is a fixed set of threads, one of which is the caller. It runs one call at a time.
type Pool struct {
	// A thread reads these only after it has claimed an item, so they cannot change under it.
	fn func(worker, i int)
	n  int

	_         [cacheLine]byte
	unclaimed atomic.Int64 // Goes below zero when threads race for the last item.
	_         [cacheLine]byte
	pending   atomic.Int64 // Items that have not been reported as finished.
	_         [cacheLine]byte

	failure atomic.Pointer[any] // The first panic of the current call.
	closed  atomic.Bool
	waiters []waiter // One for each thread.
	exited  sync.WaitGroup

	spaces []workspace // One for each thread.
	products
	convolutions
	activations []activationBlock
}

// NewPool starts a pool. If threads is not positive it is GOMAXPROCS.
func NewPool(threads int) *Pool {
	if threads <= 0 {
		threads = runtime.GOMAXPROCS(0)
	}
	p := &Pool{waiters: make([]waiter, threads), spaces: make([]workspace, threads)}
	p.bindProducts()
	for w := range p.waiters {
		p.spaces[w].worker = w
		p.waiters[w].wakeup = make(chan struct{}, 1)
		if w > 0 {
			p.exited.Go(func() { p.serve(w) })
		}
	}
	return p
}

// Threads returns the number of threads. Workers are numbered from 0 up to it.
func (p *Pool) Threads() int { return len(p.waiters) }

// Close ends the pool's goroutines. Later calls run on the caller alone.
func (p *Pool) Close() {
	p.closed.Store(true)
	for w := 1; w < len(p.waiters); w++ {
		p.waiters[w].wake()
	}
	p.exited.Wait()
}

// For calls fn for each i from 0 up to n, and returns when all calls have. Items are handed out in order to whichever
// worker is free; the caller is worker 0. If fn panics, the items not yet begun are dropped and For panics with the
// same value.
//
// For waits for items and never for workers, so one that is slow to wake holds nothing up.
func (p *Pool) For(n int, fn func(worker, i int)) {
	if n <= 1 || len(p.waiters) == 1 {
		for i := range n {
			fn(0, i)
		}
		return
	}
	p.fn, p.n = fn, n
	p.pending.Store(int64(n))
	p.unclaimed.Store(int64(n))
	for w := 1; w < min(n, len(p.waiters)); w++ {
		p.waiters[w].wake()
	}
	p.work(0)
	p.waiters[0].await(func() bool { return p.pending.Load() == 0 })
	p.fn = nil
	if p.failure.Load() != nil {
		panic(*p.failure.Swap(nil))
	}
}

func (p *Pool) serve(worker int) {
	for !p.closed.Load() {
		p.waiters[worker].await(func() bool { return p.unclaimed.Load() > 0 || p.closed.Load() })
		p.work(worker)
	}
}

// work runs items until none is unclaimed. It reports them only at the end, which also keeps the next call from
// starting while it is here.
func (p *Pool) work(worker int) {
	var claimed int64
	defer func() {
		r := recover()
		if r != nil {
			value := r // Only a panic pays for the allocation.
			p.failure.CompareAndSwap(nil, &value)
			claimed += max(p.unclaimed.Swap(0), 0)
		}
		if claimed > 0 && p.pending.Add(-claimed) == 0 {
			p.waiters[0].wake()
		}
	}()
	for {
		left := p.unclaimed.Add(-1)
		if left < 0 {
			return
		}
		claimed++
		p.fn(worker, p.n-1-int(left))
	}
}

// A waiter lets one goroutine wait for a condition that others bring about.
type waiter struct {
	parked atomic.Bool
	wakeup chan struct{}
	_      [cacheLine]byte
}

// await returns once ready has been true. Whoever makes it true must then call wake.
func (s *waiter) await(ready func() bool) {
	for !spin(ready) {
		s.parked.Store(true)
		if ready() && s.parked.CompareAndSwap(true, false) {
			return
		}
		<-s.wakeup
	}
}

func (s *waiter) wake() {
	if s.parked.Load() && s.parked.CompareAndSwap(true, false) {
		s.wakeup <- struct{}{}
	}
}

// spin polls ready for about spinTime and reports whether it came true.
func spin(ready func() bool) bool {
	var start time.Time
	for {
		for range spinsPerYield {
			if ready() {
				return true
			}
			pause()
		}
		if start.IsZero() {
			start = time.Now()
		} else if time.Since(start) > spinTime {
			return false
		}
		runtime.Gosched()
	}
}
