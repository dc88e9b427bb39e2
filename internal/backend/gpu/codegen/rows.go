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
	//go:embed copies.cuh
	copiesPrelude string
	//go:embed cluster.cuh
	clusterPrelude string
)

// rowsWithSums writes a kernel whose blocks take the rows in turn, and keep partial sums of the columns in registers.
func (w *writer) rowsWithSums() {
	sums := w.PartialSums()
	for _, i := range sums {
		w.line("float sums%d[%d][%d] = {};", i, w.unroll, w.lanes)
	}
	w.line(`_Pragma("unroll 1") for (u32 turn = block; turn < %d; turn += %d) {`, w.columns, w.parts)
	w.place("turn")
	w.prefetchRows()
	w.passes()
	w.line("}")
	w.line("const %s at = threadIdx.x %% %d;", w.unsigned(), w.team)
	w.innerPoints()
	for _, i := range sums {
		in := &w.Code[i]
		w.line("FOR(u, %d) { down<Add, %d, %d>(sums%d[u], shared);", w.unroll, w.team, w.threads, i)
		w.line("  if (threadIdx.x < %d && on[u]) store(%s + block * %d + (%s), sums%d[u]); }",
			w.team, w.pointer(in), w.innerCount*w.lanes, w.address(in.Index, false), i)
	}
	w.shared = max(w.shared, 4*w.threads*w.lanes)
}

// prefetchRows brings the block's next rows into the L2 cache, since it has few loads in flight.
func (w *writer) prefetchRows() {
	if len(w.outer) != 1 {
		return
	}
	ahead := w.parts * w.teams
	w.line("if (p + %d < %d) { const %s at = t;", ahead, w.outerCount, w.unsigned())
	w.innerPoints()
	for i := range w.Code {
		in := &w.Code[i]
		if isStreamed(w.Kernel, in) && w.packed(in) {
			w.line("FOR(u, %d) prefetch(%s + (%s + %d));",
				w.unroll, w.pointer(in), w.address(in.Index, false), ahead*in.Index.Step(w.outer[0]))
		}
	}
	w.line("}")
}

// keepRow copies the block's part of a long row into shared memory, all at once. A thread reads only what it put there.
func (w *writer) keepRow() {
	w.innerLoop()
	for _, i := range revisited(w.Kernel) {
		if in := &w.Code[i]; w.packed(in) {
			w.keptAt[i] = w.keptBytes
			w.keptBytes += ceilDiv(w.kept*w.lanes*in.Buffer.DType.Size(), 16) * 16
			w.line("FOR(u, %d) if (on[u]) copyLater(%s, %s + (%s));",
				w.unroll, w.keptSlot(i), w.pointer(in), w.address(in.Index, false))
		}
	}
	w.line("}")
	w.line("commitCopies(), awaitCopies<0>();")
}

// keptSlot returns the vector in shared memory that a load has at the point u.
func (w *writer) keptSlot(load int) string {
	turn := w.team * w.unroll
	return fmt.Sprintf("((Pack<%s, %d>*)((u8*)keptRow + %d))[at / %d * %d + t + (on[u] ? u * %d : 0)]",
		storedType[w.Code[load].Buffer.DType], w.lanes, w.keptAt[load], w.splits*turn, turn, w.team)
}

// keptDeclarations returns what a kernel that keeps its rows needs before it, and among its attributes.
func (w *writer) keptDeclarations() (before, attributes string) {
	const keptRow = "extern __shared__ uint4 keptRow[];\n"
	if w.splits == 1 {
		return copiesPrelude + keptRow, ""
	}
	return copiesPrelude + keptRow + clusterPrelude, fmt.Sprintf("__cluster_dims__(%d, 1, 1) ", w.splits)
}

// combineCluster gives all the blocks that share a row the results for the whole of it.
func (w *writer) combineCluster(reductions []int) {
	for _, i := range reductions {
		w.line("__shared__ %s part%d; if (t == 0) part%[2]d = v%[2]d[0][0];", heldType[w.Code[i].DType], i)
	}
	w.line("meetCluster();")
	for _, i := range reductions {
		w.line("v%d[0][0] = overCluster<%v, %d>(&part%[1]d);", i, w.Code[i].Op, w.splits)
	}
}

// unswitched writes a turn of a long row's pass twice, if it has conditions that seldom change: one that leaves out
// whole rows, or that picks one element of each, as a loss's label does. Choosing at each element would take longer
// than memory does.
func (w *writer) unswitched(needed []bool, turn func()) {
	usual, tests := map[int]bool{}, []string(nil)
	for i, in := range w.Code {
		if w.straight() || !w.rows || !w.Revisits() || !needed[i] || !w.isInner[i] || in.Op != ir.OpSelect {
			continue
		}
		c := in.Args[0]
		if _, known := usual[c]; known {
			continue
		}
		if position, label := w.picked(c); position != nil {
			test := fmt.Sprintf("FOR(u, %d) usual &= (u32)%s - (u32)(%s) >= %d;",
				w.unroll, w.ref(label), w.address(position.Index, false), w.lanes)
			usual[c], tests = false, append(tests, test)
		} else if !w.isInner[c] && w.Code[in.Args[2]].Kind == loop.Const {
			usual[c], tests = true, append(tests, fmt.Sprintf("usual &= %s;", w.ref(c)))
		}
	}
	if tests == nil {
		turn()
		return
	}
	before := slices.Clone(w.written)
	w.line("bool usual = true; %s if (usual) {", strings.Join(tests, " "))
	w.assumed = usual
	turn()
	w.line("} else {")
	w.assumed, w.written = nil, before
	turn()
	w.line("}")
}

// picked returns the position along a row, and the label for the whole row, that a condition finds equal; or nil.
func (w *writer) picked(condition int) (position *loop.Instr, label int) {
	c := &w.Code[condition]
	for side := 0; side < 2 && c.Kind == loop.Compute && c.Op == ir.OpEq; side++ {
		position, label = &w.Code[c.Args[side]], c.Args[1-side]
		if position.Kind == loop.Position && position.DType.Covers(ir.I32) && position.DType.IsInt() &&
			position.Index.Terms == nil && position.Index.Step(len(w.Dims)-1) == 1 && !w.isInner[label] {
			return position, label
		}
	}
	return nil, 0
}
