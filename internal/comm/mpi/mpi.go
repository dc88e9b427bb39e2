// Package mpi binds the little of MPI that kiln needs, for Open MPI and for MPICH and the libraries with its ABI.
//
// A process has one [World], once. Its methods are for one goroutine at a time, and run on a thread of their own.
// When a context ends part way, MPI may go on using the memory that it was given, and the World is of no more use.
package mpi

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/nv/dynlib"
)

var (
	procs dynlib.Table

	mpiInitThread        = procs.Need("MPI_Init_thread")
	mpiFinalize          = procs.Need("MPI_Finalize")
	mpiCommSize          = procs.Need("MPI_Comm_size")
	mpiCommSetErrhandler = procs.Need("MPI_Comm_set_errhandler")
	mpiErrorString       = procs.Need("MPI_Error_string")
	mpiIallreduce        = procs.Need("MPI_Iallreduce")
	mpiIbcast            = procs.Need("MPI_Ibcast")
	mpiIallgather        = procs.Need("MPI_Iallgather")
	mpiTest              = procs.Need("MPI_Test")
)

const threadFunneled = 1

// World is MPI_COMM_WORLD.
type World struct {
	abi     *abi
	openMPI bool
	calls   chan func()
	held    [][]byte // by operations that were given up on
}

var world atomic.Pointer[World]

// Init starts MPI, which waits for every rank. It checks that MPI counts as many as the launcher said.
func Init(ctx context.Context, openMPI bool, size int) (*World, error) {
	w := &World{openMPI: openMPI, calls: make(chan func(), 1)}
	if !world.CompareAndSwap(nil, w) {
		return nil, errors.New("a process can start MPI only once: keep one group for the whole job")
	}
	abi, err := load(openMPI)
	if err != nil {
		world.Store(nil)
		return nil, err
	}
	w.abi = abi
	go func() {
		runtime.LockOSThread() // for good: MPI may have left state on the thread
		for call := range w.calls {
			call()
		}
	}()
	return w, w.do(ctx, func() (err error) {
		var provided, counted int32
		dynlib.KeepSignals(func() {
			err = check(mpiInitThread, mpiInitThread.Call(0, 0, threadFunneled, uintptr(unsafe.Pointer(&provided))))
		})
		if err != nil {
			return err
		}
		err = errors.Join(
			check(mpiCommSetErrhandler, mpiCommSetErrhandler.Call(abi.world, abi.errorsReturn)),
			check(mpiCommSize, mpiCommSize.Call(abi.world, uintptr(unsafe.Pointer(&counted)))))
		if err == nil && int(counted) != size {
			err = fmt.Errorf("%s counts %d ranks, and the launcher %d: use the launcher that came with it",
				abi.path, counted, size)
		}
		return err
	})
}

func (w *World) do(ctx context.Context, call func() error) error {
	done := make(chan error, 1)
	select {
	case w.calls <- func() { done <- call() }:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Finalize ends MPI, which may wait for every rank.
func (w *World) Finalize(ctx context.Context) error {
	return w.do(ctx, func() error {
		if err := check(mpiFinalize, mpiFinalize.Call()); err != nil || w.openMPI {
			return err
		}
		// MPICH takes leave of its launcher in an atexit handler, which Go's exit does not run but unloading does.
		// Without that, the first rank to exit has the others killed.
		return unload(w.abi.path)
	})
}

// collective starts a nonblocking operation on data, and polls it, which is also what makes it progress.
func (w *World) collective(
	ctx context.Context, p *dynlib.Proc, data []byte, start func(data, request uintptr) int32,
) error {
	return w.do(ctx, func() error {
		state := new(struct {
			request uintptr
			done    int32
		})
		var pins runtime.Pinner
		defer pins.Unpin()
		pins.Pin(state)
		request, done := uintptr(unsafe.Pointer(&state.request)), uintptr(unsafe.Pointer(&state.done))
		w.held = append(w.held, data)
		if err := check(p, start(uintptr(unsafe.Pointer(&data[0])), request)); err != nil {
			return err
		}
		for began := time.Now(); ctx.Err() == nil; pause(time.Since(began)) {
			for range 32 {
				if err := check(p, mpiTest.Fast(request, done, w.abi.statusIgnore)); err != nil {
					return err
				}
				if state.done != 0 {
					w.held[len(w.held)-1], w.held = nil, w.held[:len(w.held)-1]
					return nil
				}
			}
		}
		return ctx.Err()
	})
}

// pause spins through a short wait, and gives the core up in a long one.
func pause(waited time.Duration) {
	if waited > 5*time.Millisecond {
		time.Sleep(min(waited/500, time.Millisecond))
	}
}

// AllReduce combines count elements in place. Here and below, data is not empty and is under 2 GiB.
func (w *World) AllReduce(ctx context.Context, data []byte, count int, t ir.DType, op Op) error {
	return w.collective(ctx, mpiIallreduce, data, func(data, request uintptr) int32 {
		return mpiIallreduce.Fast(w.abi.inPlace, data, uintptr(count), w.abi.types[t], w.abi.ops[op],
			w.abi.world, request)
	})
}

// Broadcast overwrites data with the root's.
func (w *World) Broadcast(ctx context.Context, data []byte, root int) error {
	return w.collective(ctx, mpiIbcast, data, func(address, request uintptr) int32 {
		return mpiIbcast.Fast(address, uintptr(len(data)), w.abi.types[ir.U8], uintptr(root), w.abi.world, request)
	})
}

// AllGather fills in the other ranks' shares of data.
func (w *World) AllGather(ctx context.Context, data []byte, share int) error {
	return w.collective(ctx, mpiIallgather, data, func(data, request uintptr) int32 {
		bytes := w.abi.types[ir.U8]
		return mpiIallgather.Fast(w.abi.inPlace, 0, bytes, data, uintptr(share), bytes, w.abi.world, request)
	})
}

func check(p *dynlib.Proc, status int32) error {
	if status == 0 {
		return nil
	}
	var text [1024]byte // more than either library's MPI_MAX_ERROR_STRING
	var length int32
	mpiErrorString.Call(uintptr(status), uintptr(unsafe.Pointer(&text)), uintptr(unsafe.Pointer(&length)))
	return fmt.Errorf("%s: %s (MPI status %d)", p.Name, dynlib.Text(text[:]), status)
}
