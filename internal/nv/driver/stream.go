package driver

import (
	"time"
	"unsafe"
)

var (
	cuStreamCreateWithPriority = procs.Need("cuStreamCreateWithPriority")
	cuStreamDestroy            = procs.Need("cuStreamDestroy_v2")
	cuStreamSynchronize        = procs.Need("cuStreamSynchronize")
	cuStreamQuery              = procs.Need("cuStreamQuery")
	cuStreamWaitEvent          = procs.Need("cuStreamWaitEvent")
	cuEventCreate              = procs.Need("cuEventCreate")
	cuEventDestroy             = procs.Need("cuEventDestroy_v2")
	cuEventRecord              = procs.Need("cuEventRecord")
	cuEventQuery               = procs.Need("cuEventQuery")
	cuEventSynchronize         = procs.Need("cuEventSynchronize")
	cuEventElapsedTime         = procs.Need("cuEventElapsedTime") // every driver has it; _v2 came with CUDA 12.8
)

const (
	streamNonBlocking  = 1
	eventDisableTiming = 2
)

// Stream is a CUstream.
type Stream uintptr

// Event is a CUevent.
type Event uintptr

// NewStream returns a stream that does not wait for the legacy stream. A smaller priority goes first;
// 0 is the default and the last.
func NewStream(priority int) (Stream, error) {
	var s Stream
	err := check(cuStreamCreateWithPriority,
		cuStreamCreateWithPriority.Call(uintptr(unsafe.Pointer(&s)), streamNonBlocking, uintptr(priority)))
	return s, err
}

// Destroy releases the stream once its work is done, and does not wait for that.
func (s Stream) Destroy() error { return check(cuStreamDestroy, cuStreamDestroy.Fast(uintptr(s))) }

// Synchronize waits for the queued work.
func (s Stream) Synchronize() error {
	return check(cuStreamSynchronize, cuStreamSynchronize.Fast(uintptr(s)))
}

// Query reports whether the queued work is done.
func (s Stream) Query() (bool, error) { return done(cuStreamQuery, cuStreamQuery.Fast(uintptr(s))) }

// WaitEvent holds later work back until the event's latest record is reached.
func (s Stream) WaitEvent(e Event) error {
	return check(cuStreamWaitEvent, cuStreamWaitEvent.Fast(uintptr(s), uintptr(e), 0))
}

// NewEvent returns an event. One without timing is cheaper to record.
func NewEvent(timing bool) (Event, error) {
	flags := uintptr(eventDisableTiming)
	if timing {
		flags = 0
	}
	var e Event
	err := check(cuEventCreate, cuEventCreate.Call(uintptr(unsafe.Pointer(&e)), flags))
	return e, err
}

// Destroy releases the event.
func (e Event) Destroy() error { return check(cuEventDestroy, cuEventDestroy.Fast(uintptr(e))) }

// Record marks the end of the work now queued on s.
func (e Event) Record(s Stream) error {
	return check(cuEventRecord, cuEventRecord.Fast(uintptr(e), uintptr(s)))
}

// Query reports whether the latest record is reached.
func (e Event) Query() (bool, error) { return done(cuEventQuery, cuEventQuery.Fast(uintptr(e))) }

// Synchronize waits for the latest record.
func (e Event) Synchronize() error {
	return check(cuEventSynchronize, cuEventSynchronize.Fast(uintptr(e)))
}

// Since returns the time from start to e. Both have timing and are reached.
func (e Event) Since(start Event) (time.Duration, error) {
	var ms float32
	err := check(cuEventElapsedTime, cuEventElapsedTime.Call(uintptr(unsafe.Pointer(&ms)), uintptr(start), uintptr(e)))
	return time.Duration(float64(ms) * float64(time.Millisecond)), err
}
