package codegen

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
)

func (w *writer) depth(i int) int {
	if w.isInner[i] {
		return w.unroll
	}
	return 1
}

func (w *writer) width(i int) int {
	if w.isVector[i] {
		return w.lanes
	}
	return 1
}

// row names a value's lanes at the point u, and ref one of them, l.
func (w *writer) row(i int) string {
	if w.isInner[i] {
		return fmt.Sprintf("v%d[u]", i)
	}
	return fmt.Sprintf("v%d[0]", i)
}

func (w *writer) ref(i int) string {
	if value, ok := w.assumed[i]; ok {
		return strconv.FormatBool(value)
	}
	switch in := &w.Code[i]; {
	case in.Kind == loop.Const:
		return literal(in.DType, in.Const)
	case w.isVector[i]:
		return w.row(i) + "[l]"
	}
	return w.row(i) + "[0]"
}

func (w *writer) declare(i int) {
	w.line("%s v%d[%d][%d];", heldType[w.Code[i].DType], i, w.depth(i), w.width(i))
	w.written[i] = true
}

// values writes whatever is still missing of some instructions and what they need, the plain loads first.
func (w *writer) values(roots []int) {
	needed := w.Needs(roots, func(i int) bool { return w.written[i] })
	for _, loadsOnly := range []bool{true, false} {
		for i := range w.Code {
			in := &w.Code[i]
			if needed[i] && !w.written[i] && in.Kind != loop.Const && (!loadsOnly || in.IsPlainLoad()) {
				w.declare(i)
				w.value(i, in)
			}
		}
	}
}

func (w *writer) value(i int, in *loop.Instr) {
	if _, ok := w.assumed[i]; ok {
		return
	}
	points := fmt.Sprintf("FOR(u, %d)", w.depth(i))
	each := fmt.Sprintf("%s FOR(l, %d)", points, w.width(i))
	switch in.Kind {
	case loop.Position:
		w.line("%s %s = %s;", each, w.ref(i), w.address(in.Index, true))
	case loop.Random:
		key := fmt.Sprintf("%s, %s, %du", w.ref(in.Args[0]), w.ref(in.Args[1]), in.Stream)
		if w.lanes >= 4 && w.contiguous(in, 4) {
			w.line("%s FOR(l, %d) philox(%s + 4 * l, %s, (%s) / 4 + l);",
				points, w.lanes/4, w.row(i), key, w.address(in.Index, false))
		} else {
			w.line("%s %s = uniform(%s, %s);", each, w.ref(i), key, w.address(in.Index, true))
		}
	case loop.Load:
		guard := ""
		if in.Args != nil {
			w.line("%s %s = 0;", each, w.ref(i))
			guard = fmt.Sprintf("if (%s) ", w.ref(in.Args[0]))
		}
		if _, kept := w.keptAt[i]; kept {
			w.line("%s load(%s, %s.e);", points, w.row(i), w.keptSlot(i))
		} else if w.packed(in) {
			w.line("%s %sload(%s, %s + (%s));", points, guard, w.row(i), w.pointer(in), w.address(in.Index, false))
		} else {
			w.line("%s %sconvert(%s, %s[%s]);", each, guard, w.ref(i), w.pointer(in), w.address(in.Index, true))
		}
	default:
		w.line("%s %s = %s;", each, w.ref(i), w.expression(in))
	}
}

func (w *writer) pointer(in *loop.Instr) string {
	return fmt.Sprint("b", slices.Index(w.buffers, in.Buffer))
}

// stores computes all the values, and then stores them where a condition holds.
func (w *writer) stores(stores []int, condition string) {
	var roots []int
	for _, i := range stores {
		roots = append(roots, w.Code[i].Operands()...)
	}
	w.values(roots)
	for _, i := range stores {
		in := &w.Code[i]
		points, value, to := fmt.Sprintf("FOR(u, %d)", w.depth(i)), w.ref(w.unrounded(in)), w.pointer(in)
		if condition != "" {
			points += fmt.Sprintf(" if (%s)", condition)
		}
		if w.shares != nil && in.Buffer != w.shares {
			points += " if (blockIdx.x == 0)"
		}
		if len(in.Args) > 1 {
			points += fmt.Sprintf(" if (%s)", w.ref(in.Args[1]))
		}
		lanes := w.width(i)
		if in.Index.Terms != nil { // every lane counts, even if all go to one place
			lanes = w.lanes
		}
		switch each := fmt.Sprintf("%s FOR(l, %d)", points, lanes); {
		case in.Parts > 0:
			w.line("%s FOR(l, %d) sums%d[u][l] += %s;", points, w.lanes, i, value)
		case in.Op == ir.OpAdd && w.serial:
			w.line("%s %s[%s] += %s;", each, to, w.address(in.Index, true), value)
		case in.Op == ir.OpAdd && in.Buffer.DType == ir.F32 && w.lanes == 4 && w.packed(in):
			w.line("%s { float x[4]; FOR(l, 4) x[l] = %s; add_atomically(%s + (%s), x); }",
				points, value, to, w.address(in.Index, false))
		case in.Op == ir.OpAdd:
			w.line("%s add_atomically(%s + (%s), %s);", each, to, w.address(in.Index, true), value)
		case w.packed(in):
			w.line("%s { %s x[%d]; FOR(l, %[3]d) x[l] = %s; store(%s + (%s), x); }",
				points, heldType[in.DType], w.lanes, value, to, w.address(in.Index, false))
		default:
			w.line("%s convert(%s[%s], %s);", each, to, w.address(in.Index, true), value)
		}
	}
}

