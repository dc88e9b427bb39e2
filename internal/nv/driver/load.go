package driver

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/kiln/kiln/internal/nv/dynlib"
)

var (
	procs dynlib.Table

	cuInit             = procs.Need("cuInit")
	cuDriverGetVersion = procs.Need("cuDriverGetVersion")
)

var load = sync.OnceValues(func() (*dynlib.Library, error) {
	return dynlib.Open(dynlib.Spec{
		Name:        "the NVIDIA driver",
		Files:       []string{dynlib.Pick("libcuda.so.1", "nvcuda.dll")},
		WithDriver:  true,
		InstallHint: "install driver 525 or later (give a container the GPUs with --gpus all)",
	}, &procs)
})

// Load opens the driver's library, once, and touches no GPU.
func Load() (*dynlib.Library, error) { return load() }

var initialize = sync.OnceValue(func() error {
	version, err := Version()
	if err != nil {
		return err
	}
	if version < 12000 {
		return fmt.Errorf("the NVIDIA driver supports only CUDA %d.%d: install driver 525 or later", version/1000,
			version%1000/10)
	}
	return check(cuInit, cuInit.Call(0))
})

// Init loads and starts the driver, once.
func Init() error { return initialize() }

// Version returns the newest CUDA that the driver supports, as 1000*major + 10*minor.
func Version() (int, error) {
	if _, err := Load(); err != nil {
		return 0, err
	}
	var version int32
	err := check(cuDriverGetVersion, cuDriverGetVersion.Call(uintptr(unsafe.Pointer(&version))))
	return int(version), err
}

// Majors returns the CUDA major versions whose libraries the driver can run, the newest first.
// Without a driver it returns all that are supported.
func Majors() []int {
	if version, err := Version(); err == nil && version < 13000 {
		return []int{12}
	}
	return []int{13, 12}
}

// Files returns a library's file name for each of [Majors], from formats with one %d.
func Files(unix, windows string) []string {
	var files []string
	for _, major := range Majors() {
		files = append(files, fmt.Sprintf(dynlib.Pick(unix, windows), major))
	}
	return files
}

// InstallHint tells how to install a library, from its wheels' names for CUDA 13 and 12 and its conda package.
func InstallHint(wheel13, wheel12, conda string) string {
	return InstallHintFor(Majors()[0], wheel13, wheel12, conda)
}

// InstallHintFor is [InstallHint] for one major version of CUDA.
func InstallHintFor(major int, wheel13, wheel12, conda string) string {
	wheel := wheel13
	if major == 12 {
		wheel = wheel12
	}
	return fmt.Sprintf("install it with `pip install -U %s` or `conda install -c conda-forge cuda-version=%d %s`",
		wheel, major, conda)
}
