package cpu

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/loop"
)

// Where a tile holds whole iterations of the first loop, all full tiles have the same addresses but for a shift.
// The addresses are then computed once, and an operand with no shift, such as a bias, is loaded once.

// period returns the points in one iteration of the first of some dimensions.
func period(k *loop.Kernel, dims []int) int { return k.Extent(dims[min(1, len(dims)):]) }

// wholePeriods changes a block of points to whole periods, if that leaves it no more than twice as large.
func wholePeriods(k *loop.Kernel, dims []int, block int) int {
	if points := period(k, dims); block < k.Extent(dims) && points <= 2*block {
		return max(block/points, 1) * points
	}
	return block
}

// pattern is the short lines of the first tile, and how far they move for each period of the outer and inner loops.
type pattern struct {
	lines                    []int
	offset, length           int
	outerPeriod, innerPeriod int
	outerShift, innerShift   int
}

func (t *translator) newPattern(a *access, index loop.Index) *pattern {
	repeat := func(dims []int, block int) (points, shift int) {
		if block == t.kernel.Extent(dims) {
			return block, 0
		}
		return period(t.kernel, dims), index.Step(dims[0])
	}
	p := &pattern{}
	p.outerPeriod, p.outerShift = repeat(t.outer, t.outerBlock)
	p.innerPeriod, p.innerShift = repeat(t.inner, t.innerBlock)
	if a.terms != nil || a.level == uniform || a.level == perOuter && t.inner != nil ||
		t.outerBlock%p.outerPeriod != 0 || t.innerBlock%p.innerPeriod != 0 {
		return nil
	}
	firstTile := &worker{program: t.program, outerCount: t.outerBlock, innerCount: t.innerBlock}
	p.lines, p.offset, p.length = a.shortLines(firstTile)
	p.lines = slices.Clone(p.lines)
	return p
}

// fits reports whether the worker's tile has the pattern, which may be nil.
func (p *pattern) fits(w *worker) bool {
	return p != nil && w.outerCount == w.program.outerBlock && w.innerCount == w.program.innerBlock &&
		w.outerAt%p.outerPeriod == 0 && w.innerAt%p.innerPeriod == 0
}

func (p *pattern) shift(w *worker) int {
	return w.outerAt/p.outerPeriod*p.outerShift + w.innerAt/p.innerPeriod*p.innerShift
}

// cachedLoad returns an op that skips a load while its register still holds the same elements.
func (t *translator) cachedLoad(a *access, id int, load op) op {
	if p := a.pattern; p == nil || p.outerShift != 0 || p.innerShift != 0 {
		return load
	}
	t.pinned[id] = true
	return func(w *worker) {
		if fits := a.pattern.fits(w); !fits || !w.cached[id] {
			load(w)
			w.cached[id] = fits
		}
	}
}
