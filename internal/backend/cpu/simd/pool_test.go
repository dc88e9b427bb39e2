package simd

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
)

func TestForRunsEachItemOnce(t *testing.T) {
	for _, threads := range []int{1, 2, 5, 64} {
		p := newTestPool(t, threads)
		busy := make([]atomic.Bool, p.Threads())
		for n := range 200 {
			runs := make([]int, n)
			p.For(n, func(worker, i int) {
				if busy[worker].Swap(true) {
					t.Errorf("worker %d was given two items at once", worker)
				}
				runs[i]++
				busy[worker].Store(false)
			})
			for i, count := range runs {
				if count != 1 {
					t.Fatalf("%d threads ran item %d of %d %d times", threads, i, n, count)
				}
			}
		}
	}
}

// meet needs every thread of p at once. Each calls then when all have arrived.
func meet(p *Pool, then func(worker int)) {
	var arrived sync.WaitGroup
	arrived.Add(p.Threads())
	p.For(p.Threads(), func(worker, _ int) {
		arrived.Done()
		arrived.Wait()
		then(worker)
	})
}

func awaitParked(p *Pool, worker int) {
	for !p.waiters[worker].parked.Load() {
		runtime.Gosched()
	}
}

func TestIdleThreadsParkAndWake(t *testing.T) {
	p := newTestPool(t, 4)
	for range 10 {
		for worker := 1; worker < p.Threads(); worker++ {
			awaitParked(p, worker)
		}
		var finished atomic.Int64
		meet(p, func(worker int) {
			if worker == 1 {
				awaitParked(p, 0)
			}
			finished.Add(1)
		})
		if finished.Load() != 4 {
			t.Fatalf("For returned after %d items of 4", finished.Load())
		}
	}
}

func TestForRaisesPanicsInTheCaller(t *testing.T) {
	p := newTestPool(t, 3)
	for culprit := range p.Threads() {
		got := panicValue(func() {
			meet(p, func(worker int) {
				if worker == culprit {
					panic(worker)
				}
			})
		})
		if got != culprit {
			t.Errorf("got panic %v, want %d", got, culprit)
		}
	}
	var begun atomic.Int64
	got := panicValue(func() { p.For(1000, func(int, int) { begun.Add(1); panic("all") }) })
	if got != "all" || begun.Load() > 3 {
		t.Errorf("got panic %v after %d items, want at most one item for each thread", got, begun.Load())
	}
	got = panicValue(func() { meet(p, func(int) {}) })
	if got != nil {
		t.Errorf("a later call panicked with %v", got)
	}
}

func TestClosedPoolRunsOnTheCaller(t *testing.T) {
	p := newTestPool(t, 3) // Its clean-up closes it a second time.
	p.Close()
	ran := 0
	p.For(10, func(worker, _ int) { ran += 1 + worker })
	if ran != 10 {
		t.Errorf("ran = %d, want 10 items on worker 0", ran)
	}
}

func TestForAllocatesNothing(t *testing.T) {
	p, fn := newTestPool(t, 2), func(int, int) {}
	n := testing.AllocsPerRun(100, func() { p.For(8, fn) })
	if n != 0 {
		t.Errorf("%v allocations", n)
	}
}
