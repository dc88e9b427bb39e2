package sim_test

import (
	"errors"
	"runtime"
	"slices"
	"testing"
	"unsafe"

	"github.com/kiln/kiln/internal/nv/driver"
	"github.com/kiln/kiln/internal/nv/nvrtc"
	"github.com/kiln/kiln/internal/nv/sim"
)

// gpu is a simulated device with its context current, and a stream.
type gpu struct {
	*testing.T
	context driver.Context
	stream  driver.Stream
}

// onGPU runs body in a process of its own, on the first simulated device.
func onGPU(t *testing.T, body func(g gpu), options ...sim.Option) {
	t.Helper()
	t.Parallel()
	if sim.Inside(t, options...) {
		body(open(t, 0))
	}
}

func open(t *testing.T, index int) gpu {
	runtime.LockOSThread()
	g := gpu{T: t}
	g.ok(driver.Init())
	g.context = must(must(driver.DeviceAt(index)).Retain())
	g.ok(g.context.SetCurrent())
	g.stream = must(driver.NewStream(0))
	return g
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (g gpu) ok(errs ...error) {
	g.Helper()
	if err := errors.Join(errs...); err != nil {
		g.Fatal(err)
	}
}

func (g gpu) refused(what string, err error, want driver.Status) {
	g.Helper()
	if !errors.Is(err, want) {
		g.Errorf("%s: got %v, want status %d", what, err, want)
	}
}

func errOf[T any](_ T, err error) error { return err }

// elsewhere runs f on another thread. The caller is locked to its own.
func elsewhere(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		done <- f()
	}()
	return <-done
}

func pinned[T any](n int) []T {
	var zero T
	return unsafe.Slice((*T)(must(driver.AllocHost(int64(n)*int64(unsafe.Sizeof(zero))))), n)
}

func span[T any](s []T) (unsafe.Pointer, int64) {
	return unsafe.Pointer(&s[0]), int64(len(s)) * int64(unsafe.Sizeof(s[0]))
}

func upload[T any](g gpu, values ...T) uintptr {
	g.Helper()
	host := pinned[T](len(values))
	copy(host, values)
	p, size := span(host)
	addr := must(driver.Alloc(size))
	g.ok(g.stream.CopyToDevice(addr, p, size), g.stream.Synchronize())
	return addr
}

func download[T any](g gpu, addr uintptr, n int) []T {
	g.Helper()
	host := pinned[T](n)
	p, size := span(host)
	g.ok(g.stream.CopyToHost(p, addr, size), g.stream.Synchronize())
	return host
}

func expect[T comparable](g gpu, what string, addr uintptr, want ...T) {
	g.Helper()
	if got := download[T](g, addr, len(want)); !slices.Equal(got, want) {
		g.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func compile(code string) []byte { return must(nvrtc.Compile(nvrtc.Source{Code: code, SM: 90})).Cubin }

// kernel returns the kernel k of a program.
func kernel(code string) driver.Function {
	return must(must(driver.LoadModule(compile(code))).Function("k"))
}

func launch(f driver.Function, s driver.Stream, blocks, threads int, words ...uintptr) error {
	return f.Launch(s, driver.Config{Grid: [3]int{blocks}, Block: [3]int{threads}}, args(words...))
}

func args(words ...uintptr) *driver.Args {
	var a driver.Args
	for _, w := range words {
		a.Pointer(w)
	}
	return &a
}

// appendDigit writes a decimal digit after those of an int, which shows the order of its runs.
const appendDigit = `extern "C" __global__ void k(int* x, int digit) { *x = *x * 10 + digit; }`
