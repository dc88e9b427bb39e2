package simd

// A Matrix is a view of Data whose element (i, j) is Data[i*RowStride+j*ColStride]. Strides may be zero but not
// negative. Products are fastest when one of them is 1.
type Matrix struct {
	Data                 []float32
	RowStride, ColStride int
}

// GEMM describes C = Alpha*A*B + Beta*C, where A is M by K, B is K by N, and C is M by N with rows LDC apart.
// If Beta is zero, C is not read.
type GEMM struct {
	M, N, K     int
	Alpha, Beta float32
	A, B        Matrix
	C           []float32
	LDC         int

	// Finish, if set, is called exactly once for each finished block of C, by the worker that made it, while the block
	// is still in cache.
	Finish func(worker, row, rows, col, cols int)
}

// GEMM computes the product g. The result does not depend on the number of threads.
func (p *Pool) GEMM(g *GEMM) {
	const band = 16
	p.For((g.M+band-1)/band, func(worker, i int) { g.rows(worker, i*band, min(band, g.M-i*band)) })
}

// GEMMBatch computes n products whose results do not overlap. item fills in the zeroed description of product i, and
// may be called from several workers at once and more than once for the same i.
func (p *Pool) GEMMBatch(n int, item func(i int, g *GEMM)) {
	p.For(n, func(worker, i int) {
		var g GEMM
		item(i, &g)
		g.rows(worker, 0, g.M)
	})
}

func (g *GEMM) rows(worker, row, rows int) {
	if rows == 0 || g.N == 0 {
		return
	}
	for i := row; i < row+rows; i++ {
		for j := range g.N {
			var sum float32
			for k := range g.K {
				sum += g.A.Data[i*g.A.RowStride+k*g.A.ColStride] * g.B.Data[k*g.B.RowStride+j*g.B.ColStride]
			}
			sum *= g.Alpha
			if g.Beta != 0 {
				sum += g.Beta * g.C[i*g.LDC+j]
			}
			g.C[i*g.LDC+j] = sum
		}
	}
	if g.Finish != nil {
		g.Finish(worker, row, rows, 0, g.N)
	}
}
