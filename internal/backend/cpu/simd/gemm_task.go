package simd

// A block is the part of a product that one task computes.
type block struct {
	row, rows, col, cols int
	slice, kEnd          int
	c                    []float32 // from the block's first element on
	ldc                  int
	final                bool // whether c is C itself and not a partial result
}

// block returns the place of task i. Tasks that are handed out together share columns, and so find B in a shared
// cache.
func (p *product) block(i int) block {
	half := i - (p.blocks() - p.halved)
	if half >= 0 {
		i += half/2 - half
	}
	b := block{slice: i / (p.rows.count * p.cols.count), final: p.slices.count == 1}
	b.row, b.rows = p.rows.part(i % p.rows.count)
	b.col, b.cols = p.cols.part(i / p.rows.count % p.cols.count)
	if half >= 0 {
		start, rows := divide(b.rows, 2, stripRows).part(half % 2)
		b.row, b.rows = b.row+start, rows
	}
	return b
}

// run does task i.
func (p *product) run(w *workspace, i int) {
	b := p.block(i)
	if b.rows <= 0 { // The second half of a single strip.
		return
	}
	k, depth := p.slices.part(b.slice)
	b.kEnd = k + depth
	t := &w.tile
	t.alpha, t.cols = p.Alpha, b.cols
	if b.final {
		b.c, b.ldc, t.beta = p.C[b.row*p.LDC+b.col:], p.LDC, p.Beta
	} else {
		b.c, b.ldc, t.beta = p.partials[(b.slice*p.M+b.row)*p.N+b.col:], p.N, 0
	}
	t.ldc = b.ldc
	if p.K == 0 {
		p.scale(w, &b)
	}
	for ; k < b.kEnd; k += p.depth {
		t.depth = min(p.depth, b.kEnd-k)
		p.pass(w, &b, k)
		t.beta = 1
	}
	t.a, t.b, t.c = nil, nil, nil
}

// scale computes a block of a product whose K is zero.
func (p *product) scale(w *workspace, b *block) {
	for i := range b.rows {
		if c := b.c[i*b.ldc:][:b.cols]; p.Beta == 0 {
			clear(c)
		} else {
			MulScalar(c, c, p.Beta)
		}
	}
	p.finish(w, b.row, b.rows, b.col, b.cols)
}

func (p *product) finish(w *workspace, row, rows, col, cols int) {
	if p.flipped {
		row, rows, col, cols = col, cols, row, rows
	}
	if p.Finish != nil {
		p.Finish(w.worker, row, rows, p.firstCol+col, cols)
	}
}

// pass adds to a block the terms from k on, as many as the tile is deep.
func (p *product) pass(w *workspace, b *block, k int) {
	t := &w.tile
	finish := b.final && k+t.depth == b.kEnd
	p.loadB(w, b, k)
	// Narrow blocks are finished in taller pieces, so that each call has enough to do.
	finished, finishRows := 0, 8192/b.cols
	for i := 0; i < b.rows; i += p.band {
		rows := min(p.band, b.rows-i)
		p.loadA(w, b.row+i, rows, k)
		t.c, t.rows, t.aheads = b.c[i*b.ldc:], rows, 0
		switch {
		case (p.method == streamed || p.method == dotted) && p.hasHalfB():
			p.multiplyHalfB(w, b, k)
		case p.method == dotted:
			active.dots(t)
		case p.lookAhead:
			p.multiplyLookingAhead(t, b, i, k)
		default:
			p.multiply(t)
		}
		if done := i + rows; finish && (done == b.rows || done-finished >= finishRows) {
			p.finish(w, b.row+finished, done-finished, b.col, b.cols)
			finished = done
		}
	}
}

// multiply computes a tile whose a is in strips and whose b is in panels.
func (p *product) multiply(t *tile) {
	if p.method == paired {
		active.pairs.multiply(t)
	} else {
		active.multiply(t)
	}
}

// merge adds up the slices' partial results for the i'th group of rows.
func (p *product) merge(w *workspace, i int) {
	row := i * p.mergeRows()
	rows := min(p.mergeRows(), p.M-row)
	total := p.partials[row*p.N:][:rows*p.N]
	for s := 1; s < p.slices.count; s++ {
		Add(total, total, p.partials[(s*p.M+row)*p.N:])
	}
	for r := range rows {
		if c := p.C[(row+r)*p.LDC:][:p.N]; p.Beta == 0 {
			copy(c, total[r*p.N:])
		} else {
			AXPY(c, c, p.Beta, total[r*p.N:])
		}
	}
	p.finish(w, row, rows, 0, p.N)
}
