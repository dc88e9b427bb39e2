package comm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kiln/kiln/internal/backend"
)

// A transport moves host memory between the ranks, in place. It gets no empty slice, nor one longer than pieceBytes.
// Its calls return early when ctx ends, after which only close is called.
type transport interface {
	// allReduce takes parts of 32-bit or 64-bit elements.
	allReduce(ctx context.Context, op Op, parts []backend.Part) error
	broadcast(ctx context.Context, data []byte, root int) error
	// allGather takes one equal share for each rank, with the caller's own filled in.
	allGather(ctx context.Context, all []byte) error
	// close is told whether every rank has left in good order.
	close(orderly bool) error
}

// Failure is an error that already names the rank at fault, and reads the same on every rank.
type Failure struct{ error }

func (f Failure) Unwrap() error { return f.error }

// Failf returns a [Failure].
func Failf(format string, args ...any) error { return Failure{fmt.Errorf(format, args...)} }

var errClosed = errors.New("the group is closed")

// Worker is one rank's end of a job.
type Worker struct {
	Rank, Size int

	job     context.Context // ends with the job's failure as its cause
	fail    context.CancelCauseFunc
	timeout time.Duration
	link    transport
	mpi     *mpiLink // that only brought GPUs together
	peers   backend.Peers
	session *session // nil inside one process

	hostLock sync.Mutex   // held through a collective on the host
	begun    atomic.Int64 // collectives, and runs that have some
	onHost   stopwatch
	onGPU    stopwatch
	left     atomic.Bool
	closing  sync.Once
	closeErr error // of closing
}

// stopwatch times a wait that another goroutine looks at.
type stopwatch struct{ since atomic.Pointer[time.Time] }

func (s *stopwatch) start() { s.since.Store(new(time.Now())) }

func (s *stopwatch) stop() { s.since.Store(nil) }

func (s *stopwatch) over(limit time.Duration) bool {
	since := s.since.Load()
	return since != nil && time.Since(*since) > limit
}

func newWorker(rank, size int, timeout time.Duration) *Worker {
	w := &Worker{Rank: rank, Size: size, timeout: timeout}
	w.job, w.fail = context.WithCancelCause(context.Background())
	w.peers = w
	return w
}

// Peers returns what a traced sum needs.
func (w *Worker) Peers() backend.Peers { return w.peers }

// Err returns why the job has failed, or nil.
func (w *Worker) Err() error { return context.Cause(w.job) }

// Begin counts a collective, or a run that has some.
func (w *Worker) Begin() error {
	if err := w.Err(); err != nil {
		return err
	}
	if w.left.Load() {
		return errClosed
	}
	w.begun.Add(1)
	return nil
}

func (w *Worker) heartbeat() heartbeat {
	left := w.left.Load() // first, so that the count is the final one
	return heartbeat{Begun: w.begun.Load(), Left: left, Stalled: w.onHost.over(w.timeout) || w.onGPU.over(w.timeout)}
}

// Abort fails the job on every rank, unless it has failed already.
func (w *Worker) Abort(cause error) {
	w.fail(w.withRank(cause))
	if w.session != nil {
		w.session.flush()
	}
}

// withRank puts this rank's number on an error that has none.
func (w *Worker) withRank(err error) error {
	if namesRank(err) {
		return err
	}
	return Failf("rank %d: %w", w.Rank, err)
}

func namesRank(err error) bool {
	_, is := errors.AsType[Failure](err)
	return is
}

// transportFailed handles a transport's error. That often follows from another rank's death, so it first waits for the
// hub to name that rank.
func (w *Worker) transportFailed(err error) error {
	if w.session != nil && !namesRank(err) && !errors.Is(err, context.Canceled) &&
		!errors.Is(err, context.DeadlineExceeded) {
		select {
		case <-w.job.Done():
		case <-time.After(closeTimeout):
		}
	}
	w.Abort(err)
	return w.Err()
}

// await runs a call that nothing can interrupt, and leaves it behind if ctx ends first.
func await(ctx context.Context, call func() error) error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// jobContext returns a context that also ends when the job fails.
func (w *Worker) jobContext(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(w.job, func() { cancel(w.Err()) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// Close leaves the job, and returns its failure, if any. Between processes it waits for the other ranks to leave.
func (w *Worker) Close() error {
	w.closing.Do(func() {
		if link, ok := w.link.(*gpuLink); ok {
			link.drain()
		}
		w.left.Store(true)
		if w.session != nil {
			w.session.leave()
		}
		w.hostLock.Lock()
		defer w.hostLock.Unlock()
		failure := w.Err()
		w.closeErr = cmp.Or(failure, w.link.close(failure == nil))
		if w.mpi != nil {
			w.closeErr = cmp.Or(w.closeErr, w.mpi.close(failure == nil))
		}
	})
	return w.closeErr
}
