package simd

import (
	"slices"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/kiln/kiln/internal/raw"
)

// The sums are exact, also where pairs of products would overflow 16 bits.
func TestIntegerGEMMProperties(t *testing.T) {
	pools := testPools(t)
	eachLevel(t, func(t *testing.T) {
		rapid.Check(t, func(t *rapid.T) {
			r := newRand(rapid.Uint64().Draw(t, "seed"))
			g := IntegerGEMM{Batch: 1 + r.IntN(2), M: 1 + r.IntN(15), N: 1 + r.IntN(70), K: 1 + r.IntN(70)}
			if r.IntN(20) == 0 {
				g.M += 400
			}
			k, extreme := roundUp(g.K, wordBytes), r.IntN(4) == 0
			rows := func(count int, extremes byte) []byte {
				data := raw.Make(g.Batch * count * k)
				for i := range data {
					if i%k < g.K && extreme {
						data[i] = extremes
					} else if i%k < g.K {
						data[i] = byte(r.Uint32())
					}
				}
				return data
			}
			g.A, g.B, g.ZeroA = rows(g.M, 255), rows(g.N, 128), r.Int32N(256)
			for spread := int32(r.IntN(2)); len(g.ZeroB) < g.Batch*g.N; {
				g.ZeroB = append(g.ZeroB, spread*(r.Int32N(256)-128))
			}
			want := make([]int32, g.Batch*g.M*g.N)
			for at := range want {
				row, col := at/g.N, at/g.N/g.M*g.N+at%g.N
				for i := range g.K {
					want[at] += (int32(g.A[row*k+i]) - g.ZeroA) * (int32(int8(g.B[col*k+i])) - g.ZeroB[col])
				}
			}
			for i, p := range pools {
				c, intact := guarded(slices.Repeat([]float32{nan}, len(want)), i)
				var visits atomic.Int64
				g.C = raw.As[int32](raw.Bytes(c))
				g.Finish = func(_, _, rows, _, cols int) { visits.Add(int64(rows * cols)) }
				p.IntegerGEMM(&g)
				intact(t)
				if !slices.Equal(g.C, want) || visits.Load() != int64(len(want)) {
					t.Fatalf("got %v, of which Finish covered %d; want %v", g.C, visits.Load(), want)
				}
			}
		})
	})
}
