package cpu

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/loop"
)

const (
	tileSize = 1024    // points: a few registers of this size fit in the first-level cache
	wholeRow = 4096    // a row up to this long is one tile, so that no pass over it repeats another's work
	taskSize = 1 << 14 // points: enough to be worth handing to a thread
)

// program is a kernel made ready to run. It sees the loops as two: outer points, and for each of them inner ones,
// which are the reduced dimensions if there are any. A tile is a block of outer points by a block of inner ones.
//
// A value is kept at one of three levels: the same everywhere, one for each outer point of the tile, or one for each
// of its points.
type program struct {
	kernel       *loop.Kernel
	outer, inner []int // dimensions
	outerSize    int
	innerSize    int
	rows         bool // inner points are neighbours in a tile; otherwise outer ones are
	outerBlock   int
	innerBlock   int
	splits       int // of the inner points, among tasks
	serial       bool

	prologue []op   // uniform values
	passes   []pass // the work on a block of outer points
	gather   []op   // after a split: combines the partial results, and finishes
	values   []value
	slots    [numClasses]int
	partials []register // of each reduction, by split and outer point
	epoch    uint64     // tells one run from the next
}

// pass is a list of ops, run once or else for each block of inner points.
type pass struct {
	ops    []op
	looped bool
}

// innerDims chooses the inner dimensions. With no reduction, the last one is made inner if some work does not
// depend on it, such as finding the row of a table.
func innerDims(k *loop.Kernel) []int {
	if k.Reduces() {
		return k.Select(true)
	}
	last := len(k.Dims) - 1
	if last < 1 || k.Dims[last] < 8 {
		return nil
	}
	along, anywhere := k.Varies([]int{last}), k.Varies(k.Select(false))
	for i, in := range k.Code {
		if anywhere[i] && !along[i] && in.Kind != loop.Load {
			return []int{last}
		}
	}
	return nil
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func newProgram(k *loop.Kernel) *program {
	k = rewrite(k)
	p := &program{kernel: k, inner: innerDims(k), splits: 1, serial: k.Scatters()}
	for d := range k.Dims {
		if !slices.Contains(p.inner, d) {
			p.outer = append(p.outer, d)
		}
	}
	p.outerSize, p.innerSize = k.Extent(p.outer), k.Extent(p.inner)
	p.rows = slices.Contains(p.inner, len(k.Dims)-1)
	switch {
	case !p.rows && p.inner == nil:
		p.outerBlock, p.innerBlock = wholePeriods(k, p.outer, min(p.outerSize, tileSize)), 1
	case !p.rows:
		p.outerBlock = min(p.outerSize, tileSize/4)
		p.innerBlock = wholePeriods(k, p.inner, min(p.innerSize, tileSize/p.outerBlock))
	case p.innerSize <= wholeRow:
		p.outerBlock, p.innerBlock = min(p.outerSize, max(tileSize/p.innerSize, 1)), p.innerSize
	default:
		p.outerBlock, p.innerBlock = 1, tileSize
	}
	if p.looped() && !k.Revisits() && !p.serial {
		// Splitting also keeps each running sum short, and so accurate.
		p.splits = min(ceilDiv(p.innerSize*p.outerBlock, 4*taskSize), 1024)
	}
	translate(p)
	return p
}

// kernels returns what runs some kernels, one after another.
func (d *device) kernels(kernels []*loop.Kernel) action {
	programs := make([]*program, len(kernels))
	for i, k := range kernels {
		programs[i] = newProgram(k)
	}
	return func(m *memory) error {
		for _, p := range programs {
			p.run(d, m)
		}
		return nil
	}
}

func (p *program) looped() bool { return p.innerBlock < p.innerSize }

func (p *program) run(d *device, m *memory) {
	p.epoch++
	blocks := ceilDiv(p.outerSize, p.outerBlock)
	perTask := max(taskSize/(p.outerBlock*p.innerSize), 1)
	if p.serial {
		perTask = blocks
	}
	span := ceilDiv(ceilDiv(p.innerSize, p.innerBlock), p.splits) * p.innerBlock
	d.parallel(ceilDiv(blocks, perTask)*p.splits, func(id, task int) {
		w := d.workers[id].enter(p, m)
		w.split = task % p.splits
		first := task / p.splits * perTask
		for block := first; block < min(first+perTask, blocks); block++ {
			w.startOuter(block*p.outerBlock, p.outerSize)
			w.runPasses(w.split*span, min((w.split+1)*span, p.innerSize))
		}
	})
	if p.gather != nil {
		d.parallel(blocks, func(id, block int) {
			w := d.workers[id].enter(p, m)
			w.startOuter(block*p.outerBlock, p.outerSize)
			w.do(p.gather)
		})
	}
}

func (d *device) parallel(tasks int, run func(worker, task int)) {
	if tasks == 1 {
		run(0, 0)
	} else {
		d.pool.For(tasks, run)
	}
}

// finisher returns a function that runs the program, which has no inner points, on a block of a matrix.
func (p *program) finisher(d *device, m *memory, width int) func(worker, row, rows, col, cols int) {
	p.epoch++
	return func(id, row, rows, col, cols int) {
		w := d.workers[id].enter(p, m)
		if cols == width {
			rows, cols = 1, rows*cols
		}
		for r := range rows {
			start := (row+r)*width + col
			for at := start; at < start+cols; at += p.outerBlock {
				w.startOuter(at, start+cols)
				w.runPasses(0, 1)
			}
		}
	}
}
