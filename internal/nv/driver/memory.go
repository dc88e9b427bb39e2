package driver

import (
	"os"
	"unsafe"

	"github.com/kiln/kiln/internal/nv/dynlib"
)

var (
	cuMemGetInfo      = procs.Need("cuMemGetInfo_v2")
	cuMemAlloc        = procs.Need("cuMemAlloc_v2")
	cuMemFree         = procs.Need("cuMemFree_v2")
	cuMemHostAlloc    = procs.Need("cuMemHostAlloc")
	cuMemFreeHost     = procs.Need("cuMemFreeHost")
	cuMemcpyHtoDAsync = procs.Need("cuMemcpyHtoDAsync_v2")
	cuMemcpyDtoHAsync = procs.Need("cuMemcpyDtoHAsync_v2")
	cuMemcpyDtoDAsync = procs.Need("cuMemcpyDtoDAsync_v2")
	cuMemcpyAsync     = procs.Want("cuMemcpyAsync")
	cuMemcpyPeerAsync = procs.Need("cuMemcpyPeerAsync")
	cuMemsetD32Async  = procs.Want("cuMemsetD32Async")
	cuMemsetD8Async   = procs.Need("cuMemsetD8Async")
)

const hostAllocPortable = 1

// SeparateBuffers reports whether the user wants each buffer allocated on its own, for a memory checker.
func SeparateBuffers() bool { return os.Getenv("KILN_SEPARATE_BUFFERS") == "1" }

// MemoryInfo returns the free and total bytes of the current context's device.
func MemoryInfo() (free, total int64, err error) {
	var sizes [2]int64
	err = check(cuMemGetInfo, cuMemGetInfo.Call(uintptr(unsafe.Pointer(&sizes[0])), uintptr(unsafe.Pointer(&sizes[1]))))
	return sizes[0], sizes[1], err
}

// Alloc returns the address of size bytes of device memory, aligned to 256 and not cleared.
func Alloc(size int64) (uintptr, error) {
	var addr uintptr
	err := check(cuMemAlloc, cuMemAlloc.Call(uintptr(unsafe.Pointer(&addr)), uintptr(size)))
	return addr, err
}

// Free gives back what Alloc returned. It may wait for the whole device.
func Free(addr uintptr) error { return check(cuMemFree, cuMemFree.Fast(addr)) }

// AllocHost returns size bytes of pinned host memory, not cleared. Every context may copy from and to
// it, and under unified addressing a kernel may use its host address.
func AllocHost(size int64) (unsafe.Pointer, error) {
	var addr uintptr
	err := check(cuMemHostAlloc, cuMemHostAlloc.Call(uintptr(unsafe.Pointer(&addr)), uintptr(size), hostAllocPortable))
	return dynlib.Pointer(addr), err
}

// FreeHost gives back what AllocHost returned.
func FreeHost(p unsafe.Pointer) error { return check(cuMemFreeHost, cuMemFreeHost.Fast(uintptr(p))) }

// CopyToDevice queues a copy from pinned memory, which must not be Go's.
func (s Stream) CopyToDevice(dst uintptr, src unsafe.Pointer, size int64) error {
	return check(cuMemcpyHtoDAsync, cuMemcpyHtoDAsync.Fast(dst, uintptr(src), uintptr(size), uintptr(s)))
}

// CopyToHost queues a copy into pinned memory, which must not be Go's.
func (s Stream) CopyToHost(dst unsafe.Pointer, src uintptr, size int64) error {
	return check(cuMemcpyDtoHAsync, cuMemcpyDtoHAsync.Fast(uintptr(dst), src, uintptr(size), uintptr(s)))
}

// Copy queues a copy within the device.
func (s Stream) Copy(dst, src uintptr, size int64) error {
	return check(cuMemcpyDtoDAsync, cuMemcpyDtoDAsync.Fast(dst, src, uintptr(size), uintptr(s)))
}

// CopyOnHost queues a copy from pinned memory to pinned memory.
func (s Stream) CopyOnHost(dst, src unsafe.Pointer, size int64) error {
	return check(cuMemcpyAsync, cuMemcpyAsync.Fast(uintptr(dst), uintptr(src), uintptr(size), uintptr(s)))
}

// CopyPeer queues a copy from one device to another.
func (s Stream) CopyPeer(dst uintptr, dstCtx Context, src uintptr, srcCtx Context, size int64) error {
	return check(cuMemcpyPeerAsync,
		cuMemcpyPeerAsync.Fast(dst, uintptr(dstCtx), src, uintptr(srcCtx), uintptr(size), uintptr(s)))
}

// Memset queues a fill of size bytes.
func (s Stream) Memset(dst uintptr, value byte, size int64) error {
	return check(cuMemsetD8Async, cuMemsetD8Async.Fast(dst, uintptr(value), uintptr(size), uintptr(s)))
}

// Fill queues the setting of some 32-bit words.
func (s Stream) Fill(dst uintptr, value uint32, words int64) error {
	return check(cuMemsetD32Async, cuMemsetD32Async.Fast(dst, uintptr(value), uintptr(words), uintptr(s)))
}
