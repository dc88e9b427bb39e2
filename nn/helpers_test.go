package nn_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

type (
	tensors = []kiln.Tensor
	options = []nn.Option
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// evaluate runs f once on some arrays.
func evaluate(t *testing.T, eng *kiln.Engine, f func(in ...kiln.Tensor) tensors, in ...*kiln.Array) []*kiln.Array {
	t.Helper()
	return enginetest.Run(t, eng, func(_ *kiln.Graph, in ...kiln.Tensor) tensors { return f(in...) }, in)
}

// runError returns the error, if any, of running f in training mode.
func runError(eng *kiln.Engine, f func(in ...kiln.Tensor) kiln.Tensor, in ...*kiln.Array) error {
	p := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) tensors { return tensors{f(in...)} }, kiln.Training())
	defer p.Close()
	out, err := p.Run(context.Background(), in...)
	if err != nil {
		return err
	}
	return out[0].Wait(context.Background())
}

// hasElements fails unless an array has these elements, whatever its shape.
func hasElements(t *testing.T, name string, a *kiln.Array, want ...float64) {
	t.Helper()
	enginetest.Near(t, name, kiln.NewArray(enginetest.Floats(t, a)), kiln.NewArray(want), enginetest.TolF32)
}

// agree fails unless the first half of some arrays is the same as the second.
func agree(t *testing.T, out []*kiln.Array) {
	t.Helper()
	for i := range len(out) / 2 {
		enginetest.Near(t, fmt.Sprint("result ", i), out[i], out[len(out)/2+i], enginetest.TolF32)
	}
}

// andGradients returns outputs, followed by the gradients of a sum to which each of their elements matters differently.
func andGradients(outputs tensors, wrt ...any) tensors {
	g := outputs[0].Graph()
	sum := g.Full(kiln.Float32, 0)
	for i, y := range outputs {
		sum = sum.Add(y.Mul(g.Const(enginetest.Random(100+i, y.Shape()...))).Sum())
	}
	return append(outputs, kiln.Grad(sum, wrt...)...)
}
