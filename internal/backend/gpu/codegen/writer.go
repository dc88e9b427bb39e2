package codegen

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
)

// writer writes the function for one kernel.
//
// Each value is a small array, [unroll][lanes], with a length of 1 where it does not vary. The code goes an
// instruction at a time over all of that, so a thread's loads are all in flight before the first is needed.
type writer struct {
	*loop.Kernel
	tiling
	text strings.Builder

	isInner, isVector []bool
	written           []bool // in the current scope
	index             string // the type of an address
	buffers           []*loop.Buffer
	scratch, shared   int         // bytes
	keptAt            map[int]int // for each load that waits in shared memory, where
	keptBytes         int
	assumed           map[int]bool // the values of conditions, in the current scope
	// If set, every block writes its own copy of this, and only the first writes the rest.
	shares *loop.Buffer
}

func newWriter(k *loop.Kernel, t tiling) *writer {
	w := &writer{Kernel: k, tiling: t, written: make([]bool, len(k.Code)), index: "int", keptAt: map[int]int{}}
	w.isInner, w.isVector = k.Varies(w.inner), make([]bool, len(k.Code))
	if w.lanes > 1 {
		w.isVector = k.Varies([]int{len(k.Dims) - 1})
	}
	largest := k.Size()
	for _, in := range k.Code {
		least, most := in.Index.Range(k.Dims)
		largest = max(largest, -least, most)
		if in.Buffer != nil && !slices.Contains(w.buffers, in.Buffer) {
			w.buffers, largest = append(w.buffers, in.Buffer), max(largest, in.Buffer.Len)
		}
	}
	if largest > math.MaxInt32-1<<24 { // a thread may start a little past the end
		w.index = "i64"
	}
	return w
}

func (w *writer) line(format string, args ...any) {
	fmt.Fprintf(&w.text, "  "+format+"\n", args...)
}

// function returns the parameters and the body.
func (w *writer) function() string {
	if w.parts > 0 {
		w.rowsWithSums()
	} else {
		w.place("block")
		w.passes()
	}
	return fmt.Sprintf("(u32 block, void* shared, u8* scratch, u32* counters%s) {\n%s}\n", w.parameters(), &w.text)
}

// passes writes all the work on one outer point.
func (w *writer) passes() {
	if w.kept > 0 && !w.straight() {
		w.keepRow()
	}
	stages := w.Stages()
	stores := func(inner bool) []int {
		return w.Where(func(i int, in *loop.Instr) bool { return in.Kind == loop.Store && w.isInner[i] == inner })
	}
	passes := 0
	for i, in := range w.Code {
		if in.Kind == loop.Reduce {
			passes = max(passes, stages[i])
		} else if w.isInner[i] {
			passes = max(passes, stages[i]+1)
		}
	}
	// What any pass needs of memory that is the same for a whole team is read first, before anyone can overwrite it.
	needed := w.Needs(w.Where(func(i int, in *loop.Instr) bool { return w.isInner[i] || in.Kind == loop.Reduce }), nil)
	w.values(w.Where(func(i int, _ *loop.Instr) bool { return needed[i] && !w.isInner[i] && stages[i] == 0 }))
	if passes > 0 && w.straight() {
		w.line("%s at = s * %d + t;", w.unsigned(), w.team*w.unroll)
		w.innerPoints()
		if w.shares != nil { // a prologue has few other warps to run while it waits for a later pass's loads
			w.values(w.Where(func(_ int, in *loop.Instr) bool { return in.IsPlainLoad() }))
		}
	}
	for pass := range passes {
		reductions := w.Where(func(i int, in *loop.Instr) bool { return in.Kind == loop.Reduce && stages[i] == pass+1 })
		if pass == passes-1 {
			w.pass(reductions, stores(true))
		} else {
			w.pass(reductions, nil)
		}
	}
	if outer := stores(false); len(outer) > 0 {
		if len(w.inner) > 0 && !slices.ContainsFunc(w.Code, func(in loop.Instr) bool {
			return in.Kind == loop.Reduce
		}) {
			w.line("if (s != 0) return;")
		}
		first := "t == 0 && live"
		if w.kept > 0 {
			first += " && s == 0"
		}
		w.line("if (%s) {", first)
		w.stores(outer, "")
		w.line("}")
	}
	if w.kept > 0 && w.splits > 1 {
		w.line("leaveCluster();")
	}
}

