package simd

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"
)

// A layout is a way to store a matrix.
type layout int

const (
	rowMajor layout = iota
	colMajor
	scattered
	repeatedRow
	repeatedCol
)

// matrix returns random values in the layout, with guards around them and in any gaps.
func (l layout) matrix(r *rand.Rand, rows, cols int) Matrix {
	gap := []int{0, 0, 1, 150}[r.IntN(4)]
	strides := [][2]int{{cols + gap, 1}, {1, rows + gap}, {2*cols + gap, 2}, {0, 1}, {1, 0}}[l]
	m := Matrix{RowStride: strides[0], ColStride: strides[1]}
	if rows > 0 && cols > 0 {
		m.Data, _ = guarded(slices.Repeat([]float32{guard}, (rows-1)*m.RowStride+(cols-1)*m.ColStride+1), r.IntN(16))
	}
	for i := range rows * cols {
		m.from(i/cols, i%cols)[0] = 2*r.Float32() - 1
	}
	return m
}

func randomGEMM(r *rand.Rand, m, n, k int, a, b layout, alpha, beta float32) GEMM {
	c := rowMajor.matrix(r, m, n)
	if beta == 0 {
		Fill(c.Data, guard)
	}
	return GEMM{
		M: m, N: n, K: k, Alpha: alpha, Beta: beta,
		A: a.matrix(r, m, k), B: b.matrix(r, k, n), C: c.Data, LDC: c.RowStride,
	}
}

// checkGEMM holds the product to float64 on the first pool, and to the same bits on the others and on one worker.
// Finish must see each element once, with its final value.
func checkGEMM(t fataler, pools []*Pool, g GEMM) {
	t.Helper()
	before := g.C
	var want []float32
	for i, p := range append(slices.Clone(pools), nil) {
		c, intact := guarded(before, i)
		seen, visits := slices.Clone(before), atomic.Int64{}
		g.C, g.Prefetch = c, seen
		g.Finish = func(_, row, rows, col, cols int) {
			visits.Add(int64(rows * cols))
			copyRowsGo(seen[row*g.LDC+col:], g.LDC, c[row*g.LDC+col:], g.LDC, rows, cols)
		}
		if p != nil {
			p.GEMM(&g)
		} else {
			pools[0].GEMMOn(0, &g)
		}
		intact(t)
		wantSame(t, "what Finish saw", seen, c)
		if visits.Load() != int64(g.M*g.N) {
			t.Fatalf("Finish covered %d elements of %d by %d", visits.Load(), g.M, g.N)
		}
		if i == 0 {
			checkAgainstFloat64(t, &g, before)
			want = c
		}
		wantSame(t, "with other threads", c, want)
	}
}

// checkAgainstFloat64 compares every element of a small product, and a spread of those of a large one.
func checkAgainstFloat64(t fataler, g *GEMM, before []float32) {
	t.Helper()
	every := g.M*g.N*g.K/200_000*2 + 1
	for at := 0; at < len(g.C); at += every {
		i, j := at/g.LDC, at%g.LDC
		if j >= g.N {
			continue // Comparing with what Finish saw covers the gaps.
		}
		var want float64
		for k := range g.K {
			want += float64(g.Alpha) * float64(g.A.from(i, k)[0]) * float64(g.B.from(k, j)[0])
		}
		if g.Beta != 0 {
			want += float64(g.Beta) * float64(before[at])
		}
		// Rounding errors mostly cancel, but those of a repeated term add up.
		limit := 3e-6*math.Sqrt(float64(g.K+1)) + 0x1p-24*float64(g.K+4)*math.Abs(want)
		if got := float64(g.C[at]); !(math.Abs(got-want) <= limit) {
			t.Fatalf("%d by %d by %d: C[%d,%d] = %v, want %v", g.M, g.N, g.K, i, j, got, want)
		}
	}
}

func testPools(t *testing.T) []*Pool { return []*Pool{newTestPool(t, 2), newTestPool(t, 7)} }

func TestGEMMProperties(t *testing.T) {
	pools := testPools(t)
	layouts := rapid.SampledFrom([]layout{rowMajor, colMajor, rowMajor, colMajor, scattered, repeatedRow, repeatedCol})
	factors := rapid.SampledFrom([]float32{0, 1, -0.5})
	eachLevel(t, func(t *testing.T) {
		rapid.Check(t, func(t *rapid.T) {
			m, n := rapid.IntRange(0, 60).Draw(t, "m"), rapid.IntRange(0, 150).Draw(t, "n")
			k := rapid.IntRange(0, 400).Draw(t, "k")
			checkGEMM(t, pools, randomGEMM(newRand(rapid.Uint64().Draw(t, "seed")), m, n, k,
				layouts.Draw(t, "a"), layouts.Draw(t, "b"), factors.Draw(t, "alpha"), factors.Draw(t, "beta")))
		})
	})
}

