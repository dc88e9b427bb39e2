package cuda

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/kiln/kiln/internal/nv/cublaslt"
	"github.com/kiln/kiln/internal/nv/cudnn"
	"github.com/kiln/kiln/internal/nv/curand"
	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/dynlib"
	"github.com/kiln/kiln/internal/nv/nccl"
	"github.com/kiln/kiln/internal/nv/nvml"
	"github.com/kiln/kiln/internal/nv/nvrtc"
)

// Library describes one of NVIDIA's libraries.
type Library struct {
	Name    string
	Version string // the driver's is the newest CUDA that it supports, and NVML's is the driver's release
	Path    string
	Err     error // for one that is missing: the names and folders tried, and how to install it
}

// Libraries loads each library that kiln can use, and describes it. It needs no GPU.
func Libraries() []Library {
	return []Library{
		describeLibrary("driver", driver.Load, func() (string, error) {
			v, err := driver.Version()
			return fmt.Sprintf("%d.%d", v/1000, v%1000/10), err
		}),
		describeLibrary("NVML", nvml.Load, nvml.DriverVersion),
		describeLibrary("NVRTC", nvrtc.Load, func() (string, error) {
			major, minor, err := nvrtc.Version()
			return fmt.Sprintf("%d.%d", major, minor), err
		}),
		describeLibrary("cuBLASLt", cublaslt.Load, formatVersion(cublaslt.Version, 10000)),
		describeLibrary("cuRAND", curand.Load, formatVersion(curand.Version, 1000)),
		describeLibrary("cuDNN", cudnn.Load, formatVersion(cudnn.Version, 10000)),
		describeLibrary("NCCL", nccl.Load, formatVersion(nccl.Version, 10000)),
	}
}

func describeLibrary(name string, load func() (*dynlib.Library, error), version func() (string, error)) Library {
	lib, err := load()
	if err != nil {
		return Library{Name: name, Err: err}
	}
	v, err := version()
	if err != nil {
		v = ""
	}
	return Library{name, v, lib.Path, err}
}

// formatVersion prints a version that is unit*major + 100*minor + patch.
func formatVersion(version func() (int, error), unit int) func() (string, error) {
	return func() (string, error) {
		v, err := version()
		return fmt.Sprintf("%d.%d.%d", v/unit, v%unit/100, v%100), err
	}
}

// libraries holds a context's handles. Destroying one may wait for the whole device, so none is destroyed
// before the context: a closed stream's cuDNN handle goes to the next stream that needs one.
type libraries struct {
	mu        sync.Mutex
	blas      cublaslt.Handle // it is tied to no stream, and safe from many threads
	idleDNN   []cudnn.Handle
	sharedDNN *handlePool
	plans     map[cublaslt.Gemm]gemmPlan
}

func (l *libraries) blasHandle() (h cublaslt.Handle, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.blas == 0 {
		h, err = cublaslt.NewHandle()
		if err != nil {
			return 0, err
		}
		l.blas = h
	}
	return l.blas, nil
}

func (l *libraries) takeDNN() (cudnn.Handle, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if last := len(l.idleDNN) - 1; last >= 0 {
		h := l.idleDNN[last]
		l.idleDNN = l.idleDNN[:last]
		return h, nil
	}
	return l.sharedDNN.take()
}

func (l *libraries) returnDNN(h cudnn.Handle) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.idleDNN = append(l.idleDNN, h)
}

func (l *libraries) destroy() (err error) {
	l.dropPlans()
	if l.blas != 0 {
		err = l.blas.Destroy()
	}
	return err
}

// streamLibraries is what the libraries need for one stream, each made on first use.
type streamLibraries struct {
	mu        sync.Mutex // also keeps two goroutines' library calls from interleaving on the stream
	dnn       cudnn.Handle
	generator curand.Generator
	workspace *allocation
}

func (s *Stream) dnnLocked() (cudnn.Handle, error) {
	if s.libs.dnn == 0 {
		h, err := s.ctx.libs.takeDNN()
		if err != nil {
			return 0, err
		}
		if err := h.SetStream(s.handle); err != nil {
			s.ctx.libs.returnDNN(h)
			return 0, err
		}
		s.libs.dnn = h
	}
	return s.libs.dnn, nil
}

func (s *Stream) generatorLocked() (g curand.Generator, err error) {
	if s.libs.generator == 0 {
		const goldenRatio = 0x9e3779b97f4a7c15 // keeps stream 1 of seed 0 apart from stream 0 of seed 1
		s.libs.generator, err = curand.NewGenerator(s.handle, s.ctx.seed+uint64(s.number)*goldenRatio)
	}
	return s.libs.generator, err
}

func (s *Stream) workspaceLocked(k *call) (addr uintptr, size int64, err error) {
	if s.libs.workspace == nil {
		s.libs.workspace, err = k.allocate(s, s.ctx.workspaceSize())
		if err != nil {
			return 0, 0, fmt.Errorf("workspace: %w", err)
		}
	}
	whole := s.libs.workspace.whole()
	addr, err = k.use(s, whole, overwrite)
	return addr, whole.size, err
}

// workspaceSize is what NVIDIA advises for cuBLAS.
func (c *Context) workspaceSize() int64 {
	if c.device.Major >= 9 {
		return 32 << 20
	}
	return 4 << 20
}

// releaseLibraries runs when nothing holds the stream.
func (s *Stream) releaseLibraries(k *call) (err error) {
	t := &s.libs
	if t.dnn != 0 {
		err = t.dnn.SetStream(0) // it must not remember a stream that is gone
		s.ctx.libs.returnDNN(t.dnn)
	}
	if t.generator != 0 {
		err = cmp.Or(err, t.generator.Destroy())
	}
	if t.workspace != nil {
		err = cmp.Or(err, k.closeNow(&t.workspace.resource))
	}
	return err
}
