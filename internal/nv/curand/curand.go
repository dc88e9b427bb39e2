// Package curand binds cuRAND's Philox generator.
//
// The caller owns a [Generator] and destroys it, has its context current in every call, and uses it from one
// goroutine at a time. Fills are queued on the generator's stream.
package curand

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/dynlib"
)

var (
	procs dynlib.Table

	curandGetVersion    = procs.Need("curandGetVersion")
	curandCreate        = procs.Need("curandCreateGenerator")
	curandDestroy       = procs.Need("curandDestroyGenerator")
	curandSetStream     = procs.Need("curandSetStream")
	curandSetSeed       = procs.Need("curandSetPseudoRandomGeneratorSeed")
	curandUniform       = procs.Need("curandGenerateUniform")
	curandUniformDouble = procs.Need("curandGenerateUniformDouble")
	curandNormal        = procs.Need("curandGenerateNormal")
	curandNormalDouble  = procs.Need("curandGenerateNormalDouble")

	normal32 func(g Generator, dst, n uintptr, mean, std float32) int32
	normal64 func(g Generator, dst, n uintptr, mean, std float64) int32
)

const (
	rngPhilox = 161

	statusAllocationFailed  = 102
	statusLengthNotMultiple = 105
	statusLaunchFailure     = 201
	statusPreexisting       = 202
	statusInitFailed        = 203
)

var load = sync.OnceValues(func() (*dynlib.Library, error) {
	lib, err := dynlib.Open(dynlib.Spec{
		Name:        "cuRAND",
		Files:       []string{dynlib.Pick("libcurand.so.10", "curand64_10.dll")},
		InstallHint: driver.InstallHint("nvidia-curand", "nvidia-curand-cu12", "libcurand"),
	}, &procs)
	curandNormal.Register(&normal32)
	curandNormalDouble.Register(&normal64)
	return lib, err
})

// Load opens the library, once. Version and NewGenerator call it.
func Load() (*dynlib.Library, error) { return load() }

// Version returns 1000*major + 100*minor + patch.
func Version() (int, error) {
	if _, err := Load(); err != nil {
		return 0, err
	}
	var version int32
	err := check(curandGetVersion, curandGetVersion.Call(uintptr(unsafe.Pointer(&version))))
	return int(version), err
}

// Generator is a curandGenerator_t.
type Generator uintptr

// NewGenerator returns a generator that works on s.
func NewGenerator(s driver.Stream, seed uint64) (Generator, error) {
	if _, err := Load(); err != nil {
		return 0, err
	}
	var g Generator
	if err := check(curandCreate, curandCreate.Call(uintptr(unsafe.Pointer(&g)), rngPhilox)); err != nil {
		return 0, err
	}
	err := check(curandSetStream, curandSetStream.Call(uintptr(g), uintptr(s)))
	if err == nil {
		err = check(curandSetSeed, curandSetSeed.Call(uintptr(g), uintptr(seed)))
	}
	if err != nil {
		curandDestroy.Call(uintptr(g))
		return 0, err
	}
	return g, nil
}

// Destroy releases the generator.
func (g Generator) Destroy() error { return check(curandDestroy, curandDestroy.Call(uintptr(g))) }

// Uniform fills n floats, or doubles, from (0, 1].
func (g Generator) Uniform(dst uintptr, n int, double bool) error {
	p := curandUniform
	if double {
		p = curandUniformDouble
	}
	return check(p, p.Fast(uintptr(g), dst, uintptr(n)))
}

// Normal fills an even number n of floats, or doubles.
func (g Generator) Normal(dst uintptr, n int, double bool, mean, std float64) error {
	if double {
		return check(curandNormalDouble, normal64(g, dst, uintptr(n), mean, std))
	}
	return check(curandNormal, normal32(g, dst, uintptr(n), float32(mean), float32(std)))
}

// The library has no function that names a status.
var causes = map[int32]string{
	statusAllocationFailed:  "out of memory",
	statusLengthNotMultiple: "the length is odd",
	statusLaunchFailure:     "a kernel did not launch",
	statusPreexisting:       "earlier work had failed",
	statusInitFailed:        "CUDA did not start",
}

func check(p *dynlib.Proc, status int32) error {
	if status == 0 {
		return nil
	}
	if cause, ok := causes[status]; ok {
		return fmt.Errorf("%s: %s (cuRAND status %d)", p.Name, cause, status)
	}
	return fmt.Errorf("%s: cuRAND status %d", p.Name, status)
}
