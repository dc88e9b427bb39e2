package codegen

import (
	_ "embed"
	"fmt"
	"strings"
)

//go:embed vector.cuh
var vectorPrelude string

// Vector is an [ir.Products] of a few rows by 16-bit weights. vector.cuh describes the kernel.
type Vector struct {
	FewRows
	Widths []int
}

// The most that a [Vector] takes.
const (
	VectorRows  = 4
	VectorInner = vectorLoads * 8 * blockThreads
)

const vectorLoads = 16 // of 16 bytes, that a thread holds

// Generate returns the kernel, unless the prologue is too large. Its parameters are the address of the rows, of each
// weight and of the result, and then those of any [Kernel].
func (v Vector) Generate() (out Kernel, ok bool) {
	team := min(max(ceilPow2(v.Inner/8), 32), blockThreads)
	parts := ceilDiv(v.Inner, 8*team)
	own := vectorLoads / ceilPow2(parts)
	columns, element := own*blockThreads/team, storedType[v.Element]

	p, ok := v.prologue(&out)
	if !ok {
		return out, false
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
`, element, v.Rows, v.Inner, width, team, parts, own, columns, p.function, blockThreads, Entry, &weights, p.parameters,
		&choices, v.start(p, "product.fetch(w + (i64)column * P::K, width - column);"), p.call)
	return out, true
}
