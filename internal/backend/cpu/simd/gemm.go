package simd

import "fmt"

// A Matrix is a view of Data whose element (i, j) is Data[i*RowStride+j*ColStride]. Strides may be zero but not
// negative. Products are fastest when one of them is 1.
type Matrix struct {
	Data                 []float32
	RowStride, ColStride int
}

// from returns the data from element (i, j) on.
func (m *Matrix) from(i, j int) []float32 { return m.Data[i*m.RowStride+j*m.ColStride:] }

func (m *Matrix) transposed() Matrix { return Matrix{m.Data, m.ColStride, m.RowStride} }

// check panics unless m holds rows by cols elements.
func (m *Matrix) check(name string, rows, cols int) { m.checkLength(name, rows, cols, len(m.Data)) }

func (m *Matrix) checkLength(name string, rows, cols, length int) {
	if rows == 0 || cols == 0 {
		return
	}
	if min(rows, cols, m.RowStride, m.ColStride) < 0 || (rows-1)*m.RowStride+(cols-1)*m.ColStride >= length {
		panic(fmt.Sprintf("simd: %s is %d by %d with strides %d and %d, but has %d elements",
			name, rows, cols, m.RowStride, m.ColStride, length))
	}
}

// GEMM describes C = Alpha*A*B + Beta*C, where A is M by K, B is K by N, and C is M by N with rows LDC apart.
// If Beta is zero, C is not read. Denormal operands and results may be taken as zero.
type GEMM struct {
	M, N, K     int
	Alpha, Beta float32
	A, B        Matrix
	C           []float32
	LDC         int

	// HalfB, if it is in a 16-bit format, stands for B.Data. One of B's strides must then be 1.
	HalfB Floats
	// AIsBF16 promises that bfloat16 holds every value of A exactly. With a bfloat16 B, some processors then multiply
	// faster.
	AIsBF16 bool

	// Finish, if set, is called exactly once for each finished block of C, by the worker that made it, while the block
	// is still in cache. How C is cut into blocks depends on the number of threads.
	Finish func(worker, row, rows, col, cols int)
	// Prefetch, if set, is an array laid out like C that Finish will use. Each part of it is brought into cache while
	// the matching block is computed.
	Prefetch []float32

	// A convolution's operand is not stored. It is the patches of the images in the matrix's Data.
	aPatches, bPatches *patches
	firstCol           int // Added to the columns that Finish is told.
}

func (g *GEMM) check() {
	g.A.check("A", g.M, g.K)
	if g.hasHalfB() {
		g.B.checkLength("B", g.K, g.N, len(g.HalfB.Data)/2)
		if g.B.RowStride != 1 && g.B.ColStride != 1 {
			panic(fmt.Sprintf("simd: a 16-bit B has strides %d and %d", g.B.RowStride, g.B.ColStride))
		}
	} else {
		g.B.check("B", g.K, g.N)
	}
	(&Matrix{g.C, g.LDC, 1}).check("C", g.M, g.N)
	if g.M > 1 && g.LDC < g.N {
		panic(fmt.Sprintf("simd: the rows of C have %d elements but are %d apart", g.N, g.LDC))
	}
}

// GEMM computes the product g. The result does not depend on the number of threads. It panics if an operand is too
// short.
func (p *Pool) GEMM(g *GEMM) {
	job := &p.spaces[0].product
	job.plan(g, p.Threads())
	p.For(job.packTasks(), p.packTask)
	p.For(job.tasks(), p.productTask)
	p.For(job.mergeTasks(), p.mergeTask)
	job.GEMM = GEMM{}
}

// GEMMOn computes the product g, with the same result as [Pool.GEMM], on the calling thread alone. It is for use in a
// function that [Pool.For] calls, which passes on its own worker number.
func (p *Pool) GEMMOn(worker int, g *GEMM) {
	w := &p.spaces[worker]
	job := &w.product
	job.plan(g, 1)
	for i := range job.packTasks() {
		job.packShared(i)
	}
	for i := range job.tasks() {
		job.run(w, i)
	}
	for i := range job.mergeTasks() {
		job.merge(w, i)
	}
	job.GEMM = GEMM{}
}

// GEMMBatch computes n products whose results do not overlap. item fills in the zeroed description of product i, and
// may be called from several workers at once and more than once for the same i. The first product's size decides
// whether threads share each product or take whole ones.
func (p *Pool) GEMMBatch(n int, item func(i int, g *GEMM)) {
	if n <= 0 {
		return
	}
	p.item = item
	g := p.describe(0, 0)
	if shareEach(n, float64(g.M)*float64(g.N)*float64(g.K), p.Threads()) {
		for i := range n {
			p.GEMM(p.describe(0, i))
		}
	} else {
		p.For(n, p.batchTask)
	}
	p.item, *g = nil, GEMM{}
}

func (p *Pool) describe(worker, i int) *GEMM {
	g := &p.spaces[worker].described
	*g = GEMM{}
	p.item(i, g)
	return g
}

// products is a pool's state for matrix products. Its functions are bound once, so that a call allocates nothing.
type products struct {
	item                                        func(i int, g *GEMM)
	packTask, productTask, mergeTask, batchTask func(worker, i int)
}

func (p *Pool) bindProducts() {
	shared := &p.spaces[0].product
	p.packTask = func(_, i int) { shared.packShared(i) }
	p.productTask = func(worker, i int) { shared.run(&p.spaces[worker], i) }
	p.mergeTask = func(worker, i int) { shared.merge(&p.spaces[worker], i) }
	p.batchTask = func(worker, i int) {
		g := p.describe(worker, i)
		p.GEMMOn(worker, g)
		*g = GEMM{}
	}
}
