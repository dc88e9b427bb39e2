package simd

const goPanelCols = 16

var goProducts = productKernels{
	lanes:      1,
	panelCols:  goPanelCols,
	multiply:   multiplyGo,
	dots:       dotsGo,
	packPanels: packPanelsGo(goPanelCols),
	packStrips: packPanelsGo(stripRows),
	copyRows:   copyRowsGo,
	mulAddRows: mulAddRowsGo,
}

// multiplyGo computes a tile whose a is in strips and whose b is in panels.
func multiplyGo(t *tile) {
	for i := range t.rows {
		a := t.a[i/stripRows*t.aStrip+i%stripRows*t.aRow:]
		for j := 0; j < t.cols; {
			b := t.b[j/goPanelCols*t.bPanel+j%goPanelCols:]
			if j+8 > t.cols {
				t.put(i, j, stridedDot(a, t.aDepth, b, t.bDepth, t.depth))
				j++
				continue
			}
			for _, sum := range eightDots(a, t.aDepth, b, t.bDepth, t.depth) {
				t.put(i, j, sum)
				j++
			}
		}
	}
}

// dotsGo computes a tile whose a has contiguous rows, aRow apart, and whose b has contiguous columns, bPanel apart.
func dotsGo(t *tile) {
	for j := range t.cols {
		for i := range t.rows {
			t.put(i, j, stridedDot(t.a[i*t.aRow:], 1, t.b[j*t.bPanel:], 1, t.depth))
		}
	}
}

func (t *tile) put(i, j int, sum float32) {
	c := &t.c[i*t.ldc+j]
	if t.beta == 0 {
		*c = t.alpha * sum
	} else {
		*c = float32(t.alpha*sum) + t.beta**c
	}
}

func stridedDot(a []float32, aStep int, b []float32, bStep, n int) (sum float32) {
	for k := range n {
		sum += a[k*aStep] * b[k*bStep]
	}
	return sum
}

// eightDots is stridedDot for eight adjacent columns of b.
func eightDots(a []float32, aStep int, b []float32, bStep, n int) [8]float32 {
	var s0, s1, s2, s3, s4, s5, s6, s7 float32
	for k := range n {
		x, y := a[k*aStep], (*[8]float32)(b[k*bStep:])
		s0 += x * y[0]
		s1 += x * y[1]
		s2 += x * y[2]
		s3 += x * y[3]
		s4 += x * y[4]
		s5 += x * y[5]
		s6 += x * y[6]
		s7 += x * y[7]
	}
	return [8]float32{s0, s1, s2, s3, s4, s5, s6, s7}
}

// packPanelsGo returns a function that cuts depth rows of src into panels of the given width, each contiguous in dst.
func packPanelsGo(width int) func(dst []float32, panelStride int, src []float32, ldSrc, depth, panels int) {
	return func(dst []float32, panelStride int, src []float32, ldSrc, depth, panels int) {
		for k := range depth {
			for p := range panels {
				copy(dst[p*panelStride+k*width:][:width], src[k*ldSrc+p*width:])
			}
		}
	}
}

func copyRowsGo(dst []float32, ldDst int, src []float32, ldSrc, rows, cols int) {
	for r := range rows {
		copy(dst[r*ldDst:][:cols], src[r*ldSrc:][:cols])
	}
}

// mulAddRowsGo adds a*b to dst, row after row. If ldDst is zero, one row collects them all.
func mulAddRowsGo(dst []float32, ldDst int, a []float32, lda int, b []float32, ldb, rows, cols int) {
	for r := range rows {
		out, x, y := dst[r*ldDst:][:cols], a[r*lda:][:cols], b[r*ldb:][:cols]
		for c := range out {
			out[c] += x[c] * y[c]
		}
	}
}
