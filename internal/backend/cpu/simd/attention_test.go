package simd

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/raw"
	"pgregory.net/rapid"
)

var formats = []Format{F32, BF16, F16}

// inFormat stores values, and rounds them to what it stored.
func inFormat(format Format, values []float32) Floats {
	f := Floats{format, raw.Bytes(make([]uint16, len(values)))}
	if format == F32 {
		f.Data = raw.Bytes(make([]float32, len(values)))
	}
	if len(values) > 0 {
		f.write(0, values)
		copy(values, f.read(values, 0))
	}
	return f
}

// randomHeads returns a tensor whose heads or whose positions are outermost.
func randomHeads(r *rand.Rand, batch, heads, length, width int) Heads {
	strides := [4]int{heads * length * width, length * width, width, 1}
	if r.IntN(2) == 0 {
		strides[1], strides[2] = width, heads*width
	}
	return Heads{inFormat(formats[r.IntN(3)], random(r, batch*heads*length*width)), strides}
}

func (h *Heads) at(batch, head, position, i int) float64 {
	return float64(h.read(make([]float32, 1), h.offset(batch, head, position)+i*h.Strides[3])[0])
}

func (a *Attention) biasAt(batch, head, query, key int) float64 {
	switch {
	case a.Causal && key > query:
		return math.Inf(-1)
	case a.Bias.Data == nil:
		return 0
	}
	return a.Bias.at(batch, head, query, key)
}

func (a *Attention) place(batch, key int) int {
	places := []int{key}
	if a.Places != nil {
		a.Places(places, batch, key)
	}
	return places[0]
}

// addRandomBias gives a bias that repeats along some axes, and hides runs of keys.
func (a *Attention) addRandomBias(r *rand.Rand) {
	size := 1
	for axis, length := range slices.Backward([]int{a.Batch, a.Heads, a.Queries, a.Keys}) {
		if r.IntN(2+axis/3*6) > 0 {
			a.Bias.Strides[axis], size = size, size*length
		}
	}
	values, hidden, run := random(r, size), false, []int{2, 40, 700}[r.IntN(3)]
	for i := range values {
		hidden = hidden != (r.IntN(run) == 0)
		values[i] *= 8
		if hidden {
			values[i] = -inf
		}
	}
	a.Bias.Floats = inFormat(formats[r.IntN(3)], values)
}

// spoilHiddenKeys puts NaN in the keys and values that no query sees.
func (a *Attention) spoilHiddenKeys() {
	perGroup := a.Heads / a.Groups
	for i := range a.Batch * a.Groups * a.Keys {
		batch, group, key, seen := i/a.Keys/a.Groups, i/a.Keys%a.Groups, i%a.Keys, false
		for row := 0; row < perGroup*a.Queries && !seen; row++ {
			seen = !math.IsInf(a.biasAt(batch, group*perGroup+row%perGroup, row/perGroup, key), -1)
		}
		if !seen {
			a.K.write(a.K.offset(batch, group, a.place(batch, key)), []float32{nan})
			a.V.write(a.V.offset(batch, group, a.place(batch, key)), []float32{nan})
		}
	}
}

// checkQuery holds one query's results to float64.
func (a *Attention) checkQuery(t fataler, batch, head, query int) {
	group, sum, want := head/(a.Heads/a.Groups), 0.0, make([]float64, a.ValueWidth)
	for key := range a.Keys {
		score, place := a.biasAt(batch, head, query, key), a.place(batch, key)
		if math.IsInf(score, -1) {
			continue
		}
		for i := range a.Width {
			score += float64(a.Scale) * a.Q.at(batch, head, query, i) * a.K.at(batch, group, place, i)
		}
		sum += math.Exp(score)
		for i := range want {
			want[i] += math.Exp(score) * a.V.at(batch, group, place, i)
		}
	}
	if sum == 0 {
		sum = 1
	}
	for i := range want {
		if got := a.Out.at(batch, head, query, i); !(math.Abs(got-want[i]/sum) < 1e-5) {
			t.Fatalf("result [%d %d %d %d] is %v, want %v", batch, head, query, i, got, want[i]/sum)
		}
	}
	if got := a.LogSumExp[(batch*a.Heads+head)*a.Queries+query]; !(math.Abs(float64(got)-math.Log(sum)) < 2e-5) {
		t.Fatalf("log-sum-exp [%d %d %d] is %v, want %v", batch, head, query, got, math.Log(sum))
	}
}

