package simd

import "github.com/kiln/kiln/internal/raw"

// A product whose B is in a 16-bit format widens it a piece at a time, in the first-level cache or in registers.

// widenedFloats bounds a piece of B that is widened and then read once.
const widenedFloats = 4096

func (g *GEMM) hasHalfB() bool { return g.HalfB.Format != F32 }

func (g *GEMM) bOffset(k, col int) int { return k*g.B.RowStride + col*g.B.ColStride }

// packHalfB is loadB for the blocked method.
func (p *product) packHalfB(w *workspace, b *block, k int) {
	t, width, down, across := &w.tile, active.panelCols, p.B.RowStride, p.B.ColStride
	t.bPanel, t.bDepth = width*t.depth+lineFloats, width
	w.packedB = grow(w.packedB, ceilDiv(b.cols, width)*t.bPanel)
	w.widened, t.b = grow(w.widened, widenedFloats), w.packedB
	for j := 0; j < b.cols; j += width {
		panel, cols := t.b[j/width*t.bPanel:], min(width, b.cols-j)
		if across == 1 {
			p.HalfB.readRows(panel, width, p.bOffset(k, b.col+j), down, t.depth, cols)
			continue
		}
		for r, part := 0, widenedFloats/width; r < t.depth; r += part {
			depth := min(part, t.depth-r)
			p.HalfB.readRows(w.widened, part, p.bOffset(k+r, b.col+j), across, cols, depth)
			active.transpose(panel[r*width:], width, w.widened, part, cols, depth)
		}
	}
}

// multiplyHalfB computes the tile by a method that does not pack B.
func (p *product) multiplyHalfB(w *workspace, b *block, k int) {
	t, c, done := &w.tile, w.tile.c, 0
	t.halfB = raw.As[uint16](p.HalfB.Data)[p.bOffset(k, b.col):]
	kernels := &active.half[p.HalfB.Format]
	switch {
	case p.method == dotted && kernels.dots != nil && t.depth%active.lanes == 0:
		t.bPanel, done = p.B.ColStride, b.cols
		kernels.dots(t)
	case p.method == streamed && kernels.stream != nil && t.depth == streamDepth && t.rows <= mostStreamedRows:
		done = b.cols &^ (lineHalves - 1)
		t.bDepth, t.cols = p.B.RowStride, done
		kernels.stream(t)
	}
	piece := roundUp(widenedFloats/t.depth, active.panelCols)
	if p.method == dotted {
		piece = roundUp(ceilDiv(widenedFloats, t.depth), 4)
	}
	w.widened = grow(w.widened, piece*t.depth)
	for j := done; j < b.cols; j += piece {
		t.b, t.c, t.cols = w.widened, c[j:], min(piece, b.cols-j)
		if p.method == dotted {
			p.HalfB.readRows(t.b, t.depth, p.bOffset(k, b.col+j), p.B.ColStride, t.cols, t.depth)
			t.bPanel = t.depth
			active.dots(t)
		} else {
			p.HalfB.readRows(t.b, piece, p.bOffset(k, b.col+j), p.B.RowStride, t.depth, t.cols)
			t.bPanel, t.bDepth = active.panelCols, piece
			active.multiply(t)
		}
	}
	t.cols, t.halfB = b.cols, nil
}

// halfKernels holds one level's kernels that read tile.halfB in place of tile.b, for one format. Either may be nil.
type halfKernels struct {
	// dots takes a depth that is whole vectors.
	dots func(*tile)
	// stream is multiply for one strip, a depth of streamDepth, and a row-major B whose columns are whole lines.
	stream func(*tile)
}

const (
	// lineHalves is how many 16-bit values fill a cache line.
	lineHalves = 2 * lineFloats
	// mostStreamedRows is the most rows for which it pays to widen B again for each.
	mostStreamedRows = 3
)
