package conformance

import (
	"fmt"
	"math"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/nv/sim"
	et "github.com/kiln/kiln/internal/testing/enginetest"
)

type (
	tensor  = kiln.Tensor
	tensors = []kiln.Tensor
	arrays  = []*kiln.Array
)

// formula is a step that needs no graph but its inputs'.
type formula func(in ...tensor) tensors

func (f formula) step(_ *kiln.Graph, in ...tensor) tensors { return f(in...) }

// weighted sums results into a scalar, each element with a different weight, so that no gradient hides another.
func weighted(results tensors) tensor {
	sum := results[0].Graph().Full(kiln.Float32, 0)
	for _, y := range results {
		if y.DType().IsFloat() {
			weights := y.Graph().Arange(kiln.Int32, y.Size()).Rem(7).Cast(y.DType()).Sub(2.5).Div(4)
			sum = sum.Add(y.Mul(weights.Reshape(y.Shape()...)).Sum())
		}
	}
	return sum
}

// gradients returns those of a formula's weighted results, for its float inputs.
func (f formula) gradients(in ...tensor) tensors {
	var floats []any
	for _, x := range in {
		if x.DType().IsFloat() {
			floats = append(floats, x)
		}
	}
	return kiln.Grad(weighted(f(in...)), floats...)
}

func (f formula) withGradients(in ...tensor) tensors { return append(f(in...), f.gradients(in...)...) }

func compare(t et.T, got, want arrays, tolerance float64) {
	t.Helper()
	for i := range want {
		if got[i].DType() != want[i].DType() {
			t.Fatalf("result %d is %v, want %v", i, got[i].DType(), want[i].DType())
		}
		et.Near(t, fmt.Sprint("result ", i), got[i], want[i], tolerance)
	}
}

func needWGMMA(t *testing.T) {
	et.Open(t, "cuda")
	if sim.Active() {
		t.Skip("the simulator has no wgmma")
	}
}

// compareInNorm holds results whose elements may be far below 1 to a share of their norm, as well as each element to
// the tolerance of bfloat16.
func compareInNorm(t et.T, got, want arrays, share float64) {
	t.Helper()
	for i := range want {
		wanted := et.Floats(t, want[i])
		errors, norm := 0.0, sumOfSquares(wanted)
		scale := 4 * math.Sqrt(norm/float64(len(wanted)))
		for j, x := range et.Floats(t, got[i]) {
			off := math.Abs(x - wanted[j])
			if !(off <= et.TolBF16*(scale+math.Abs(wanted[j]))) {
				t.Fatalf("result %d: element %d of %v is %v, want %v", i, j, want[i].Shape(), x, wanted[j])
			}
			errors += off * off
		}
		if !(errors <= share*share*norm) {
			t.Fatalf("result %d is off by %v of its norm", i, math.Sqrt(errors/norm))
		}
	}
}

func sumOfSquares(values []float64) (sum float64) {
	for _, x := range values {
		sum += x * x
	}
	return sum
}

// conform holds a formula on each compiling back end to the reference.
func conform(t *testing.T, name string, f formula, tolerance float64, in arrays, opts ...kiln.CompileOption) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		want := et.Run(t, et.Open(t, "ref"), f.step, in, opts...)
		et.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
			p := eng.Compile(f.step, opts...)
			for range 3 { // a GPU launches step by step, then captures, then replays
				compare(t, et.Call(t, p, in...), want, tolerance)
			}
		})
	})
}