// withHalfB stores B in a 16-bit format too, and rounds its float32 values to match.
func withHalfB(g GEMM, format Format) GEMM {
	g.HalfB = inFormat(format, g.B.Data)
	return g
}

func TestGEMMWithHalfB(t *testing.T) {
	pools := testPools(t)
	layouts := rapid.SampledFrom([]layout{rowMajor, colMajor})
	eachLevel(t, func(t *testing.T) {
		rapid.Check(t, func(t *rapid.T) {
			m := rapid.SampledFrom([]int{1, 2, 3, 4, 12, 13, 50}).Draw(t, "m")
			n := rapid.SampledFrom([]int{0, 1, 7, 64, 150, 288, 601}).Draw(t, "n")
			k := rapid.SampledFrom([]int{0, 1, 9, 64, 72, 131, 400}).Draw(t, "k")
			g := randomGEMM(newRand(rapid.Uint64().Draw(t, "seed")), m, n, k,
				layouts.Draw(t, "a"), layouts.Draw(t, "b"), -0.5, float32(rapid.IntRange(0, 1).Draw(t, "beta")))
			checkGEMM(t, pools, withHalfB(g, rapid.SampledFrom(formats[1:]).Draw(t, "format")))
		})
		// Several passes and slices, and prefetching.
		for i, s := range [][3]int{{2, 9, 9008}, {1, 300, 1100}, {30, 530, 700}, {500, 3, 256}} {
			for _, b := range []layout{rowMajor, colMajor} {
				g := randomGEMM(newRand(1), s[0], s[1], s[2], rowMajor, b, 1, 0)
				checkGEMM(t, pools, withHalfB(g, formats[1+i%2]))
			}
		}
	})
}

func TestGEMMEveryEdgeTile(t *testing.T) {
	pools := []*Pool{newTestPool(t, 1)}
	eachLevel(t, func(t *testing.T) {
		r := newRand(1)
		for m := 1; m <= stripRows+1; m++ {
			for n := 1; n <= active.panelCols+1; n++ {
				checkGEMM(t, pools, randomGEMM(r, m, n, 5, rowMajor, rowMajor, 2, float32(n%2)))
			}
			for k := 64; k <= 80; k++ {
				checkGEMM(t, pools, randomGEMM(r, m, k%9+1, k, rowMajor, colMajor, 2, float32(k%2)))
			}
		}
	})
}

func TestGEMMMethods(t *testing.T) {
	pools := testPools(t)
	defer func(size int) { cacheFloats = size }(cacheFloats)
	eachLevel(t, func(t *testing.T) {
		cacheFloats = 1500 * active.panelCols // Small products then take several blocks, and look ahead.
		r := newRand(2)
		for _, c := range []struct {
			m, n, k int
			a, b    layout
			method  method
			sliced  bool
		}{
			{55, 141, 330, rowMajor, colMajor, blocked, false},
			{55, 141, 330, rowMajor, rowMajor, blocked, false},
			{101, 70, 330, colMajor, rowMajor, blocked, false},
			{400, 1100, 3, colMajor, colMajor, blocked, false},
			{200, 200, 330, colMajor, rowMajor, blocked, false},
			{1200, 70, 9, rowMajor, rowMajor, blocked, false},
			{14, 33, 2100, colMajor, rowMajor, blocked, true},
			{1, 4200, 19, rowMajor, rowMajor, streamed, false},
			{8, 300, 70, colMajor, rowMajor, streamed, false},
			{2, 260, 2050, rowMajor, rowMajor, streamed, true},
			{5, 1030, 67, rowMajor, colMajor, dotted, false},
			{100, 2, 300, rowMajor, colMajor, dotted, false},
			{1, 1, 9000, rowMajor, colMajor, dotted, true},
		} {
			for _, beta := range []float32{0, 0.9} {
				g := randomGEMM(r, c.m, c.n, c.k, c.a, c.b, 0.5, beta)
				var p product
				p.plan(&g, 1)
				if p.method != c.method || p.slices.count > 1 != c.sliced {
					t.Fatalf("%+v was planned with method %d in %d slices", c, p.method, p.slices.count)
				}
				checkGEMM(t, pools, g)
			}
		}
	})
}

