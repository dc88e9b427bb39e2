package simd

import (
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/kiln/kiln/internal/half"
	"github.com/kiln/kiln/internal/raw"
)

func newQuantized(rows, cols, bits, group int) Quantized {
	size := roundUp(rows, panelRows) * roundUp(cols, group)
	codes, scales := raw.Make(size*bits/8), raw.Make(size/group*2)
	return Quantized{rows, roundUp(cols, group), bits, group, codes, scales, false}
}

// at returns an element, by the layout's definition.
func (q *Quantized) at(row, col int) float64 {
	codes, scales := q.panel(row / panelRows * panelRows)
	code := codes[(col/(32/q.Bits)*panelRows+row%panelRows)*wordBytes+col%wordBytes]
	if q.Bits == 4 {
		code = code >> (col / 4 % 2 * 4) & 0xf
	}
	return float64(int(code)-q.zero()) * float64(scaleAt(scales, col/q.Group*panelRows+row%panelRows, q.scaleSize()))
}

// Activations that 8 bits hold exactly leave only the rounding of float32, whatever the codes are.
func TestQuantizedGEMMProperties(t *testing.T) {
	pools := testPools(t)
	eachLevel(t, func(t *testing.T) {
		rapid.Check(t, func(t *rapid.T) {
			r := newRand(rapid.Uint64().Draw(t, "seed"))
			m, n := rapid.IntRange(1, 15).Draw(t, "m"), rapid.IntRange(1, 200).Draw(t, "n")
			if r.IntN(20) == 0 {
				m += 256
			}
			w := newQuantized(n, 1+r.IntN(200), 4<<r.IntN(2), 32<<r.IntN(2))
			extreme := r.IntN(4) == 0 // the sums that come nearest to overflowing
			for i := range w.Codes {
				w.Codes[i] = byte(r.Uint32())
				if extreme {
					w.Codes[i] = byte(255 * (i / wordBytes % 2))
				}
			}
			scales := random(r, len(w.Scales)/2)
			ToF16(raw.As[uint16](w.Scales), scales)
			if r.IntN(2) == 0 {
				w.Scales, w.WideScales = raw.Bytes(scales), true
			}
			a := make([]float32, m*w.Cols)
			for block := range slices.Chunk(a, blockLength) {
				unit := float32(r.IntN(5)-2) / 128
				for i := range block {
					block[i] = unit * 127
					if !extreme && i != 7 {
						block[i] = unit * float32(r.IntN(255)-127)
					}
				}
			}
			var results [][]float32
			for i, p := range pools {
				c, intact := guarded(slices.Repeat([]float32{nan}, m*n), i)
				seen, visits := make([]float32, m*n), atomic.Int64{}
				p.QuantizedGEMM(&QuantizedGEMM{M: m, A: a, C: c, W: w, Finish: func(_, row, rows, col, cols int) {
					visits.Add(int64(rows * cols))
					copyRowsGo(seen[row*n+col:], n, c[row*n+col:], n, rows, cols)
				}})
				intact(t)
				wantSame(t, "what Finish saw", seen, c)
				if visits.Load() != int64(m*n) {
					t.Fatalf("Finish covered %d elements of %d by %d", visits.Load(), m, n)
				}
				results = append(results, c)
			}
			wantSame(t, "with other threads", results[1], results[0])
			for at := 0; at < m*n; at += m*n/1000*2 + 1 {
				var want, size float64
				for k, x := range a[at/n*w.Cols:][:w.Cols] {
					term := float64(x) * w.at(at%n, k)
					want, size = want+term, size+math.Abs(term)
				}
				if got := float64(results[0][at]); !(math.Abs(got-want) <= 5e-7*size) {
					t.Fatalf("%d bits: C[%d,%d] = %v, want %v", w.Bits, at/n, at%n, got, want)
				}
			}
		})
	})
}

func TestQuantizedBackward(t *testing.T) {
	pools := testPools(t)
	eachLevel(t, func(t *testing.T) {
		for _, s := range [][5]int{{1, 5, 32, 8, 32}, {14, 300, 96, 4, 32}, {3, 530, 128, 8, 64}, {7, 33, 192, 4, 64}} {
			m, r, w := s[0], newRand(1), newQuantized(s[1], s[2], s[3], s[4])
			err := w.SetRows(0, w.Rows, random(r, w.Rows*w.Cols), w.Cols)
			if err != nil {
				t.Fatal(err)
			}
			g := GEMM{M: m, N: w.Cols, K: w.Rows, Alpha: 1, A: Matrix{random(r, m*w.Rows), w.Rows, 1}, LDC: w.Cols}
			g.B = Matrix{make([]float32, w.Rows*w.Cols), w.Cols, 1}
			for i := range g.B.Data {
				g.B.Data[i] = float32(w.at(i/w.Cols, i%w.Cols))
			}
			dx, intact := guarded(slices.Repeat([]float32{nan}, m*w.Cols), 1)
			g.C = slices.Clone(dx)
			pools[0].QuantizedBackward(&w, m, g.C, g.A.Data)
			pools[1].QuantizedBackward(&w, m, dx, g.A.Data)
			intact(t)
			checkAgainstFloat64(t, &g, nil)
			wantSame(t, "with other threads", dx, g.C)
		}
	})
}

