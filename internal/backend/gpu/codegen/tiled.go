package codegen

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
)

var (
	//go:embed hopper.cuh
	hopperPrelude string
	//go:embed tiled.cuh
	tiledPrelude string
)

// Tiled is a product of two 16-bit matrices, or a sum of such, on the tensor cores of compute capability 9.0, with its
// epilogue inside. tiled.cuh describes the kernel.
type Tiled struct {
	Finish
	Inner   []int // of each product in the sum
	Element ir.DType
	// AAlongK and BAlongK are set if an operand's neighbouring elements are those that are summed over.
	AAlongK, BAlongK bool
	Bias             bool
}

// Tile is the part of the result that a warpgroup makes at a time, and the number of blocks that share their B.
type Tile struct{ Rows, Columns, Cluster int }

const (
	tiledThreads = 384
	boxBytes     = 64 * 64 * 2
	maxStages    = 8
)

// Tiles returns the tiles that are worth trying, the likely best first. Small ones are for a product that has too few
// large ones to give every multiprocessor several.
func (p Tiled) Tiles(target Target) []Tile {
	count := ceilDiv(p.Rows, 128) * ceilDiv(p.Columns, 128)
	switch {
	case count >= 2*target.Multiprocessors && p.Columns <= 64:
		return []Tile{{128, 64, 1}}
	case count >= 6*target.Multiprocessors && p.Rows > 128:
		return []Tile{{128, 128, 2}}
	case 2*count > target.Multiprocessors && p.Rows > 128:
		return []Tile{{128, 128, 2}, {64, 128, 2}}
	case p.Rows > 64:
		return []Tile{{64, 64, 1}, {64, 128, 2}}
	}
	return []Tile{{64, 64, 1}}
}

// TiledCode is what runs a [Tiled], in this order.
type TiledCode struct {
	// Products has the kernel. If the epilogue reads the result's first row, one that makes that comes before it. Their
	// parameters are a tensor map of each operand, the address of the bias, and then those of any [Kernel].
	Products []Kernel
	// Tail, if the epilogue has reductions, finishes them from the Partials that it leaves.
	Tail     *loop.Kernel
	Partials []*loop.Buffer
}

// Generate returns the code, unless the epilogue does not fit.
func (p Tiled) Generate(tile Tile, target Target) (code TiledCode, ok bool) {
	e, ok := p.kernel()
	lanes := 16 / e.sums.DType.Size()
	if !ok || !e.keepsTo(tile.Columns, lanes) {
		return code, false
	}
	if e.readsFirstRow {
		first := p
		first.Finish = Finish{Rows: min(p.Rows, 64), Columns: p.Columns, Result: p.Result, Stored: true}
		code, _ = first.Generate(Tile{64, 64, 1}, target)
	}
	turns := ceilDiv(p.Rows, tile.Rows*tile.Cluster) * ceilDiv(p.Columns, tile.Columns)
	w := tiledWriter{epilogue: e, tile: tile}
	w.writer = newWriter(e.Kernel, tiling{outer: e.columns, inner: e.rows, lanes: lanes, unroll: 1})
	w.unroll = w.inFlight()
	total := e.reduces(e.columns)
	switch perRow := e.Varies(e.rows); {
	case !e.Reduces() && !slices.ContainsFunc(e.instructions(loop.Store), func(i int) bool { return !perRow[i] }):
	case !e.reduces(e.rows) || !total && len(e.Select(true)) > len(e.rows):
		return code, false
	case total:
		code.Tail, code.Partials = e.Tail(4 * turns * tile.Cluster)
	default:
		code.Tail, code.Partials = e.Tail(4 * tile.Cluster * ceilDiv(p.Rows, tile.Rows*tile.Cluster))
	}
	if slices.ContainsFunc(code.Partials, func(b *loop.Buffer) bool { return b.DType != ir.F32 }) {
		return code, false
	}
	w.buffers = append(slices.DeleteFunc(w.buffers, func(b *loop.Buffer) bool { return b == e.sums }),
		code.Partials...)

	var maps, terms []string
	steps := 0
	for i, inner := range p.Inner {
		for _, side := range []string{"left", "right"} {
			maps = append(maps, fmt.Sprint("const __grid_constant__ TensorMap ", side, i))
		}
		terms = append(terms, fmt.Sprintf("{&left%d, &right%[1]d, %d}", i, ceilDiv(inner, 64)))
		steps += ceilDiv(inner, 64)
	}
	w.fetcher()
	w.line("const Term terms[] = {%s};", strings.Join(terms, ", "))
	w.line("multiply<P>(terms, [&](const Tile<P>& tile) {")
	w.prefetch()
	w.line("fetch(tile, 0, threadIdx.x %% 32 / %d);", tile.Columns/lanes)
	w.line("}, [&](Tile<P>& tile) {")
	if p.Bias {
		w.line("tile.add(bias);")
	}
	w.line("tile.round();")
	w.finish(code.Partials, total)
	w.line("});")

	stage, staging := (tile.Rows+tile.Columns)/64*boxBytes, 8*16*tile.Columns*e.sums.DType.Size()
	stages := min((target.SharedMemory-staging)/(stage+16), maxStages)
	out := Kernel{
		Blocks: min(turns, target.Multiprocessors/tile.Cluster) * tile.Cluster, Threads: tiledThreads,
		Shared: stages*(stage+16) + staging, Buffers: w.buffers, Specific: true,
	}
	out.Source = hopperPrelude + tiledPrelude + fmt.Sprintf(`
struct P {
  typedef %s Element;
  typedef %s Result;
  static constexpr int Rows = %d, Columns = %d, Steps = %d, TileRows = %d, TileColumns = %d, Cluster = %d, Stages = %d;
  static constexpr bool AAlongK = %t, BAlongK = %t;
%s};
extern "C" __global__ void __cluster_dims__(%[8]d, 1, 1) __launch_bounds__(%[13]d, 1) %s(
    %[15]s, const %[1]s* bias%[16]s, u8*, u32*) {
%s}
`, storedType[p.Element], storedType[e.sums.DType], p.Rows, p.Columns, steps, tile.Rows, tile.Columns, tile.Cluster,
		stages, p.AAlongK, p.BAlongK, p.mma(tile), tiledThreads, Entry, strings.Join(maps, ", "), w.parameters(),
		&w.text)
	code.Products = append(code.Products, out)
	return code, stages >= 2
}

// mma returns the function that adds 64 rows by 16 of A, times B, to the sums.
func (p Tiled) mma(tile Tile) string {
	n := tile.Columns / 2
	names, operands := sumOperands(n, "+f")
	transposed := map[bool]int{false: 1}
	return fmt.Sprintf(`  static DEV void mma(float (&s)[%d], u64 a, u64 b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n%dk16.f32.%v.%[3]v {%s}, %%%[1]d, %%%[5]d, 1, 1, 1, %d, %d;"
      : %s : "l"(a), "l"(b));
  }
`, n, tile.Columns, p.Element, names, n+1, transposed[p.AAlongK], transposed[p.BAlongK], operands)
}

// sumOperands returns the lists that give an instruction the first n of the sums s.
func sumOperands(n int, constraint string) (inInstruction, inC string) {
	names, operands := make([]string, n), make([]string, n)
	for i := range n {
		names[i], operands[i] = fmt.Sprint("%", i), fmt.Sprintf(`%q(s[%d])`, constraint, i)
	}
	return strings.Join(names, ", "), strings.Join(operands, ", ")
}
