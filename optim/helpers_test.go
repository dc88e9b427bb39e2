package optim_test

import (
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/optim"
)

type tensors = []kiln.Tensor

type constructor func(vars *kiln.VarSet, rate float64, opts ...optim.Option) *optim.Optimizer

// pair is a model of two parameters, which both start at 1.
type pair struct{ Weight, Bias *kiln.Var }

func newPair() pair {
	return pair{kiln.NewParam(kiln.Float32, kiln.Constant(1)), kiln.NewParam(kiln.Float32, kiln.Constant(1))}
}

// loss has the two elements of x as its gradients.
func (m pair) loss(x kiln.Tensor) kiln.Tensor {
	return x.At(0, 0).Mul(m.Weight).Add(x.At(0, 1).Mul(m.Bias))
}

func (m pair) step(opt *optim.Optimizer) kiln.Step {
	return func(_ *kiln.Graph, in ...kiln.Tensor) tensors {
		opt.Minimize(m.loss(in[0]))
		return in
	}
}

func (m pair) holds(t *testing.T, eng *kiln.Engine, weight, bias float64) {
	t.Helper()
	holds(t, eng, m.Weight, weight)
	holds(t, eng, m.Bias, bias)
}

func give(t *testing.T, step *kiln.Program, weightGrad, biasGrad float64) {
	t.Helper()
	enginetest.Call(t, step, kiln.NewArray([]float32{float32(weightGrad), float32(biasGrad)}))
}

func holds(t *testing.T, eng *kiln.Engine, v *kiln.Var, want float64) {
	t.Helper()
	got, err := eng.Get(v)
	must(t, err)
	enginetest.Near(t, "the variable", got, kiln.Scalar(want), enginetest.TolF32)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func named(want string) func(string, *kiln.Var) bool {
	return func(name string, _ *kiln.Var) bool { return name == want }
}

func stateOf(t *testing.T, opt *optim.Optimizer, name string) *kiln.Var {
	t.Helper()
	for _, v := range opt.State().Filter(named(name)).All() {
		return v
	}
	t.Fatalf("the state has no %s", name)
	return nil
}
