// Package nvrtc compiles CUDA C to cubins. It needs neither a driver nor a GPU. Of several installs it takes the first
// that compiles for the GPUs that there are.
//
// Everything is safe from many goroutines, and compiles run in parallel. Results belong to the caller.
package nvrtc

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/kiln/kiln/internal/nv/dynlib"
)

var (
	procs dynlib.Table

	nvrtcVersion           = procs.Need("nvrtcVersion")
	nvrtcGetErrorString    = procs.Need("nvrtcGetErrorString")
	nvrtcCreateProgram     = procs.Need("nvrtcCreateProgram")
	nvrtcDestroyProgram    = procs.Need("nvrtcDestroyProgram")
	nvrtcAddNameExpression = procs.Need("nvrtcAddNameExpression")
	nvrtcCompileProgram    = procs.Need("nvrtcCompileProgram")
	nvrtcGetLoweredName    = procs.Need("nvrtcGetLoweredName")
	nvrtcGetProgramLogSize = procs.Need("nvrtcGetProgramLogSize")
	nvrtcGetProgramLog     = procs.Need("nvrtcGetProgramLog")
	nvrtcGetCUBINSize      = procs.Need("nvrtcGetCUBINSize")
	nvrtcGetCUBIN          = procs.Need("nvrtcGetCUBIN")
)

// Version returns the compiler's CUDA version.
func Version() (major, minor int, err error) {
	if _, err := Load(); err != nil {
		return 0, 0, err
	}
	var v [2]int32
	err = check(nvrtcVersion, nvrtcVersion.Call(uintptr(unsafe.Pointer(&v[0])), uintptr(unsafe.Pointer(&v[1]))))
	return int(v[0]), int(v[1]), err
}

// Source is one compilation.
type Source struct {
	Name    string   // the file name in messages
	Code    string   // CUDA C++17
	SM      int      // the target, as 10*major + minor of its compute capability
	Options []string // further options; a --gpu-architecture among them replaces SM
	Kernels []string // kernels whose linker names are wanted, such as "scale<float>"; extern "C" needs none
}

// Binary is what a compilation makes.
type Binary struct {
	Cubin   []byte
	Symbols []string // the linker name of each of the source's Kernels

	recompile func() (Binary, error) // set if it came from the cache
}

// CompileError means that a source does not compile.
type CompileError struct {
	Name string
	Log  string
}

func (e *CompileError) Error() string {
	return fmt.Sprintf("NVRTC cannot compile %s:\n%s", e.Name, e.Log)
}

// noCache turns off the compiler's own cache (since 12.9), which would start the driver. kiln has a cache already.
const noCache = "--no-cache"

var lacksNoCache atomic.Bool

// Compile runs the compiler. Most callers want [Cached].
func Compile(src Source) (Binary, error) {
	if _, err := Load(); err != nil {
		return Binary{}, err
	}
	if !lacksNoCache.Load() {
		bin, err := compile(src, append(src.options(), noCache))
		if refusal, ok := errors.AsType[*CompileError](err); !ok || !strings.Contains(refusal.Log, noCache) {
			return bin, err
		}
		lacksNoCache.Store(true)
	}
	return compile(src, src.options())
}

func compile(src Source, flags []string) (Binary, error) {
	if src.Name == "" {
		src.Name = "kernel.cu"
	}
	if strings.ContainsRune(src.Code, 0) {
		return Binary{}, &CompileError{src.Name, "the source has a zero byte"}
	}
	var prog uintptr
	code, file := dynlib.CString(src.Code), dynlib.CString(src.Name)
	status := nvrtcCreateProgram.Call(uintptr(unsafe.Pointer(&prog)),
		uintptr(unsafe.Pointer(code)), uintptr(unsafe.Pointer(file)), 0, 0, 0)
	if err := check(nvrtcCreateProgram, status); err != nil {
		return Binary{}, err
	}
	defer func() { nvrtcDestroyProgram.Call(uintptr(unsafe.Pointer(&prog))) }()

	kernels := cStrings(src.Kernels)
	defer runtime.KeepAlive(kernels)
	for _, kernel := range kernels {
		err := check(nvrtcAddNameExpression, nvrtcAddNameExpression.Call(prog, uintptr(unsafe.Pointer(kernel))))
		if err != nil {
			return Binary{}, err
		}
	}
	options := cStrings(flags)
	dynlib.KeepSignals(func() {
		status = nvrtcCompileProgram.Call(prog, uintptr(len(options)), uintptr(unsafe.Pointer(&options[0])))
	})
	if status != 0 {
		return Binary{}, compileError(src, prog, status)
	}

	var bin Binary
	for _, kernel := range kernels {
		var name uintptr
		if err := check(nvrtcGetLoweredName,
			nvrtcGetLoweredName.Call(prog, uintptr(unsafe.Pointer(kernel)),
				uintptr(unsafe.Pointer(&name)))); err != nil {
			return Binary{}, err
		}
		bin.Symbols = append(bin.Symbols, dynlib.GoString(name))
	}
	var err error
	bin.Cubin, err = output(prog, nvrtcGetCUBINSize, nvrtcGetCUBIN)
	if err == nil && len(bin.Cubin) == 0 {
		err = &CompileError{src.Name, "the options " + strings.Join(src.Options, " ") + " make no cubin"}
	}
	return bin, err
}

func (src Source) hasOption(prefixes ...string) bool {
	return slices.ContainsFunc(src.Options, func(option string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(option, prefix) })
	})
}

// options adds the defaults that the source does not override. The library must be loaded.
func (src Source) options() []string {
	options := slices.Clone(src.Options)
	if !src.hasOption("--gpu-architecture", "-arch") {
		options = append(options, fmt.Sprintf("--gpu-architecture=sm_%d", cmp.Or(targetFor(src.SM), src.SM)))
	}
	if !src.hasOption("--std", "-std") {
		options = append(options, "--std=c++17")
	}
	return options
}

func compileError(src Source, prog uintptr, status int32) error {
	raw, _ := output(prog, nvrtcGetProgramLogSize, nvrtcGetProgramLog)
	log := strings.TrimSpace(dynlib.Text(raw))
	if log == "" {
		log = check(nvrtcCompileProgram, status).Error()
	}
	if err := Supports(src.SM); err != nil && !src.hasOption("--gpu-architecture", "-arch") {
		log += "\n" + err.Error()
	}
	return &CompileError{src.Name, log}
}

// output reads one of a program's results.
func output(prog uintptr, size, get *dynlib.Proc) ([]byte, error) {
	var n uintptr
	if err := check(size, size.Call(prog, uintptr(unsafe.Pointer(&n)))); err != nil || n == 0 {
		return nil, err
	}
	buf := make([]byte, n)
	return buf, check(get, get.Call(prog, uintptr(unsafe.Pointer(&buf[0]))))
}

func cStrings(list []string) []*byte {
	pointers := make([]*byte, len(list))
	for i, s := range list {
		pointers[i] = dynlib.CString(s)
	}
	return pointers
}

func check(p *dynlib.Proc, status int32) error {
	if status == 0 {
		return nil
	}
	return fmt.Errorf("%s: %s", p.Name, dynlib.GoString(nvrtcGetErrorString.Word(uintptr(status))))
}
