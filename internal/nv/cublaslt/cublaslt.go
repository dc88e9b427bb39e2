// Package cublaslt binds cuBLASLt's matrix product.
//
// Describe a product as a [Gemm], make a [Plan] of it, pick one of [Plan.Algorithms], and [Plan.Run] it as
// often as needed, in a capture too. Matrices are column-major, as in BLAS: for row-major data, compute
// Dᵀ = Bᵀ·Aᵀ by swapping the operands.
//
// The caller owns handles and plans and destroys them, and has the handle's context current in every call.
// Both are safe from many goroutines. A captured product no longer needs its plan, but keeps the addresses
// that it was given, the workspace's too; products that may run at the same time need separate workspaces.
package cublaslt

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/dynlib"
)

var (
	procs dynlib.Table

	ltCreate        = procs.Need("cublasLtCreate")
	ltDestroy       = procs.Need("cublasLtDestroy")
	ltGetVersion    = procs.Need("cublasLtGetVersion")
	ltGetStatusName = procs.Need("cublasLtGetStatusName")
)

var load = sync.OnceValues(func() (*dynlib.Library, error) {
	return dynlib.Open(dynlib.Spec{
		Name:        "cuBLASLt",
		Files:       driver.Files("libcublasLt.so.%d", "cublasLt64_%d.dll"),
		InstallHint: driver.InstallHint("nvidia-cublas", "nvidia-cublas-cu12", "libcublas"),
	}, &procs)
})

// Load opens the library, once. Version, NewHandle and NewPlan call it.
func Load() (*dynlib.Library, error) { return load() }

// Version returns 10000*major + 100*minor + patch.
func Version() (int, error) {
	if _, err := Load(); err != nil {
		return 0, err
	}
	return int(ltGetVersion.Word()), nil
}

// Handle is a cublasLtHandle_t.
type Handle uintptr

// NewHandle returns a handle for the current context.
func NewHandle() (Handle, error) {
	if _, err := Load(); err != nil {
		return 0, err
	}
	var h Handle
	err := check(ltCreate, ltCreate.Call(uintptr(unsafe.Pointer(&h))))
	return h, err
}

// Destroy releases the handle. It may wait for the whole device, which ruins any capture in progress.
func (h Handle) Destroy() error { return check(ltDestroy, ltDestroy.Call(uintptr(h))) }

// Status is a cublasStatus_t. Errors wrap one.
type Status int32

// ErrNotSupported means that the library has no way to compute a product.
const ErrNotSupported Status = 15

func (s Status) Error() string {
	if name := dynlib.GoString(ltGetStatusName.Word(uintptr(s))); name != "" {
		return name
	}
	return fmt.Sprintf("cuBLAS status %d", int32(s))
}

func check(p *dynlib.Proc, status int32) error {
	if status == 0 {
		return nil
	}
	return fmt.Errorf("%s: %w", p.Name, Status(status))
}