// unrounded returns what a store's value was before it was rounded as the store itself will round it.
func (w *writer) unrounded(store *loop.Instr) int {
	value := store.Args[0]
	for store.Buffer.DType.IsHalf() {
		in := &w.Code[value]
		if in.Kind != loop.Compute || in.Op != ir.OpCast || !w.written[in.Args[0]] {
			break
		}
		if from := w.Code[in.Args[0]].DType; heldType[from] != "float" ||
			in.DType != store.Buffer.DType && in.DType != ir.F32 {
			break
		}
		value = in.Args[0]
	}
	return value
}

// packed reports whether a thread's lanes can be moved as one aligned access.
func (w *writer) packed(in *loop.Instr) bool {
	return w.lanes > 1 && w.contiguous(in, min(w.lanes, 16/in.Buffer.DType.Size())) &&
		(in.Kind != loop.Load || in.Args == nil || !w.isVector[in.Args[0]])
}

// contiguous reports whether the lanes' indexes follow each other, from a multiple of some number.
func (w *writer) contiguous(in *loop.Instr, multiple int) bool {
	last := len(w.Dims) - 1
	return in.Index.Step(last) == 1 && in.Index.Base%multiple == 0 &&
		!slices.ContainsFunc(in.Index.Steps[:last], func(step int) bool { return step%multiple != 0 }) &&
		!slices.ContainsFunc(in.Index.Terms, func(t loop.Term) bool {
			return t.Scale%multiple != 0 || w.isVector[t.Value]
		})
}

// address returns an index at the point u: that of lane l, or else of the first lane.
func (w *writer) address(x loop.Index, lane bool) string {
	var terms []string
	add := func(name string, scale int) {
		if scale == 1 {
			terms = append(terms, name)
		} else if scale != 0 {
			terms = append(terms, fmt.Sprintf("%s * %d", name, scale))
		}
	}
	for d, step := range x.Steps {
		name := fmt.Sprint("i", d)
		if slices.Contains(w.inner, d) {
			name += "[u]"
		}
		add(name, step)
		if lane && d == len(w.Dims)-1 && w.lanes > 1 {
			add(fmt.Sprintf("(%s)l", w.index), step)
		}
	}
	for _, t := range x.Terms {
		add(fmt.Sprintf("(%s)%s", w.index, w.ref(t.Value)), t.Scale)
	}
	if x.Base != 0 || terms == nil {
		terms = append(terms, strconv.Itoa(x.Base))
	}
	return strings.Join(terms, " + ")
}

func (w *writer) expression(in *loop.Instr) string {
	args := make([]string, len(in.Args))
	for i, a := range in.Args {
		args[i] = w.ref(a)
	}
	from, name := w.Code[in.Args[0]].DType, in.Op.Info().C
	var text string
	switch isOperator := len(name) > 0 && name[0] < 'a'; {
	case in.Op == ir.OpSelect:
		return fmt.Sprintf("%s ? %s : %s", args[0], args[1], args[2])
	case in.Op == ir.OpCast:
		return cast(args[0], from, in.DType)
	case isOperator:
		if in.DType.IsInt() { // signed overflow must wrap
			args[0] = fmt.Sprintf("(u%d)%s", max(8*in.DType.Size(), 32), args[0])
		}
		if len(args) == 1 {
			args = []string{"", args[0]}
		}
		text = strings.Join(args, " "+name+" ")
	default:
		if heldType[from] == "float" && !strings.HasPrefix(name, "k_") {
			name += "f"
			if in.Op == ir.OpExp {
				name = "k_exp"
			}
		}
		text = fmt.Sprintf("%s(%s)", name, strings.Join(args, ", "))
	}
	if in.DType.IsInt() && in.DType.Size() < 4 {
		return cast("("+text+")", ir.I32, in.DType)
	}
	return text
}

func cast(x string, from, to ir.DType) string {
	switch {
	case to == ir.Bool:
		return x + " != 0"
	case to == ir.F16 || to == ir.BF16:
		return fmt.Sprintf("round_%v((float)%s)", to, x)
	case from.IsFloat() && !to.IsFloat():
		return fmt.Sprintf("truncate(%s, %s, %s)",
			x, literal(to, ir.OpMax.Identity(to)), literal(to, ir.OpMin.Identity(to)))
	case to == ir.U4:
		return fmt.Sprintf("(int)(%s & 15)", x)
	case to == ir.I4:
		return fmt.Sprintf("((int)(%s & 15 ^ 8) - 8)", x)
	}
	return fmt.Sprintf("(%s)%s", storedType[to], x)
}

func literal(d ir.DType, s ir.Scalar) string {
	switch single := float32(s.F); {
	case !d.IsFloat() && s.I == math.MinInt64:
		return "((i64)0x8000000000000000ull)"
	case !d.IsFloat():
		return fmt.Sprintf("((%s)%d)", heldType[d], s.I)
	case d == ir.F64 && s.F-s.F != 0:
		return fmt.Sprintf("__longlong_as_double(%#xull)", math.Float64bits(s.F))
	case d == ir.F64:
		return "(" + strconv.FormatFloat(s.F, 'e', -1, 64) + ")"
	case single-single != 0:
		return fmt.Sprintf("__uint_as_float(%#xu)", math.Float32bits(single))
	default:
		return "(" + strconv.FormatFloat(float64(single), 'e', -1, 32) + "f)"
	}
}
