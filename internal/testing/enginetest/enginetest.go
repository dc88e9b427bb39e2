// Package enginetest runs one test body on every back end, and compares arrays.
package enginetest

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/testenv"
)

// Tolerances on |got - want| / (1 + |want|).
const (
	TolF64  = 1e-11
	TolF32  = 1e-4
	TolTF32 = 5e-3
	TolBF16 = 4e-2
)

// T is what these helpers need of a test, and is also met by a property's.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
}

// gpu stays open, so that the driver's context is not made anew for each test.
var gpu = sync.OnceValues(func() (*kiln.Engine, error) { return kiln.Open("cuda", kiln.Logger(nil)) })

// Open returns an engine that is closed with the test. It skips if the device is a GPU and there is none.
func Open(tb testing.TB, device string, opts ...kiln.OpenOption) *kiln.Engine {
	tb.Helper()
	if device == "cuda" {
		_, err := gpu()
		testenv.Need(tb, "gpu", err)
	}
	eng, err := kiln.Open(device, append([]kiln.OpenOption{kiln.Logger(nil), kiln.Threads(3)}, opts...)...)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := eng.Close(); err != nil {
			tb.Errorf("closing the engine: %v", err)
		}
	})
	return eng
}

// Each runs body as a subtest on each back end.
func Each(t *testing.T, body func(t *testing.T, eng *kiln.Engine)) {
	t.Helper()
	on(t, body, "ref", "cpu", "cuda")
}

// Compiled runs body as a subtest on each back end that compiles.
func Compiled(t *testing.T, body func(t *testing.T, eng *kiln.Engine)) {
	t.Helper()
	on(t, body, "cpu", "cuda")
}

func on(t *testing.T, body func(t *testing.T, eng *kiln.Engine), devices ...string) {
	t.Helper()
	for _, device := range devices {
		t.Run(device, func(t *testing.T) { body(t, Open(t, device)) })
	}
}

// Random returns standard normal float32 values, the same for the same seed.
func Random(seed int, shape ...int) *kiln.Array {
	r := rand.New(rand.NewPCG(uint64(seed), 1))
	return fill(shape, func() float32 { return float32(r.NormFloat64()) })
}

// Indexes returns int32 values from 0 up to limit, the same for the same seed.
func Indexes(seed, limit int, shape ...int) *kiln.Array {
	r := rand.New(rand.NewPCG(uint64(seed), 2))
	return fill(shape, func() int32 { return int32(r.IntN(limit)) })
}

func fill[E kiln.Element](shape []int, next func() E) *kiln.Array {
	if len(shape) == 0 {
		return kiln.Scalar(next())
	}
	size := 1
	for _, n := range shape {
		size *= n
	}
	data := make([]E, size)
	for i := range data {
		data[i] = next()
	}
	return kiln.NewArray(data, shape...)
}

// Run compiles a step, runs it once and waits for its results.
func Run(t T, eng *kiln.Engine, step kiln.Step, in []*kiln.Array, opts ...kiln.CompileOption) []*kiln.Array {
	t.Helper()
	p := eng.Compile(step, opts...)
	defer p.Close()
	return Call(t, p, in...)
}

// Call runs a program and waits for its results.
func Call(t T, p *kiln.Program, in ...*kiln.Array) []*kiln.Array {
	t.Helper()
	out, err := p.Run(context.Background(), in...)
	for i := 0; err == nil && i < len(out); i++ {
		err = out[i].Wait(context.Background())
	}
	if err != nil {
		t.Fatalf("%v", err)
	}
	return out
}

// Floats returns an array's elements.
func Floats(t T, a *kiln.Array) []float64 {
	t.Helper()
	data, err := kiln.Data[float64](a)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return data
}

// Near fails unless two arrays have one shape and all their elements are within a tolerance.
// A NaN or an infinity matches only itself.
func Near(t T, name string, got, want *kiln.Array, tolerance float64) {
	t.Helper()
	if !slices.Equal(got.Shape(), want.Shape()) {
		t.Fatalf("%s has shape %v, want %v", name, got.Shape(), want.Shape())
	}
	wanted := Floats(t, want)
	for i, g := range Floats(t, got) {
		w := wanted[i]
		if g != w && (!math.IsNaN(g) || !math.IsNaN(w)) && !(math.Abs(g-w)/(1+math.Abs(w)) <= tolerance) {
			t.Fatalf("%s: element %d of %v is %v, want %v within %g\ngot  %v\nwant %v",
				name, i, got.Shape(), g, w, tolerance, got, want)
		}
	}
}
