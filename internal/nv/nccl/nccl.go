// Package nccl binds NCCL's collectives.
//
// The caller owns a [Comm] and aborts it. It has the communicator's context current, on a locked thread, to make it
// and to queue work, and queues from one goroutine at a time. [Comm.Err] and [Comm.Abort] need none of that.
package nccl

import (
	"cmp"
	"fmt"
	"sync"
	"unsafe"

	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/dynlib"
)

var (
	procs dynlib.Table

	ncclGetVersion        = procs.Need("ncclGetVersion")
	ncclGetErrorString    = procs.Need("ncclGetErrorString")
	ncclGetLastError      = procs.Want("ncclGetLastError")
	ncclGetUniqueID       = procs.Need("ncclGetUniqueId")
	ncclCommInitRank      = procs.Need("ncclCommInitRank")
	ncclCommGetAsyncError = procs.Need("ncclCommGetAsyncError")
	ncclCommAbort         = procs.Need("ncclCommAbort")
	ncclGroupStart        = procs.Need("ncclGroupStart")
	ncclGroupEnd          = procs.Need("ncclGroupEnd")
	ncclAllReduce         = procs.Need("ncclAllReduce")
	ncclReduceScatter     = procs.Need("ncclReduceScatter")
	ncclBroadcast         = procs.Need("ncclBroadcast")
	ncclAllGather         = procs.Need("ncclAllGather")

	// It is bound on first use, since not every system can pass a struct by value.
	initRank = sync.OnceValue(func() (call func(comm *Comm, size int32, id ID, rank int32) int32) {
		ncclCommInitRank.Register(&call)
		return call
	})
)

// DType is an ncclDataType_t.
type DType uintptr

// The element types.
const (
	Uint8    DType = 1
	Int32    DType = 2
	Int64    DType = 4
	Float16  DType = 6
	Float32  DType = 7
	Float64  DType = 8
	BFloat16 DType = 9
)

// Op is an ncclRedOp_t.
type Op uintptr

// The reductions.
const (
	Sum Op = 0
	Max Op = 2
	Min Op = 3
)

const statusInProgress = 7

var load = sync.OnceValues(func() (*dynlib.Library, error) {
	return dynlib.Open(dynlib.Spec{
		Name:        "NCCL",
		Files:       []string{"libnccl.so.2"},
		InstallHint: driver.InstallHint("nvidia-nccl-cu13", "nvidia-nccl-cu12", "nccl"),
	}, &procs)
})

// Load opens the library, once. Version, NewID and NewComm call it.
func Load() (*dynlib.Library, error) { return load() }

// Version returns 10000*major + 100*minor + patch.
func Version() (int, error) {
	if _, err := Load(); err != nil {
		return 0, err
	}
	var version int32
	err := check(ncclGetVersion, ncclGetVersion.Call(uintptr(unsafe.Pointer(&version))))
	return int(version), err
}

// ID is an ncclUniqueId, which tells the ranks of a communicator where to meet.
type ID struct{ Bytes [128]byte }

// NewID starts to listen for the ranks of a new communicator. NCCL reads its environment variables from here on.
func NewID() (id ID, err error) {
	if _, err := Load(); err != nil {
		return id, err
	}
	dynlib.KeepSignals(func() { err = check(ncclGetUniqueID, ncclGetUniqueID.Call(uintptr(unsafe.Pointer(&id)))) })
	return id, err
}

// Comm is an ncclComm_t.
type Comm uintptr

// NewComm returns when all ranks have called it, however long that takes.
func NewComm(id ID, rank, size int) (comm Comm, err error) {
	if _, err := Load(); err != nil {
		return 0, err
	}
	dynlib.KeepSignals(func() { err = check(ncclCommInitRank, initRank()(&comm, int32(size), id, int32(rank))) })
	return comm, err
}

// Err returns a failure of queued work, such as a broken connection.
func (c Comm) Err() error {
	var status int32
	err := check(ncclCommGetAsyncError, ncclCommGetAsyncError.Call(uintptr(c), uintptr(unsafe.Pointer(&status))))
	if err != nil || status == statusInProgress {
		return err
	}
	return check(ncclCommGetAsyncError, status)
}

// Abort ends queued work and releases the communicator. It returns only when every CUDA graph that has such work
// has been destroyed.
func (c Comm) Abort() error { return check(ncclCommAbort, ncclCommAbort.Call(uintptr(c))) }

// Group has the collectives that queue makes launched together.
func Group(queue func() error) error {
	if err := check(ncclGroupStart, ncclGroupStart.Call()); err != nil {
		return err
	}
	err := queue()
	return cmp.Or(err, check(ncclGroupEnd, ncclGroupEnd.Call()))
}

// AllReduce queues a reduction of count elements. Here and below, in and out are device addresses, and may be equal.
func (c Comm) AllReduce(s driver.Stream, in, out uintptr, count int, t DType, op Op) error {
	return check(ncclAllReduce,
		ncclAllReduce.Fast(in, out, uintptr(count), uintptr(t), uintptr(op), uintptr(c), uintptr(s)))
}

// ReduceScatter queues a sum of count elements for each rank, which gets its own.
func (c Comm) ReduceScatter(s driver.Stream, in, out uintptr, count int, t DType) error {
	return check(ncclReduceScatter,
		ncclReduceScatter.Fast(in, out, uintptr(count), uintptr(t), uintptr(Sum), uintptr(c), uintptr(s)))
}

// Broadcast queues a copy of the root's bytes to every rank.
func (c Comm) Broadcast(s driver.Stream, in, out uintptr, bytes, root int) error {
	return check(ncclBroadcast,
		ncclBroadcast.Fast(in, out, uintptr(bytes), uintptr(Uint8), uintptr(root), uintptr(c), uintptr(s)))
}

// AllGather queues a copy of each rank's bytes to its place in every rank's out. That place may be in.
func (c Comm) AllGather(s driver.Stream, in, out uintptr, bytes int) error {
	return check(ncclAllGather, ncclAllGather.Fast(in, out, uintptr(bytes), uintptr(Uint8), uintptr(c), uintptr(s)))
}

func check(p *dynlib.Proc, status int32) error {
	if status == 0 {
		return nil
	}
	cause := dynlib.GoString(ncclGetErrorString.Word(uintptr(status)))
	if detail := dynlib.GoString(ncclGetLastError.Word(0)); detail != "" {
		cause += ": " + detail
	}
	return fmt.Errorf("%s: %s (NCCL status %d)", p.Name, cause, status)
}