func TestActivationsAreRoundedAsByTheTwin(t *testing.T) {
	x := random(newRand(1), 100*blockLength)
	clear(x[:blockLength])
	MulScalar(x[blockLength:2*blockLength], x[blockLength:], 1e-38)
	MulScalar(x[2*blockLength:3*blockLength], x[2*blockLength:], 3e38)
	got, want := make([]activationBlock, 100), make([]activationBlock, 100)
	quantizeActivationsGo(want, x, 8)
	eachLevel(t, func(t *testing.T) {
		active.quantizeActivations(got, x, 8)
		if !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestQuantizedGEMMKeepsNaNInItsRow(t *testing.T) {
	p := newTestPool(t, 1)
	eachLevel(t, func(t *testing.T) {
		for _, bits := range []int{4, 8} {
			w, a, c := newQuantized(1, 64, bits, 32), random(newRand(1), 3*64), make([]float32, 3)
			err := w.SetRows(0, 1, random(newRand(2), 64), 64)
			a[5], a[2*64+40] = nan, inf
			p.QuantizedGEMM(&QuantizedGEMM{M: 3, A: a, C: c, W: w})
			finite := func(x float32) bool { return x-x == 0 }
			if err != nil || finite(c[0]) || !finite(c[1]) || finite(c[2]) {
				t.Errorf("%d bits: got %v and error %v", bits, c, err)
			}
		}
	})
}

// plainError is a group's squared error with no search for the scale, as in the formats Q8_0 and Q4_0.
func plainError(group []float32, bits int) (sum float64) {
	extreme := MaxOf(group)
	if -MinOf(group) > extreme {
		extreme = MinOf(group)
	}
	scale := extreme / map[int]float32{8: 127, 4: -8}[bits]
	for _, x := range group {
		level := math.Round(float64(x / scale))
		if bits == 4 {
			level = min(level, 7)
		}
		miss := float64(x) - level*float64(half.FromF16(half.ToF16(scale)))
		sum += miss * miss
	}
	return sum
}

func TestSetRowsIsNoWorseThanPlainRounding(t *testing.T) {
	eachLevel(t, func(t *testing.T) {
		rapid.Check(t, func(t *rapid.T) {
			r := newRand(rapid.Uint64().Draw(t, "seed"))
			rows, cols := 1+r.IntN(70), 1+r.IntN(130)
			values, size := make([]float32, rows*cols), math.Pow(10, float64(r.IntN(5)-2))
			for i := range values {
				values[i] = float32(size * r.NormFloat64() * r.ExpFloat64())
			}
			clear(values[:cols])
			w := newQuantized(rows, cols, 4<<r.IntN(2), 32<<r.IntN(2))
			err := w.SetRows(0, rows, values, cols)
			if err != nil {
				t.Fatal(err)
			}
			for i := range rows * w.Cols / w.Group {
				row, col := i*w.Group/w.Cols, i*w.Group%w.Cols
				group, got, want := make([]float32, w.Group), 0.0, 0.0
				copy(group, values[row*cols+col:(row+1)*cols])
				for k, x := range group {
					got += math.Pow(w.at(row, col+k)-float64(x), 2)
				}
				if row > 0 {
					want = plainError(group, w.Bits)
				}
				if !(got <= want*1.0001) {
					t.Fatalf("%d bits: the error at [%d,%d] is %v, and plain rounding's %v",
						w.Bits, row, col, got, want)
				}
			}
		})
	})
}

func TestSetRowsRefusesWhatNoScaleHolds(t *testing.T) {
	eachLevel(t, func(t *testing.T) {
		for _, bad := range []float32{nan, inf, -inf, 1e7} {
			w, values := newQuantized(72, 32, 8, 32), make([]float32, 40*32)
			values[35*32+9] = bad
			err := w.SetRows(32, 40, values, 32)
			if err == nil || !strings.Contains(err.Error(), "row 67 holds") {
				t.Errorf("with %v: %v", bad, err)
			}
		}
	})
}

func BenchmarkSetRows(b *testing.B) {
	const rows, cols = 256, 896
	src := random(newRand(1), rows*cols)
	for name, bits := range map[string]int{"int8": 8, "int4": 4} {
		b.Run(name, func(b *testing.B) {
			w := newQuantized(rows, cols, bits, 32)
			b.ReportMetric(rows*cols/fastest(b, 16*rows*cols, func() { _ = w.SetRows(0, rows, src, cols) }), "Gvalue/s")
		})
	}
}
