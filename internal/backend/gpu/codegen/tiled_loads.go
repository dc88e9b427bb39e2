package codegen

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/internal/compiler/loop"
)

// An epilogue's loads are started ahead of their use. Where another warpgroup's multiplying hides the epilogue, one
// turn ahead is enough, and registers leave shared memory's bandwidth to the operands. Elsewhere the loads are what
// takes the time, and as many are in flight as shared memory holds.

// fetched returns the loads that are started ahead, and their bytes for one row.
func (w tiledWriter) fetched() (loads []int, bytes int) {
	const mostBytes = 64
	for i := range w.Code {
		in := &w.Code[i]
		if !in.IsPlainLoad() || in.Buffer == w.epilogue.sums || !w.packed(in) {
			continue
		}
		if more := w.lanes * in.Buffer.DType.Size(); w.isInner[i] && bytes+more <= mostBytes {
			loads, bytes = append(loads, i), bytes+more
		}
	}
	return loads, bytes
}

// planLoads chooses the rows that a thread works on at once, and where loads wait, given spare bytes of shared memory.
func (w *tiledWriter) planLoads(hidden bool, spare int) {
	loads, bytes := w.fetched()
	all := w.Where(func(i int, in *loop.Instr) bool { return in.Kind == loop.Load && w.isInner[i] && w.isVector[i] })
	cached := func(i int) bool { return !isStreamed(w.Kernel, &w.Code[i]) } // which a copy would go around
	w.unroll = 16 / w.lanes
	switch {
	case loads != nil && !hidden && !slices.ContainsFunc(loads, cached) && spare >= w.slotBytes():
		w.slots = min(spare/w.slotBytes(), w.turns())
	case bytes > 32 || len(all)*w.lanes > 24 || bytes > 16 && w.tile.Groups > 2:
		w.unroll = 2
	default:
		w.unroll = 4
	}
}

// slotBytes returns the shared memory that the loads of one turn take.
func (w tiledWriter) slotBytes() int {
	_, bytes := w.fetched()
	return 128 * w.tile.Groups * w.unroll * bytes
}

// eachFetched calls f with each of those loads, and where it waits for the turn and the row u.
func (w tiledWriter) eachFetched(f func(i int, in *loop.Instr, place string)) {
	loads, _ := w.fetched()
	offset := 0
	for _, i := range loads {
		place, bytes := fmt.Sprintf("next%d[u]", i), 128*w.tile.Groups*w.lanes*w.Code[i].Buffer.DType.Size()
		if w.slots > 0 {
			place = fmt.Sprintf("T::Slots + turn %% %d * %d + %d + u * %d", w.slots, w.slotBytes(), offset, bytes)
		}
		f(i, &w.Code[i], place)
		offset += w.unroll * bytes
	}
}

// fetcher declares the function that starts a turn's loads.
func (w tiledWriter) fetcher() {
	start, end := fmt.Sprintf("T::fetch<%d>", w.lanes), "commitCopies();"
	if w.slots == 0 {
		start, end = "copyPack", `asm volatile("" ::: "memory");` // so that they stay ahead of the stores
		w.eachFetched(func(i int, in *loop.Instr, _ string) {
			w.line("Pack<%s, %d> next%d[%d];", storedType[in.Buffer.DType], w.lanes, i, w.unroll)
		})
	}
	w.line("const auto fetch = [&](const T& tile, int turn) {")
	w.column()
	w.line("const int half = turn / %d;", 16/w.rowsInTurn())
	w.rowsOfTurn()
	w.eachFetched(func(_ int, in *loop.Instr, place string) {
		w.line("if (turn < %d) FOR(u, %d) %s(%s, %s + (%s));",
			w.turns(), w.unroll, start, place, w.pointer(in), w.address(in.Index, false))
	})
	w.line("%s };", end)
}

// fetchFirst starts the loads of a tile's first turns.
func (w tiledWriter) fetchFirst() {
	w.line(`_Pragma("unroll 1") for (int turn = 0; turn < %d; turn++) fetch(tile, turn);`, max(w.slots, 1))
}

// useFetched takes a turn's loads from where they wait, and starts those that will wait there next.
func (w tiledWriter) useFetched() {
	if w.slots > 0 {
		w.line("awaitCopies<%d>();", w.slots-1)
	}
	w.eachFetched(func(i int, in *loop.Instr, place string) {
		w.declare(i)
		if w.slots > 0 {
			w.line("FOR(u, %d) T::fetched<%s>(%s, %s);", w.unroll, storedType[in.Buffer.DType], w.row(i), place)
		} else {
			w.line("FOR(u, %d) load(%s, %s.e);", w.unroll, w.row(i), place)
		}
	})
	w.line("fetch(tile, turn + %d);", max(w.slots, 1))
}
