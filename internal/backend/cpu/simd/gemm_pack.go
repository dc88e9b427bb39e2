package simd

// packsA reports whether a stored A is copied into strips. The kernel takes any strides, so that is only a
// column-major one whose columns are far apart: in place, it would use a fraction of each cache line, and all in the
// same few sets. The paired method packs every A, and a column-major one into strips.
func (p *product) packsA() bool {
	if p.method == paired {
		return p.A.ColStride != 1
	}
	compact := p.A.ColStride*p.depth <= 4096 || p.A.ColStride <= 64 && p.cols.size <= 2*active.panelCols
	return p.method == blocked && p.A.RowStride == 1 && !compact
}

// stripSize is the distance between packed strips.
func (p *product) stripSize() int { return stripRows*p.packedDepth(p.depth) + lineFloats }

// packA copies rows of A, from column k on, into strips.
func (p *product) packA(dst []float32, row, rows, k, depth int) {
	src, whole := p.A.from(row, k), rows/stripRows
	if p.method == paired {
		active.pairs.packStrips(dst, p.stripSize(), src, p.A.ColStride, depth, rows)
		return
	}
	active.packStrips(dst, p.stripSize(), src, p.A.ColStride, depth, whole)
	if rest := rows % stripRows; rest > 0 {
		active.copyRows(dst[whole*p.stripSize():], stripRows, src[whole*stripRows:], p.A.ColStride, depth, rest)
	}
}

// sharedBand is how many rows of a shared A one task packs.
const sharedBand = 4 * bandRows

func (p *product) packTasks() int {
	if !p.sharesA {
		return 0
	}
	return ceilDiv(p.M, sharedBand) * ceilDiv(p.K, p.depth)
}

// packShared packs the i'th part of a shared A.
func (p *product) packShared(i int) {
	bands := ceilDiv(p.M, sharedBand)
	row, k := i%bands*sharedBand, i/bands*p.depth
	p.packA(p.sharedA[p.sharedOffset(row, k):], row, min(sharedBand, p.M-row), k, min(p.depth, p.K-k))
}

// sharedOffset returns the place of the strip that starts at the given row, for the pass that starts at k.
func (p *product) sharedOffset(row, k int) int {
	return (k/p.depth*ceilDiv(p.M, stripRows) + row/stripRows) * p.stripSize()
}

// loadA points the tile at rows of A, packing or gathering them if they need it.
func (p *product) loadA(w *workspace, row, rows, k int) {
	switch t := &w.tile; {
	case p.aPatches != nil:
		ld := paddedRow(t.depth)
		w.packedA = grow(w.packedA, p.band*ld)
		t.a, t.aRow, t.aStrip, t.aDepth = w.packedA, ld, stripRows*ld, 1
		p.aPatches.gather(w, t.a, ld, p.A.Data, row, rows, k, t.depth)
	case p.sharesA:
		t.a, t.aRow, t.aStrip, t.aDepth = p.sharedA[p.sharedOffset(row, k):], 1, p.stripSize(), stripRows
	case p.packsA():
		w.packedA = grow(w.packedA, p.band/stripRows*p.stripSize())
		t.a, t.aRow, t.aStrip, t.aDepth = w.packedA, 1, p.stripSize(), stripRows
		p.packA(t.a, row, rows, k, t.depth)
	case p.method == paired:
		ld := paddedRow(p.packedDepth(t.depth))
		w.packedA = grow(w.packedA, p.band*ld)
		t.a, t.aRow, t.aStrip, t.aDepth = w.packedA, ld, stripRows*ld, 1
		active.pairs.packRows(t.a, ld, p.A.from(row, k), p.A.RowStride, rows, t.depth)
	default:
		t.a, t.aRow, t.aStrip, t.aDepth = p.A.from(row, k), p.A.RowStride, stripRows*p.A.RowStride, p.A.ColStride
	}
}

// loadB points the tile at the block's columns of B, packing them if that pays.
func (p *product) loadB(w *workspace, b *block, k int) {
	if p.method == paired {
		p.packPairedB(w, b, k)
		return
	}
	if p.hasHalfB() {
		if p.method == blocked {
			p.packHalfB(w, b, k)
		}
		return
	}
	t, src, width := &w.tile, p.B.from(k, b.col), active.panelCols
	down, across := p.B.RowStride, p.B.ColStride
	if p.bPatches != nil {
		ld := paddedRow(b.cols)
		w.packedB = grow(w.packedB, t.depth*ld)
		t.b, t.bPanel, t.bDepth = w.packedB, width, ld
		p.bPatches.gather(w, t.b, ld, p.B.Data, k, t.depth, b.col, b.cols)
		return
	}
	if p.method == dotted {
		t.b, t.bPanel = src, across
		return
	}
	compact := down <= width || down <= 128 && b.rows <= 2*bandRows
	if across == 1 && (compact || p.method == streamed || b.rows <= stripRows) {
		t.b, t.bPanel, t.bDepth = src, width, down
		return
	}
	// The spare line keeps the panels from falling into the same cache sets.
	t.bPanel, t.bDepth = width*t.depth+lineFloats, width
	w.packedB = grow(w.packedB, ceilDiv(b.cols, width)*t.bPanel)
	t.b = w.packedB
	j := 0
	if across == 1 {
		active.packPanels(t.b, t.bPanel, src, down, t.depth, b.cols/width)
		j = b.cols / width * width
	}
	for ; j < b.cols; j += width {
		panel, from, cols := t.b[j/width*t.bPanel:], src[j*across:], min(width, b.cols-j)
		switch {
		case across == 1:
			active.copyRows(panel, width, from, down, t.depth, cols)
		case down == 1:
			// Each part of the panel stays in the first-level cache until it is full.
			for r, part := 0, 5120/width; r < t.depth; r += part {
				active.transpose(panel[r*width:], width, from[r:], across, cols, min(part, t.depth-r))
			}
		default:
			for r := range t.depth {
				for c := range cols {
					panel[r*width+c] = from[r*down+c*across]
				}
			}
		}
	}
}

// paddedRow returns a distance between rows of n values that spreads them over all the sets of a cache.
func paddedRow(n int) int { return (ceilDiv(n, lineFloats) | 1) * lineFloats }
