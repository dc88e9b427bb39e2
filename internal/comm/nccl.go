package comm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/nccl"
)

// gpuLink is the transport between GPUs, and their [backend.DevicePeers]. Host memory goes through the engine's
// stream, which keeps it in order with the steps.
type gpuLink struct {
	*Worker
	stream *cuda.Stream
	comm   nccl.Comm

	callLock chan struct{} // a lock, held through a call that queues work
	lifetime context.Context
	end      func()
	released chan struct{}
	captured atomic.Bool // a graph may hold the communicator
}

// ncclSettings returns the environment that NCCL needs, where the user has not set it.
func ncclSettings(oneHost bool) map[string]string {
	settings := map[string]string{
		"NCCL_RUNTIME_CONNECT": "0", // connect now, not in a later call that nothing can interrupt
		"NCCL_GRAPH_REGISTER":  "0", // or else all ranks would have to capture their graphs at the same step
	}
	if oneHost {
		settings["NCCL_SOCKET_IFNAME"], settings["NCCL_IB_DISABLE"] = "lo", "1"
	}
	return settings
}

func (w *Worker) startNCCL(ctx context.Context, gpu *cuda.Context, id nccl.ID) error {
	l := &gpuLink{Worker: w, stream: gpu.Stream(), callLock: make(chan struct{}, 1), released: make(chan struct{})}
	l.lifetime, l.end = w.jobContext(context.Background())
	err := await(ctx, func() error {
		return l.stream.Do(func(*cuda.Raw) (err error) {
			l.comm, err = nccl.NewComm(id, w.Rank, w.Size)
			if err == nil {
				go l.watch()
				go l.probe(gpu)
			}
			return err
		})
	})
	if err == nil {
		w.link, w.peers = l, l
	}
	return err
}

// watch polls for NCCL's errors until the job ends, and then aborts the communicator, which frees any kernel
// that waits for a lost rank.
func (l *gpuLink) watch() {
	defer close(l.released)
	runtime.LockOSThread() // for good: NCCL leaves a context current
	for l.sleep() {
		if err := l.comm.Err(); err != nil && !l.left.Load() {
			_ = l.transportFailed(err) // the job has it now
		}
	}
	select {
	case l.callLock <- struct{}{}:
	case <-time.After(closeTimeout): // that call waits for a lost rank too
	}
	_ = l.comm.Abort() // nothing more can be done for it
}

// sleep waits for a heartbeat interval, and reports whether the job goes on.
func (l *gpuLink) sleep() bool {
	select {
	case <-l.lifetime.Done():
		return false
	case <-time.After(heartbeatInterval):
		return true
	}
}

// probe times how long the stream takes to reach a mark, again and again, until the job or the engine ends.
func (l *gpuLink) probe(gpu *cuda.Context) {
	mark, err := gpu.NewEvent()
	if err != nil {
		return
	}
	defer mark.Close()
	defer l.onGPU.stop()
	for reached := true; err == nil && l.sleep(); {
		if reached {
			l.onGPU.start()
			err = l.stream.Record(mark)
		}
		if err == nil {
			reached, err = mark.Done()
		}
	}
}

// use calls NCCL, unless the communicator is being aborted.
func (l *gpuLink) use(call func() error) error {
	select {
	case l.callLock <- struct{}{}:
		defer func() { <-l.callLock }()
	case <-l.lifetime.Done():
	}
	if l.lifetime.Err() != nil {
		return cmp.Or(l.Err(), errClosed)
	}
	return call()
}

var (
	ncclTypes = map[ir.DType]nccl.DType{
		ir.U8: nccl.Uint8, ir.I32: nccl.Int32, ir.I64: nccl.Int64,
		ir.F16: nccl.Float16, ir.BF16: nccl.BFloat16, ir.F32: nccl.Float32, ir.F64: nccl.Float64,
	}
	ncclOps = map[Op]nccl.Op{Sum: nccl.Sum, Max: nccl.Max, Min: nccl.Min}
)

// Launch implements [backend.DevicePeers].
func (l *gpuLink) Launch(stream uintptr, kind backend.Exchange, parts []backend.DevicePart) error {
	l.captured.Store(true)
	err := l.use(func() error {
		return nccl.Group(func() (err error) {
			for _, p := range parts {
				err = cmp.Or(err, l.queue(driver.Stream(stream), kind, p))
			}
			return err
		})
	})
	if err != nil {
		return l.transportFailed(err)
	}
	return nil
}

func (l *gpuLink) queue(s driver.Stream, kind backend.Exchange, p backend.DevicePart) error {
	t, known := ncclTypes[p.DType]
	switch {
	case kind == backend.AllGather:
		return l.comm.AllGather(s, p.In, p.Out, p.Count*p.DType.Size())
	case !known:
		return fmt.Errorf("NCCL cannot sum %v: cast it to Int32 first", p.DType)
	case kind == backend.ReduceScatter:
		return l.comm.ReduceScatter(s, p.In, p.Out, p.Count/l.Size, t)
	}
	return l.comm.AllReduce(s, p.In, p.Out, p.Count, t, nccl.Sum)
}

// staged copies data to the GPU, queues a collective on it there, and copies it back.
func (l *gpuLink) staged(
	ctx context.Context, data []byte, queue func(s driver.Stream, address uintptr) error,
) (err error) {
	buffer, err := cuda.Alloc[byte](l.stream, len(data))
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, buffer.Free()) }()
	if err := buffer.Write(ctx, l.stream, data); err != nil {
		return err
	}
	err = l.stream.Do(func(r *cuda.Raw) error {
		address, err := r.Addr(buffer)
		if err != nil {
			return err
		}
		return l.use(func() error { return queue(driver.Stream(r.Stream()), address) })
	})
	if err != nil {
		return err
	}
	err = buffer.Read(ctx, l.stream, data)
	return cmp.Or(l.Err(), err) // a collective that was aborted ends as if it had been done
}

func (l *gpuLink) allReduce(ctx context.Context, op Op, parts []backend.Part) error {
	for _, p := range parts {
		err := l.staged(ctx, p.Data, func(s driver.Stream, address uintptr) error {
			return l.comm.AllReduce(s, address, address, len(p.Data)/p.DType.Size(), ncclTypes[p.DType], ncclOps[op])
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *gpuLink) broadcast(ctx context.Context, data []byte, root int) error {
	return l.staged(ctx, data, func(s driver.Stream, address uintptr) error {
		return l.comm.Broadcast(s, address, address, len(data), root)
	})
}

func (l *gpuLink) allGather(ctx context.Context, all []byte) error {
	share := len(all) / l.Size
	return l.staged(ctx, all, func(s driver.Stream, address uintptr) error {
		return l.comm.AllGather(s, address+uintptr(l.Rank*share), address, share)
	})
}

// drain waits for queued collectives, which the other ranks need finished.
func (l *gpuLink) drain() {
	if err := l.stream.Wait(l.lifetime); err != nil && l.lifetime.Err() == nil && !errors.Is(err, cuda.ErrClosed) {
		l.Abort(err)
	}
}

// close does not wait for graphs: the communicator goes when the last program that has one is closed.
func (l *gpuLink) close(bool) error {
	l.end()
	if !l.captured.Load() {
		select {
		case <-l.released:
		case <-time.After(closeTimeout):
		}
	}
	return nil
}
