package simd

import "cmp"

const (
	// maxDepth bounds the depth of a packed block. A strip of A that deep stays in the first-level cache.
	maxDepth = 320
	// maxPairedDepth is the depth that takes as much room in pairs.
	maxPairedDepth = 2 * maxDepth
	// streamDepth is how many rows of an unpacked B are read side by side.
	streamDepth = 8
	// dotDepth bounds the length of one pass of the dot kernel.
	dotDepth = 4096
	// bandRows is the unit in which rows of A are packed, and rows of C are finished.
	bandRows = 8 * stripRows

	// mostShared bounds the values in a packed copy of the whole of A.
	mostShared = 1 << 21

	// smallTask is the least work, in multiply-adds, that is worth handing to another thread.
	smallTask = 1 << 16
)

// cacheFloats is the size of the second-level cache, in values.
var cacheFloats = min(max(cmp.Or(secondLevelCache(), 512<<10), 256<<10), 1<<20) / 4

// A method is a way to compute a product. It decides the order of the additions, so it must follow from the shapes
// and strides alone.
type method int

const (
	// blocked packs a block of B for the second-level cache and runs strips of A along it.
	blocked method = iota
	// streamed reads a row-major B once, in place, when A has too few rows to repay packing.
	streamed
	// dotted takes dot products of rows of A and columns of B, in place, when there are few of either.
	dotted
	// paired is blocked for operands that are both bfloat16, with an instruction that takes two terms at a time.
	paired
)

// A product is a GEMM divided into tasks. Each computes one block of C, or of one slice's partial result.
type product struct {
	GEMM
	method     method
	depth      int // of one pass over a block of C
	band       int // rows of A that are packed at a time
	lookAhead  bool
	flipped    bool // whether this is the transpose of the product that was asked for
	rows, cols division
	// The last few blocks are handed out in halves, so that threads of unequal speed still finish together.
	halved int

	// An A that several blocks would each pack is packed once beforehand, unless that takes too much memory.
	sharesA bool
	sharedA []float32

	// When C is too small to occupy many threads, K is cut into slices, whose results are merged in order.
	slices   division
	partials []float32
}

// A division cuts a length into count parts of the same size, but for the last.
type division struct{ length, size, count int }

// divide cuts length into at most parts parts whose size is a multiple of unit.
func divide(length, parts, unit int) division {
	size := roundUp(max(ceilDiv(length, parts), 1), unit)
	return division{length, size, max(ceilDiv(length, size), 1)}
}

func (d division) part(i int) (start, size int) { return i * d.size, min(d.size, d.length-i*d.size) }

func ceilDiv(a, b int) int { return (a + b - 1) / b }
func roundUp(a, b int) int { return ceilDiv(a, b) * b }

func (p *product) plan(g *GEMM, threads int) {
	g.check()
	p.GEMM = *g
	if p.M == 0 || p.N == 0 {
		p.rows, p.slices, p.halved, p.sharesA = division{}, division{}, 0, false
		return
	}
	// A column-major matrix times a vector is best read as a row times a row-major matrix.
	p.flipped = p.N == 1 && p.LDC == 1 && p.A.RowStride == 1 && p.A.ColStride > 1 && p.bPatches == nil && !p.hasHalfB()
	if p.flipped {
		p.M, p.N, p.LDC, p.A, p.B = 1, g.M, g.M, g.B.transposed(), g.A.transposed()
	}
	// A stride that is never stepped along may as well be the fast one.
	if p.N == 1 {
		p.B.ColStride = 1
	}
	if p.K == 1 && p.aPatches == nil {
		p.A.ColStride = 1
	}
	p.chooseMethod()
	p.cut(threads)
	p.halved = 0
	if threads > 1 && p.blocks() >= 2*threads && p.rows.size >= 4*bandRows {
		p.halved = threads
	}
	p.band = bandRows * min(max(128/max(p.depth, p.cols.size), 1), 8)
	if p.method == paired && p.A.ColStride == 1 {
		p.band = stripRows // Each strip is packed just after it was prefetched, into the first-level cache.
	}
	// Looking ahead costs a call for each strip. It pays if strips are long and the operands are not in cache.
	p.lookAhead = (p.method == blocked || p.method == paired) && p.cols.size*p.depth >= 512*active.panelCols &&
		p.M*p.K+p.K*p.N+p.M*p.N > cacheFloats
	p.sharesA = p.packsA() && p.cols.count > 2 && p.slices.count == 1 && p.M*p.K <= mostShared
	if p.sharesA {
		p.sharedA = grow(p.sharedA, p.sharedOffset(0, roundUp(p.K, p.depth)))
	}
	if p.slices.count > 1 {
		p.partials = grow(p.partials, p.slices.count*p.M*p.N)
	}
}

