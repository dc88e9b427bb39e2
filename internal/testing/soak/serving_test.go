package soak_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/kiln/kiln"
	et "github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// When a request's context is cancelled.
const (
	beforeRun = iota
	atAnyMoment
	beforeReading
	never
)

// request returns a program's answer to a batch, which it overwrites once Run has returned.
func request(ctx context.Context, p *kiln.Program, x []float32, rows, cancelled int) ([]float32, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	switch cancelled {
	case beforeRun:
		cancel()
	case atAnyMoment:
		go cancel()
	}
	out, err := p.Run(ctx, kiln.NewArray(x, rows, len(x)/rows))
	clear(x)
	if err != nil {
		return nil, err
	}
	if cancelled == beforeReading {
		cancel()
	}
	if err := out[0].Wait(ctx); err != nil {
		return nil, err
	}
	return kiln.Data[float32](out[0])
}

// Every answer must be the reference's for its own rows, from a program with buckets and from one without.
func TestServingOneModel(t *testing.T) {
	const goroutines, requests, examples, in, out = 64, 12, 200, 12, 5
	model := nn.Sequential{nn.NewLinear(in, 24), nn.NewLayerNorm(24), nn.Tanh, nn.NewLinear(24, out)}
	infer := func(_ *kiln.Graph, x ...kiln.Tensor) []kiln.Tensor {
		return []kiln.Tensor{model.Forward(x[0]).LogSoftmax(1)}
	}
	table := et.Random(1, examples, in)
	inputs, err := kiln.Data[float32](table)
	must(t, err)
	want := et.Floats(t, et.Run(t, et.Open(t, "ref"), infer, []*kiln.Array{table})[0])

	et.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		shapes := 40 // more than a program keeps
		if eng.GPU() != nil {
			shapes = 3 // each takes its compiler some time
		}
		plain := eng.Compile(infer)
		bucketed := eng.Compile(infer, kiln.Bucket{
			Sizes: []int{8, 40}, Inputs: map[int]int{0: 0}, Results: map[int]int{0: 0},
		})
		serve := func(random *rand.Rand) error {
			p, rows := bucketed, 1+random.IntN(40)
			if random.IntN(2) == 0 {
				p, rows = plain, 1+random.IntN(shapes)
			}
			first, cancelled := random.IntN(examples-rows), min(random.IntN(2*never), never)
			got, err := request(t.Context(), p, slices.Clone(inputs[first*in:][:rows*in]), rows, cancelled)
			switch {
			case cancelled != never && errors.Is(err, context.Canceled):
				return nil
			case err != nil:
				return err
			case cancelled == beforeRun:
				return errors.New("a request ran although its context had ended")
			case !slices.EqualFunc(got, want[first*out:][:rows*out], func(g float32, w float64) bool {
				return math.Abs(float64(g)-w) <= et.TolF32
			}):
				return fmt.Errorf("%d rows from %d give %v, want %v", rows, first, got, want[first*out:][:rows*out])
			}
			return nil
		}
		var group sync.WaitGroup
		for i := range goroutines {
			group.Go(func() {
				random := rand.New(rand.NewPCG(uint64(i), 0))
				for range requests {
					if err := serve(random); err != nil {
						t.Error(err)
						return
					}
				}
			})
		}
		group.Wait()
	})
}
