package simd

import "golang.org/x/sys/cpu"

// Every arm64 processor has NEON. Only products use it: their arithmetic, and the widening of their operands.
func machineLevels() []*level {
	neon := goLevel
	neon.name, neon.lanes, neon.multiply, neon.dots = "neon", 4, multiplyNEON, dotsNEON
	neon.transformKernels = transformKernels{}
	neon.widenRowsBF16 = widenRowsGo(widenNEON(widenBF16NEON, fromBF16Go))
	neon.widenRowsF16 = widenRowsGo(widenNEON(widenF16NEON, fromF16Go))
	if cpu.ARM64.HasASIMDDP {
		neon.multiply8, neon.multiply4, neon.multiplyIntegers = multiplyInt8NEON, multiplyInt4NEON, multiplyIntegersNEON
	}
	return []*level{&goLevel, &neon}
}

// stripNEON computes one strip of a whole panel, with the tile's depth, strides and factors.
//
//go:noescape
func stripNEON(t *tile, a, b, c *float32)

// rowNEON is stripNEON for one row.
//
//go:noescape
func rowNEON(t *tile, a, b, c *float32)

// partialDotsNEON computes four sums that add up to a dot product. n is a positive multiple of 16.
//
//go:noescape
func partialDotsNEON(sums *[4]float32, a, b *float32, n int)

//go:noescape
func multiplyInt8NEON(t *quantizedTile)

//go:noescape
func multiplyInt4NEON(t *quantizedTile)

//go:noescape
func multiplyIntegersNEON(t *integerTile)

// widenBF16NEON and widenF16NEON convert n values, a positive multiple of 8.
//
//go:noescape
func widenBF16NEON(dst *float32, a *uint16, n int)

//go:noescape
func widenF16NEON(dst *float32, a *uint16, n int)

func widenNEON(vectors func(*float32, *uint16, int), tail func([]float32, []uint16)) func([]float32, []uint16) {
	return func(dst []float32, a []uint16) {
		done := len(dst) &^ 7
		if done > 0 {
			vectors(&dst[0], &a[0], done)
		}
		tail(dst[done:], a[done:])
	}
}

func multiplyNEON(t *tile) {
	whole := t.cols / goPanelCols
	for i := 0; i < t.rows; i += stripRows {
		for p := range whole {
			panelNEON(t, i, t.b[p*t.bPanel:], t.c[i*t.ldc+p*goPanelCols:])
		}
	}
	if t.cols%goPanelCols != 0 {
		edgeNEON(t, t.b[whole*t.bPanel:], t.c[whole*goPanelCols:], t.cols%goPanelCols)
	}
}

// panelNEON computes one panel of the strip that starts at row i.
func panelNEON(t *tile, i int, b, c []float32) {
	a := t.a[i/stripRows*t.aStrip:]
	if i+stripRows <= t.rows {
		stripNEON(t, &a[0], &b[0], &c[0])
		return
	}
	for r := range t.rows - i {
		rowNEON(t, &a[r*t.aRow], &b[0], &c[r*t.ldc])
	}
}

// edgeNEON computes a narrow panel in full-width copies, as NEON has no masked loads and stores.
func edgeNEON(t *tile, b, c []float32, cols int) {
	var wideB [maxDepth * goPanelCols]float32
	var wideC [stripRows * goPanelCols]float32
	wide := *t
	wide.bDepth, wide.ldc = goPanelCols, goPanelCols
	copyRowsGo(wideB[:], goPanelCols, b, t.bDepth, t.depth, cols)
	for i := 0; i < t.rows; i += stripRows {
		rows := min(stripRows, t.rows-i)
		if t.beta != 0 {
			copyRowsGo(wideC[:], goPanelCols, c[i*t.ldc:], t.ldc, rows, cols)
		}
		panelNEON(&wide, i, wideB[:], wideC[:])
		copyRowsGo(c[i*t.ldc:], t.ldc, wideC[:], goPanelCols, rows, cols)
	}
}

func dotsNEON(t *tile) {
	n := t.depth &^ 15
	for j := range t.cols {
		for i := range t.rows {
			a, b := t.a[i*t.aRow:], t.b[j*t.bPanel:]
			var sums [4]float32
			if n > 0 {
				partialDotsNEON(&sums, &a[0], &b[0], n)
			}
			t.put(i, j, (sums[0]+sums[1])+(sums[2]+sums[3])+stridedDot(a[n:], 1, b[n:], 1, t.depth-n))
		}
	}
}
