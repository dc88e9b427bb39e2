package nn

import (
	"math"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// Linear maps the last axis of its input by a matrix, and adds a bias.
type Linear struct {
	Weight *kiln.Var // [out, in]
	Bias   *kiln.Var // [out], or nil

	options options
}

// NewLinear returns a layer from in features to out. Its options are [NoBias] and [WeightType].
func NewLinear(in, out int, opts ...Option) *Linear {
	l := &Linear{options: parse(opts, "NoBias", "WeightType")}
	l.Weight, l.Bias = fanInParams(in, []int{out, in}, out, l.options)
	return l
}

// fanInParams makes a weight and, unless the options say otherwise, a bias, both uniform within 1/√fanIn.
func fanInParams(fanIn int, shape []int, biases int, o options) (weight, bias *kiln.Var) {
	bound := 1 / math.Sqrt(float64(max(fanIn, 1)))
	weight = kiln.NewParam(o.weightType(), kiln.Uniform(-bound, bound), shape...)
	if !o.has("NoBias") {
		bias = kiln.NewParam(o.weightType(), kiln.Uniform(-bound, bound), biases)
	}
	return weight, bias
}

// Forward maps [..., in] to [..., out].
func (l *Linear) Forward(x kiln.Tensor) kiln.Tensor {
	l.options.check(x)
	return Affine(x, l.Weight, l.Bias)
}

// Affine is the function of [Linear]: x times the transpose of a weight [out, in], plus a bias, which may be nil.
// The weight may be a *[QuantizedWeight], for which the CPU rounds x to 8 bits, in groups of 32.
func Affine(x kiln.Tensor, weight, bias kiln.Operand) kiln.Tensor {
	y := timesTransposed(x, weight)
	if b := optional(x, bias); b != nil {
		y = y.Add(b)
	}
	return tensor(y)
}

func timesTransposed(x kiln.Tensor, weight kiln.Operand) *ir.Node {
	if quantized, ok := weight.(*QuantizedWeight); ok {
		return quantized.times(x)
	}
	w := required(x, weight)
	if w.Rank() != 2 || x.Rank() == 0 || x.Dim(-1) != w.Dim(1) {
		x.Graph().Fail("the input is %v and the weight %v: their last axes must agree", node(x).Type, w.Type)
	}
	return node(x).MatMul(w.T())
}
