package codegen

import (
	_ "embed"
	"fmt"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
)

//go:embed recurrent.cuh
var recurrentPrelude string

// Recurrent is a float32 matrix product with few rows, by a weight that no kernel near it writes, together with the
// elementwise kernel that reads it. That is one step of a recurrent layer. It needs compute capability 9.0.
type Recurrent struct {
	Rows, Inner, Columns int
	// The distances between the input's rows, and between the weight's rows and its columns.
	InputRow, WeightRow, WeightColumn int
	// Aligned is set if both operands start at a multiple of 16 bytes.
	Aligned bool
	// Result is the product as Epilogue knows it. It is written only if Stored.
	Result *loop.Buffer
	Stored bool
	// Epilogue is nil, or takes each of its points from the same place in each of the result's gates: equal ranges of
	// columns.
	Epilogue *loop.Kernel
}

const (
	recurrentThreads = 128
	recurrentRows    = 64 // of a block
	maxGates         = 8
	maxSplits        = 8    // the largest cluster that every GPU has
	weightTile       = 8192 // elements in a block, so that three blocks fit on a multiprocessor
	// maxWeightReads is the size, in elements, at which cuBLASLt and a separate kernel draw level on an H100.
	maxWeightReads = 1 << 21
)

// recurrentTiling is described in recurrent.cuh.
type recurrentTiling struct{ gates, width, units, splits, slice, chunk, blocks int }

func (p Recurrent) tile(gates int, target Target) recurrentTiling {
	t := recurrentTiling{gates: gates, width: p.Columns / gates, units: 64 / ceilPow2(gates)}
	if gates == 1 && p.Inner > p.Columns {
		t.units = 32
	}
	tiles := ceilDiv(p.Rows, recurrentRows) * ceilDiv(t.width, t.units)
	for t.splits = 2; t.splits < maxSplits; t.splits *= 2 {
		crowded := recurrentRows/t.splits*t.units > 4*recurrentThreads || p.Inner/t.splits*gates*t.units > weightTile
		if !crowded && (2*t.splits*tiles > target.Multiprocessors || p.Inner/t.splits <= 32) {
			break
		}
	}
	steps := ceilDiv(p.Inner, 16*t.splits)
	t.chunk = ceilDiv(steps, ceilDiv(steps, 512/max(gates*t.units, 32))) // as many as the registers hold
	t.slice, t.blocks = 16*t.chunk*ceilDiv(steps, t.chunk), tiles*t.splits
	return t
}

func (t recurrentTiling) shared() int {
	return 4*(t.slice*t.gates*t.units+recurrentRows*(t.gates*t.units+8)) + 8
}

// epilogue returns the kernel over rows and units that uses the product, or nil if Epilogue is not one.
func (p Recurrent) epilogue() *loop.Kernel {
	k := &loop.Kernel{Dims: []int{p.Rows, p.Columns}, Reduced: make([]bool, 2)}
	if p.Epilogue != nil {
		k = p.Epilogue.AsMatrix(p.Rows)
		if k == nil || k.Scatters() || p.Columns%k.Dims[1] != 0 || p.Columns/k.Dims[1] > maxGates {
			return nil
		}
	}
	width := k.Dims[1]
	gate := func(base int) loop.Index {
		return loop.Index{Base: base, Steps: []int{p.Columns * min(p.Rows-1, 1), 1}}
	}
	if slices.ContainsFunc(k.Code, func(in loop.Instr) bool {
		return in.Buffer == p.Result && (in.Kind != loop.Load || in.Args != nil || in.Index.Base >= p.Columns ||
			!in.Index.Equal(gate(in.Index.Base/width*width)))
	}) {
		return nil
	}
	for base := 0; p.Stored && base < p.Columns; base += width {
		k.Code = append(k.Code,
			loop.Instr{Kind: loop.Load, DType: ir.F32, Buffer: p.Result, Index: gate(base)},
			loop.Instr{Kind: loop.Store, DType: ir.F32, Buffer: p.Result, Index: gate(base), Args: []int{len(k.Code)}})
	}
	return k
}

// Generate returns the kernel, unless Epilogue does not fit or a library would be faster. Its parameters are the
// address of the input, of the weight, and then those of any [Kernel].
func (p Recurrent) Generate(target Target) (out Kernel, ok bool) {
	k := p.epilogue()
	if k == nil {
		return out, false
	}
	t := p.tile(p.Columns/k.Dims[1], target)
	if ceilDiv(p.Rows, recurrentRows)*p.Inner*p.Columns > maxWeightReads || t.blocks > 2*target.Multiprocessors ||
		t.shared() > target.SharedMemory {
		return out, false
	}
	own, stride := recurrentRows/t.splits, recurrentThreads/t.units
	w := newWriter(k, tiling{outer: []int{1}, inner: []int{0}, lanes: 1, unroll: ceilDiv(own, stride)})
	w.line("Product<P> product(input, weight);")
	w.line("product.fetch();")
	w.line("begin();")
	w.line("const int r = threadIdx.x / %d, unit = threadIdx.x %% %[1]d;", t.units)
	w.line("const bool live = product.unit + unit < %d;", t.width)
	w.line("const int i1 = live ? product.unit + unit : 0;")
	w.line("bool on[%d]; int i0[%[1]d];", w.unroll)
	w.line("FOR(u, %d) { i0[u] = product.row + product.split * %d + r + u * %d; "+
		"on[u] = r + u * %[3]d < %[2]d && i0[u] < %[4]d; if (!on[u]) i0[u] = 0; }",
		w.unroll, own, stride, p.Rows)
	w.values(k.Where(func(_ int, in *loop.Instr) bool {
		return in.IsPlainLoad() && in.Buffer != p.Result
	}))
	w.line("product.multiply();")
	w.line("if (!live || !on[0]) return;")
	for i, in := range k.Code {
		if in.Kind == loop.Load && in.Buffer == p.Result {
			w.declare(i)
			w.line("FOR(u, %d) %s = product.at(r + u * %d, %d, unit);",
				w.depth(i), w.ref(i), stride, in.Index.Base/t.width)
		}
	}
	w.stores(k.Where(func(_ int, in *loop.Instr) bool { return in.Kind == loop.Store }), "on[u]")

	out.Buffers = w.buffers
	wide := p.Aligned && p.Inner%4 == 0
	out.Blocks, out.Threads, out.Shared = t.blocks, recurrentThreads, t.shared()
	out.Source = recurrentPrelude + fmt.Sprintf(`
struct P {
  static constexpr int Rows = %d, K = %d, Width = %d, InputRow = %d, WeightRow = %d, WeightColumn = %d;
  static constexpr int Units = %d, Columns = %d, Splits = %d, Slice = %d, Chunk = %d;
  static constexpr bool WideInput = %t, WideWeight = %t;
};
extern "C" __global__ void CLUSTER(%[9]d) __launch_bounds__(%[14]d, 3)
%s(const float* input, const float* weight%s, u8*, u32*) {
%s}
`, p.Rows, p.Inner, t.width, p.InputRow, p.WeightRow, p.WeightColumn, t.units, t.gates*t.units, t.splits,
		t.slice, t.chunk,
		wide && p.InputRow%4 == 0, wide && p.WeightRow == 1 && p.WeightColumn%4 == 0, recurrentThreads, Entry,
		w.parameters(), &w.text)
	return out, true
}
