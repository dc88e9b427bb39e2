package simd

// multiplyLookingAhead computes the tile, which starts at row i of the block, strip by strip. Each strip fetches what
// the next one needs, and its share of the next pass's B, so that memory is busy while the arithmetic runs.
func (p *product) multiplyLookingAhead(t *tile, b *block, i, k int) {
	// B is fetched by rows or by columns, whichever are contiguous.
	nextDepth := min(p.depth, b.kEnd-k-t.depth)
	bRuns, bStride, bLength := nextDepth, p.B.RowStride, b.cols
	if p.B.ColStride != 1 {
		bRuns, bStride, bLength = b.cols, p.B.ColStride, nextDepth
	}
	bShare := ceilDiv(bRuns, ceilDiv(b.rows, stripRows))
	for end := i + t.rows; ; {
		t.rows, t.aheads = min(stripRows, end-i), 0
		next := i + stripRows
		nextRows := min(stripRows, b.rows-next)
		t.fetch(b.c, next*b.ldc, b.ldc, nextRows, b.cols)
		if p.sharesA {
			t.fetch(t.a, t.aStrip, t.depth, nextRows, t.depth)
		} else if p.A.ColStride == 1 {
			t.fetch(p.A.Data, (b.row+next)*p.A.RowStride+k, p.A.RowStride, nextRows, t.depth)
		}
		if nextDepth > 0 && p.bPatches == nil {
			run := i / stripRows * bShare
			t.fetch(p.B.from(k+t.depth, b.col), run*bStride, bStride, min(bShare, bRuns-run), bLength)
		} else if nextDepth == 0 && b.final && p.Prefetch != nil {
			t.fetch(p.Prefetch, (b.row+i)*p.LDC+b.col, p.LDC, t.rows, b.cols)
		}
		active.multiply(t)
		i = next
		if i >= end {
			return
		}
		t.a, t.c = t.a[t.aStrip:], t.c[stripRows*t.ldc:]
	}
}

// fetch adds count runs of data, stride apart, to those that the tile prefetches, as far as its depth allows. Of a
// run that is longer than the tile is wide, only the start is fetched.
func (t *tile) fetch(data []float32, offset, stride, count, length int) {
	step := uintptr(4 * active.panelCols * min(length, t.cols) / t.cols)
	for r := range min(count, t.depth/stepsPerAhead-t.aheads) {
		t.ahead[t.aheads] = cursor{address(data) + uintptr(4*(offset+r*stride)), step}
		t.aheads++
	}
}
