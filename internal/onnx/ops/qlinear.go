package ops

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

const (
	qlinearUnary  = "x x_scale x_zero? scale zero?"
	qlinearBinary = "a a_scale a_zero? b b_scale b_zero? scale zero?"
	poolingAttrs  = windowAttrs + "!kernel_shape:I ceil_mode:i count_include_pad:i channels_last=0"
)

// qlinearOps are ONNX Runtime's forms of other ops for quantized inputs. They compute in floats.
var qlinearOps = map[string]op{
	"com.microsoft.QLinearAdd":               qlinear("Add", qlinearBinary, "", 0, 3),
	"com.microsoft.QLinearMul":               qlinear("Mul", qlinearBinary, "", 0, 3),
	"com.microsoft.QLinearSigmoid":           qlinear("Sigmoid", qlinearUnary, "", 0),
	"com.microsoft.QLinearLeakyRelu":         qlinear("LeakyRelu", qlinearUnary, "alpha:f", 0),
	"com.microsoft.QLinearAveragePool":       qlinear("AveragePool", qlinearUnary, poolingAttrs, 0),
	"com.microsoft.QLinearGlobalAveragePool": qlinear("GlobalAveragePool", qlinearUnary, "channels_last=0", 0),

	"com.microsoft.QLinearSoftmax": one(qlinearUnary, "axis:i !opset:i", func(c *call) *ir.Node {
		x := c.widened(0)[0]
		axis, rows := x.Axis(c.int("axis", -1)), x
		if c.int("opset", 0) < 13 {
			rows = x.Reshape(append(x.Shape[:axis:axis], x.Shape[axis:].Size())...)
		}
		steps := x.Scalar(1).Div(c.in[3].Reshape()).Unary(ir.OpFloor) // as ONNX Runtime has it
		return c.round(rows.Softmax(axis, false).Reshape(x.Shape...).Mul(steps), c.zero(4), c.in[0].DType)
	}),
	"com.microsoft.QLinearWhere": one("cond "+qlinearBinary, "", func(c *call) *ir.Node {
		x := c.widened(1, 4)
		return c.narrowed(c.in[0].Select(x[0], x[1]), 7, c.in[1].DType)
	}),
	"com.microsoft.QLinearConcat": one("scale zero x*", "!axis:i", func(c *call) *ir.Node {
		var parts []*ir.Node
		for i := 2; i < len(c.in); i += 3 {
			parts = append(parts, c.widened(i)...)
		}
		return c.narrowed(ir.Concat(c.int("axis", 0), parts...), 0, c.in[1].DType)
	}),

	"com.microsoft.QEmbedLayerNormalization": {
		"ids segments? words places segment_table? scale shift mask? " +
			"words_scale places_scale segment_scale? scale_scale shift_scale " +
			"words_zero places_zero segment_zero? scale_zero shift_zero", "epsilon:f", 2,
		func(c *call) []*ir.Node {
			in := slices.Clone(c.in[:8])
			for i := 2; i < 7; i++ {
				if in[i] != nil {
					in[i] = c.widen(c.operand(i, i+6, i+11))
				}
			}
			return embed(&call{c.tracer, c.node, in})
		},
	},
}

// qlinear is another op on the inputs at some positions, each followed by its scale and its zero point. The result's
// come after the last.
func qlinear(name, inputs, attrs string, positions ...int) op {
	return one(inputs, attrs, func(c *call) *ir.Node {
		y := table[name].trace(&call{c.tracer, c.node, c.widened(positions...)})[0]
		return c.narrowed(y, slices.Max(positions)+3, c.in[0].DType)
	})
}

func (c *call) widened(positions ...int) (values []*ir.Node) {
	for _, i := range positions {
		values = append(values, c.widen(c.operand(i, i+1, i+2)))
	}
	return values
}

// narrowed quantizes y with the scale that is an input, and the zero point after it.
func (c *call) narrowed(y *ir.Node, input int, d ir.DType) *ir.Node {
	return c.round(y.Div(c.in[input].Reshape()), c.zero(input+1), d)
}
