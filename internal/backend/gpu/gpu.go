// Package gpu is the back end for NVIDIA GPUs. Matrix products go to cuBLASLt, and the rest to generated kernels.
// A step is replayed as one CUDA graph, with its independent branches side by side, and a warm run neither allocates
// on the device nor waits for it.
//
// All steps run in order on the context's own stream. Two more carry inputs and results, so that those of one run
// travel while another computes.
package gpu

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/format/profile"
	"github.com/kiln/kiln/internal/nv/cublaslt"
	"github.com/kiln/kiln/internal/nv/nvrtc"
)

type device struct {
	ctx      *cuda.Context
	info     cuda.Device
	logger   *slog.Logger
	threads  int
	main     *cuda.Stream
	side     *cuda.Stream // for planning and tuning
	dnnOnce  sync.Once
	dnn      int // cuDNN's version, or 0 if it cannot be used
	ring     ring
	arena    backend.Arena
	recorder *profile.Recorder

	tuning sync.Mutex  // guards side
	tuned  atomic.Bool // since the pool was last trimmed

	mu          sync.Mutex
	inUse, peak int64
	executables map[*executable]bool
}

// Open returns the back end on the GPU with a name that [cuda.Open] knows. It compiles on a number of threads.
func Open(name string, threads int, logger *slog.Logger) (backend.Device, error) {
	ctx, err := cuda.Open(name, cuda.Logger(logger), cuda.Require(Supports))
	if err != nil {
		return nil, err
	}
	d := &device{
		ctx: ctx, info: ctx.Device(), logger: logger, threads: threads, main: ctx.Stream(),
		executables: map[*executable]bool{},
	}
	_, err = nvrtc.Load()
	if err == nil {
		_, err = cublaslt.Load()
	}
	if err == nil {
		d.side, err = ctx.NewStream()
	}
	if err == nil {
		err = d.ring.open(d)
	}
	if err != nil {
		return nil, errors.Join(err, ctx.Close())
	}
	return d, nil
}

func (d *device) sm() int { return 10*d.info.Major + d.info.Minor }

func (d *device) Name() (id, hardware string) { return d.info.ID(), d.info.Name }

// Context returns the context that the back end works in.
func (d *device) Context() *cuda.Context { return d.ctx }

func (d *device) Profile(r *profile.Recorder) { d.recorder = r }

func (d *device) Wait(ctx context.Context) error {
	if err := d.ring.drain(ctx); err != nil {
		return err
	}
	return d.main.Wait(ctx)
}

func (d *device) Memory() (inUse, peak int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.inUse, d.peak
}

func (d *device) Room() (int64, error) {
	free, _, err := d.ctx.Memory()
	pool := d.ctx.PoolStats()
	return free + pool.Reserved - pool.InUse, err
}

func (d *device) count(bytes int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.inUse += int64(bytes)
	d.peak = max(d.peak, d.inUse)
}

func (d *device) Close() error {
	err := d.Wait(context.Background())
	d.mu.Lock()
	open := d.executables
	d.executables, d.inUse = nil, 0
	d.mu.Unlock()
	for e := range open {
		if failed := e.release(); err == nil {
			err = failed
		}
	}
	if failed := d.ctx.Close(); err == nil {
		err = failed
	}
	return err
}

// buffer is device memory. It is used only in the order of the main stream, which is what the pool assumes.
type buffer struct {
	device  *device
	memory  *cuda.Buffer[byte]
	address uintptr
	bytes   int
	lent    bool // it is the user's, to use and to free
}

func (d *device) Alloc(bytes int) (backend.Buffer, error) { return d.alloc(bytes) }

func (d *device) Take(data []byte) (backend.Buffer, error) {
	b, err := d.alloc(len(data))
	if err != nil {
		return nil, err
	}
	if err := d.Write(b, data); err != nil {
		return nil, errors.Join(err, b.Free())
	}
	return b, nil
}

func (d *device) alloc(bytes int) (*buffer, error) {
	memory, err := cuda.Alloc[byte](d.main, max(bytes, 1))
	if err != nil {
		return nil, err
	}
	b := &buffer{device: d, memory: memory, bytes: bytes}
	d.count(bytes)
	if err := b.locate(); err != nil {
		return nil, errors.Join(err, b.Free())
	}
	return b, nil
}

// Borrow returns a user's buffer, in the back end's context, as one of its own.
func (d *device) Borrow(memory *cuda.Buffer[byte]) (backend.Buffer, error) {
	b := &buffer{device: d, memory: memory, bytes: memory.Len(), lent: true}
	if err := b.locate(); err != nil {
		return nil, err
	}
	if b.address%vectorBytes != 0 {
		return nil, fmt.Errorf("the buffer starts %d bytes past a multiple of %d, and must start at one",
			b.address%vectorBytes, vectorBytes)
	}
	return b, nil
}

// vectorBytes is the alignment that kernels and library calls assume of inputs and outputs.
const vectorBytes = 16

// Memory returns what a buffer of this back end stands for.
func Memory(b backend.Buffer) *cuda.Buffer[byte] { return b.(*buffer).memory }

func (b *buffer) locate() error {
	return b.device.main.Do(func(r *cuda.Raw) (err error) {
		b.address, err = r.Addr(b.memory)
		return err
	})
}

func (b *buffer) Free() error {
	if b == nil || b.lent {
		return nil
	}
	b.device.count(-b.bytes)
	return b.memory.Free()
}

// stagedWrite is the most that is written through the ring, without waiting for the device.
const stagedWrite = 1 << 16

func (d *device) Write(dst backend.Buffer, src []byte) error {
	switch to := dst.(*buffer); {
	case len(src) == 0:
		return nil
	case len(src) <= stagedWrite:
		return d.ring.write(to, src)
	default:
		return to.memory.Write(context.Background(), d.main, src)
	}
}

func (d *device) Read(dst []byte, src backend.Buffer) error {
	if len(dst) == 0 {
		return nil
	}
	return src.(*buffer).memory.Read(context.Background(), d.main, dst)
}

func (d *device) Copy(dst, src backend.Buffer) error {
	return dst.(*buffer).memory.CopyFrom(d.main, src.(*buffer).memory)
}
