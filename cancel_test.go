package kiln_test

import (
	"context"
	"errors"
	"io"
	"sync"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
)

// calling returns an op that calls f, and passes its input on.
func calling(x kiln.Tensor, f func()) kiln.Tensor {
	op := &kiln.Op{Name: "Call", Compute: func(_, _ []*kiln.Array) error { f(); return nil }}
	return op.Apply([]kiln.Tensor{x}, x)[0].Add(x)
}

// countdown is a context that ends when it has been asked so many times.
type countdown struct {
	context.Context
	left int
}

func (c *countdown) Err() error {
	c.left--
	if c.left < 0 {
		return context.Canceled
	}
	return nil
}

// A run stops between any two kernels, unless it has changed more than is worth keeping a copy of.
func TestACancelledRunIsWholeOrNothing(t *testing.T) {
	stops := map[int]int{}
	for _, size := range []int{4, 1 << 24} {
		eng, v := enginetest.Open(t, "cpu"), kiln.NewBuffer(kiln.Uint8, kiln.Init{}, size)
		after := kiln.NewBuffer(kiln.Float32, kiln.Init{})
		p := eng.Compile(func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
			g.Assign(v, g.Read(v).Add(1))
			x := g.Read(v).Max().Cast(kiln.Float32).Reshape(1, 1)
			ones := g.Const(kiln.NewArray([]float32{1, 0, 0, 0}, 2, 2))
			g.Assign(after, x.Broadcast(2, 2).MatMul(ones).MatMul(ones).Max())
			return nil
		})
		enginetest.Call(t, p)
		runs := 1.0
		for asked := range 20 {
			_, err := p.Run(&countdown{t.Context(), asked})
			switch {
			case err == nil:
				runs++
			case errors.Is(err, context.Canceled):
				stops[size]++
			default:
				t.Fatal(err)
			}
			out := enginetest.Run(t, eng, func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
				return []kiln.Tensor{kiln.Stack(0, g.Read(v).Max(), g.Read(after))}
			}, nil)
			enginetest.Near(t, "the variables", out[0], kiln.NewArray([]float64{runs, runs}), 0)
		}
	}
	if stops[4] <= stops[1<<24] || stops[4] == 20 {
		t.Errorf("of 20 runs, by the bytes that they change, these stopped: %v", stops)
	}
}

func TestALoopStopsAtItsNextStep(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	steps := 0
	_, err := enginetest.Open(t, "cpu").Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		_, ys := kiln.Scan(nil, in, func(_, x []kiln.Tensor) (next, y []kiln.Tensor) {
			return nil, []kiln.Tensor{calling(x[0], func() { steps++; cancel() })}
		})
		return ys
	}).Run(ctx, enginetest.Random(1, 100, 2))
	if !errors.Is(err, context.Canceled) || steps != 1 {
		t.Errorf("%d steps, and the error %v", steps, err)
	}
}

type writerFunc func()

func (f writerFunc) Write(p []byte) (int, error) { f(); return len(p), nil }

func TestACompileHoldsUpNoOtherShapeAndCanBeCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var p *kiln.Program
	first := make(chan struct{}, 1)
	first <- struct{}{}
	var dump io.Writer = writerFunc(func() { // in the middle of the first compile
		select {
		case <-first:
			var other sync.WaitGroup
			other.Go(func() {
				if _, err := p.Run(t.Context(), enginetest.Random(1, 3)); err != nil {
					t.Error(err)
				}
			})
			other.Wait()
			cancel()
		default:
		}
	})
	p = enginetest.Open(t, "cpu").Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		return []kiln.Tensor{in[0].Exp()}
	}, kiln.Dump(dump))
	if err := p.Prepare(ctx, enginetest.Random(1, 2)); !errors.Is(err, context.Canceled) {
		t.Errorf("the cancelled compile gave %v", err)
	}
	enginetest.Call(t, p, enginetest.Random(1, 2))
}

func TestAnOpThatFailsChangesNoVariable(t *testing.T) {
	eng, v := enginetest.Open(t, "cpu"), kiln.NewBuffer(kiln.Float32, kiln.Init{}, 1<<20)
	refusal := errors.New("no")
	op := &kiln.Op{Name: "Refuse", Compute: func(_, _ []*kiln.Array) error { return refusal }}
	_, err := eng.Compile(func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
		g.Assign(v, g.Read(v).Add(1))
		return op.Apply([]kiln.Tensor{g.Read(v).Max()}, g.Read(v))
	}).Run(context.Background())
	a, _ := eng.Get(v)
	if got := enginetest.Floats(t, a)[0]; !errors.Is(err, refusal) || got != 0 {
		t.Errorf("the variable is %v, after the error %v", got, err)
	}
}

func TestATraceEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	ops := 0
	_, err := enginetest.Open(t, "cpu").Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		for cancel(); ops < 10000; ops++ {
			in[0] = in[0].Sin()
		}
		return in
	}).Run(ctx, enginetest.Random(1, 2))
	if !errors.Is(err, context.Canceled) || ops > 1000 {
		t.Errorf("%d ops were traced, and the error is %v", ops, err)
	}
}