func TestAttentionProperties(t *testing.T) {
	pools := testPools(t)
	eachLevel(t, func(t *testing.T) {
		rapid.Check(t, func(t *rapid.T) {
			r := newRand(rapid.Uint64().Draw(t, "seed"))
			oneOf := func(values ...int) int { return values[r.IntN(len(values))] }
			a := Attention{
				Batch: oneOf(1, 2), Groups: oneOf(1, 2), Queries: oneOf(1, 1, 2, 13, 70, 270),
				Keys: oneOf(1, 5, 64, 257, 1100), Width: oneOf(1, 8, 35, 64), ValueWidth: oneOf(1, 16, 70),
				Scale: 0.5, Causal: r.IntN(2) == 0,
			}
			a.Heads = a.Groups * oneOf(1, 3)
			if a.Keys <= 5 && r.IntN(2) == 0 {
				a.Width = maxDepth + 5
			}
			a.Q = randomHeads(r, a.Batch, a.Heads, a.Queries, a.Width)
			a.K = randomHeads(r, a.Batch, a.Groups, a.Keys, a.Width)
			a.V = randomHeads(r, a.Batch, a.Groups, a.Keys, a.ValueWidth)
			if r.IntN(3) > 0 {
				a.addRandomBias(r)
			}
			if r.IntN(2) == 0 {
				places := r.Perm(a.Keys)
				slices.Sort(places[:r.IntN(a.Keys)])
				a.Places = func(dst []int, _, key int) { copy(dst, places[key:]) }
			}
			a.spoilHiddenKeys()

			rows := a.Batch * a.Heads * a.Queries
			var results [][]float32
			for _, p := range pools {
				out, intact := guarded(slices.Repeat([]float32{nan}, rows*a.ValueWidth), 1)
				a.Out.Data, a.LogSumExp = raw.Bytes(out), make([]float32, rows)
				a.Out.Strides = [4]int{len(out) / a.Batch, a.ValueWidth, a.Heads * a.ValueWidth, 1}
				p.Attention(&a)
				intact(t)
				results = append(results, out)
			}
			wantSame(t, "with other threads", results[1], results[0])
			if sum := Sum(results[0]); sum != sum {
				t.Fatalf("a result is NaN")
			}
			for range 6 {
				a.checkQuery(t, r.IntN(a.Batch), r.IntN(a.Heads), r.IntN(a.Queries))
			}
		})
	})
}

func TestExpSum(t *testing.T) {
	eachLevel(t, func(t *testing.T) {
		for _, n := range lengths() {
			before := random(newRand(1), n)
			MulScalar(before, before, 60)
			a, intact := guarded(before, n%3)
			peak := active.peak(a)
			sum, total := float64(active.expSum(a, peak)), 0.0
			intact(t)
			for i, x := range before {
				want := math.Exp(float64(x - MaxOf(before)))
				total += want
				if !(math.Abs(float64(a[i])-want) <= 3e-7*want+2e-38) {
					t.Fatalf("exp(%v - %v) is %v, want %v", x, peak, a[i], want)
				}
			}
			if !(math.Abs(sum-total) <= 1e-5*total) {
				t.Fatalf("the sum of %d is %v, want %v", n, sum, total)
			}
		}
		if sum := active.expSum([]float32{0, nan, -inf}, 0); sum == sum {
			t.Errorf("the sum with a NaN is %v", sum)
		}
	})
}
