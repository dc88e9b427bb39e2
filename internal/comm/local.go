package comm

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"
)

func newLocalWorkers(size int, timeout time.Duration) []*Worker {
	workers, t := make([]*Worker, size), &sharedSlots{size: size}
	for rank := range workers {
		w := newWorker(rank, size, timeout)
		w.link, workers[rank] = memory{t, rank}, w
		w.job, w.fail = workers[0].job, workers[0].fail
	}
	return workers
}

// Run calls work on a goroutine for each rank, and returns the first failure. After one it waits for the others, up
// to the timeout, but not for a rank that was found stuck.
func Run(ctx context.Context, size int, timeout time.Duration, work func(context.Context, *Worker) error) error {
	workers, ended := newLocalWorkers(size, timeout), make(chan int, size)
	running := map[int]bool{}
	for rank, w := range workers {
		running[rank] = true
		go func() {
			defer func() { ended <- rank }()
			w.serve(ctx, work)
		}()
	}
	ticker, detector, grace := time.NewTicker(heartbeatInterval), newFailureDetector(size, timeout, false),
		timeout/heartbeatInterval
	defer ticker.Stop()
	for len(running) > 0 && grace > 0 {
		select {
		case rank := <-ended:
			delete(running, rank)
		case <-ticker.C:
			if workers[0].Err() != nil {
				grace--
				continue
			}
			for rank, w := range workers {
				detector.record(rank, w.heartbeat())
			}
			if rank, err := detector.tick(); err != nil {
				workers[0].fail(err)
				if !detector.heartbeats[rank].Left {
					delete(running, rank)
				}
			}
		}
	}
	return workers[0].Err()
}

func (w *Worker) serve(ctx context.Context, work func(context.Context, *Worker) error) {
	ctx, release := w.jobContext(ctx)
	defer release()
	err := errors.New("its goroutine exited")
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v\n%s", r, debug.Stack())
		}
		if err != nil {
			w.Abort(err)
		}
		w.left.Store(true)
	}()
	err = work(ctx, w)
}
