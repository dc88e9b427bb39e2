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

func TestACancelledRunIsWholeOrNothing(t *testing.T) {
	for size, stops := range map[int]bool{4: true, 1 << 24: false} {
		eng, v := enginetest.Open(t, "cpu"), kiln.NewBuffer(kiln.Uint8, kiln.Init{}, size)
		after := kiln.NewBuffer(kiln.Float32, kiln.Init{})
		ctx, cancel := context.WithCancel(t.Context())
		later := 0
		_, err := eng.Compile(func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
			g.Assign(v, g.Read(v).Add(1))
			x := calling(g.Read(v).Max().Cast(kiln.Float32), cancel)
			g.Assign(after, calling(x, func() { later++ }))
			return nil
		}).Run(ctx)
		want := 1.0
		if stops {
			want = 0
		}
		if errors.Is(err, context.Canceled) != stops || later != int(want) {
			t.Errorf("with %d bytes changed, the error is %v, and the later op ran %d times", size, err, later)
		}
		out := enginetest.Run(t, eng, func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
			return []kiln.Tensor{kiln.Stack(0, g.Read(v).Max(), g.Read(after))}
		}, nil)
		enginetest.Near(t, "the variables", out[0], kiln.NewArray([]float64{want, want}), 0)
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
