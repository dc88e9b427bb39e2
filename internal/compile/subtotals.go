package compile

import (
	"slices"

	"github.com/kiln/kiln/internal/ir"
	"github.com/kiln/kiln/internal/loop"
)

// worthSubtotals is the fewest points in a sum for which reading them again takes longer than a launch.
const worthSubtotals = 1 << 18

// takeSubtotals spares a sum down columns its own pass over memory, where a kernel along the rows has its terms at
// hand. That one then stores a subtotal for each group of rows. It is so with the gradients of a layer norm's
// parameters, and of the bias before it.
func (p *planner) takeSubtotals() error {
	if p.target.RowGroup == nil {
		return nil
	}
	for i, sums := range p.Steps {
		if sums.Call != nil || sums.Kernels[0].Size() < worthSubtotals || sums.Kernels[0].Columns() == 0 {
			continue
		}
		for _, rows := range slices.Backward(p.Steps[max(i-nearby, 0):i]) {
			if rows.Call == nil && p.moveTerms(sums, rows) {
				break
			}
		}
	}
	for p.dropUnread() {
	}
	return nil
}

// moveTerms has one step take subtotals for another, and reports whether it could.
func (p *planner) moveTerms(sums, rows *Step) bool {
	k, host := sums.Kernels[0], rows.Kernels[0]
	if host.Size() != k.Size() || host.RowLength() != k.Columns() {
		return false
	}
	group := p.target.RowGroup(host)
	if group == 0 {
		return false
	}
	terms, rest := k.Subtotals(group, func(length int) *loop.Buffer { return p.newBuffer(ir.F32, length) })
	saved := 0
	for _, b := range terms.Buffers(loop.Load) {
		if !slices.Contains(rows.reads, b) && !slices.Contains(rows.writes, b) {
			return false
		}
		saved += min(b.Len, k.Size()) * b.DType.Size()
	}
	for _, b := range terms.Buffers(loop.Store) {
		saved -= 4 * b.Bytes() // a store and a load, and as much again for it to be worth the work
	}
	merged, _ := loop.Merge(host, terms)
	if saved < 0 || merged == nil || p.target.RowGroup(merged) != group {
		return false
	}
	rows.Kernels[0], sums.Kernels[0] = merged, rest
	rows.refresh()
	sums.refresh()
	return true
}
