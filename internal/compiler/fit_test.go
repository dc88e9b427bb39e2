package compiler

import (
	"testing"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// gatedLayers is the gradient of layers whose gate is cheap to compute again. It is only planned.
func gatedLayers(rows int) *ir.Graph {
	const depth, width = 24, 1024
	b, g := &ir.Builder{}, &ir.Graph{}
	input := func(shape ...int) *ir.Node {
		g.Inputs = append(g.Inputs, ir.Type{DType: ir.F32, Shape: shape})
		return b.Input(len(g.Inputs)-1, g.Inputs[len(g.Inputs)-1])
	}
	x, w := input(rows, width), input(width, width)
	var before, after []*ir.Node
	for range depth {
		before = append(before, x.MatMul(w))
		x = before[len(before)-1].Square()
		after = append(after, x)
	}
	b.Site.Gradient = true
	for i := range depth {
		g.Outputs = append(g.Outputs, after[depth-1-i].T().MatMul(x))
		x = x.MatMul(w.T()).Mul(before[depth-1-i])
	}
	return g.Collect()
}

func TestOnlyALargeStepSavesMemoryUnasked(t *testing.T) {
	target := Target{Claim: ProductClaim, Lanes: 1, FlopsPerByte: 100}
	small, large := gatedLayers(1<<12), gatedLayers(1<<16)
	products := count(large, isOp(ir.OpMatMul))
	whole, saved := compile(t, small, target, false), compile(t, large, target, false)
	if share := float64(saved.Arena) / float64(16*whole.Arena); share < 0.8 || share > 0.9 {
		t.Errorf("the large step takes %.2f of the small one's memory for each row", share)
	}
	for _, s := range saved.Steps {
		products -= btoi(s.Call != nil)
	}
	if products != 0 {
		t.Errorf("%d products are computed again", -products)
	}
}
