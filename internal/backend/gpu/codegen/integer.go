package codegen

import (
	_ "embed"
	"fmt"
)

//go:embed integer.cuh
var integerPrelude string

// IntegerProduct is an ir.IntegerMatMul. integer.cuh describes the kernel.
type IntegerProduct struct{ Batch, Rows, Columns, Inner int }

// Generate returns the kernel. Its parameters are the addresses of the four inputs and of the result, and then those of
// any [Kernel].
func (p IntegerProduct) Generate() Kernel {
	const side, threads = 64, 128
	return Kernel{
		Blocks: p.Batch * ceilDiv(p.Rows, side) * ceilDiv(p.Columns, side), Threads: threads,
		Source: integerPrelude + fmt.Sprintf(`
struct P { static constexpr int M = %d, N = %d, K = %d; };
extern "C" __global__ void __launch_bounds__(%d) %s(
    const u32* x, const u32* w, const int* xZero, const int* wZero, int* y, u8*, u32*) {
  begin();
  multiplyIntegers<P>(x, w, *xZero, wZero, y);
}
`, p.Rows, p.Columns, p.Inner, threads, Entry),
	}
}
