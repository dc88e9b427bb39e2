package conformance

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/backend/gpu/codegen"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
	et "github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

// A lossCase is the cross-entropy of a product that is large enough to be joined to it.
type lossCase struct {
	name                 string
	rows, width, classes int
	turned, weighted     bool
	scale                float64                   // of the rows
	bias                 func(class tensor) tensor // or nil
}

var lossCases = []lossCase{
	{name: "whole tiles", rows: 2048, width: 128, classes: 8192, turned: true, scale: 0.125},
	{name: "ragged, with weights", rows: 1999, width: 72, classes: 8501, weighted: true, scale: 0.25},
	{name: "few rows", rows: 100, width: 200, classes: 170001, turned: true, scale: 0.125},
	{name: "scores far above the label's", rows: 2100, width: 64, classes: 8195, turned: true, scale: 16},
	{name: "some scores far above", rows: 2100, width: 64, classes: 8195, scale: 2},
	{
		name: "scores far below 0", rows: 2100, width: 64, classes: 8195, turned: true, scale: 0.25,
		bias: func(class tensor) tensor { return class.Rem(5).Cast(kiln.Float32).Sub(300) },
	},
	{
		name: "whole tiles ruled out", rows: 2100, width: 64, classes: 8200, turned: true, scale: 0.25,
		bias: func(class tensor) tensor {
			return kiln.Where(class.Less(7000), class.Cast(kiln.Float32).Mul(0), math.Inf(-1))
		},
	},
}

// inputs returns the rows, the weights, a bias and the labels.
func (c lossCase) inputs() arrays {
	w := et.Random(2, c.width, c.classes)
	if c.turned {
		w = et.Random(2, c.classes, c.width)
	}
	labels := et.Indexes(4, c.classes, c.rows)
	if c.bias != nil {
		labels = et.Indexes(4, 7000, c.rows)
	}
	return arrays{
		et.Random(1, c.rows, c.width).Cast(kiln.BFloat16), w.Cast(kiln.BFloat16), et.Random(3, c.classes), labels,
	}
}

// formula returns each row's loss, and the gradients. A fifth of the rows are ignored.
func (c lossCase) formula(in ...tensor) tensors {
	g, w, of := in[0].Graph(), in[1], []any{in[0], in[1]}
	if c.turned {
		w = w.T()
	}
	scores, classes := in[0].Mul(c.scale).MatMul(w), g.Arange(kiln.Int32, c.classes)
	if c.bias != nil {
		scores, of = scores.Add(in[2].Add(c.bias(classes))), append(of, in[2])
	}
	opts := []nn.Option{nn.ReduceNone()}
	if c.weighted {
		opts = append(opts, nn.Weights(classes.Rem(3).Cast(kiln.Float32)))
	}
	losses := nn.CrossEntropy(scores, kiln.Where(g.Arange(kiln.Int32, c.rows).Rem(5).Equal(1), -100, in[3]), opts...)
	return append(kiln.Grad(weighted(tensors{losses}), of...), losses)
}

// runJoined runs a step on the GPU, and fails unless its loss was joined to its product.
func runJoined(t *testing.T, step kiln.Step, in arrays) arrays {
	t.Helper()
	var dump strings.Builder
	out := et.Run(t, et.Open(t, "cuda"), step, in, kiln.Dump(&dump))
	if !strings.Contains(dump.String(), ir.ProductLoss{}.Name()) {
		t.Fatal("the loss is apart from its product")
	}
	return out
}

func TestLossesInsideProducts(t *testing.T) {
	needWGMMA(t)
	for _, c := range lossCases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			in, step := c.inputs(), formula(c.formula).step
			want := et.Run(t, et.Open(t, "cpu"), step, append(widened(in[:3]), in[3]))
			got := runJoined(t, step, in)
			last := len(want) - 1
			compareInNorm(t, got[:last], want[:last], 0.01)
			et.Near(t, "the losses", got[last], want[last], 1e-4)
		})
	}
}

// Where a label is all but certain, its loss and gradient are the little that the other classes have.
func TestLossesInsideProductsKeepSmallErrors(t *testing.T) {
	needWGMMA(t)
	const rows, width, classes = 2048, 256, 8192
	in := arrays{et.Random(1, classes, width).Cast(kiln.BFloat16), et.Indexes(2, classes, rows)}
	step := func(_ *kiln.Graph, in ...tensor) tensors {
		signs := kiln.Where(in[0].Less(0), -0.25, in[0].Mul(0).Add(0.25)).Detach()
		x := signs.Take(0, in[1]).Mul(1.5)
		losses := nn.CrossEntropy(x.MatMul(signs.T()), in[1], nn.ReduceNone())
		return append(kiln.Grad(losses.Sum(), x), losses)
	}
	want := et.Run(t, et.Open(t, "cpu"), step, arrays{in[0].Cast(kiln.Float64), in[1]})
	if most := slices.Max(et.Floats(t, want[1])); most > 1e-5 {
		t.Fatalf("a loss is %v, which is not small", most)
	}
	compareInNorm(t, runJoined(t, step, in), want, 0.01)
}

func TestLossKernelsCompile(t *testing.T) {
	needNVRTC(t)
	t.Parallel()
	for _, c := range lossCases[:3] {
		l := codegen.Loss{
			Rows: c.rows, Inner: c.width, Columns: c.classes + -c.classes&7, Classes: c.classes,
			AAlongK: true, BAlongK: c.turned, Bias: c.weighted,
		}
		for _, k := range l.Generate(codegen.Target{Multiprocessors: 132, SharedMemory: 227 << 10}) {
			compilesInRegisters(t, k, 90)
		}
	}
}

// The compiler knows the loss by its ops, so a change to those must not go unnoticed where there is no GPU.
func TestCrossEntropyIsRecognised(t *testing.T) {
	for _, c := range lossCases {
		plan := planOf(t, formula(c.formula).step, c.inputs(), func(*compiler.Step) bool { return false })
		if !strings.Contains(fmt.Sprint(plan), ir.ProductLoss{}.Name()) {
			t.Errorf("%s: the loss is apart from its product:\n%v", c.name, plan)
		}
	}
}
