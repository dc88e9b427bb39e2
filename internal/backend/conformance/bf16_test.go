package conformance

import (
	"fmt"
	"testing"

	"github.com/kiln/kiln"
	et "github.com/kiln/kiln/internal/testing/enginetest"
)

// However a processor multiplies bfloat16 values, it rounds only the operands that the precision says, and sums in
// float32.
func TestCPURoundsOnlyWhatThePrecisionSays(t *testing.T) {
	t.Parallel()
	const m, n = 38, 70
	for _, k := range []int{64, 701} {
		products := func(x, w tensor) tensors {
			turnedX, turnedW := x.Reshape(k, m).T(), w.Reshape(n, k).T()
			return tensors{
				x.MatMul(w), turnedX.MatMul(w), x.MatMul(turnedW).Tanh(),
				turnedX.MatMul(turnedW).Add(x.MatMul(w.Neg())),
				x.Reshape(2, -1, k).MatMul(w.Reshape(2, k, -1)), x.Slice(1, 1, k).MatMul(turnedW.Slice(0, 1, k)),
			}
		}
		in := arrays{et.Random(1, m, k), et.Random(2, k, n).Cast(kiln.BFloat16)}
		for precision, left := range map[kiln.Precision]kiln.DType{kiln.FP32: kiln.Float32, kiln.BF16: kiln.BFloat16} {
			t.Run(fmt.Sprint(k, precision), func(t *testing.T) {
				step := formula(func(in ...tensor) tensors { return products(in[0], in[1]) }).step
				exact := arrays{in[0].Cast(left).Cast(kiln.Float32), in[1].Cast(kiln.Float32)}
				want := et.Run(t, et.Open(t, "ref"), step, exact)
				compare(t, et.Run(t, et.Open(t, "cpu"), step, in, kiln.WithPrecision(precision)), want, et.TolF32)
			})
		}
	}
}
