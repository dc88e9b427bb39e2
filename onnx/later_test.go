package onnx_test

import (
	"bytes"
	"math"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/onnx/wire"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/onnx"
)

// TestLaterOpsets has a case, worked out from the definition, for each of several ops of later opsets.
func TestLaterOpsets(t *testing.T) {
	array := func(shape []int, values ...float32) *kiln.Array { return kiln.NewArray(values, shape...) }
	for name, c := range map[string]struct {
		x, want *kiln.Array
		nodes   []*wire.Node
	}{
		"LpPool": {array([]int{1, 1, 4}, 3, -4, 5, 12), array([]int{1, 1, 2}, 5, 13), []*wire.Node{
			op("y = LpPool x", list("kernel_shape", 2), list("strides", 2)),
		}},
		"Col2Im": {array([]int{1, 2, 2}, 1, 2, 10, 20), array([]int{1, 1, 1, 3}, 1, 12, 20), []*wire.Node{
			ints("image", 1, 3), ints("block", 1, 2), op("y = Col2Im x image block"),
		}},
		"AffineGrid": {array([]int{1, 2, 3}, 2, 0, 1, 4, 7, 0), array([]int{1, 1, 2, 2}, 0, -2, 2, 2), []*wire.Node{
			ints("size", 1, 1, 1, 2), op("y = AffineGrid x size"),
		}},
		"antialiased Resize": {array([]int{4}, 0, 8, 16, 32), array([]int{2}, 5, 23), []*wire.Node{
			ints("size", 2), op("y = Resize x - - size", integer("antialias", 1), text("mode", "linear")),
		}},
		"DFT and back": {array([]int{4, 1}, 1, 2, 4, -3), array([]int{4, 1}, 1, 2, 4, -3), []*wire.Node{
			op("half = DFT x", integer("onesided", 1)),
			op("y = DFT half", integer("onesided", 1), integer("inverse", 1)),
		}},
		"RotaryEmbedding by a right angle": {array([]int{1, 1, 1, 4}, 1, 2, 3, 4),
			array([]int{1, 1, 1, 4}, -2, 1, -4, 3), []*wire.Node{
				ints("shape", 1, 1, 2), op("cos = ConstantOfShape shape"), op("sin = Exp cos"),
				op("y = RotaryEmbedding x cos sin", integer("interleaved", 1)),
			}},
		"Attention to the past": {array([]int{1, 1, 2, 1}, 2, 6), array([]int{1, 1, 2, 1}, -2, 0), []*wire.Node{
			op("q = Sub x x"), op("past = Neg x"), op("y = Attention q x x - past past", integer("is_causal", 1)),
		}},
		"RMSNormalization": {array([]int{2}, 1, 7),
			array([]int{2}, float32(1/math.Sqrt(25+1e-5)), float32(49/math.Sqrt(25+1e-5))), []*wire.Node{
				op("y = RMSNormalization x x"),
			}},
	} {
		t.Run(name, func(t *testing.T) {
			model, err := onnx.Read(bytes.NewReader((&wire.Model{Opset: 23, Graph: graph(c.nodes...)}).Marshal()))
			if err != nil {
				t.Fatal(err)
			}
			enginetest.Near(t, "y", runOn(t, model, named{"x": c.x}), c.want, enginetest.TolF32)
		})
	}
}
