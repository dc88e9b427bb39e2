package simd

import "github.com/kiln/kiln/internal/raw"

// The paired method packs both operands as pairs of bfloat16 values that are neighbors along K. A pair takes the place
// of one float32, with its first value in the low half. At an odd depth, the last pairs of both operands end in zero,
// so the padding never meets an infinity.

// pairKernels holds one level's kernels for the paired method. They are nil where it would not be faster.
type pairKernels struct {
	// multiply takes a tile whose a and b are pairs. Its depth counts values, and its distances count pairs.
	multiply func(*tile)
	// packPanels is packPairsGo for a width of panelCols, and packStrips for stripRows.
	packPanels func(dst []float32, panelStride int, src []uint16, ldSrc, depth, cols int)
	packStrips func(dst []float32, panelStride int, src []float32, ldSrc, depth, cols int)
	packRows   func(dst []float32, ldDst int, src []float32, ldSrc, rows, depth int)
}

// canPair reports whether the paired method can compute the product. With a K of 1 it would save nothing.
func (g *GEMM) canPair() bool {
	return active.pairs.multiply != nil && g.AIsBF16 && g.HalfB.Format == BF16 && g.K > 1 &&
		(g.A.ColStride == 1 || g.A.RowStride == 1)
}

// packedDepth is how many float32 values' room a row of A, or a column of B, of the given depth takes when packed.
func (p *product) packedDepth(depth int) int {
	if p.method == paired {
		return ceilDiv(depth, 2)
	}
	return depth
}

// packPairedB is loadB for the paired method.
func (p *product) packPairedB(w *workspace, b *block, k int) {
	t, width, across := &w.tile, active.panelCols, p.B.ColStride
	src, pairs := raw.As[uint16](p.HalfB.Data)[p.bOffset(k, b.col):], p.packedDepth(t.depth)
	t.bPanel, t.bDepth = width*pairs+lineFloats, width
	w.packedB = grow(w.packedB, ceilDiv(b.cols, width)*t.bPanel)
	t.b = w.packedB
	if across == 1 {
		active.pairs.packPanels(t.b, t.bPanel, src, p.B.RowStride, t.depth, b.cols)
		return
	}
	for j := 0; j < b.cols; j += width {
		panel, cols := t.b[j/width*t.bPanel:], min(width, b.cols-j)
		// Each part of the panel stays in the first-level cache until it is full.
		for r, part := 0, 2*widenedFloats/width; r < t.depth; r += part {
			depth := min(part, t.depth-r)
			columns, ld := w.columnsAsPairs(src[j*across+r:], across, cols, depth)
			active.transpose(panel[r/2*width:], width, columns, ld, cols, p.packedDepth(depth))
		}
	}
}

// columnsAsPairs returns contiguous columns as pairs, and the distance between them. They are copied unless they are
// whole, aligned pairs already.
func (w *workspace) columnsAsPairs(src []uint16, ldSrc, cols, depth int) (pairs []float32, ld int) {
	if address(src)%4 == 0 && ldSrc%2 == 0 && depth%2 == 0 {
		return raw.As[float32](raw.Bytes(src[:(cols-1)*ldSrc+depth])), ldSrc / 2
	}
	ld = ceilDiv(depth, 2)
	w.widened = grow(w.widened, cols*ld)
	for c := range cols {
		column := w.widened[c*ld:][:ld]
		column[ld-1] = 0
		copy(raw.As[uint16](raw.Bytes(column)), src[c*ldSrc:][:depth])
	}
	return w.widened, ld
}
