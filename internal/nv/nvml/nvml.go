// Package nvml reads a GPU's free memory through NVIDIA's management library, which unlike the driver API
// needs no context on that GPU. It holds nothing for the caller to release, and is safe from many goroutines.
package nvml

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/kiln/kiln/internal/nv/dynlib"
)

var (
	procs dynlib.Table

	nvmlInit          = procs.Need("nvmlInit_v2")
	nvmlErrorString   = procs.Need("nvmlErrorString")
	nvmlDriverVersion = procs.Need("nvmlSystemGetDriverVersion")
	nvmlHandleByUUID  = procs.Need("nvmlDeviceGetHandleByUUID")
	nvmlMemoryInfo    = procs.Need("nvmlDeviceGetMemoryInfo")
)

const versionBufferSize = 80

var load = sync.OnceValues(func() (*dynlib.Library, error) {
	lib, err := dynlib.Open(dynlib.Spec{
		Name:        "NVML",
		Files:       []string{dynlib.Pick("libnvidia-ml.so.1", "nvml.dll")},
		WithDriver:  true,
		InstallHint: "install the NVIDIA driver with its utilities",
	}, &procs)
	if err != nil {
		return nil, err
	}
	return lib, check(nvmlInit, nvmlInit.Call())
})

// Load opens and starts the library, once. The other functions call it.
func Load() (*dynlib.Library, error) { return load() }

// DriverVersion returns the driver's release, such as "580.65.06".
func DriverVersion() (string, error) {
	if _, err := Load(); err != nil {
		return "", err
	}
	var buf [versionBufferSize]byte
	err := check(nvmlDriverVersion, nvmlDriverVersion.Call(uintptr(unsafe.Pointer(&buf)), uintptr(len(buf))))
	return dynlib.Text(buf[:]), err
}

// memory is an nvmlMemory_t.
type memory struct{ total, free, _ int64 }

// Memory returns the free and total bytes of the GPU with that UUID.
func Memory(uuid string) (free, total int64, err error) {
	if _, err := Load(); err != nil {
		return 0, 0, err
	}
	var device uintptr
	if err := check(nvmlHandleByUUID,
		nvmlHandleByUUID.Call(uintptr(unsafe.Pointer(dynlib.CString(uuid))),
			uintptr(unsafe.Pointer(&device)))); err != nil {
		return 0, 0, err
	}
	var m memory
	err = check(nvmlMemoryInfo, nvmlMemoryInfo.Call(device, uintptr(unsafe.Pointer(&m))))
	return m.free, m.total, err
}

func check(p *dynlib.Proc, status int32) error {
	if status == 0 {
		return nil
	}
	return fmt.Errorf("%s: %s", p.Name, dynlib.GoString(nvmlErrorString.Word(uintptr(status))))
}
