package driver

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/kiln/kiln/internal/nv/dynlib"
)

var (
	cuDeviceGetCount            = procs.Need("cuDeviceGetCount")
	cuDeviceGet                 = procs.Need("cuDeviceGet")
	cuDeviceGetName             = procs.Need("cuDeviceGetName")
	cuDeviceGetUUID             = procs.Need("cuDeviceGetUuid_v2")
	cuDeviceGetCardUUID         = procs.Need("cuDeviceGetUuid") // differs from _v2 only for a MIG instance
	cuDeviceGetPCIBusID         = procs.Need("cuDeviceGetPCIBusId")
	cuDeviceGetAttribute        = procs.Need("cuDeviceGetAttribute")
	cuDeviceTotalMem            = procs.Need("cuDeviceTotalMem_v2")
	cuDevicePrimaryCtxRetain    = procs.Need("cuDevicePrimaryCtxRetain")
	cuDevicePrimaryCtxRelease   = procs.Need("cuDevicePrimaryCtxRelease_v2")
	cuCtxSetCurrent             = procs.Need("cuCtxSetCurrent")
	cuCtxGetCurrent             = procs.Need("cuCtxGetCurrent")
	cuCtxGetStreamPriorityRange = procs.Need("cuCtxGetStreamPriorityRange")
)

// Device is a CUdevice.
type Device int32

// Context is a CUcontext.
type Context uintptr

// Attribute is a CUdevice_attribute.
type Attribute int32

// The attributes that are read.
const (
	MultiprocessorCount          Attribute = 16
	ComputeMode                  Attribute = 20
	L2CacheSize                  Attribute = 38
	ComputeCapabilityMajor       Attribute = 75
	ComputeCapabilityMinor       Attribute = 76
	MaxSharedMemoryPerBlockOptin Attribute = 97
)

// Values of [ComputeMode].
const (
	ModeProhibited       = 2
	ModeExclusiveProcess = 3
)

// DeviceCount returns the number of GPUs that CUDA_VISIBLE_DEVICES leaves.
func DeviceCount() (int, error) {
	var n int32
	err := check(cuDeviceGetCount, cuDeviceGetCount.Call(uintptr(unsafe.Pointer(&n))))
	return int(n), err
}

// DeviceAt returns the GPU with that index.
func DeviceAt(index int) (Device, error) {
	var d Device
	err := check(cuDeviceGet, cuDeviceGet.Call(uintptr(unsafe.Pointer(&d)), uintptr(index)))
	return d, err
}

// Name returns the product's name.
func (d Device) Name() (string, error) {
	var buf [256]byte
	err := check(cuDeviceGetName, cuDeviceGetName.Call(uintptr(unsafe.Pointer(&buf)), uintptr(len(buf)), uintptr(d)))
	return dynlib.Text(buf[:]), err
}

// UUID returns the identifier as nvidia-smi prints it: "GPU-…", or "MIG-…" for a MIG instance.
func (d Device) UUID() (string, error) {
	var id, card [16]byte
	err := errors.Join(
		check(cuDeviceGetUUID, cuDeviceGetUUID.Call(uintptr(unsafe.Pointer(&id)), uintptr(d))),
		check(cuDeviceGetCardUUID, cuDeviceGetCardUUID.Call(uintptr(unsafe.Pointer(&card)), uintptr(d))))
	if err != nil {
		return "", err
	}
	kind := "GPU"
	if id != card {
		kind = "MIG"
	}
	return fmt.Sprintf("%s-%x-%x-%x-%x-%x", kind, id[:4], id[4:6], id[6:8], id[8:10], id[10:]), nil
}

// BusID returns the card's PCI address, such as "0000:3B:00.0".
func (d Device) BusID() (string, error) {
	var buf [32]byte
	status := cuDeviceGetPCIBusID.Call(uintptr(unsafe.Pointer(&buf)), uintptr(len(buf)), uintptr(d))
	return dynlib.Text(buf[:]), check(cuDeviceGetPCIBusID, status)
}

// Attribute returns one fact about the device.
func (d Device) Attribute(a Attribute) (int, error) {
	var value int32
	err := check(cuDeviceGetAttribute,
		cuDeviceGetAttribute.Call(uintptr(unsafe.Pointer(&value)), uintptr(a), uintptr(d)))
	return int(value), err
}

// TotalMemory returns the size of the device's memory in bytes.
func (d Device) TotalMemory() (int64, error) {
	var size int64
	err := check(cuDeviceTotalMem, cuDeviceTotalMem.Call(uintptr(unsafe.Pointer(&size)), uintptr(d)))
	return size, err
}

// Retain returns the device's primary context, which the whole process shares, and counts a reference.
func (d Device) Retain() (Context, error) {
	var c Context
	if status := cuDevicePrimaryCtxRetain.Call(uintptr(unsafe.Pointer(&c)), uintptr(d)); status != 0 {
		return 0, &Error{cuDevicePrimaryCtxRetain.Name, Status(status)} // never a fault: other GPUs may work
	}
	return c, nil
}

// Release undoes one Retain.
func (d Device) Release() error {
	return check(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease.Call(uintptr(d)))
}

// SetCurrent makes c the context of the calling thread.
func (c Context) SetCurrent() error { return check(cuCtxSetCurrent, cuCtxSetCurrent.Fast(uintptr(c))) }

// Current returns the context of the calling thread, or 0.
func Current() (Context, error) {
	c := contexts.Get().(*Context)
	defer contexts.Put(c)
	err := check(cuCtxGetCurrent, cuCtxGetCurrent.Fast(uintptr(unsafe.Pointer(c))))
	return *c, err
}

// contexts holds places on the heap for Current's result, so that it allocates nothing.
var contexts = sync.Pool{New: func() any { return new(Context) }}

// PriorityRange returns the bounds of stream priorities. The greatest priority is the smaller number.
func PriorityRange() (least, greatest int, err error) {
	var bounds [2]int32
	err = check(cuCtxGetStreamPriorityRange,
		cuCtxGetStreamPriorityRange.Call(uintptr(unsafe.Pointer(&bounds[0])), uintptr(unsafe.Pointer(&bounds[1]))))
	return int(bounds[0]), int(bounds[1]), err
}
