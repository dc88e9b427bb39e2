package nn

import (
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// Epsilon sets what a normalisation adds to the variance. The default is 1e-5, and 2⁻²³ for [RMSNorm].
func Epsilon(e float64) Option { return option("Epsilon", e) }

// NoAffine leaves out a normalisation's weight and bias.
func NoAffine() Option { return option("NoAffine", true) }

// Momentum sets the share of each batch's statistics in [BatchNorm]'s running ones. The default is 0.1.
func Momentum(m float64) Option { return option("Momentum", m) }

// Over sets the lengths of the last axes that a layer normalises over, in place of its one width.
func Over(shape ...int) Option { return option("Over", slices.Clone(shape)) }

func affineParams(o options, shape ...int) (weight, bias *kiln.Var) {
	if !o.has("NoAffine") {
		weight = kiln.NewParam(o.weightType(), kiln.Constant(1), shape...)
	}
	if !o.has("NoAffine") && !o.has("NoBias") {
		bias = kiln.NewParam(o.weightType(), kiln.Constant(0), shape...)
	}
	return weight, bias
}

func (o options) epsilon(x kiln.Tensor, otherwise float64) float64 {
	e := get(o, "Epsilon", otherwise)
	o.require(e >= 0, "epsilon is %v, and must be 0 or more", e)
	o.check(x)
	return e
}

// affine returns a weight and a bias, 1 and 0 where they are left out, in a shape that broadcasts with x.
// The weight's own shape must be want.
func affine(x kiln.Tensor, weight, bias kiln.Operand, want, shape ir.Shape) (w, b *ir.Node) {
	shaped := func(given kiln.Operand, otherwise float64) *ir.Node {
		n := optional(x, given)
		if n == nil {
			return node(x).Float().Scalar(otherwise).Broadcast(slices.Repeat(ir.Shape{1}, len(shape)))
		}
		if !n.Shape.Equal(want) {
			x.Graph().Fail("the input %v needs a weight and a bias of shape %v, not %v",
				node(x).Type, []int(want), n.Type)
		}
		return n.Reshape(shape...)
	}
	return shaped(weight, 1), shaped(bias, 0)
}

// LayerNorm gives the last axis, or axes, mean 0 and variance 1, and then scales and shifts each element.
type LayerNorm struct {
	Weight, Bias *kiln.Var // either may be nil

	shape   []int
	options options
}

// NewLayerNorm returns a layer for a last axis of that width. Its options are [Over], [Epsilon], [NoAffine],
// [NoBias] and [WeightType].
func NewLayerNorm(width int, opts ...Option) *LayerNorm {
	l := &LayerNorm{options: parse(opts, "Over", "Epsilon", "NoAffine", "NoBias", "WeightType")}
	l.shape = get(l.options, "Over", []int{width})
	l.Weight, l.Bias = affineParams(l.options, l.shape...)
	return l
}

// Forward implements [Layer].
func (l *LayerNorm) Forward(x kiln.Tensor) kiln.Tensor {
	return normalizeLast(x, l.Weight, l.Bias, l.shape, ir.Norm{Epsilon: l.options.epsilon(x, 1e-5)})
}

// NormalizeLayer is the function of [LayerNorm]. The weight and the bias may be nil. Its options are [Over] and
// [Epsilon].
func NormalizeLayer(x kiln.Tensor, weight, bias kiln.Operand, opts ...Option) kiln.Tensor {
	o := parse(opts, "Over", "Epsilon")
	return normalizeLast(x, weight, bias, get(o, "Over", []int{x.Dim(-1)}), ir.Norm{Epsilon: o.epsilon(x, 1e-5)})
}

// RMSNorm divides the last axis, or axes, by their root mean square, and then scales each element.
type RMSNorm struct {
	Weight *kiln.Var // or nil

	shape   []int
	options options
}

// NewRMSNorm returns a layer for a last axis of that width. Its options are [Over], [Epsilon], [NoAffine] and
// [WeightType].
func NewRMSNorm(width int, opts ...Option) *RMSNorm {
	l := &RMSNorm{options: parse(opts, "Over", "Epsilon", "NoAffine", "WeightType")}
	l.shape = get(l.options, "Over", []int{width})
	l.Weight, _ = affineParams(l.options, l.shape...)
	return l
}

// Forward implements [Layer].
func (l *RMSNorm) Forward(x kiln.Tensor) kiln.Tensor {
	return normalizeLast(x, l.Weight, nil, l.shape, ir.Norm{Epsilon: l.options.epsilon(x, 0x1p-23), RMS: true})
}

// NormalizeRMS is the function of [RMSNorm]. The weight may be nil. Its options are [Over] and [Epsilon].
func NormalizeRMS(x kiln.Tensor, weight kiln.Operand, opts ...Option) kiln.Tensor {
	o := parse(opts, "Over", "Epsilon")
	return normalizeLast(x, weight, nil, get(o, "Over", []int{x.Dim(-1)}),
		ir.Norm{Epsilon: o.epsilon(x, 0x1p-23), RMS: true})
}

func normalizeLast(x kiln.Tensor, weight, bias kiln.Operand, shape []int, norm ir.Norm) kiln.Tensor {
	lead := x.Rank() - len(shape)
	if lead < 0 || len(shape) == 0 || !slices.Equal(x.Shape()[lead:], shape) {
		x.Graph().Fail("the input is %v, and must end in %v", node(x).Type, shape)
	}
	norm.Axes = ir.Range(x.Rank())[lead:]
	w, b := affine(x, weight, bias, shape, append(slices.Repeat([]int{1}, lead), shape...))
	y, _, _ := norm.Of(node(x).Float(), w, b)
	return tensor(y)
}

// GroupNorm gives each group of channels of each example mean 0 and variance 1, and then scales and shifts each
// channel.
type GroupNorm struct {
	Weight, Bias *kiln.Var // [channels], or nil

	groups, channels int
	options          options
}

// NewGroupNorm returns a layer for inputs [N, channels, ...]. Its options are [Epsilon], [NoAffine] and [WeightType].
func NewGroupNorm(groups, channels int, opts ...Option) *GroupNorm {
	l := &GroupNorm{groups: groups, channels: channels, options: parse(opts, "Epsilon", "NoAffine", "WeightType")}
	l.Weight, l.Bias = affineParams(l.options, channels)
	return l
}

// Forward implements [Layer].
func (l *GroupNorm) Forward(x kiln.Tensor) kiln.Tensor {
	if x.Rank() >= 2 && x.Dim(1) != l.channels {
		x.Graph().Fail("the input %v has %d channels, but the layer takes %d", node(x).Type, x.Dim(1), l.channels)
	}
	return NormalizeGroups(x, l.groups, l.Weight, l.Bias, Epsilon(l.options.epsilon(x, 1e-5)))
}

// NormalizeGroups is the function of [GroupNorm]. The weight and the bias may be nil. Its option is [Epsilon].
func NormalizeGroups(x kiln.Tensor, groups int, weight, bias kiln.Operand, opts ...Option) kiln.Tensor {
	if x.Rank() < 2 || groups < 1 || x.Dim(1)%groups != 0 {
		x.Graph().Fail("axis 1 of the input %v does not divide into %d groups", node(x).Type, groups)
	}
	shape := ir.Shape{x.Dim(0), groups, x.Dim(1) / groups, ir.Shape(x.Shape()[2:]).Size()}
	w, b := affine(x, weight, bias, ir.Shape{x.Dim(1)}, ir.Shape{1, shape[1], shape[2], 1})
	norm := ir.Norm{Axes: []int{2, 3}, Epsilon: parse(opts, "Epsilon").epsilon(x, 1e-5)}
	y, _, _ := norm.Of(node(x).Float().Reshape(shape...), w, b)
	return tensor(y.Reshape(x.Shape()...))
}
