package codegen

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
)

//go:embed vector.cuh
var vectorPrelude string

// Vector is an [ir.Products] of a few rows by 16-bit weights. vector.cuh describes the kernel.
type Vector struct {
	Rows, Inner int
	Widths      []int
	Element     ir.DType
	// Early is set if no kernel near this one writes the weights.
	Early bool
	// Prologue, if set, makes the rows, as the whole of Input. Every block runs it, and the first stores the rest.
	Prologue *loop.Kernel
	Input    *loop.Buffer
}

const (
	// VectorRows and VectorInner are the most that a [Vector] takes.
	VectorRows, VectorInner = 4, vectorLoads * 8 * blockThreads
	vectorLoads             = 16       // of 16 bytes, that a thread holds
	maxPrologueBytes        = 40 << 10 // of shared memory
	maxPrologueBlocks       = 8        // that it would take as a kernel of its own
)

// Generate returns the kernel, unless the prologue is too large. Its parameters are the address of the rows, of each
// weight and of the result, and then those of any [Kernel].
func (v Vector) Generate() (out Kernel, ok bool) {
	team := min(max(ceilPow2(v.Inner/8), 32), blockThreads)
	parts := ceilDiv(v.Inner, 8*team)
	own := vectorLoads / ceilPow2(parts)
	columns, element := own*blockThreads/team, storedType[v.Element]

	var functions, prologue, params string
	if v.Prologue != nil {
		w := newWriter(v.Prologue, newTiling(v.Prologue, Target{Multiprocessors: 1}, true))
		w.shares = v.Input
		functions = "DEV void prologue" + w.function()
		if v.Input.Len != v.Rows*v.Inner || v.Input.Bytes() > maxPrologueBytes || v.Prologue.Scatters() ||
			w.scratch > 0 || w.columns*w.splits > maxPrologueBlocks {
			return out, false
		}
		args := ""
		for i, b := range w.buffers {
			if b == v.Input {
				args += ", rows"
				continue
			}
			args, params = args+fmt.Sprint(", b", i), params+fmt.Sprintf("%s* b%d, ", storedType[b.DType], i)
		}
		out.Buffers = slices.DeleteFunc(w.buffers, func(b *loop.Buffer) bool { return b == v.Input })
		prologue = fmt.Sprintf(`  __shared__ double shared[%d];
  __shared__ Pack<%s, 8> packs[%d];
  %[2]s* rows = packs[0].e;
  FOR(block, %[4]d) prologue(block, shared, nullptr, nullptr%s);
  __syncthreads();
  x = rows;
`, max(w.shared/8, 1), element, v.Input.Len/8, w.columns*w.splits, args)
	}

	var weights, choices strings.Builder
	width := 0
	for i, n := range v.Widths {
		fmt.Fprintf(&weights, "const %s* w%d, ", element, i)
		fmt.Fprintf(&choices,
			"  if (block >= %d) w = w%d, column = (block - %[1]d) * %[3]d, width = %d, before = %d;\n",
			out.Blocks, i, columns, n, width)
		out.Blocks, width = out.Blocks+ceilDiv(n, columns), width+n
	}
	order := "  begin();\n  product.fetch(w + (i64)column * P::K, width - column);\n"
	if v.Early {
		order = "  product.fetch(w + (i64)column * P::K, width - column);\n  begin();\n"
	}
	out.Threads = blockThreads
	out.Source = vectorPrelude + fmt.Sprintf(`
struct P {
  typedef %s Element;
  typedef %[1]s Result;
  static constexpr int Rows = %d, K = %d, Width = %d, Team = %d, Parts = %d, Own = %d, Columns = %d;
};
%s
extern "C" __global__ void __launch_bounds__(%d, 2) %s(const %[1]s* x, %[12]s%[1]s* y, %[13]su8*, u32*) {
  const int block = blockIdx.x;
  const %[1]s* w;
  int column, width, before;
%[14]s  Vector<P> product;
%s%s  product.multiply(x, y + before + column, width - column);
}
`, element, v.Rows, v.Inner, width, team, parts, own, columns, functions, blockThreads, Entry, &weights, params,
		&choices, order, prologue)
	return out, true
}
