package feed

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
)

// Ahead runs produce on another goroutine, and yields what it sends, then its error, if any. At most depth items, which
// must be at least 1, are finished and not yet yielded. Once send has returned false, produce must return.
func Ahead[T any](
	ctx context.Context, depth int, produce func(ctx context.Context, send func(T) bool) error,
) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		inner, cancel := context.WithCancel(ctx)
		items := make(chan T, depth-1) // one more waits in send
		var err error
		go func() {
			defer close(items)
			defer catch(&err)
			err = produce(inner, func(item T) bool {
				select {
				case items <- item:
					return inner.Err() == nil
				case <-inner.Done():
					return false
				}
			})
		}()
		defer func() {
			cancel()
			for range items { // until the goroutine has ended
			}
		}()
		for item := range items {
			if ctx.Err() == nil && !yield(item, nil) {
				return
			}
		}
		err = cmp.Or(ctx.Err(), err)
		if err != nil {
			yield(*new(T), err)
		}
	}
}

// Parallel calls work for 0 to n-1 on every processor. It returns the error of the first item that failed, and starts
// few items after that one.
func Parallel(ctx context.Context, n int, work func(i int) error) error {
	var (
		next    atomic.Int64
		workers sync.WaitGroup
		mu      sync.Mutex
		failure error
	)
	failedAt := n
	attempt := func(i int) (err error) {
		defer catch(&err)
		if err := ctx.Err(); err != nil {
			return err
		}
		return work(i)
	}
	for range min(n, runtime.GOMAXPROCS(0)) {
		workers.Go(func() {
			for i := int(next.Add(1) - 1); i < n; i = int(next.Add(1) - 1) {
				if err := attempt(i); err != nil {
					next.Store(int64(n))
					mu.Lock()
					if i < failedAt {
						failedAt, failure = i, err
					}
					mu.Unlock()
				}
			}
		})
	}
	workers.Wait()
	return failure
}

// InOrder reads items on every processor, a block at a time, and sends the results in order until send returns false.
// Those before an error are sent too.
func InOrder[T any](ctx context.Context, items []int, block int, read func(int) (T, error), send func(T) bool) error {
	for part := range slices.Chunk(items, block) {
		results, done := make([]T, len(part)), make([]bool, len(part))
		err := Parallel(ctx, len(part), func(i int) (err error) {
			results[i], err = read(part[i])
			done[i] = err == nil
			return err
		})
		for i, result := range results {
			if !done[i] {
				return err
			}
			if !send(result) {
				return nil
			}
		}
	}
	return nil
}

// SendAll passes the values of a sequence to send, until that returns false.
func SendAll[T any](values iter.Seq2[T, error], send func(T) bool) error {
	for value, err := range values {
		if err != nil || !send(value) {
			return err
		}
	}
	return nil
}

func catch(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("reading data panicked: %v", cause)
	}
}
