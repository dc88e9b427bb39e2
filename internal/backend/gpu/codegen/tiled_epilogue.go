package codegen

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/internal/compiler/loop"
)

// tiledWriter writes an epilogue for a warp, which has 16 rows at a time. A thread keeps one vector of columns.
type tiledWriter struct {
	*writer
	epilogue epilogue
	tile     Tile
}

// streamed returns the loads that come from memory for each row.
func (w tiledWriter) streamed() []int {
	return w.Where(func(i int, in *loop.Instr) bool {
		return isStreamed(w.Kernel, in) && in.Buffer != w.epilogue.sums && w.packed(in) && w.isInner[i]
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
