package codegen

import (
	_ "embed"
	"fmt"

	"github.com/kiln/kiln/internal/compiler/ir"
)

//go:embed quantized.cuh
var quantizedPrelude string

// Quantized is an [ir.QuantizedMatMul] of a few rows. quantized.cuh describes the kernel.
type Quantized struct {
	FewRows
	Weight ir.Quantized
}

// The most that a [Quantized] takes.
const (
	QuantizedRows  = 64
	QuantizedInner = 1 << 15 // which fills a block's shared memory
)

// Generate returns the kernel, unless the prologue is too large. Its parameters are the address of the rows, of the
// codes, of the scales and of the result, and then those of any [Kernel].
func (q Quantized) Generate() (out Kernel, ok bool) {
	const mostOwn, blockColumns = 8, ir.PanelRows / 2
	own := min(q.Rows, mostOwn, QuantizedInner/q.Inner)
	chunks := ceilDiv(q.Rows, own)
	p, ok := q.prologue(&out)
	if !ok || q.Prologue != nil && (chunks > 1 || q.Input.Bytes()+own*q.Inner*5/4 > maxPrologueBytes) {
		return out, false
	}
	out.Blocks, out.Threads = ceilDiv(q.Weight.Rows, blockColumns)*chunks, blockThreads
	out.Source = quantizedPrelude + fmt.Sprintf(`
struct P {
  typedef %s Element;
  static constexpr int Rows = %d, K = %d, Width = %d, Bits = %d, Group = %d, Own = %d, Chunks = %d;
};
%s
extern "C" __global__ void __launch_bounds__(%d, 2) %s(const %[1]s* x, const u8* codes, const f16* scales,
    %[1]s* y, %[12]su8*, u32*) {
  Quantized<P> product;
%s%s  product.multiply(x, codes, scales, y);
}
`, storedType[q.Element], q.Rows, q.Inner, q.Weight.Rows, q.Weight.Bits, q.Weight.Group, own, chunks, p.function,
		blockThreads, Entry, p.parameters, q.start("product.fetch(codes, scales, 0);"), p.call)
	return out, true
}
