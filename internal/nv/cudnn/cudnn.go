// Package cudnn binds cuDNN 9.
//
// The caller owns a [Handle] and destroys it, has its context current in every call, and uses it from one
// goroutine at a time.
package cudnn

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/kiln/kiln/internal/dynlib"
	"github.com/kiln/kiln/internal/nv/cublaslt"
	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/nvrtc"
)

var (
	procs dynlib.Table

	cudnnGetVersion         = procs.Need("cudnnGetVersion")
	cudnnGetErrorString     = procs.Need("cudnnGetErrorString")
	cudnnGetLastErrorString = procs.Want("cudnnGetLastErrorString")
	cudnnCreate             = procs.Need("cudnnCreate")
	cudnnDestroy            = procs.Need("cudnnDestroy")
	cudnnSetStream          = procs.Need("cudnnSetStream")
)

var load = sync.OnceValues(func() (*dynlib.Library, error) {
	// cuDNN opens these two by bare name when it needs them, and then gets the ones chosen here.
	_, _ = nvrtc.Load()
	_, _ = cublaslt.Load()
	return dynlib.Open(dynlib.Spec{
		Name:  "cuDNN",
		Files: []string{dynlib.Pick("libcudnn.so.9", "cudnn64_9.dll")},
		Cure:  driver.Cure("nvidia-cudnn-cu13", "nvidia-cudnn-cu12", "libcudnn"),
	}, &procs)
})

// Load opens the library, once. Version and NewHandle call it.
func Load() (*dynlib.Library, error) { return load() }

// Version returns 10000*major + 100*minor + patch.
func Version() (int, error) {
	if _, err := Load(); err != nil {
		return 0, err
	}
	return int(cudnnGetVersion.Word()), nil
}

// Handle is a cudnnHandle_t.
type Handle uintptr

// NewHandle returns a handle for the current context.
func NewHandle() (Handle, error) {
	if _, err := Load(); err != nil {
		return 0, err
	}
	var h Handle
	err := check(cudnnCreate, cudnnCreate.Call(uintptr(unsafe.Pointer(&h))))
	return h, err
}

// SetStream makes later calls queue their work on s.
func (h Handle) SetStream(s driver.Stream) error {
	return check(cudnnSetStream, cudnnSetStream.Fast(uintptr(h), uintptr(s)))
}

// Destroy releases the handle. It may wait for the whole device, which ruins any capture in progress.
func (h Handle) Destroy() error { return check(cudnnDestroy, cudnnDestroy.Call(uintptr(h))) }

// Status is a cudnnStatus_t. Errors wrap one.
type Status int32

func (s Status) Error() string {
	if name := dynlib.GoString(cudnnGetErrorString.Word(uintptr(s))); name != "" {
		return name
	}
	return fmt.Sprintf("cuDNN status %d", int32(s))
}

// check adds the library's explanation, which it keeps for each thread.
func check(p *dynlib.Proc, status int32) error {
	if status == 0 {
		return nil
	}
	var buf [1024]byte
	cudnnGetLastErrorString.Call(uintptr(unsafe.Pointer(&buf)), uintptr(len(buf)))
	if why := dynlib.Text(buf[:]); why != "" {
		return fmt.Errorf("%s: %w: %s", p.Name, Status(status), why)
	}
	return fmt.Errorf("%s: %w", p.Name, Status(status))
}
