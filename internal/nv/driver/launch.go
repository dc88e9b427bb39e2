package driver

import (
	"math"
	"runtime"
	"unsafe"
)

var (
	cuLaunchKernel   = procs.Need("cuLaunchKernel")
	cuLaunchKernelEx = procs.Want("cuLaunchKernelEx")
)

const attrProgrammaticSerialization = 6

// Config is the shape of a launch. An extent of 0 counts as 1.
type Config struct {
	Grid, Block [3]int
	Shared      int // bytes of dynamic shared memory; see [Function.AllowShared]

	// Overlap lets the kernel start before the one ahead of it in the stream has ended (programmatic
	// dependent launch, from sm_90). It must run griddepcontrol.wait before it touches that kernel's data.
	Overlap bool
}

// Args holds a kernel's arguments in order. The zero value has none. A launch copies them, so one Args can
// be launched again, or reset and refilled without allocating.
type Args struct {
	words  []uint64
	starts []int
	table  []unsafe.Pointer
}

// Reset removes all arguments.
func (a *Args) Reset() { a.words, a.starts = a.words[:0], a.starts[:0] }

// Word adds an argument of up to 8 bytes, from the low bytes of w.
func (a *Args) Word(w uint64) {
	a.starts = append(a.starts, len(a.words))
	a.words = append(a.words, w)
}

// Pointer adds a device address.
func (a *Args) Pointer(addr uintptr) { a.Word(uint64(addr)) }

// Int adds an integer of any width.
func (a *Args) Int(i int64) { a.Word(uint64(i)) }

// Float32 adds a float.
func (a *Args) Float32(f float32) { a.Word(uint64(math.Float32bits(f))) }

// Float64 adds a double.
func (a *Args) Float64(f float64) { a.Word(math.Float64bits(f)) }

// Bytes adds a struct, laid out as in C.
func (a *Args) Bytes(b []byte) {
	start := len(a.words)
	a.starts = append(a.starts, start)
	a.words = append(a.words, make([]uint64, max(1, (len(b)+7)/8))...)
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&a.words[start])), len(b)), b)
}

// pointers returns the address of a C array of pointers to the arguments. All of it is on the heap.
func (a *Args) pointers() uintptr {
	if a == nil || len(a.starts) == 0 {
		return 0
	}
	a.table = a.table[:0]
	for _, start := range a.starts {
		a.table = append(a.table, unsafe.Pointer(&a.words[start]))
	}
	return uintptr(unsafe.Pointer(&a.table[0]))
}

// launchConfig is a CUlaunchConfig.
type launchConfig struct {
	grid, block [3]uint32
	shared      uint32
	stream      Stream
	attrs       *launchAttribute
	numAttrs    uint32
}

// launchAttribute is a CUlaunchAttribute.
type launchAttribute struct {
	id    int32
	value [8]uint64
}

// Launch queues the kernel on s. The arguments are not checked.
func (f Function) Launch(s Stream, c Config, args *Args) error {
	defer runtime.KeepAlive(args)
	g, b := extents(c.Grid), extents(c.Block)
	if c.Overlap && cuLaunchKernelEx.Found() { // without it the kernel only starts later
		attr := &launchAttribute{id: attrProgrammaticSerialization, value: [8]uint64{1}}
		config := &launchConfig{g, b, uint32(c.Shared), s, attr, 1}
		return check(cuLaunchKernelEx,
			cuLaunchKernelEx.Call(uintptr(unsafe.Pointer(config)), uintptr(f), args.pointers(), 0))
	}
	return check(cuLaunchKernel, cuLaunchKernel.Fast(uintptr(f), uintptr(g[0]), uintptr(g[1]), uintptr(g[2]),
		uintptr(b[0]), uintptr(b[1]), uintptr(b[2]), uintptr(c.Shared), uintptr(s), args.pointers(), 0))
}

// extents saturates, so that the driver refuses an extent that is too large.
func extents(dims [3]int) (e [3]uint32) {
	for i, n := range dims {
		e[i] = uint32(min(uint64(max(n, 1)), math.MaxUint32))
	}
	return e
}