func (p *product) chooseMethod() {
	const (
		fewRows, fewCols = 2 * stripRows, 12
		enoughResults    = 1 << 18 // to occupy every thread of a large machine
		mostSlices       = 64
	)
	limit, results := maxDepth, enoughResults
	sliceDepth := 1024 // A slice this deep costs far more than merging it.
	switch {
	case p.bPatches != nil:
		p.method = blocked
	case (p.A.ColStride == 1 || p.aPatches != nil) && p.B.RowStride == 1 && p.K >= 4*active.lanes &&
		(p.M <= fewRows || p.N <= fewCols && p.K >= 4*active.lanes*p.N):
		p.method, limit, results = dotted, dotDepth, 1<<10
	case p.B.ColStride == 1 && p.M <= fewRows && p.N > 4*active.panelCols && p.aPatches == nil:
		p.method, limit, sliceDepth = streamed, streamDepth, 256 // Threads do best with whole rows of B each.
	case p.canPair():
		p.method, limit = paired, maxPairedDepth
	default:
		p.method = blocked
	}
	if p.aPatches != nil {
		limit = maxDepth // A band of them has to stay in cache.
	}
	p.slices = divide(p.K, max(min(p.K/sliceDepth, results/(p.M*p.N), mostSlices), 1), 16)
	p.depth = divide(p.slices.size, ceilDiv(p.slices.size, limit), min(limit, 16)).size
}

// cut divides C into the blocks that should finish soonest on the given number of threads.
func (p *product) cut(threads int) {
	// What a task pays, in multiply-adds, for each value of A and of B that it has to fetch or pack.
	const aCost, bCost = 4, 8

	var mostCols int
	switch p.method {
	case blocked, paired:
		mostCols = min(cacheFloats/2/p.packedDepth(p.depth), 512)
	case streamed:
		mostCols = 4096 / min(p.M, 2) // Long rows of B matter more than keeping C in the first-level cache.
	case dotted:
		mostCols = 1024
	}
	unit := active.panelCols
	fewestCols := ceilDiv(p.N, max(mostCols/unit, 1)*unit)
	// C is revisited for each pass, and is better found in a cache than in memory.
	fewestRows := ceilDiv(p.M, 24*bandRows)
	p.rows, p.cols = divide(p.M, fewestRows, stripRows), divide(p.N, fewestCols, unit)

	work := func(rows, cols int) float64 {
		return float64(rows*cols+aCost*rows+bCost*cols) * float64(p.slices.size)
	}
	if threads == 1 || work(p.M, p.N) < 2*smallTask {
		return
	}
	best := -1.0
	for c := fewestCols; c <= min(fewestCols+threads, ceilDiv(p.N, unit)); c++ {
		cols := divide(p.N, c, unit)
		others := cols.count * p.slices.count
		rounds := ceilDiv(fewestRows*others, threads)
		for _, r := range [...]int{rounds, rounds + 1} {
			rows := divide(p.M, r*threads/others, stripRows)
			time := float64(ceilDiv(rows.count*others, threads)) * (work(rows.size, cols.size) + smallTask/4)
			if best < 0 || time < best {
				best, p.rows, p.cols = time, rows, cols
			}
		}
	}
}

// shareEach reports whether n products of the given work finish sooner if the threads share each than if they take
// whole ones.
func shareEach(n int, work float64, threads int) bool {
	const repacking = 1.1
	return n == 1 || float64(n)*(repacking*work/float64(threads)+smallTask) < float64(ceilDiv(n, threads))*work
}

func (p *product) blocks() int { return p.rows.count * p.cols.count * p.slices.count }
func (p *product) tasks() int  { return p.blocks() + p.halved }

func (p *product) mergeTasks() int {
	if p.slices.count <= 1 {
		return 0
	}
	return ceilDiv(p.M, p.mergeRows())
}

// mergeRows is how many rows of C one task merges.
func (p *product) mergeRows() int { return ceilDiv(4096, p.N) }
