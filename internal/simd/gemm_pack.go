package simd

// loadA points the tile at rows of A. The kernel takes any strides, so only a column-major A whose columns are far
// apart is packed: in place, it would use a fraction of each cache line, and all in the same few sets.
func (p *product) loadA(w *workspace, row, rows, k int) {
	t, a := &w.tile, p.A.from(row, k)
	if p.aPatches != nil {
		ld := paddedRow(t.depth)
		w.packedA = grow(w.packedA, p.band*ld)
		t.a, t.aRow, t.aStrip, t.aDepth = w.packedA, ld, stripRows*ld, 1
		p.aPatches.gather(w, t.a, ld, p.A.Data, row, rows, k, t.depth)
		return
	}
	compact := p.A.ColStride*t.depth <= 4096 || p.A.ColStride <= 64 && t.cols <= 2*active.panelCols
	if p.A.RowStride != 1 || compact || p.method != blocked {
		t.a, t.aRow, t.aStrip, t.aDepth = a, p.A.RowStride, stripRows*p.A.RowStride, p.A.ColStride
		return
	}
	t.aRow, t.aStrip, t.aDepth = 1, stripRows*t.depth+lineFloats, stripRows
	w.packedA = grow(w.packedA, p.band/stripRows*t.aStrip)
	t.a = w.packedA
	whole := rows / stripRows
	active.packStrips(t.a, t.aStrip, a, p.A.ColStride, t.depth, whole)
	if rest := rows % stripRows; rest > 0 {
		active.copyRows(t.a[whole*t.aStrip:], stripRows, a[whole*stripRows:], p.A.ColStride, t.depth, rest)
	}
}

// loadB points the tile at the block's columns of B, packing them if that pays.
func (p *product) loadB(w *workspace, b *block, k int) {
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
