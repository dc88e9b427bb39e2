package kiln_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/raw"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

// twin stands for one other worker that has the same values.
type twin struct {
	sizes   []int
	failure error
}

func (p *twin) Begin() error { return p.failure }

func (p *twin) Err() error { return p.failure }

func (p *twin) Gather([]backend.Part) error { return errors.ErrUnsupported }

func (p *twin) Sum(parts []backend.Part) error {
	for _, part := range parts {
		values := raw.As[float32](part.Data)
		for i := range values {
			values[i] *= 2
		}
		p.sizes = append(p.sizes, len(values))
	}
	return nil
}

func (p *twin) eachGradient() kiln.Mode {
	return bridge.ReduceGrads(func(grads []kiln.Tensor) []kiln.Tensor {
		for i := range slices.Backward(grads) {
			grads[i] = bridge.AllReduce(p, grads[i:i+1]).([]kiln.Tensor)[0]
		}
		return grads
	}).(kiln.Mode)
}

func TestGradientsAreSummedInOrderAndBesideTheBackwardPass(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		model := nn.Sequential{
			nn.NewConv2d(2, 3, 3), nn.Tanh, nn.Flatten{}, nn.NewLinear(12, 7), nn.Tanh, nn.NewLinear(7, 5),
		}
		step := func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
			x := g.Arange(kiln.Float32, 64).Sin().Reshape(2, 2, 4, 4)
			grads := kiln.Grad(model.Forward(x).Square().Sum(), kiln.Vars(model))
			for i := range grads {
				grads[i] = grads[i].Add(1)
			}
			return grads
		}
		peers, dump := &twin{}, &strings.Builder{}
		alone, err := eng.Compile(step).Run(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		shared := eng.Compile(step, peers.eachGradient(), kiln.Dump(dump))
		for range 3 {
			peers.sizes = nil
			summed, err := shared.Run(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			for i := range alone {
				one, _ := kiln.Data[float32](alone[i])
				two, _ := kiln.Data[float32](summed[i])
				if !slices.EqualFunc(one, two, func(a, b float32) bool { return max(2*a-1-b, b+1-2*a) < 1e-5 }) {
					t.Fatalf("gradient %d is %v alone and %v with a twin", i, one, two)
				}
			}
			if want := []int{5, 35, 7, 84, 3, 54}; !slices.Equal(peers.sizes, want) {
				t.Fatalf("the sums were of %v elements, want %v", peers.sizes, want)
			}
		}
		if _, plan, planned := strings.Cut(dump.String(), "== schedule"); planned {
			if strings.Index(plan, "all-reduce") > strings.Index(plan, "ConvWeight") {
				t.Errorf("no sum starts before the last gradient:\n%s", plan)
			}
		}
		peers.failure = errors.New("rank 1 is gone")
		if _, err := shared.Run(t.Context()); !errors.Is(err, peers.failure) {
			t.Errorf("a run of a failed job gave %v", err)
		}
	})
}

func TestUnusedSumStillRuns(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		peers := &twin{}
		enginetest.Run(t, eng, func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			bridge.AllReduce(peers, in)
			return nil
		}, []*kiln.Array{enginetest.Random(1, 3)})
		if !slices.Equal(peers.sizes, []int{3}) {
			t.Errorf("the sums were of %v elements, want one of 3", peers.sizes)
		}
	})
}
