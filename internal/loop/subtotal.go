package loop

import (
	"slices"

	"github.com/kiln/kiln/internal/ir"
)

// Columns returns the width of a kernel that only adds up the columns of a float32 matrix and uses the sums, or else 0.
func (k *Kernel) Columns() int {
	kept := slices.Index(k.Reduced, false)
	if kept < 1 || slices.Contains(k.Reduced[kept:], true) || k.Revisits() {
		return 0
	}
	down := k.Varies(k.Select(true))
	for i, in := range k.Code {
		if in.Kind == Store && down[i] || in.Kind == Reduce && (in.Op != ir.OpAdd || in.DType != ir.F32) {
			return 0
		}
	}
	return k.Extent(k.Select(false))
}

// RowLength returns the number of points in a row, if the kernel reduces its innermost dimensions alone, or else 0.
func (k *Kernel) RowLength() int {
	if first := slices.Index(k.Reduced, true); first < 0 || slices.Contains(k.Reduced[first:], false) {
		return 0
	}
	return k.Extent(k.Select(true))
}

// Subtotals splits a kernel that has Columns. The first part, to be merged with a kernel over the same rows, stores a
// subtotal of each sum for every group of rows, in buffers that it gets from newBuffer. The second adds those up.
func (k *Kernel) Subtotals(group int, newBuffer func(length int) *Buffer) (first, second *Kernel) {
	kept, columns := k.Select(false), k.Columns()
	groups := (k.Size()/columns + group - 1) / group
	column := Index{Steps: append(make([]int, kept[0]), ir.Shape(k.Dims[kept[0]:]).Strides()...)}
	first = &Kernel{Dims: k.Dims, Reduced: make([]bool, len(k.Dims)), Code: slices.Clone(k.Code)}

	parts := []part{{}}
	for _, d := range kept {
		parts = append(parts, part{d, 1})
	}
	second = k.over(append([]int{groups}, k.Dims[kept[0]:]...), k.Reduced[kept[0]-1:], parts)
	code, to := second.Code, make([]int, len(k.Code))
	second.Code = nil
	var subtotals []*Buffer
	for i, in := range code {
		if in = in.moved(to); in.Kind == Reduce {
			b := newBuffer(groups * columns)
			subtotals, in.Args[0] = append(subtotals, b), len(second.Code)
			first.Code = append(first.Code, Instr{Kind: Store, DType: ir.F32, Args: code[i].Args, Buffer: b, Index: column, Group: group})
			second.Code = append(second.Code, Instr{Kind: Load, DType: ir.F32, Buffer: b, Index: Index{Steps: ir.Shape(second.Dims).Strides()}})
		}
		to[i], second.Code = len(second.Code), append(second.Code, in)
	}
	first = first.Prune(func(b *Buffer) bool { return slices.Contains(subtotals, b) })
	return first, second.Prune(func(*Buffer) bool { return true }).Simplify()
}
