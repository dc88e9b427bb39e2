package kiln_test

import (
	"context"
	"errors"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
)

// serve answers one request, on any goroutine.
func serve(ctx context.Context, p *kiln.Program, x []float32) ([]float32, error) {
	out, err := p.Run(ctx, kiln.NewArray(x))
	if err != nil {
		return nil, err
	}
	return kiln.Data[float32](out[0])
}

// shapesFor is how many shapes to compile where each takes a GPU's compiler some time.
func shapesFor(eng *kiln.Engine, onCPU, onGPU int) int {
	if eng.GPU() != nil {
		return onGPU
	}
	return onCPU
}

func TestManyGoroutines(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		shapes, total := shapesFor(eng, 50, 4), param(0, 0)
		infer, count := eng.Compile(double), eng.Compile(accumulateInto(total))
		var counted atomic.Int64
		var workers sync.WaitGroup
		for worker := range 16 {
			workers.Go(func() {
				for i := range 30 {
					ctx, cancel := context.WithCancel(t.Context())
					cancelled := i%3 == 0
					if cancelled {
						go cancel()
					}
					x, n := float32(100*worker+i), 1+(7*worker+i)%shapes
					got, err := serve(ctx, infer, slices.Repeat([]float32{x}, n))
					if err == nil && !slices.Equal(got, slices.Repeat([]float32{2 * x}, n)) {
						t.Errorf("twice %v is %v", x, got)
					}
					if err == nil {
						_, err = count.Run(ctx, vector(1, 2))
						if err == nil {
							counted.Add(1)
						}
					}
					if err != nil && (!cancelled || !errors.Is(err, context.Canceled)) {
						t.Error(err)
					}
					if inUse, peak := eng.Memory(); inUse > peak {
						t.Errorf("%d bytes are in use, over the peak of %d", inUse, peak)
					}
					cancel()
				}
			})
		}
		workers.Wait()
		holds(t, get(t, eng, total), float64(counted.Load()), float64(2*counted.Load()))
	})
}

func TestCloseWhileServing(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		p := eng.Compile(double)
		var serving, workers sync.WaitGroup
		for worker := range 8 {
			serving.Add(1)
			workers.Go(func() {
				served := sync.OnceFunc(serving.Done)
				defer served()
				for i := 0; ; i++ {
					got, err := serve(t.Context(), p, slices.Repeat([]float32{3}, 1+(worker+i)%shapesFor(eng, 50, 4)))
					if err != nil {
						fails(t, err, "engine is closed")
						return
					}
					served()
					if got[0] != 6 {
						t.Errorf("twice 3 is %v", got)
					}
				}
			})
		}
		serving.Wait()
		defer workers.Wait()
		must(t, eng.Close())
	})
}

func TestRunsKeepTheirOrder(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		v := param(0, 0)
		add, twice := eng.Compile(accumulateInto(v)), eng.Compile(func(g *kiln.Graph, _ ...kiln.Tensor) tensors {
			g.Assign(v, g.Read(v).Mul(2))
			return nil
		})
		for i := range 8 {
			_, err := add.Run(t.Context(), vector(1, float32(i%2)))
			must(t, err)
			_, err = twice.Run(t.Context())
			must(t, err)
		}
		holds(t, get(t, eng, v), 0b111111110, 0b010101010)
	})
}

func TestPrepareCompilesWithoutRunning(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		v, traces := param(0, 0), 0
		p := eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) tensors {
			traces++
			return accumulateInto(v)(g, in...)
		})
		must(t, p.Prepare(t.Context(), vector(5, 5)))
		prepared := traces
		holds(t, enginetest.Call(t, p, vector(1, 2))[0], 1, 2)
		if prepared != 1 || traces != 1 {
			t.Errorf("%d traces after Prepare, and %d after Run", prepared, traces)
		}
	})
}

func TestCancellingStopsACompile(t *testing.T) {
	t.Setenv("KILN_CACHE", t.TempDir())
	ctx, cancel := context.WithCancel(t.Context())
	p := enginetest.Open(t, "cuda").Compile(func(_ *kiln.Graph, in ...kiln.Tensor) tensors {
		cancel()
		return tensors{in[0].Square()}
	})
	if _, err := p.Run(ctx, vector(1, 2)); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	if kernels, _ := os.ReadDir(os.Getenv("KILN_CACHE")); len(kernels) > 0 {
		t.Errorf("%d kernels were compiled", len(kernels))
	}
	holds(t, enginetest.Call(t, p, vector(1, 2))[0], 1, 4)
}

func TestCancelledRequestDoesNotWaitForAnothersCompile(t *testing.T) {
	tracing, finish := make(chan struct{}), make(chan struct{})
	p := enginetest.Open(t, "cpu").Compile(func(_ *kiln.Graph, in ...kiln.Tensor) tensors {
		close(tracing)
		<-finish
		return in
	})
	first := make(chan error)
	go func() { first <- attempt(p, vector(1)) }()
	<-tracing
	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	if _, err := p.Run(ctx, vector(1, 2)); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	close(finish)
	must(t, <-first)
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestManyShapesKeepMemoryBounded(t *testing.T) {
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		const full = 36 // shapes, after which the cache is
		shapes, traces := shapesFor(eng, 2000, 72), 0
		p := eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) tensors {
			traces++
			table := g.Const(kiln.NewArray(slices.Repeat([]float32{1}, 4096)))
			y := table.Mul(in[0].Dim(0)).Mul(in[1])
			y.Keep("y")
			return tensors{y.Sum()}
		})
		run := func(n int) {
			out := enginetest.Call(t, p, kiln.NewArray([]float32{}, n, 0), kiln.Scalar(1/float32(n)))
			holds(t, out[0], 4096)
		}
		var device, host int64
		for n := 1; n <= shapes; n++ {
			run(n)
			run(1)
			if n == full {
				device, _ = eng.Memory()
				host = liveHeap()
			}
		}
		if inUse, _ := eng.Memory(); inUse > device {
			t.Errorf("the device held %d bytes after %d shapes, and %d after %d", device, full, inUse, shapes)
		}
		if grown := liveHeap() - host; grown > 1<<20 {
			t.Errorf("the heap grew by %d bytes", grown)
		}
		if traces != shapes {
			t.Errorf("%d traces for %d shapes: the one in constant use was dropped", traces, shapes)
		}
		p.Close()
		if inUse, _ := eng.Memory(); inUse > device/8 {
			t.Errorf("closing the program left %d bytes of %d", inUse, device)
		}
	})
}

func TestWarmStepAllocatesNothingOnTheGPU(t *testing.T) {
	eng := enginetest.Open(t, "cuda")
	c := newClassifier(t, eng)
	steps := func() {
		for range 20 {
			_, err := c.step.Run(t.Context(), features, goodLabels)
			must(t, err)
		}
		must(t, eng.Wait(t.Context()))
	}
	steps()
	must(t, eng.GPU().ResetPool())
	warm := eng.GPU().PoolStats()
	steps()
	if after := eng.GPU().PoolStats(); after != warm || after.Peak != after.InUse {
		t.Errorf("the pool went from %+v to %+v", warm, after)
	}
}
