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
	case count >= 6*target.Multiprocessors && p.Rows > 128:
		return []Tile{{128, 128, 2}}
	case 2*count > target.Multiprocessors && p.Rows > 128:
		return []Tile{{128, 128, 2}, {64, 128, 2}}
	case p.Rows > 64:
		return []Tile{{64, 64, 1}, {64, 128, 2}}
	}
	return []Tile{{64, 64, 1}}
}

// Generate returns the kernel, unless the epilogue does not fit. Its parameters are a tensor map of each operand, the
// address of the bias, and then those of any [Kernel]. If the epilogue has reductions, the kernel leaves partial
// results in some buffers, for a second one to finish.
func (p Tiled) Generate(tile Tile, target Target) (out Kernel, tail *loop.Kernel, partials []*loop.Buffer, ok bool) {
	e, ok := p.kernel()
	lanes := 16 / e.sums.DType.Size()
	if !ok || !e.keepsTo(tile.Columns, lanes) {
		return out, nil, nil, false
	}
	turns := ceilDiv(p.Rows, tile.Rows*tile.Cluster) * ceilDiv(p.Columns, tile.Columns)
	w := tiledWriter{epilogue: e, tile: tile}
	w.writer = newWriter(e.Kernel, tiling{outer: e.columns, inner: e.rows, lanes: lanes, unroll: 1})
	w.unroll = w.inFlight()
	total := e.reduces(e.columns)
	switch perRow := e.Varies(e.rows); {
	case !e.Reduces() && !slices.ContainsFunc(e.instructions(loop.Store), func(i int) bool { return !perRow[i] }):
	case !e.reduces(e.rows) || !total && len(e.Select(true)) > len(e.rows):
		return out, nil, nil, false
	case total:
		tail, partials = e.Tail(4 * turns * tile.Cluster)
	default:
		tail, partials = e.Tail(4 * tile.Cluster * ceilDiv(p.Rows, tile.Rows*tile.Cluster))
	}
	if slices.ContainsFunc(partials, func(b *loop.Buffer) bool { return b.DType != ir.F32 }) {
		return out, nil, nil, false
	}
	w.buffers = append(slices.DeleteFunc(w.buffers, func(b *loop.Buffer) bool { return b == e.sums }), partials...)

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
	w.finish(partials, total)
	w.line("});")

	stage, staging := (tile.Rows+tile.Columns)/64*boxBytes, 8*16*tile.Columns*e.sums.DType.Size()
	stages := min((target.SharedMemory-staging)/(stage+16), maxStages)
	out = Kernel{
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
	return out, tail, partials, stages >= 2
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

// tiledWriter writes an epilogue for a warp, which has 16 rows at a time. A thread keeps one vector of columns.
type tiledWriter struct {
	*writer
	epilogue epilogue
	tile     Tile
}

// streamed returns the loads of tensors that are about as large as the result, and so come from memory.
func (w tiledWriter) streamed() []int {
	return w.Where(func(i int, in *loop.Instr) bool {
		return in.Kind == loop.Load && in.Buffer != w.epilogue.sums && len(in.Operands()) == 0 && w.packed(in) &&
			w.isInner[i] && 2*in.Buffer.Len > w.Size()
	})
}

// fetched returns the loads that are made a turn of the epilogue before they are used, and their bytes for one row.
func (w tiledWriter) fetched() (loads []int, bytes int) {
	const mostBytes = 64
	for i := range w.Code {
		in := &w.Code[i]
		if in.Kind != loop.Load || in.Buffer == w.epilogue.sums || len(in.Operands()) > 0 || !w.packed(in) {
			continue
		}
		if more := w.lanes * in.Buffer.DType.Size(); w.isInner[i] && bytes+more <= mostBytes {
			loads, bytes = append(loads, i), bytes+more
		}
	}
	return loads, bytes
}

// fetcher declares those registers, and the function that fills them for a turn.
func (w tiledWriter) fetcher() {
	loads, _ := w.fetched()
	if loads == nil {
		w.line("const auto fetch = [](const Tile<P>&, int, int) {};")
		return
	}
	for _, i := range loads {
		w.line("Pack<%s, %d> next%d[%d];", storedType[w.Code[i].Buffer.DType], w.lanes, i, w.unroll)
	}
	w.line("const auto fetch = [&](const Tile<P>& tile, int half, int at) {")
	w.column()
	w.rowsOfTurn()
	for _, i := range loads {
		in := &w.Code[i]
		w.line("FOR(u, %d) copyPack(next%d[u], %s + (%s));", w.unroll, i, w.pointer(in), w.address(in.Index, false))
	}
	w.line(`asm volatile("" ::: "memory"); };`) // so that they stay ahead of the stores
}

// column finds the thread's vector of columns.
func (w tiledWriter) column() {
	w.line("const int mine = tile.column + threadIdx.x %% %d * %d;", w.tile.Columns/w.lanes, w.lanes)
	w.line("const bool live = P::Columns %% P::TileColumns == 0 || mine < P::Columns;")
	w.line("const int column = live ? mine : tile.column;")
	w.columnCounters("column")
}

// rowsOfTurn finds the rows of the turn that starts at some row of a half.
func (w tiledWriter) rowsOfTurn() {
	w.line("bool on[%d];", w.unroll)
	w.line("FOR(u, %d) { int row = tile.first(half) + at + u * %d;"+
		" on[u] = live && (P::Rows %% %d == 0 || row < P::Rows);"+
		" if (P::Rows %% %[3]d != 0) row = min(row, P::Rows - 1);%s }",
		w.unroll, 32*w.lanes/w.tile.Columns, w.tile.Rows*w.tile.Cluster, w.rowCounters("row"))
}

// inFlight returns the number of rows that a thread works on at once.
func (w tiledWriter) inFlight() int {
	loads := w.Where(func(i int, in *loop.Instr) bool { return in.Kind == loop.Load && w.isInner[i] && w.isVector[i] })
	if _, bytes := w.fetched(); bytes > 32 || len(loads)*w.lanes > 24 {
		return 2
	}
	return 4
}

func (w tiledWriter) columnCounters(column string) {
	for _, d := range w.outer {
		w.line("const %s i%d = %s;", w.index, d, w.counter(fmt.Sprintf("(u32)%s / %d", column, w.lanes), w.outer, d))
	}
}

func (w tiledWriter) rowCounters(row string) (assignments string) {
	for _, d := range w.inner {
		w.line("%s i%d[%d];", w.index, d, w.unroll)
		assignments += fmt.Sprintf(" i%d[u] = %s;", d, w.counter("(u32)"+row, w.inner, d))
	}
	return assignments
}

// prefetch brings what the epilogue will load into the L2 cache, while the sums are made. A lane takes a row.
func (w tiledWriter) prefetch() {
	for _, i := range w.streamed() {
		in := &w.Code[i]
		line := 128 / in.Buffer.DType.Size()
		w.line("if (threadIdx.x %% 32 < %d) FOR(j, %d) {", w.tile.Rows/4, ceilDiv(w.tile.Columns, line))
		w.line("const int u = 0, row = min(tile.first(threadIdx.x %% 32 / 16) + (int)threadIdx.x %% 16, P::Rows - 1);")
		w.line("const int column = min(tile.column + j * %d, P::Columns - %d);", line, w.lanes)
		w.columnCounters("column")
		w.line("%s prefetch(%s + (%s)); }", w.rowCounters("row"), w.pointer(in), w.address(in.Index, false))
	}
}

func (w tiledWriter) finish(partials []*loop.Buffer, total bool) {
	e, across := w.epilogue, w.tile.Columns/w.lanes
	w.column()
	reductions := e.instructions(loop.Reduce)
	stores := slices.DeleteFunc(e.instructions(loop.Store), func(i int) bool { return !w.isInner[i] })
	var reduced []int
	for _, i := range reductions {
		reduced = append(reduced, w.Code[i].Args[0])
		w.declare(i)
		w.reset(i)
	}
	needed := w.Needs(slices.Concat(stores, reduced), nil)
	w.values(w.Where(func(i int, _ *loop.Instr) bool { return needed[i] && !w.isInner[i] }))

	w.line("FOR(half, %d) {", w.tile.Rows/64)
	w.line("tile.stage(half);")
	step := 32 / across * w.unroll
	w.line(`_Pragma("unroll 1") for (int turn = 0; turn < 16; turn += %d) {`, step)
	w.line("const int at = turn + threadIdx.x %% 32 / %d;", across)
	w.rowsOfTurn()
	loads, _ := w.fetched()
	for _, i := range loads {
		w.declare(i)
		w.line("FOR(u, %d) load(%s, next%d[u].e);", w.unroll, w.row(i), i)
	}
	w.line("if (16 * half + turn + %d < %d) fetch(tile, half + (turn + %[1]d) / 16, (at + %[1]d) %% 16);",
		step, w.tile.Rows/4)
	w.values(slices.DeleteFunc(w.streamed(), func(i int) bool { return !needed[i] }))
	for i, in := range w.Code {
		if in.Buffer == e.sums {
			w.declare(i)
			w.line("FOR(u, %d) tile.read(%s, at + u * %d, %s);",
				w.unroll, w.row(i), 32/across, w.address(e.columnOf(in), false))
		}
	}
	w.values(reduced)
	for _, i := range reductions {
		w.accumulate(i)
	}
	w.stores(stores, "on[u]")
	w.line("}}")

	for j, i := range reductions {
		to, op := w.pointer(&loop.Instr{Buffer: partials[j]}), w.Code[i].Op
		if total {
			w.line("along<%v, 32>(v%d[0], nullptr);", op, i)
			w.line("if (threadIdx.x %% 32 == 0) %s[tile.number * 4 + threadIdx.x / 32 %% 4] = v%d[0][0];", to, i)
			continue
		}
		w.line("down<%v, %d, 32>(v%d[0], nullptr);", op, across, i)
		w.line("if (live && threadIdx.x %% 32 < %d) store(%s + (i64)(tile.row / P::TileRows * 4"+
			" + threadIdx.x / 32 %% 4) * P::Columns + column, v%d[0]);", across, to, i)
	}
}
