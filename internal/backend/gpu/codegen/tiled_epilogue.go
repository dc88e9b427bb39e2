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
	sums     sumKind
	partials []*loop.Buffer // one for each reduction
	slots    int            // the turns whose loads wait in shared memory, or 0 if one turn's wait in registers
}

// body calls multiply.
func (w tiledWriter) body(bias bool, order tileOrder) {
	w.line("typedef Tile<P> T;")
	w.fetcher()
	if order.carries {
		w.startSums()
	}
	w.line("multiply<P>(terms, [&](const T& tile) {")
	late := w.slots == 0 && w.tile.Groups > 2 // there are no registers to spare until the sums are rounded
	if !late {
		w.fetchFirst()
	}
	w.line("}, [&](T& tile) {")
	if bias {
		w.line("tile.add(bias);")
	}
	w.line("tile.round();")
	if late {
		w.fetchFirst()
	}
	w.column()
	switch {
	case order.carries:
		w.finish(order.part)
		w.line("}, [&](const T& tile) {")
		w.column()
		w.storeSums(order.part)
	case w.sums == columnSums:
		w.startSums()
		w.finish(order.part)
		w.storeSums(order.part)
		w.line("}, [](const T&) {")
	default:
		w.finish(order.part)
		w.line("}, [](const T&) {")
	}
	w.line("});")
}

// streamed returns the loads that come from memory for each row.
func (w tiledWriter) streamed() []int {
	return w.Where(func(i int, in *loop.Instr) bool {
		return isStreamed(w.Kernel, in) && in.Buffer != w.epilogue.sums && w.packed(in) && w.isInner[i]
	})
}

// rowsInTurn returns how many of its 16 rows a warp finishes at a time, and turns how often it does so for a tile.
func (w tiledWriter) rowsInTurn() int { return 32 * w.lanes / w.tile.Columns * w.unroll }
func (w tiledWriter) turns() int      { return w.tile.Rows / 4 / w.rowsInTurn() }

// column finds the thread's vector of columns.
func (w tiledWriter) column() {
	w.line("const int mine = tile.column + threadIdx.x %% %d * %d;", w.tile.Columns/w.lanes, w.lanes)
	w.line("const bool live = P::Columns %% P::TileColumns == 0 || mine < P::Columns;")
	w.line("const int column = live ? mine : tile.column;")
	w.columnCounters("column")
}

// rowsOfTurn finds the thread's rows in a turn.
func (w tiledWriter) rowsOfTurn() {
	w.line("const int at = turn * %d %% 16 + threadIdx.x %% 32 / %d;", w.rowsInTurn(), w.tile.Columns/w.lanes)
	w.line("bool on[%d];", w.unroll)
	w.line("FOR(u, %d) { int row = tile.first(half) + at + u * %d;"+
		" on[u] = live && (P::Rows %% %d == 0 || row < P::Rows);"+
		" if (P::Rows %% %[3]d != 0) row = min(row, P::Rows - 1);%s }",
		w.unroll, 32*w.lanes/w.tile.Columns, w.tile.Rows*w.tile.Cluster, w.rowCounters("row"))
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

// startSums declares the reductions.
func (w tiledWriter) startSums() {
	for _, i := range w.epilogue.instructions(loop.Reduce) {
		w.declare(i)
		w.reset(i)
	}
}

// finish runs the epilogue on a tile.
func (w tiledWriter) finish(part string) {
	e, across := w.epilogue, w.tile.Columns/w.lanes
	reductions := e.instructions(loop.Reduce)
	byColumn := e.Varies(e.columns)
	stores := slices.DeleteFunc(e.instructions(loop.Store), func(i int) bool {
		return !w.isInner[i] || w.sums == rowSums && !byColumn[i] // which are the tail's
	})
	var reduced []int
	for _, i := range reductions {
		reduced = append(reduced, w.Code[i].Args[0])
	}
	needed := w.Needs(slices.Concat(stores, reduced), nil)
	w.values(w.Where(func(i int, _ *loop.Instr) bool { return needed[i] && !w.isInner[i] }))

	w.line("FOR(half, %d) {", w.tile.Rows/64)
	w.line("tile.stage(half);")
	w.line(`_Pragma("unroll 1") for (int turn = half * %d; turn < (half + 1) * %[1]d; turn++) {`, 16/w.rowsInTurn())
	w.rowsOfTurn()
	w.useFetched()
	w.values(slices.DeleteFunc(w.streamed(), func(i int) bool { return !needed[i] }))
	for i, in := range w.Code {
		if in.Buffer == e.sums {
			w.declare(i)
			w.line("FOR(u, %d) tile.read(%s, at + u * %d, %s);",
				w.unroll, w.row(i), 32/across, w.address(e.columnOf(in), false))
		}
	}
	w.values(reduced)
	for j, i := range reductions {
		if w.sums == rowSums {
			w.storeRowSums(i, w.partials[j], part)
		} else {
			w.accumulate(i)
		}
	}
	w.stores(stores, "on[u]")
	w.line("}}")
}

// storeRowSums reduces each of a turn's rows as far as the tile goes, and writes that as one of the partial results.
func (w tiledWriter) storeRowSums(reduction int, partial *loop.Buffer, part string) {
	in, across := &w.Code[reduction], w.tile.Columns/w.lanes
	w.line("FOR(u, %d) {", w.unroll)
	w.line("float x[] = {%s};", literal(in.DType, in.Op.Identity(in.DType)))
	w.line("if (live) FOR(l, %d) x[0] = %v::of(x[0], %s);", w.lanes, in.Op, w.ref(in.Args[0]))
	w.line("along<%v, %d>(x, nullptr);", in.Op, across)
	w.line("const i64 row = tile.first(half) + at + u * %d;", 32/across)
	w.line("if (on[u] && threadIdx.x %% %d == 0) %s[row * T::Across + %s] = x[0];",
		across, w.pointer(&loop.Instr{Buffer: partial}), part)
	w.line("}")
}

// storeSums writes the warp's sums, of all its elements or of each column, as one of the partial ones.
func (w tiledWriter) storeSums(part string) {
	across := w.tile.Columns / w.lanes
	for j, i := range w.epilogue.instructions(loop.Reduce) {
		to, op := w.pointer(&loop.Instr{Buffer: w.partials[j]}), w.Code[i].Op
		if w.sums == totalSums {
			w.line("along<%v, 32>(v%d[0], nullptr);", op, i)
			w.line("if (threadIdx.x %% 32 == 0) %s[%s] = v%d[0][0];", to, part, i)
			continue
		}
		w.line("down<%v, %d, 32>(v%d[0], nullptr);", op, across, i)
		w.line("if (live && threadIdx.x %% 32 < %d) store(%s + (i64)(%s) * P::Columns + column, v%d[0]);",
			across, to, part, i)
	}
}
