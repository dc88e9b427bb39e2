package simd

const (
	// stripRows is the height of the block of C that the kernels keep in registers.
	stripRows = 6
	// stepsPerAhead is how much depth each entry of tile.ahead needs.
	stepsPerAhead = 8
)

// A tile is the argument of a product kernel: c = alpha*a*b + beta*c, with no size zero. The assembly finds its fields
// by name and checks nothing.
type tile struct {
	a, b, c           []float32
	halfB             []uint16
	rows, cols, depth int
	alpha, beta       float32

	aRow, aStrip, aDepth int // Distances between rows in a strip, between strips, and along a row.
	bPanel, bDepth       int // Distances between panels and down a column. A panel's rows are contiguous.
	ldc                  int

	// For each whole panel of a whole strip, multiply prefetches a panel's width of values at each of the first aheads
	// cursors, and steps it.
	aheads int
	ahead  [maxPairedDepth / stepsPerAhead]cursor
}

// A cursor's address need not be valid. Its step is in bytes.
type cursor struct{ address, step uintptr }

// productKernels holds one level's kernels for matrix products. Each result of multiply and of dots is computed in
// the same way wherever it lies in the tile, so the way that C is divided cannot change it.
type productKernels struct {
	lanes, panelCols int
	multiply, dots   func(*tile)
	half             [numFormats]halfKernels
	pairs            pairKernels

	// packPanels is packPanelsGo for a width of panelCols, and packStrips for stripRows.
	packPanels, packStrips func(dst []float32, panelStride int, src []float32, ldSrc, depth, panels int)

	copyRows   func(dst []float32, ldDst int, src []float32, ldSrc, rows, cols int)
	mulAddRows func(dst []float32, ldDst int, a []float32, lda int, b []float32, ldb, rows, cols int)
}
