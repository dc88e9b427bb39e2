package cpu

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/loop"
)

// Where a tile holds whole turns of all the loops but the first, every full tile has the same addresses, but for a
// shift. They are then worked out once, and what has no shift, such as a bias, is loaded once.

// period returns the points in one turn of the first of some dimensions.
func period(k *loop.Kernel, dims []int) int { return k.Extent(dims[min(1, len(dims)):]) }

// wholeTurns changes a block of points to whole turns, if that leaves it no more than twice as large.
func wholeTurns(k *loop.Kernel, dims []int, block int) int {
	if turn := period(k, dims); block < k.Extent(dims) && turn <= 2*block {
		return max(block/turn, 1) * turn
	}
	return block
}

// pattern is the short lines of the first tile, and how far they move for each turn of the outer and inner loops.
type pattern struct {
	lines                  []int
	offset, length         int
	outerTurn, innerTurn   int
	outerShift, innerShift int
}

func (t *translator) newPattern(a *access, index loop.Index) *pattern {
	turn := func(dims []int, block int) (points, shift int) {
		if block == t.kernel.Extent(dims) {
			return block, 0
		}
		return period(t.kernel, dims), index.Step(dims[0])
	}
	p := &pattern{}
	p.outerTurn, p.outerShift = turn(t.outer, t.outerBlock)
	p.innerTurn, p.innerShift = turn(t.inner, t.innerBlock)
	if a.terms != nil || a.level == uniform || a.level == perOuter && t.inner != nil || t.outerBlock%p.outerTurn != 0 || t.innerBlock%p.innerTurn != 0 {
		return nil
	}
	p.lines, p.offset, p.length = a.shortLines(&worker{program: t.program, outerCount: t.outerBlock, innerCount: t.innerBlock})
	p.lines = slices.Clone(p.lines)
	return p
}

// fits reports whether the worker's tile has the pattern, which may be nil.
func (p *pattern) fits(w *worker) bool {
	return p != nil && w.outerCount == w.program.outerBlock && w.innerCount == w.program.innerBlock &&
		w.outerAt%p.outerTurn == 0 && w.innerAt%p.innerTurn == 0
}

func (p *pattern) shift(w *worker) int {
	return w.outerAt/p.outerTurn*p.outerShift + w.innerAt/p.innerTurn*p.innerShift
}

// ifChanged returns an op that skips a load while its register still holds the same elements.
func (t *translator) ifChanged(a *access, id int, load op) op {
	if p := a.pattern; p == nil || p.outerShift != 0 || p.innerShift != 0 {
		return load
	}
	t.lasts[id] = true
	return func(w *worker) {
		if fits := a.pattern.fits(w); !fits || !w.held[id] {
			load(w)
			w.held[id] = fits
		}
	}
}
