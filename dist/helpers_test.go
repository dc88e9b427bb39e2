package dist_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/dist"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
)

// A scenario is one rank's part in a test, in this process or in one of its own.
type scenario func(ctx context.Context, g *dist.Group, eng *kiln.Engine) error

// together plays a scenario on engines whose seeds differ.
func together(t *testing.T, device string, size int, play scenario, opts ...dist.Option) error {
	engines := make([]*kiln.Engine, size)
	for rank := range engines {
		engines[rank] = enginetest.Open(t, device, kiln.Seed(uint64(rank)), kiln.Threads(1))
	}
	return dist.Run(t.Context(), engines, func(ctx context.Context, g *dist.Group) error {
		return play(ctx, g, engines[g.Rank()])
	}, append(opts, dist.Logger(nil))...)
}

// onDevices runs a body for the CPU and for the GPU.
func onDevices(t *testing.T, body func(t *testing.T, device string)) {
	for _, device := range []string{"cpu", "cuda"} {
		t.Run(device, func(t *testing.T) { body(t, device) })
	}
}

func wantText(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %v, want one with %q", err, part)
		}
	}
}

// rankT fails a rank by a panic, which its group reports.
type rankT struct{}

func (rankT) Helper() {}

func (rankT) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// sameEverywhere checks that every rank has rank 0's bits.
func sameEverywhere(ctx context.Context, g *dist.Group, name string, a *kiln.Array) {
	for _, theirs := range must(g.AllGather(ctx, a)) {
		enginetest.Near(rankT{}, name+" on another rank", theirs, a, 0)
	}
}

// sharedBatches trains for 20 steps with each rank on its share of a batch, and compares that with one worker on
// all of it.
func sharedBatches(tolerance float64) scenario {
	return func(ctx context.Context, g *dist.Group, eng *kiln.Engine) error {
		const rows, width, classes = 24, 10, 5
		model := nn.Sequential{
			nn.NewLinear(width, 32), nn.Tanh, nn.NewLinear(32, 32), nn.Tanh, nn.NewLinear(32, classes),
		}
		check(g.Share(ctx, kiln.Vars(model)))
		whole := must(kiln.Clone(model))
		compile := func(model nn.Sequential, opts ...kiln.CompileOption) *kiln.Program {
			opt := optim.NewSGD(kiln.Vars(model), 0.1, optim.Momentum(0.9))
			return eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
				loss := nn.CrossEntropy(model.Forward(in[0]), in[1])
				opt.Minimize(loss)
				return []kiln.Tensor{loss}
			}, append(opts, kiln.Training())...)
		}
		alone, shared, share := compile(whole), compile(model, g.MeanGrads()), rows/g.Size()
		for step := range 20 {
			x, y := enginetest.Random(step, rows, width), enginetest.Indexes(step, classes, rows)
			must(alone.Run(ctx, x, y))
			ownX := must(kiln.Data[float32](x))[g.Rank()*share*width:][:share*width]
			ownY := must(kiln.Data[int32](y))[g.Rank()*share:][:share]
			out := must(shared.Run(ctx, kiln.NewArray(ownX, share, width), kiln.NewArray(ownY)))
			if step%(g.Rank()+2) == 0 { // so that GPUs capture their graphs at different steps
				check(out[0].Wait(ctx))
			}
		}
		wanted, i := kiln.Vars(whole), 0
		for name, v := range kiln.Vars(model).All() {
			got := must(eng.Get(v))
			enginetest.Near(rankT{}, name, got, must(eng.Get(wanted.At(i))), tolerance)
			sameEverywhere(ctx, g, name, got)
			i++
		}
		return nil
	}
}

func sequence(plays ...scenario) scenario {
	return func(ctx context.Context, g *dist.Group, eng *kiln.Engine) error {
		for _, play := range plays {
			if err := play(ctx, g, eng); err != nil {
				return err
			}
		}
		return nil
	}
}
