package dist_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	et "github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
)

func TestWorkerPushesAndPullsSubsets(t *testing.T) {
	eachPlacement(t, func(t *testing.T, at placement) {
		ctx, vars := t.Context(), counters()
		some := vars.Filter(func(name string, _ *kiln.Var) bool { return name == "1" || name == "3" })
		rest := vars.Filter(func(name string, _ *kiln.Var) bool { return name != "1" && name != "3" })
		m, members := at.start(t, vars, 2)
		a, b := members[0], members[1]
		holds := func(eng *kiln.Engine, inSome, inRest float64) {
			t.Helper()
			allAre(t, eng, some, inSome)
			allAre(t, eng, rest, inRest)
		}
		succeed(t, adder(t, a.eng, vars)(1), adder(t, b.eng, vars)(10), a.Push(ctx, some), a.Push(ctx, some))
		holds(snapshotOf(t, m), 1, 0)
		succeed(t, b.Pull(ctx, vars), b.Pull(ctx, vars))
		holds(b.eng, 11, 10) // its own change is still there
		holds(snapshotOf(t, m), 1, 0)
		succeed(t, b.Push(ctx, vars), a.Push(ctx, rest))
		holds(a.eng, 1, 1)
		succeed(t, a.Pull(ctx, rest))
		holds(a.eng, 1, 11)
		succeed(t, a.Leave(ctx), b.Leave(ctx))
		holds(snapshotOf(t, m), 11, 11)
	})
}

func TestWorkerMergesEachKindOfVariable(t *testing.T) {
	// Neither worker changes the first element, one each the next two, and both the rest.
	start, byA, byB := []float64{8, 8, 8, 8, 8}, []float64{8, 2, 8, 1, 10}, []float64{8, 8, 3, 2, 12}
	added, averaged := []float64{8, 2, 3, -5, 14}, []float64{8, 2, 3, 1.5, 11}
	type kind struct {
		v                     *kiln.Var
		start, byA, byB, want []float64
	}
	kinds := []kind{
		{
			kiln.NewBuffer(kiln.Bool, kiln.Init{}, 5), []float64{0, 0, 1, 0, 1}, []float64{0, 1, 1, 1, 0},
			[]float64{0, 0, 0, 1, 0}, []float64{0, 1, 0, 1, 0},
		},
		{kiln.NewBuffer(kiln.Uint8, kiln.Init{}, 5), start, byA, byB, []float64{8, 2, 3, 251, 14}},
		{kiln.NewBuffer(kiln.Int32, kiln.Init{}, 5), start, byA, byB, added},
		{kiln.NewBuffer(kiln.Int64, kiln.Init{}, 5), start, byA, byB, added},
		{kiln.NewBuffer(kiln.Float32, kiln.Init{}, 5), start, byA, byB, averaged},
	}
	for _, d := range []kiln.DType{kiln.Float16, kiln.BFloat16, kiln.Float32, kiln.Float64} {
		kinds = append(kinds, kind{kiln.NewParam(d, kiln.Init{}, 5), start, byA, byB, added})
	}
	var all []*kiln.Var
	for _, k := range kinds {
		all = append(all, k.v)
	}
	eachPlacement(t, func(t *testing.T, at placement) {
		ctx := t.Context()
		m, members := at.start(t, kiln.Vars(all), 2)
		a, b := members[0], members[1]
		for _, k := range kinds {
			succeed(t, a.eng.Set(k.v, kiln.NewArray(k.start)))
		}
		succeed(t, m.Reset(ctx, a.eng))
		for _, k := range kinds {
			succeed(t, a.eng.Set(k.v, kiln.NewArray(k.byA)), b.eng.Set(k.v, kiln.NewArray(k.byB)))
		}
		succeed(t, b.Exchange(ctx), a.Exchange(ctx), b.Exchange(ctx))
		for _, k := range kinds {
			for _, w := range members {
				if got := elementsOf(t, w.eng, kiln.Vars(k.v)); !slices.Equal(got, k.want) {
					t.Errorf("%v (a parameter: %v) is %v on %s, want %v",
						k.v.DType(), k.v.IsParam(), got, w.eng.Device(), k.want)
				}
			}
		}
	})
}

// A network with a convolution, whose weight is stored in another order, and a norm.
type smallNet struct {
	Conv *nn.Conv
	Norm *nn.BatchNorm
	Out  *nn.Linear
}

func newSmallNet() smallNet {
	return smallNet{nn.NewConv2d(2, 4, 3), nn.NewBatchNorm(4), nn.NewLinear(16, 3)}
}

// trainer returns a function that queues a step in bf16, which keeps a second copy of each weight on a GPU.
func (n smallNet) trainer(t *testing.T, eng *kiln.Engine) func(seed int) error {
	opt := optim.NewSGD(kiln.Vars(n), 0.1)
	p := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		opt.Minimize(nn.CrossEntropy(n.Out.Forward(n.Norm.Forward(n.Conv.Forward(in[0])).Flatten(1, 3)), in[1]))
		return nil
	}, kiln.Training(), kiln.WithPrecision(kiln.BF16), kiln.Deterministic)
	return func(seed int) error {
		_, err := p.Run(t.Context(), et.Random(seed, 4, 2, 4, 4), et.Indexes(seed, 3, 4))
		return err
	}
}

