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
func (q Quantized) Generate(target Target) (out Kernel, ok bool) {
	const mostOwn = 8
	own := min(q.Rows, mostOwn, QuantizedInner/q.Inner)
	chunks, halves := ceilDiv(q.Rows, own), q.halves(mostOwn/own, target)
	blockColumns := halves * ir.PanelRows / 2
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
  static constexpr int Rows = %d, K = %d, Width = %d, Bits = %d, Group = %d, Own = %d, Chunks = %d, Halves = %d;
};
%s
extern "C" __global__ void __launch_bounds__(%d, 2) %s(const %[1]s* x, %[13]s%[1]s* y, %[14]su8*, u32*) {
  const u8* codes;
  const P::Scale* scales;
  int first, width, before;
%s  Quantized<P> product{(int)blockIdx.x - first, width};
%s%s  product.multiply(x, codes, scales, y + before);
}
`, storedType[q.Element], q.Rows, q.Inner, width, q.Weights[0].Bits, q.Weights[0].Group, own, chunks, halves,
		p.function, blockThreads, Entry, &weights, p.parameters, &choices,
		q.start(p, "product.fetch(codes, scales, 0);"), p.call)
	return out, true
}

// halves returns how many half panels a block takes, a power of two up to most. Every block prepares the rows for
// itself, so it takes what its registers hold, while there are blocks for every multiprocessor.
func (q Quantized) halves(most int, target Target) int {
	const slots, registers = 64, 16 // runs that a block has in hand; a thread's vectors of 16 bytes
	all := 0
	for _, w := range q.Weights {
		all += ceilDiv(w.Rows, ir.PanelRows/2)
	}
	held := ceilDiv(q.Inner/32, slots) * q.Weights[0].Bits
	return ceilPow2(max(min(most, registers/held, all/target.Multiprocessors), 1)+1) / 2
}