// parameters declares the buffers, each after a comma.
func (w *writer) parameters() (text string) {
	for i, b := range w.buffers {
		text += fmt.Sprintf(", %s* b%d", storedType[b.DType], i)
	}
	return text
}

func (w *writer) unsigned() string { return map[string]string{"int": "u32", "i64": "u64"}[w.index] }

// place finds the thread's outer point. One past the end takes the last point, so that it can go through barriers.
func (w *writer) place(block string) {
	member, team := fmt.Sprint("threadIdx.x / ", w.teams), fmt.Sprint("threadIdx.x % ", w.teams)
	if w.rows {
		member, team = fmt.Sprint("threadIdx.x % ", w.team), fmt.Sprint("threadIdx.x / ", w.team)
	}
	column, split := fmt.Sprint(block, " % ", w.columns), fmt.Sprint(block, " / ", w.columns)
	if w.kept > 0 { // a cluster's blocks are neighbours
		column, split = fmt.Sprint(block, " / ", w.splits), fmt.Sprint(block, " % ", w.splits)
	}
	w.line("const u32 t = %s, column = %s;", member, column)
	w.line("const %s s = %s;", w.unsigned(), split)
	w.line("%s p = (%[1]s)column * %d + %s;", w.unsigned(), w.teams, team)
	if w.team*w.teams < w.threads {
		w.line("if (t >= %d) return;", w.team)
	}
	if w.outerCount%w.teams == 0 {
		w.line("const bool live = true;")
	} else {
		w.line("const bool live = p < %d;", w.outerCount)
		w.line("if (!live) p = %d;", w.outerCount-1)
	}
	for _, d := range w.outer {
		w.line("const %s i%d = %s;", w.index, d, w.counter("p", w.outer, d))
	}
}

// counter returns a loop's counter, given the flat position among some dimensions.
func (w *writer) counter(flat string, dims []int, d int) string {
	length := func(d int) int {
		if d == len(w.Dims)-1 {
			return w.Dims[d] / w.lanes
		}
		return w.Dims[d]
	}
	at, below := slices.Index(dims, d), 1
	for _, later := range dims[at+1:] {
		below *= length(later)
	}
	if below > 1 {
		flat = fmt.Sprintf("%s / %d", flat, below)
	}
	if at > 0 {
		flat = fmt.Sprintf("%s %% %d", flat, length(d))
	}
	if length(d) != w.Dims[d] {
		flat = fmt.Sprintf("%s * %d", flat, w.lanes)
	}
	return flat
}

// innerPoints finds the points that the thread has in flight, from the first of them.
func (w *writer) innerPoints() {
	w.line("bool on[%d];", w.unroll)
	var counters string
	for _, d := range w.inner {
		w.line("%s i%d[%d];", w.index, d, w.unroll)
		counters += fmt.Sprintf(" i%d[u] = %s;", d, w.counter("q", w.inner, d))
	}
	inside := "true"
	if w.innerCount%(w.team*w.unroll) != 0 || w.splits*w.team*w.unroll > w.innerCount {
		inside = fmt.Sprint("q < ", w.innerCount)
	}
	w.line("FOR(u, %d) { %s q = at + u * %d; on[u] = %s; if (!on[u]) q = %d;%s }",
		w.unroll, w.unsigned(), w.team, inside, w.innerCount-1, counters)
}

// innerLoop opens the loop over the thread's inner points.
func (w *writer) innerLoop() {
	w.line("for (%s at = s * %d + t; at < %d; at += %d) {",
		w.unsigned(), w.team*w.unroll, w.innerCount, w.splits*w.team*w.unroll)
	w.innerPoints()
}

