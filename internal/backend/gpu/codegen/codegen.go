// Package codegen writes CUDA C for fused kernels. It needs no GPU.
//
// Sizes and strides are constants in the source, so equal layers share one kernel and the compiler turns every
// division into a multiplication.
package codegen

import (
	"cmp"
	"embed"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"sync"

	"github.com/kiln/kiln/internal/compiler/loop"
	"github.com/kiln/kiln/internal/nv/nvrtc"
)

// Prelude is the types and functions that a kernel starts with.
//
//go:embed prelude.cuh
var Prelude string

//go:embed *.cuh
var templates embed.FS

// Version changes with the code that kernels are made from, and so with their speed.
var Version = sync.OnceValue(func() uint32 {
	sum := crc32.NewIEEE()
	entries, _ := templates.ReadDir(".")
	for _, entry := range entries {
		text, _ := templates.ReadFile(entry.Name())
		sum.Write(text)
	}
	return sum.Sum32()
})

// For returns what NVRTC needs to compile the kernel. It may not fuse products and sums: the code says where.
func (k Kernel) For(sm int) nvrtc.Source {
	options := []string{"--fmad=false", "--device-as-default-execution-space"}
	if k.Specific {
		options = append(options, fmt.Sprintf("--gpu-architecture=sm_%da", sm))
	}
	return nvrtc.Source{Name: "fused.cu", Code: Prelude + k.Source, SM: sm, Options: options}
}

// Entry is the name of every generated kernel.
const Entry = "fused"

// Target describes the GPU.
type Target struct {
	Multiprocessors int
	SharedMemory    int // the most that a block can have
	Cluster         int // the most blocks that can share their shared memory, or 0
	Deterministic   bool
}

// Kernel is the code for one launch. Its parameters are the address of each buffer, then of Scratch bytes of its
// own, and then of Counters 32-bit words that are zero before and after it runs.
type Kernel struct {
	Source          string
	Blocks, Threads int
	Shared          int // bytes of dynamic shared memory
	Buffers         []*loop.Buffer
	Scratch         int
	Counters        int
	Specific        bool // it has instructions that later GPUs lack
}

// shareSource gives kernels for compute capability 9.0 one text, in which KERNEL picks each, and one scratch memory.
func shareSource(kernels []Kernel, head, text string, scratch int) {
	for i := range kernels {
		k := &kernels[i]
		k.Source, k.Scratch, k.Specific = fmt.Sprintf("%s#define KERNEL %d\n%s", head, i, text), scratch, true
	}
}

// A kernel of up to briefBlocks takes less time than starting the next one does, so it starts that before it waits.
const briefBlocks = 16

// Generate returns one kernel that does the work of one or more, each on its own range of blocks.
func Generate(kernels []*loop.Kernel, target Target) Kernel {
	var out Kernel
	var functions, calls strings.Builder
	var declarations, attributes string
	names, shared, together := map[string]string{}, 8, 1
	for _, k := range kernels {
		w := newWriter(k, newTiling(k, target, len(kernels) > 1))
		body := w.function()
		if names[body] == "" {
			names[body] = fmt.Sprint("part", len(names))
			fmt.Fprintf(&functions, "DEV void %s%s\n", names[body], body)
		}
		args := []string{
			fmt.Sprintf("blockIdx.x - %d", out.Blocks), "shared", fmt.Sprint("scratch + ", out.Scratch),
			fmt.Sprint("counters + ", out.Counters),
		}
		for _, b := range w.buffers {
			if !slices.Contains(out.Buffers, b) {
				out.Buffers = append(out.Buffers, b)
			}
			args = append(args, fmt.Sprintf("(%s*)m%d", storedType[b.DType], slices.Index(out.Buffers, b)))
		}
		out.Blocks, out.Threads = out.Blocks+cmp.Or(w.parts, w.columns*w.splits), w.threads
		out.Shared = max(out.Shared, w.keptBytes)
		if w.parts > 0 {
			together = Resident
		}
		if w.kept > 0 {
			declarations, attributes = w.keptDeclarations()
			together = max(keptBlocks*keptThreads/w.threads, 2)
		}
		out.Scratch, shared = out.Scratch+w.scratch, max(shared, w.shared)
		if w.scratch > 0 {
			out.Counters, together = out.Counters+w.columns, Resident
		}
		fmt.Fprintf(&calls, "  if (blockIdx.x < %du) return %s(%s);\n",
			out.Blocks, names[body], strings.Join(args, ", "))
	}
	bounds := fmt.Sprint(out.Threads)
	if together > 1 {
		bounds += fmt.Sprint(", ", together)
	}
	start := "begin();"
	if out.Blocks <= briefBlocks {
		start = "launchNext(); begin();"
	}
	var params strings.Builder
	for i := range out.Buffers {
		fmt.Fprintf(&params, "void* m%d, ", i)
	}
	out.Source = declarations + fmt.Sprintf(`%s
extern "C" __global__ void %s__launch_bounds__(%s) %s(%su8* scratch, u32* counters) {
  __shared__ double shared[%d];
  %s
%s}
`, &functions, attributes, bounds, Entry, &params, shared/8, start, &calls)
	return out
}