func TestGEMMOfColumnMajorMatrixAndVector(t *testing.T) {
	pools := testPools(t)
	eachLevel(t, func(t *testing.T) {
		r := newRand(7)
		for _, k := range []int{0, 1, 70, 2100} {
			g := randomGEMM(r, 300, 1, k, colMajor, scattered, 2, 0.5)
			g.C, g.LDC = random(r, g.M), 1
			checkGEMM(t, pools, g)
		}
	})
}

func TestGEMMKeepsManyThreadsBusy(t *testing.T) {
	for _, s := range [][3]int{
		{256, 2048, 2048}, {256, 440, 2048}, {3000, 2048, 256}, {64, 64, 100_000}, {50_000, 10, 512},
	} {
		for _, threads := range []int{2, 3, 16, 64} {
			m, n, k := s[0], s[1], s[2]
			one := Matrix{Data: []float32{1}}
			var p product
			p.plan(&GEMM{M: m, N: n, K: k, A: one, B: one, C: make([]float32, m*n), LDC: n}, threads)
			longest := float64(ceilDiv(p.blocks(), threads)) * float64(p.rows.size*min(p.cols.size, n)*p.slices.size)
			if busy := float64(m) * float64(n*k) / float64(threads) / longest; busy < 0.75 {
				t.Errorf("%v keeps %d threads busy for %.2f of the time", s, threads, busy)
			}
		}
	}
}

func TestGEMMBatch(t *testing.T) {
	p, r := newTestPool(t, 2), newRand(3)
	for _, c := range []struct{ count, side int }{{0, 1}, {9, 20}, {3, 165}} {
		items, want := make([]GEMM, c.count), make([][]float32, c.count)
		for i := range items {
			items[i] = randomGEMM(r, c.side, c.side+i, c.side, rowMajor, colMajor, 1, 1)
			g := items[i]
			g.C = slices.Clone(g.C)
			p.GEMM(&g)
			want[i] = g.C
		}
		p.GEMMBatch(c.count, func(i int, g *GEMM) { *g = items[i] })
		for i := range items {
			wantSame(t, fmt.Sprintf("product %d of %d", i, c.count), items[i].C, want[i])
		}
	}
}

func TestWarmGEMMAllocatesNothing(t *testing.T) {
	p := newTestPool(t, 1)
	for _, k := range []int{100, 2100} {
		g := randomGEMM(newRand(4), 70, 20, k, colMajor, colMajor, 1, 0)
		item := func(_ int, to *GEMM) { *to = g }
		n := testing.AllocsPerRun(2, func() { p.GEMM(&g); p.GEMMBatch(1, item) })
		if n != 0 {
			t.Errorf("K = %d: %v allocations", k, n)
		}
	}
}

func TestGEMMLeavesDenormalsOn(t *testing.T) {
	p := newTestPool(t, 1)
	eachLevel(t, func(t *testing.T) {
		for _, b := range []layout{rowMajor, colMajor} {
			g := randomGEMM(newRand(5), 2, 2, 200, rowMajor, b, 1, 0)
			p.GEMM(&g)
			tiny := []float32{0x1p-140}
			Add(tiny, tiny, tiny)
			if math.Float32bits(tiny[0]) != math.Float32bits(0x1p-139) {
				t.Fatalf("after a product, twice a denormal is %v", tiny[0])
			}
		}
	})
}

func TestGEMMRejectsBadOperands(t *testing.T) {
	p := newTestPool(t, 1)
	for want, spoil := range map[string]func(*GEMM){
		"A is 3 by 5":     func(g *GEMM) { g.A.Data = g.A.Data[1:] },
		"B is 5 by 4":     func(g *GEMM) { g.B.RowStride = -1 },
		"C is 3 by 4":     func(g *GEMM) { g.C = g.C[1:] },
		"A is -1 by 5":    func(g *GEMM) { g.M = -1 },
		"but are 3 apart": func(g *GEMM) { g.LDC = 3 },
	} {
		g := randomGEMM(newRand(6), 3, 4, 5, rowMajor, rowMajor, 1, 0)
		spoil(&g)
		got := fmt.Sprint(panicValue(func() { p.GEMM(&g) }))
		if !strings.Contains(got, want) {
			t.Errorf("got panic %q, want one with %q", got, want)
		}
	}
}
