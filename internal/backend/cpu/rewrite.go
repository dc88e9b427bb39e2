package cpu

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
)

// rewrite returns a kernel that does the same with fewer passes over each tile.
func rewrite(k *loop.Kernel) *loop.Kernel {
	k = &loop.Kernel{Dims: k.Dims, Reduced: k.Reduced, Code: slices.Clone(k.Code)}
	foldCasts(k)
	skipUnchangedStores(k)
	return k.Prune(func(*loop.Buffer) bool { return true })
}

// skipUnchangedStores turns a conditional update, which would store the old value over itself, into a skipped store.
// Such a store's mask then says when to skip it, and its Op is Select.
func skipUnchangedStores(k *loop.Kernel) {
	varies := k.Varies(ir.Range(len(k.Dims)))
	stages := k.Stages()
	for i, in := range k.Code {
		if in.Kind != loop.Store || len(in.Args) > 1 || in.Op == ir.OpAdd || in.Index.Terms != nil {
			continue
		}
		choice := k.Code[in.Args[0]]
		if choice.Kind != loop.Compute || choice.Op != ir.OpSelect ||
			varies[choice.Args[0]] || stages[choice.Args[0]] > 0 {
			continue
		}
		old := k.Code[choice.Args[1]]
		if old.Kind == loop.Load && old.Args == nil && old.Buffer.Storage == in.Buffer.Storage &&
			old.Buffer.DType == in.Buffer.DType && old.Index.Equal(in.Index) {
			k.Code[i].Op, k.Code[i].Args = ir.OpSelect, []int{choice.Args[2], choice.Args[0]}
		}
	}
}

// foldCasts folds casts into loads and stores that have vector code: bytes, int32 and positions to floats, and
// floats to bytes.
func foldCasts(k *loop.Kernel) {
	castTo := func(i int, d ir.DType) bool {
		return k.Code[i].Kind == loop.Compute && k.Code[i].Op == ir.OpCast && k.Code[i].DType == d
	}
	for i, in := range k.Code {
		if in.Kind == loop.Store && len(in.Args) == 1 && (castTo(in.Args[0], ir.U8) || castTo(in.Args[0], ir.I8)) {
			whole := k.Code[in.Args[0]].Args[0]
			if castTo(whole, ir.I32) && k.Code[k.Code[whole].Args[0]].DType == ir.F32 {
				k.Code[i].Args = k.Code[whole].Args
			}
		}
		if !castTo(i, ir.F32) {
			continue
		}
		from := k.Code[in.Args[0]]
		overwritten := slices.ContainsFunc(k.Code[in.Args[0]:i], func(later loop.Instr) bool {
			return from.Kind == loop.Load && later.Kind == loop.Store && later.Buffer.Storage == from.Buffer.Storage
		})
		loads := from.Kind == loop.Load && slices.Contains([]ir.DType{ir.U8, ir.I8, ir.I32}, from.DType)
		if loads && !overwritten || from.Kind == loop.Position && from.Index.Terms == nil {
			k.Code[i] = from
			k.Code[i].DType = ir.F32
		}
	}
}
