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
	bData, bSize := address(p.B.Data), 4
	if p.hasHalfB() {
		bData, bSize = address(p.HalfB.Data), 2
	}
	bShare := ceilDiv(bRuns, ceilDiv(b.rows, stripRows))
	for end := i + t.rows; ; {
		t.rows, t.aheads = min(stripRows, end-i), 0
		next := i + stripRows
		nextRows := min(stripRows, b.rows-next)
		t.fetch(b.c, next*b.ldc, b.ldc, nextRows, b.cols)
		if p.sharesA {
			depth := p.packedDepth(t.depth)
			t.fetch(t.a, t.aStrip, depth, nextRows, depth)
		} else if p.A.ColStride == 1 {
			t.fetch(p.A.Data, (b.row+next)*p.A.RowStride+k, p.A.RowStride, nextRows, t.depth)
		}
		if nextDepth > 0 && p.bPatches == nil {
			run := i / stripRows * bShare
			t.fetchRuns(bData+uintptr(bSize*(p.bOffset(k+t.depth, b.col)+run*bStride)), bSize*bStride,
				min(bShare, bRuns-run), bLength, bSize)
		} else if nextDepth == 0 && b.final && p.Prefetch != nil {
			t.fetch(p.Prefetch, (b.row+i)*p.LDC+b.col, p.LDC, t.rows, b.cols)
		}
		p.multiply(t)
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
	t.fetchRuns(address(data)+uintptr(4*offset), 4*stride, count, length, 4)
}

// fetchRuns is fetch for elements of any size, with a stride in bytes.
func (t *tile) fetchRuns(start uintptr, stride, count, length, size int) {
	step := uintptr(size * active.panelCols * min(length, t.cols) / t.cols)
	for r := range min(count, t.depth/stepsPerAhead-t.aheads) {
		t.ahead[t.aheads] = cursor{start + uintptr(r*stride), step}
		t.aheads++
	}
}
