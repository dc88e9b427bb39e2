package conformance

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/nv/sim"
	et "github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

// A GPU sums the gradients of a norm's weights, and of a bias before it, in the kernel that goes through its rows.
func TestColumnSumsBesideRows(t *testing.T) {
	t.Parallel()
	rows := 2307
	if sim.Active() { // which has few multiprocessors
		rows = 131
	}
	for _, width := range []int{6, 100, 333, 768, 1028, 4096} {
		t.Run(fmt.Sprint(width), func(t *testing.T) {
			t.Parallel()
			f := formula(func(in ...tensor) tensors {
				x := in[0].Add(in[1].Add(in[2]).Tanh())
				centred := x.Sub(x.Mean(-1).Unsqueeze(-1))
				y := centred.Mul(centred.Square().Mean(-1).Unsqueeze(-1).Add(1).Rsqrt()).Mul(in[3]).Add(in[4])
				return tensors{y.Mul(in[5]).Div(16)}
			})
			in := arrays{
				et.Random(1, rows, width), et.Random(2, rows, width), et.Random(3, width), et.Random(4, width),
				et.Random(5, width), et.Random(6, rows, width).Cast(kiln.BFloat16),
			}
			step := func(_ *kiln.Graph, in ...tensor) tensors { return f.gradients(in...)[:5] }
			var dump strings.Builder
			got := et.Run(t, et.Open(t, "cuda"), step, in, kiln.Dump(&dump))
			compare(t, got, et.Run(t, et.Open(t, "cpu"), step, in), et.TolF32)
			if !strings.Contains(dump.String(), "parts, the sum of") {
				t.Errorf("no kernel has partial sums:\n%s", &dump)
			}
		})
	}
}

// These rows are too long for registers. A GPU keeps them in shared memory, the longer ones in that of several blocks.
func TestLongRows(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		d      kiln.DType
		length int
	}{
		{kiln.Float32, 17004}, {kiln.BFloat16, 50304}, {kiln.Float32, 40001}, {kiln.Float32, 70008},
		{kiln.BFloat16, 151936},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			in := arrays{et.Random(1, 64, c.length).Cast(c.d), et.Indexes(2, c.length, 64)}
			step := func(_ *kiln.Graph, in ...tensor) tensors {
				x := in[0].Cast(kiln.Float32)
				loss := nn.CrossEntropy(x, in[1])
				return tensors{loss, kiln.Grad(loss.Mul(64*c.length), x)[0]}
			}
			compare(t, et.Run(t, et.Open(t, "cuda"), step, in), et.Run(t, et.Open(t, "cpu"), step, in), et.TolF32)
		})
	}
}

// On a GPU, a warp takes a patch of a large kernel whose tensors lie in different orders.
func TestTransposingKernels(t *testing.T) {
	t.Parallel()
	for _, shape := range [][3]int{{12, 196, 512}, {9, 333, 351}, {1, 40, 27002}} {
		in := arrays{
			et.Random(1, shape[:]...), et.Random(2, shape[0], shape[2], shape[1]).Cast(kiln.BFloat16),
			et.Random(3, shape[2]),
		}
		for name, f := range map[string]func(x tensor) tensors{
			"elements":    func(x tensor) tensors { return tensors{x, x.Transpose(1, 2).Tanh()} },
			"rows":        func(x tensor) tensors { return tensors{x.Mean(2)} },
			"columns":     func(x tensor) tensors { return tensors{x, x.Max(1)} },
			"all rows":    func(x tensor) tensors { return tensors{x.Mean(0, 2)} },
			"all columns": func(x tensor) tensors { return tensors{x.Mean(0, 1)} },
		} {
			t.Run(fmt.Sprint(shape, " ", name), func(t *testing.T) {
				t.Parallel()
				step := func(_ *kiln.Graph, in ...tensor) tensors {
					return f(in[0].Add(in[1].Transpose(1, 2)).Add(in[2]))
				}
				compare(t, et.Run(t, et.Open(t, "cuda"), step, in), et.Run(t, et.Open(t, "cpu"), step, in), et.TolF32)
			})
		}
	}
}
