package driver

import (
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"github.com/kiln/kiln/internal/nv/dynlib"
)

var (
	cuModuleLoadDataEx  = procs.Need("cuModuleLoadDataEx")
	cuModuleUnload      = procs.Need("cuModuleUnload")
	cuModuleGetFunction = procs.Need("cuModuleGetFunction")
	cuFuncGetAttribute  = procs.Need("cuFuncGetAttribute")
	cuFuncSetAttribute  = procs.Need("cuFuncSetAttribute")
	cuFuncGetParamInfo  = procs.Want("cuFuncGetParamInfo") // since CUDA 12.4
)

const (
	jitErrorLogBuffer     = 5
	jitErrorLogBufferSize = 6

	funcMaxThreadsPerBlock = 0
	funcMaxDynamicShared   = 8
)

// Module is a CUmodule.
type Module uintptr

// Function is a CUfunction. It lives as long as its module.
type Function uintptr

// LoadModule loads a cubin, or compiles and loads PTX, into the current context.
func LoadModule(image []byte) (Module, error) {
	image = append(slices.Clip(image), 0) // PTX ends in a zero byte
	var m Module
	jit := &struct {
		options [2]int32
		values  [2]uintptr
		log     [4096]byte
	}{options: [2]int32{jitErrorLogBuffer, jitErrorLogBufferSize}}
	jit.values = [2]uintptr{uintptr(unsafe.Pointer(&jit.log)), uintptr(len(jit.log))} // Call puts jit on the heap
	err := check(cuModuleLoadDataEx,
		cuModuleLoadDataEx.Call(uintptr(unsafe.Pointer(&m)), uintptr(unsafe.Pointer(&image[0])),
			uintptr(len(jit.options)), uintptr(unsafe.Pointer(&jit.options)), uintptr(unsafe.Pointer(&jit.values))))
	runtime.KeepAlive(jit)
	if log := dynlib.Text(jit.log[:]); err != nil && log != "" {
		err = fmt.Errorf("%w:\n%s", err, log)
	}
	return m, err
}

// Unload releases the module. No queued work or graph may still use its functions.
func (m Module) Unload() error { return check(cuModuleUnload, cuModuleUnload.Fast(uintptr(m))) }

// Function returns the kernel with that linker name.
func (m Module) Function(name string) (Function, error) {
	var f Function
	err := check(cuModuleGetFunction,
		cuModuleGetFunction.Call(uintptr(unsafe.Pointer(&f)), uintptr(m),
			uintptr(unsafe.Pointer(dynlib.CString(name)))))
	return f, err
}

// MaxThreads returns the largest block that the kernel's registers and launch bounds allow.
func (f Function) MaxThreads() (int, error) {
	var n int32
	err := check(cuFuncGetAttribute,
		cuFuncGetAttribute.Call(uintptr(unsafe.Pointer(&n)), funcMaxThreadsPerBlock, uintptr(f)))
	return int(n), err
}

// AllowShared lets launches ask for that many bytes of dynamic shared memory. Without it the limit is
// 48 KiB, less the kernel's static shared memory.
func (f Function) AllowShared(size int) error {
	return check(cuFuncSetAttribute, cuFuncSetAttribute.Fast(uintptr(f), funcMaxDynamicShared, uintptr(size)))
}

// ParamSizes returns the size in bytes of each parameter. An older driver gives [ErrMissing].
func (f Function) ParamSizes() ([]int, error) {
	var sizes []int
	for {
		var offset, size uintptr
		status := cuFuncGetParamInfo.Call(uintptr(f), uintptr(len(sizes)), uintptr(unsafe.Pointer(&offset)),
			uintptr(unsafe.Pointer(&size)))
		if Status(status) == ErrInvalidValue { // past the last one
			return sizes, nil
		}
		if err := check(cuFuncGetParamInfo, status); err != nil {
			return nil, err
		}
		sizes = append(sizes, int(size))
	}
}
