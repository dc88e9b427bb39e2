package simd

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/raw"
	"pgregory.net/rapid"
)

// inBF16 rounds both operands to bfloat16, and says so.
func inBF16(g GEMM) GEMM {
	inFormat(BF16, g.A.Data)
	g.AIsBF16 = true
	return withHalfB(g, BF16)
}

// eachPairing runs body with the twins of the paired kernels in use, and then with the machine's own.
func eachPairing(t *testing.T, body func(t *testing.T)) {
	defer func(chosen *level) { active = chosen }(active)
	twins := goLevel
	twins.pairs = goPairs
	active = &twins
	t.Run("twins", body)
	t.Run("assembly", func(t *testing.T) {
		active = pairingLevel(t)
		body(t)
	})
}

func pairingLevel(t *testing.T) *level {
	levels := machineLevels()
	best := levels[len(levels)-1]
	if best.pairs.multiply == nil {
		t.Skip("this processor has no faster product of bfloat16")
	}
	return best
}

func planned(g GEMM) *product {
	var p product
	p.plan(&g, 1)
	return &p
}

func randomBF16(seed uint64, n int) ([]float32, []uint16) {
	values := random(newRand(seed), n)
	return values, raw.As[uint16](inFormat(BF16, values).Data)
}

func TestPairedPackingMatchesItsTwins(t *testing.T) {
	const ld, stride = 151, 300
	l := pairingLevel(t)
	floats, halves := randomBF16(1, 5*ld)
	twins := goPairs
	twins.packPanels = packPairsGo(l.panelCols, func(x uint16) uint16 { return x })
	for rows := 1; rows <= 5; rows++ {
		for cols := 1; cols <= ld; cols++ {
			for name, pack := range map[string]func(k pairKernels, dst []float32){
				"panels": func(k pairKernels, dst []float32) { k.packPanels(dst, stride, halves, ld, rows, cols) },
				"strips": func(k pairKernels, dst []float32) { k.packStrips(dst, 20, floats, ld, rows, cols) },
				"rows":   func(k pairKernels, dst []float32) { k.packRows(dst, ld, floats, ld, rows, cols) },
			} {
				want := slices.Repeat([]float32{guard}, 3*stride)
				got, intact := guarded(want, cols%16)
				pack(l.pairs, got)
				pack(twins, want)
				intact(t)
				wantSame(t, fmt.Sprintf("%s of %d by %d", name, rows, cols), got, want)
			}
		}
	}
}

func TestPairedKernelMatchesItsTwin(t *testing.T) {
	const ld = 140
	l := pairingLevel(t)
	_, a := randomBF16(1, 2*ld*ld)
	_, b := randomBF16(2, 2*ld*ld)
	before := random(newRand(3), 2*stripRows*ld)
	for rows := 1; rows <= 2*stripRows; rows++ {
		for cols := 1; cols <= ld; cols++ {
			got, intact := guarded(before, cols%16)
			want, depth := slices.Clone(before), 1+(rows*ld+cols)%37
			tile := tile{
				a: raw.As[float32](raw.Bytes(a)), aRow: ld, aStrip: stripRows * ld, aDepth: 1,
				b: raw.As[float32](raw.Bytes(b)), bPanel: l.panelCols, bDepth: ld,
				c: got, ldc: ld, rows: rows, cols: cols, depth: depth, alpha: 0.3, beta: float32(cols % 3),
				aheads: min(depth/stepsPerAhead, cols%5),
			}
			l.pairs.multiply(&tile)
			tile.c, tile.bPanel = want, goPanelCols
			goPairs.multiply(&tile)
			intact(t)
			wantSame(t, fmt.Sprintf("%d by %d by %d", rows, cols, depth), got, want)
		}
	}
}

