package optim_test

import (
	"bytes"
	"math"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/optim"
)

func zeros(n int) (weights []*kiln.Var) {
	for range n {
		weights = append(weights, kiln.NewParam(kiln.Float32, kiln.Init{}))
	}
	return weights
}

// only returns a program in which one weight has a gradient, of 1.
func only(eng *kiln.Engine, opt *optim.Optimizer, weight *kiln.Var) *kiln.Program {
	return eng.Compile(func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
		opt.Minimize(g.Read(weight).Sum())
		return nil
	})
}

func repeat(t *testing.T, n int, programs ...*kiln.Program) {
	t.Helper()
	for i := range n {
		enginetest.Call(t, programs[i%len(programs)])
	}
}

func wantValue(t *testing.T, eng *kiln.Engine, v *kiln.Var, want, tolerance float64) {
	t.Helper()
	a, err := eng.Get(v)
	if err != nil {
		t.Fatal(err)
	}
	if got := enginetest.Floats(t, a)[0]; !(math.Abs(got-want) <= tolerance) {
		t.Errorf("the weight is %v, want %v", got, want)
	}
}

func TestProgramsShareAWindow(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		w := append(zeros(2), kiln.NewParam(kiln.Float32, kiln.Constant(1)))
		unused := optim.Group(func(_ string, v *kiln.Var) bool { return v == w[2] }, optim.WeightDecay(0.5))
		opt := optim.NewSGD(kiln.Vars(w), 1, optim.Accumulate(2), unused)
		repeat(t, 20, only(eng, opt, w[0]), only(eng, opt, w[1]))
		for i, want := range []float64{-5, -5, 1} {
			wantValue(t, eng, w[i], want, 0)
		}
	})
}

func TestEachWeightCountsItsOwnUpdates(t *testing.T) {
	for name, open := range map[string]func(*kiln.VarSet) *optim.Optimizer{
		"Adam":              func(v *kiln.VarSet) *optim.Optimizer { return optim.NewAdam(v, 1) },
		"Adam, accumulated": func(v *kiln.VarSet) *optim.Optimizer { return optim.NewAdam(v, 1, optim.Accumulate(2)) },
		"Dampening": func(v *kiln.VarSet) *optim.Optimizer {
			return optim.NewSGD(v, 1, optim.Momentum(0.9), optim.Dampening(0.9))
		},
		"RateDecay": func(v *kiln.VarSet) *optim.Optimizer { return optim.NewAdagrad(v, 1, optim.RateDecay(0.5)) },
	} {
		t.Run(name, func(t *testing.T) {
			enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
				w := zeros(2)
				opt := open(kiln.Vars(w))
				early := only(eng, opt, w[0])
				repeat(t, 20, early)
				want, _ := eng.Get(w[0])
				repeat(t, 180, early)
				repeat(t, 20, only(eng, opt, w[1]))
				wantValue(t, eng, w[1], enginetest.Floats(t, want)[0], 1e-4)
			})
		})
	}
}

func TestSmallStepsMoveASixteenBitWeight(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		for _, d := range []kiln.DType{kiln.BFloat16, kiln.Float16} {
			w := kiln.NewParam(d, kiln.Constant(1))
			opt := optim.NewAdamW(kiln.Vars(w), 0.01, optim.WeightDecay(0.02))
			decay := eng.Compile(func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
				opt.Minimize(g.Read(w).Mul(0))
				return nil
			})
			repeat(t, 1000, decay)
			wantValue(t, eng, w, math.Exp(-0.2), 0.004)
			if err := eng.Set(w, kiln.Scalar(4)); err != nil {
				t.Fatal(err)
			}
			repeat(t, 1, decay)
			wantValue(t, eng, w, 4, 0.004)
		}
	})
}

// The first release stored one count for all weights, and no master.
func TestStateOfTheFirstReleaseLoads(t *testing.T) {
	eng, w := enginetest.Open(t, "cpu"), []*kiln.Var{kiln.NewParam(kiln.BFloat16, kiln.Init{}), zeros(1)[0]}
	opt := optim.NewAdam(kiln.Vars(w), 1, optim.Accumulate(2))
	repeat(t, 8, only(eng, opt, w[0]))
	added := map[string]bool{
		"0.skipped": true, "1.skipped": true, "0.pending": true, "1.pending": true, "0.master": true,
	}
	var file bytes.Buffer
	older := opt.State().Filter(func(name string, _ *kiln.Var) bool { return !added[name] })
	if err := eng.Save(&file, older); err != nil {
		t.Fatal(err)
	}
	if err := eng.Load(&file, opt.State()); err != nil {
		t.Fatal(err)
	}
	wantValue(t, eng, opt.State().Filter(named("1.skipped")).At(0), 0, 0)
	repeat(t, 2, only(eng, opt, w[0]))
	wantValue(t, eng, w[0], -5, 0)
}

func TestOptimizersShareAMaster(t *testing.T) {
	eng, w := enginetest.Open(t, "cpu"), kiln.NewParam(kiln.BFloat16, kiln.Constant(1))
	repeat(t, 800, only(eng, optim.NewSGD(kiln.Vars(w), 0.001), w), only(eng, optim.NewSGD(kiln.Vars(w), 0.001), w))
	wantValue(t, eng, w, 0.2, 0.001)
}
