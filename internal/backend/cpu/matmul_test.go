package cpu

import (
	"testing"

	"github.com/kiln/kiln/internal/compiler/ir"
)

func TestHoldsBF16(t *testing.T) {
	b := &ir.Builder{}
	x := b.Input(0, ir.Type{DType: ir.F32, Shape: ir.Shape{4, 6}})
	mask := b.Input(1, ir.Type{DType: ir.Bool, Shape: x.Shape})
	rounded := x.Cast(ir.BF16).Cast(ir.F32)
	for name, c := range map[string]struct {
		n    *ir.Node
		want bool
	}{
		"widened":               {rounded, true},
		"a view":                {rounded.T().Reshape(2, 12), true},
		"a copy":                {b.Add(ir.OpCopy, x.Type, []int{1, 0}, rounded), true},
		"held back":             {mask.Select(x.Scalar(0), rounded), true},
		"float32":               {x, false},
		"float16":               {x.Cast(ir.F16).Cast(ir.F32), false},
		"a sum":                 {rounded.Add(rounded.T().Reshape(4, 6)), false},
		"mixed with float32":    {mask.Select(rounded, x), false},
		"mixed with a constant": {mask.Select(x.Scalar(0.1), rounded), false},
	} {
		if got := holdsBF16(c.n); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
