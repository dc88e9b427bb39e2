package compiler

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
)

// Limits on the sums that a kernel keeps while it goes through its rows.
const (
	maxColumnSums, maxColumns = 4, 4096
	minRowsInPart             = 8
)

// sumColumnsInRows has a kernel that reduces rows also sum the columns that a later kernel would read the same tensors
// for, as in the gradient of a norm and of its weights. It leaves partial sums, and the later one only adds those.
func (p *planner) sumColumnsInRows() error {
	if p.target.Parts == 0 {
		return nil
	}
	a := p.numberSteps()
	for _, s := range p.Steps {
		if !s.single() {
			continue
		}
		head, tail, partials := s.Kernels[0].SplitColumnSums(p.target.Parts)
		if head == nil || minRowsInPart*partials[0].Len > head.Size() {
			continue
		}
		// The row kernel stays where it is, so all that the sums need must be there by then.
		earliest := s.index - nearby
		for _, b := range head.Buffers(loop.Load) {
			for _, writer := range a.writers[b] {
				earliest = max(earliest, writer.index)
			}
		}
		columns := s.Kernels[0].Extent(s.Kernels[0].Select(false))
		for _, rows := range p.Steps[max(earliest, 0):s.index] {
			if !rows.single() || apartInTime(rows, s) || !takesColumnSums(rows.Kernels[0], columns, len(partials)) {
				continue
			}
			merged, saved := loop.Merge(rows.Kernels[0], head)
			if merged == nil || saved < 2*head.Size() {
				continue
			}
			for _, b := range partials {
				*b = *p.newBuffer(b.DType, b.Len)
				p.buffers[b.ID] = b
			}
			rows.Kernels[0], rows.nodes, s.Kernels[0] = merged, append(slices.Clip(rows.nodes), s.nodes...), tail
			for _, b := range head.Buffers(loop.Store) {
				a.writers[b] = append(slices.DeleteFunc(a.writers[b], func(x *Step) bool { return x == s }), rows)
			}
			rows.refresh()
			s.refresh()
			break
		}
	}
	p.dropUnread()
	return nil
}

func takesColumnSums(k *loop.Kernel, columns, more int) bool {
	reduced := k.Select(true)
	return k.Rows() && reduced[0] == len(k.Dims)-len(reduced) && k.Extent(reduced) == columns &&
		columns <= maxColumns && len(k.PartialSums())+more <= maxColumnSums &&
		!slices.ContainsFunc(k.Code, func(in loop.Instr) bool { return in.DType == ir.F64 })
}