// pass goes once over the inner points.
func (w *writer) pass(reductions, stores []int) {
	roots := slices.Clone(stores)
	for _, i := range reductions {
		roots = append(roots, w.Code[i].Args[0])
	}
	needed := w.Needs(roots, func(i int) bool { return w.written[i] })
	w.values(w.Where(func(i int, _ *loop.Instr) bool { return needed[i] && !w.isInner[i] }))
	for _, i := range reductions {
		w.declare(i)
		w.reset(i)
	}
	outside := slices.Clone(w.written)
	if !w.straight() {
		w.innerLoop()
	}
	roots = slices.DeleteFunc(roots, func(i int) bool { return w.Code[i].Kind == loop.Store })
	w.unswitched(needed, func() {
		w.values(roots)
		for _, i := range reductions {
			w.accumulate(i)
		}
		w.stores(stores, "live && on[u]")
	})
	if !w.straight() {
		w.line("}")
		w.written = outside
	}
	w.combine(reductions)
	switch {
	case w.splits == 1 || len(reductions) == 0:
	case w.kept > 0:
		w.combineCluster(reductions)
	default:
		w.combineSplits(reductions)
	}
}

func (w *writer) accumulate(reduction int) {
	in := &w.Code[reduction]
	w.line("FOR(u, %d) if (on[u]) FOR(l, %d) %s = %v::of(%[3]s, %[5]s);",
		w.unroll, w.lanes, w.ref(reduction), in.Op, w.ref(in.Args[0]))
}

func (w *writer) reset(reduction int) {
	in := &w.Code[reduction]
	w.line("FOR(l, %d) %s = %s;", w.width(reduction), w.ref(reduction), literal(in.DType, in.Op.Identity(in.DType)))
}

// combine joins the results of a team's threads.
func (w *writer) combine(reductions []int) {
	for _, i := range reductions {
		in := &w.Code[i]
		if w.rows {
			w.line("along<%v, %d>(v%d[0], shared);", in.Op, w.team, i)
			w.shared = max(w.shared, w.threads/32*8)
		} else {
			w.line("down<%v, %d, %d>(v%d[0], shared);", in.Op, w.teams, w.threads, i)
			w.shared = max(w.shared, w.threads/max(w.teams, 32)*w.teams*w.lanes*max(in.DType.Size(), 4))
		}
	}
}

// combineSplits has each block put its results aside, and the last one to do so join them, always in the same order.
func (w *writer) combineSplits(reductions []int) {
	for _, i := range reductions {
		typ, width := heldType[w.Code[i].DType], w.width(i)
		w.line("%s* partial%d = (%[1]s*)(scratch + %[3]d) + p * %[4]d;", typ, i, w.scratch, width)
		w.line("if (t == 0 && live) store(partial%d + s * %d, v%[1]d[0]);", i, w.outerCount*width)
		w.scratch += ceilDiv(w.splits*w.outerCount*width*max(w.Code[i].DType.Size(), 4), 16) * 16
	}
	w.line("if (!last(counters + column, %d, shared)) return;", w.splits)
	for _, i := range reductions {
		w.reset(i)
	}
	w.line(`_Pragma("unroll 4") for (%s j = t; j < %d; j += %d) {`, w.unsigned(), w.splits, w.team)
	for _, i := range reductions {
		in, width := &w.Code[i], w.width(i)
		w.line("  { %s x[%d]; load(x, partial%d + j * %d); FOR(l, %[2]d) %[5]s = %[6]v::of(%[5]s, x[l]); }",
			heldType[in.DType], width, i, w.outerCount*width, w.ref(i), in.Op)
	}
	w.line("}")
	w.combine(reductions)
}

// The C types of elements: in memory, and in registers.
var (
	storedType = [...]string{
		ir.Bool: "u8", ir.U8: "u8", ir.I32: "int", ir.I64: "i64", ir.F16: "f16", ir.BF16: "bf16", ir.F32: "float",
		ir.F64: "double", ir.I8: "i8", ir.I16: "short", ir.U16: "u16", ir.I4: "i8", ir.U4: "u8",
	}
	heldType = [...]string{
		ir.Bool: "int", ir.U8: "int", ir.I32: "int", ir.I64: "i64", ir.F16: "float", ir.BF16: "float", ir.F32: "float",
		ir.F64: "double", ir.I8: "int", ir.I16: "int", ir.U16: "int", ir.I4: "int", ir.U4: "int",
	}
)
