package cuda_test

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/nv/nvtest"
	"github.com/kiln/kiln/internal/nv/sim"
	"github.com/kiln/kiln/internal/testing/testenv"
)

func TestMain(m *testing.M) {
	if name := os.Getenv(jobVar); name != "" {
		job(name)
		return
	}
	os.Exit(nvtest.Main(m))
}

const source = `
extern "C" __global__ void axpy(int n, float a, const float* __restrict__ x, float* y) {
	int i = blockIdx.x * blockDim.x + threadIdx.x;
	if (i < n) y[i] += a * x[i];
}

// fill dawdles first, so that work which should wait for it and does not will overtake it.
extern "C" __global__ void fill(float* x, int n, float value, int delay) {
	for (volatile int spin = 0; spin < delay; spin = spin + 1) {}
	int i = blockIdx.x * blockDim.x + threadIdx.x;
	if (i < n) x[i] = value;
}
`

var (
	axpy = cuda.NewKernel("axpy", source)
	fill = cuda.NewKernel("fill", source)
)

// open returns a context that the test must leave open.
func open(tb testing.TB, opts ...cuda.Option) *cuda.Context {
	tb.Helper()
	return openNamed(tb, "cuda:0", opts...)
}

func openNamed(tb testing.TB, name string, opts ...cuda.Option) *cuda.Context {
	tb.Helper()
	c := openOwned(tb, name, opts...)
	tb.Cleanup(func() { ok(tb, c.Close()) })
	return c
}

// openOwned returns a context for the test to close.
func openOwned(tb testing.TB, name string, opts ...cuda.Option) *cuda.Context {
	tb.Helper()
	c, err := cuda.Open(name, append([]cuda.Option{cuda.Logger(nil)}, opts...)...)
	if errors.Is(err, cuda.ErrNoDevice) && !sim.Active() {
		testenv.Need(tb, "gpu", err)
	}
	ok(tb, err)
	return c
}

func ok(tb testing.TB, errs ...error) {
	tb.Helper()
	if err := errors.Join(errs...); err != nil {
		tb.Fatal(err)
	}
}

// must(f())(t) returns the value of f, and fails the test on its error.
func must[T any](value T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		ok(tb, err)
		return value
	}
}

// fails checks that err has each of the words.
func fails(tb testing.TB, err error, words ...string) {
	tb.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			tb.Errorf("got error %v, want one with %q", err, word)
		}
	}
}

func is(tb testing.TB, err, target error) {
	tb.Helper()
	if !errors.Is(err, target) {
		tb.Errorf("got error %v, want %v", err, target)
	}
}

func second[T any](_ T, err error) error { return err }

func floats(tb testing.TB, s *cuda.Stream, n int) *cuda.Buffer[float32] {
	tb.Helper()
	return must(cuda.Alloc[float32](s, n))(tb)
}

func upload[T cuda.Element](tb testing.TB, s *cuda.Stream, values []T) *cuda.Buffer[T] {
	tb.Helper()
	b := must(cuda.Alloc[T](s, len(values)))(tb)
	ok(tb, b.Write(tb.Context(), s, values))
	return b
}

func download[T cuda.Element](tb testing.TB, s *cuda.Stream, b *cuda.Buffer[T]) []T {
	tb.Helper()
	values := make([]T, b.Len())
	ok(tb, b.Read(tb.Context(), s, values))
	return values
}

func ramp(n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(i)
	}
	return values
}

func equal[T comparable](tb testing.TB, got, want []T) {
	tb.Helper()
	if len(got) != len(want) {
		tb.Fatalf("got %d elements, want %d", len(got), len(want))
	}
	for i := range got {
		if got[i] != want[i] {
			tb.Fatalf("element %d of %d is %v, want %v", i, len(got), got[i], want[i])
		}
	}
}

func holds(tb testing.TB, s *cuda.Stream, b *cuda.Buffer[float32], value float32) {
	tb.Helper()
	equal(tb, download(tb, s, b), slices.Repeat([]float32{value}, b.Len()))
}

// slowFill queues a fill that takes a real GPU some milliseconds. The simulator puts all work off anyway.
func slowFill(s *cuda.Stream, b *cuda.Buffer[float32], value float32) error {
	delay := 1 << 20
	if sim.Active() {
		delay = 0
	}
	return s.Launch(fill, cuda.Elementwise(b.Len()), b, b.Len(), value, delay)
}

func add(s *cuda.Stream, a float32, x, y *cuda.Buffer[float32]) error {
	return s.Launch(axpy, cuda.Elementwise(y.Len()), y.Len(), a, x, y)
}

func addressOf(tb testing.TB, s *cuda.Stream, m cuda.Memory) (addr uintptr) {
	tb.Helper()
	ok(tb, s.Do(func(r *cuda.Raw) (err error) {
		addr, err = r.Addr(m)
		return err
	}))
	return addr
}
