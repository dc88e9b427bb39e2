package simd

import (
	"flag"
	"math"
	"math/rand/v2"
	"os"
	"testing"
)

func TestMain(m *testing.M) {
	// The same cases on every run, unless the command line asks for others.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true"} {
		err := flag.Set(name, value)
		if err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// eachLevel runs body with each level that the machine has in use.
func eachLevel(t *testing.T, body func(t *testing.T)) {
	defer func(chosen *level) { active = chosen }(active)
	for _, active = range machineLevels() {
		t.Run(active.name, body)
	}
}

// fataler is what the checks need of testing.T and rapid.T.
type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

var nan, inf = float32(math.NaN()), float32(math.Inf(1))

const guardLength = 80

// guard is a NaN, so that a kernel that reads one spoils its result.
var guard = math.Float32frombits(0x7fc0beef)

func isGuard(x float32) bool { return math.Float32bits(x) == math.Float32bits(guard) }

// guarded copies values to between two runs of guards, shifted off alignment. intact fails the test if one changed.
func guarded(values []float32, shift int) (data []float32, intact func(fataler)) {
	start := guardLength + shift
	all := Alloc(start + len(values) + guardLength)
	goVectors.fill(all, guard)
	data = all[start:][:len(values):len(values)]
	copy(data, values)
	return data, func(t fataler) {
		t.Helper()
		for _, run := range [][]float32{all[:start], all[start+len(values):]} {
			for _, x := range run {
				if !isGuard(x) {
					t.Fatalf("wrote %v outside a slice of %d", x, len(values))
				}
			}
		}
	}
}

func newRand(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }

// random returns n values between -1 and 1.
func random(r *rand.Rand, n int) []float32 {
	values := Alloc(n)
	for i := range values {
		values[i] = 2*r.Float32() - 1
	}
	return values
}

// same reports whether x and y have the same bits or are both NaN.
func same(x, y float32) bool { return math.Float32bits(x) == math.Float32bits(y) || x != x && y != y }

func wantSame(t fataler, what string, got, want []float32) {
	t.Helper()
	for i := range want {
		if !same(got[i], want[i]) {
			t.Fatalf("%s: element %d of %d is %v, want %v", what, i, len(want), got[i], want[i])
		}
	}
}

// panicValue returns what f panics with, or nil.
func panicValue(f func()) (value any) {
	defer func() { value = recover() }()
	f()
	return nil
}

func newTestPool(tb testing.TB, threads int) *Pool {
	p := NewPool(threads)
	tb.Cleanup(p.Close)
	return p
}
