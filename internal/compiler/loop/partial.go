package loop

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// PartialSums returns the stores that have Parts.
func (k *Kernel) PartialSums() []int {
	return k.Where(func(_ int, in *Instr) bool { return in.Parts > 0 })
}

// SplitColumnSums takes apart a kernel that only sums over its first dimensions, in float32. The head does the work of
// each point, and leaves so many parts of each sum in new buffers. The tail does the rest. They are nil for any other
// kernel.
func (k *Kernel) SplitColumnSums(parts int) (head, tail *Kernel, partials []*Buffer) {
	reduced := k.Select(true)
	other := func(in Instr) bool { return in.Kind == Reduce && (in.Op != ir.OpAdd || in.DType != ir.F32) }
	if !k.Reduces() || k.Rows() || slices.Max(reduced) >= len(reduced) || k.Revisits() ||
		slices.ContainsFunc(k.Code, other) {
		return nil, nil, nil
	}
	tail, partials = k.Tail(parts)
	column := Index{Steps: ir.Shape(k.Dims).Strides()}
	clear(column.Steps[:len(reduced)])
	head = &Kernel{Dims: k.Dims, Reduced: make([]bool, len(k.Dims)), Code: slices.Clone(k.Code)}
	perPoint, next := k.Varies(reduced), partials
	for i, in := range k.Code {
		switch {
		case in.Kind == Reduce:
			head.Code[i] = Instr{
				Kind: Store, DType: in.DType, Args: in.Args, Buffer: next[0], Index: column, Parts: parts,
			}
			next = next[1:]
		case in.Kind == Store && !perPoint[i]:
			head.Code[i].Buffer = nil
		}
	}
	return head.Prune(func(b *Buffer) bool { return b != nil }), tail, partials
}

// Tail returns the kernel that ends the reductions of k's first or last dimensions, and stores all that follows from
// them. It takes, for each reduction, a new buffer that has so many partial results in place of those dimensions.
func (k *Kernel) Tail(parts int) (_ *Kernel, partials []*Buffer) {
	dims := slices.Clone(k.Dims)
	for _, d := range k.Select(true) {
		dims[d] = 1
	}
	dims[k.Select(true)[0]] = parts
	at, perPoint := Index{Steps: ir.Shape(dims).Strides()}, k.Varies(k.Select(true))
	tail, to := &Kernel{Dims: dims, Reduced: k.Reduced}, make([]int, len(k.Code))
	for i, in := range k.Code {
		in = in.moved(to)
		switch {
		case in.Kind == Reduce:
			b := &Buffer{DType: in.DType, Len: ir.Shape(dims).Size()}
			in.Args, partials = []int{len(tail.Code)}, append(partials, b)
			tail.Code = append(tail.Code, Instr{Kind: Load, DType: in.DType, Buffer: b, Index: at})
		case in.Kind == Store && perPoint[i]:
			in.Buffer = nil
		}
		to[i], tail.Code = len(tail.Code), append(tail.Code, in)
	}
	return tail.Prune(func(b *Buffer) bool { return b != nil }).Simplify(), partials
}