// Two workers that take turns give exactly what one engine does alone.
func TestWorkersInTurnTrainAsOne(t *testing.T) {
	for _, device := range []string{"cpu", "cuda"} {
		t.Run(device, func(t *testing.T) {
			ctx, net, at := t.Context(), newSmallNet(), placement{workers: []string{device}}
			vars, alone := kiln.Vars(net), at.open(t, 0)
			m, members := at.start(t, vars, 2)
			elementsOf(t, alone, vars) // so that it draws them in the same order
			stepAlone := net.trainer(t, alone)
			steps := []func(int) error{net.trainer(t, members[0].eng), net.trainer(t, members[1].eng)}
			for i := range 8 {
				w := members[i%2]
				succeed(t, stepAlone(i), w.Exchange(ctx), steps[i%2](i), w.Exchange(ctx))
			}
			if got, want := elementsOf(t, snapshotOf(t, m), vars),
				elementsOf(t, alone, vars); !slices.Equal(got, want) {
				t.Errorf("the workers reach\n%v\nand one engine\n%v", got, want)
			}
		})
	}
}

// After bad data an engine holds back its updates. That must neither count a change twice nor swallow the error.
func TestWorkerExchangesAfterBadData(t *testing.T) {
	eachPlacement(t, func(t *testing.T, at placement) {
		ctx, v := t.Context(), kiln.NewParam(kiln.Float64, kiln.Init{})
		m, members := at.start(t, kiln.Vars(v), 1)
		w := members[0]
		p := w.eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			g.Check(in[0].Greater(0), "not positive")
			g.Assign(v, g.Read(v).Add(in[0]))
			return nil
		})
		_, err := p.Run(ctx, kiln.Scalar(1.0))
		succeed(t, err)
		_, err = p.Run(ctx, kiln.Scalar(-5.0))
		succeed(t, w.Exchange(ctx), w.Exchange(ctx))
		wantText(t, errors.Join(err, w.eng.Wait(ctx)), "not positive")
		succeed(t, w.Leave(ctx))
		allAre(t, snapshotOf(t, m), kiln.Vars(v), 1)
	})
}

func TestWorkerWhoseEngineClosesHarmsNoOther(t *testing.T) {
	eachPlacement(t, func(t *testing.T, at placement) {
		ctx, vars := t.Context(), counters()
		m, members := at.start(t, vars, 2)
		a, b := members[0], members[1]
		succeed(t, adder(t, a.eng, vars)(1), a.Exchange(ctx), a.eng.Close(), b.Exchange(ctx))
		allAre(t, b.eng, vars, 1)
		wantText(t, a.Leave(ctx), "without its last change: the engine is closed")
		if m.Workers() != 1 {
			t.Errorf("there are %d workers, want 1", m.Workers())
		}
	})
}

func TestWorkerFreesWhatItHeld(t *testing.T) {
	eachPlacement(t, func(t *testing.T, at placement) {
		ctx, vars := t.Context(), counters()
		m, members := at.start(t, vars, 2)
		held := func(eng *kiln.Engine) int64 {
			if gpu := eng.GPU(); gpu != nil {
				return gpu.PoolStats().InUse
			}
			inUse, _ := eng.Memory()
			return inUse
		}
		succeed(t, members[0].Exchange(ctx), members[1].Exchange(ctx), members[0].Leave(ctx), m.Close())
		for i, w := range members {
			succeed(t, w.eng.Release(vars))
			if held(w.eng) != 0 {
				t.Errorf("worker %d still holds %d bytes", i, held(w.eng))
			}
		}
	})
}

func TestWorkerBlendsAShareOfItsChange(t *testing.T) {
	var params []*kiln.Var
	for _, d := range []kiln.DType{kiln.Float16, kiln.BFloat16, kiln.Float32, kiln.Float64} {
		params = append(params, kiln.NewParam(d, kiln.Init{}, 7))
	}
	counter := kiln.NewBuffer(kiln.Int32, kiln.Init{}, 7)
	eachPlacement(t, func(t *testing.T, at placement) {
		ctx, vars := t.Context(), kiln.Vars(append(params, counter))
		m, members := at.start(t, vars, 2)
		a, b := members[0], members[1]
		holds := func(eng *kiln.Engine, inParams, inCounter float64) {
			t.Helper()
			allAre(t, eng, kiln.Vars(params), inParams)
			allAre(t, eng, kiln.Vars(counter), inCounter)
		}
		succeed(t, adder(t, a.eng, vars)(16), adder(t, b.eng, vars)(32), a.Blend(ctx, 0.25), b.Blend(ctx, 0.25))
		holds(snapshotOf(t, m), 4+8, 48)
		holds(b.eng, 12+24, 48)
		succeed(t, a.Blend(ctx, 1), b.Discard(ctx), b.Exchange(ctx))
		holds(b.eng, 16+8, 48)
		if a.Blend(ctx, 0) == nil {
			t.Error("a share of 0 was taken")
		}
	})
}