func TestPairedGEMM(t *testing.T) {
	pools := testPools(t)
	layouts := rapid.SampledFrom([]layout{rowMajor, colMajor, rowMajor, colMajor, repeatedRow, repeatedCol})
	factors := rapid.SampledFrom([]float32{0, 1, -0.5})
	eachPairing(t, func(t *testing.T) {
		rapid.Check(t, func(t *rapid.T) {
			m, n := rapid.IntRange(10, 60).Draw(t, "m"), rapid.IntRange(0, 150).Draw(t, "n")
			k := rapid.IntRange(0, 200).Draw(t, "k")
			checkGEMM(t, pools, inBF16(randomGEMM(newRand(rapid.Uint64().Draw(t, "seed")), m, n, k,
				layouts.Draw(t, "a"), layouts.Draw(t, "b"), factors.Draw(t, "alpha"), factors.Draw(t, "beta"))))
		})
	})
}

func TestPairedGEMMInSeveralBlocks(t *testing.T) {
	pools := testPools(t)
	defer func(size int) { cacheFloats = size }(cacheFloats)
	eachPairing(t, func(t *testing.T) {
		cacheFloats = 1000 * active.panelCols
		r := newRand(2)
		var shared, ahead, sliced bool
		for _, s := range [][3]int{{55, 6*active.panelCols + 1, 801}, {20, 70, 1200}, {14, 33, 2101}, {1200, 70, 9}} {
			for i := range layout(4) {
				g := inBF16(randomGEMM(r, s[0], s[1], s[2], i/2, i%2, 0.5, 0.9))
				p := planned(g)
				if p.method != paired {
					t.Fatalf("%v was planned with method %d", s, p.method)
				}
				shared, ahead, sliced = shared || p.sharesA, ahead || p.lookAhead, sliced || p.slices.count > 1
				checkGEMM(t, pools, g)
			}
		}
		if !shared || !ahead || !sliced {
			t.Errorf("a shared A: %v, looking ahead: %v, slices: %v; want a case of each", shared, ahead, sliced)
		}
	})
}

// An infinity or a NaN at the end of an odd depth lies next to the padding, and to another row or column.
func TestPairedGEMMKeepsInfinitiesAndNaNsInPlace(t *testing.T) {
	const m, n = 20, 70
	p := newTestPool(t, 1)
	eachPairing(t, func(t *testing.T) {
		for _, k := range []int{3, 33, 34, maxPairedDepth + 1} {
			for i := range layout(4) {
				g := randomGEMM(newRand(3), m, n, k, i/2, i%2, 1, 0)
				g.A.from(3, k-1)[0], g.A.from(5, 0)[0], g.A.from(m-1, k-1)[0], g.A.from(7, k-1)[0] = inf, -inf, nan, 0
				g.B.from(k-1, 2)[0], g.B.from(0, 9)[0], g.B.from(k-1, n-1)[0] = -inf, nan, inf
				g = inBF16(g)
				widened := g
				widened.C, widened.AIsBF16 = slices.Clone(g.C), false
				p.GEMM(&g)
				p.GEMM(&widened)
				for at, want := range widened.C {
					if got := g.C[at]; !same(got, want) && !(math.Abs(float64(got-want)) < 1e-4) {
						t.Fatalf("K = %d, layouts %d: C[%d,%d] = %v, want %v", k, i, at/g.LDC, at%g.LDC, got, want)
					}
				}
			}
		}
	})
}

func TestOnlyBF16OperandsArePaired(t *testing.T) {
	g := func(a layout) GEMM { return randomGEMM(newRand(4), 50, 70, 90, a, colMajor, 1, 0) }
	eachPairing(t, func(t *testing.T) {
		for name, g := range map[string]GEMM{
			"a float32 A": withHalfB(g(rowMajor), BF16), "a scattered A": inBF16(g(scattered)),
			"a float16 B": withHalfB(inBF16(g(rowMajor)), F16), "a float32 B": withHalfB(inBF16(g(rowMajor)), F32),
		} {
			if method := planned(g).method; method != blocked {
				t.Errorf("%s was planned with method %d", name, method)
			}
		}
	})
	eachLevel(t, func(t *testing.T) {
		if active.name != "avx512" && planned(inBF16(g(rowMajor))).method == paired {
			t.Error("the product was paired below AVX-512")
		}
	})
}
