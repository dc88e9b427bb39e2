package driver

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/kiln/kiln/internal/nv/dynlib"
)

var (
	cuGetErrorName   = procs.Need("cuGetErrorName")
	cuGetErrorString = procs.Need("cuGetErrorString")
)

// Status is a CUresult. Errors wrap one, so errors.Is(err, driver.ErrOutOfMemory) works.
type Status int32

// The statuses that callers tell apart.
const (
	ErrMissing           Status = dynlib.Missing // the driver is too old to have the function
	ErrInvalidValue      Status = 1
	ErrOutOfMemory       Status = 2
	ErrDeviceUnavailable Status = 46
	ErrNoDevice          Status = 100
	ErrNotFound          Status = 500
	errNotReady          Status = 600
)

// The statuses after which the process cannot use a GPU again.
const (
	errContained           Status = 226
	errIllegalAddress      Status = 700
	errLaunchTimeout       Status = 702
	errAssert              Status = 710
	errHardwareStack       Status = 714
	errIllegalInstruction  Status = 715
	errMisalignedAddress   Status = 716
	errInvalidAddressSpace Status = 717
	errInvalidPC           Status = 718
	errLaunchFailed        Status = 719
	errTensorMemoryLeak    Status = 721
	errMPSClientTerminated Status = 810
	errExternalDevice      Status = 911
)

func (s Status) fatal() bool {
	switch s {
	case errContained, errIllegalAddress, errLaunchTimeout, errAssert, errHardwareStack,
		errIllegalInstruction, errMisalignedAddress, errInvalidAddressSpace, errInvalidPC, errLaunchFailed,
		errTensorMemoryLeak, errMPSClientTerminated, errExternalDevice:
		return true
	}
	return false
}

func (s Status) Error() string {
	if s == ErrMissing {
		return "the installed NVIDIA driver lacks this function"
	}
	var name, text uintptr
	cuGetErrorName.Call(uintptr(s), uintptr(unsafe.Pointer(&name)))
	cuGetErrorString.Call(uintptr(s), uintptr(unsafe.Pointer(&text)))
	if name == 0 {
		return fmt.Sprintf("CUDA error %d", int32(s))
	}
	return fmt.Sprintf("%s (%s)", dynlib.GoString(text), dynlib.GoString(name))
}

// Error is a failed call.
type Error struct {
	Call   string
	Status Status
}

func (e *Error) Error() string { return e.Call + ": " + e.Status.Error() }

// Unwrap returns the status.
func (e *Error) Unwrap() error { return e.Status }

var fault atomic.Pointer[Error]

// Fault returns the first fatal error that a call has seen, such as a kernel's illegal access, or nil.
// It lasts until the process ends.
func Fault() error {
	if first := fault.Load(); first != nil {
		return first
	}
	return nil
}

func check(p *dynlib.Proc, status int32) error {
	if status == 0 {
		return nil
	}
	err := &Error{p.Name, Status(status)}
	if err.Status.fatal() {
		fault.CompareAndSwap(nil, err)
	}
	if first := fault.Load(); first != nil {
		return first
	}
	return err
}

// done interprets the status of a query.
func done(p *dynlib.Proc, status int32) (bool, error) {
	if Status(status) == errNotReady {
		return false, nil
	}
	return status == 0, check(p, status)
}
