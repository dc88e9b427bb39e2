package codegen

import (
	_ "embed"
	"fmt"
	"strings"

	"github.com/kiln/kiln/internal/compiler/ir"
)

//go:embed quantized.cuh
var quantizedPrelude string

// Quantized is an [ir.QuantizedProducts] of a few rows. quantized.cuh describes the kernel.
type Quantized struct {
	FewRows
	Weights []ir.Quantized
}

// The most that a [Quantized] takes.
const (
	QuantizedRows  = 64
	QuantizedInner = 1 << 15 // which fills a block's shared memory
)

// Generate returns the kernel, unless the prologue is too large. Its parameters are the address of the rows, of each
// weight's codes and scales, and of the result, and then those of any [Kernel].
func (q Quantized) Generate() (out Kernel, ok bool) {
	const mostOwn, blockColumns = 8, ir.PanelRows / 2
	own := min(q.Rows, mostOwn, QuantizedInner/q.Inner)
	chunks := ceilDiv(q.Rows, own)
	p, ok := q.prologue(&out)
	if !ok || q.Prologue != nil && (chunks > 1 || q.Input.Bytes()+own*q.Inner*5/4 > maxPrologueBytes) {
		return out, false
	}
	var weights, choices strings.Builder
	width := 0
	for i, w := range q.Weights {
		fmt.Fprintf(&weights, "const u8* c%d, const P::Scale* s%[1]d, ", i)
		fmt.Fprintf(&choices, "  if (blockIdx.x >= %d) codes = c%d, scales = s%[2]d, first = %[1]d, width = %[3]d, "+
			"before = %d;\n", out.Blocks, i, w.Rows, width)
		out.Blocks, width = out.Blocks+ceilDiv(w.Rows, blockColumns)*chunks, width+w.Rows
	}
	out.Threads = blockThreads
	_, scales := q.Weights[0].Types()
	out.Source = quantizedPrelude + fmt.Sprintf(`
struct P {
  typedef `+storedType[scales.DType]+` Scale;
  typedef %s Element;
  static constexpr int Rows = %d, K = %d, Width = %d, Bits = %d, Group = %d, Own = %d, Chunks = %d;
};
%s
extern "C" __global__ void __launch_bounds__(%d, 2) %s(const %[1]s* x, %[12]s%[1]s* y, %[13]su8*, u32*) {
  const u8* codes;
  const P::Scale* scales;
  int first, width, before;
%s  Quantized<P> product{(int)blockIdx.x - first};
%s%s  product.multiply(x, codes, scales, y + before, width);
}
`, storedType[q.Element], q.Rows, q.Inner, width, q.Weights[0].Bits, q.Weights[0].Group, own, chunks, p.function,
		blockThreads, Entry, &weights, p.parameters, &choices, q.start("product.fetch(codes, scales, 0);"), p.call)
	return out, true
}
