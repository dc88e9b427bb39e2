package nn

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// ReduceSum makes a loss add up its terms, rather than average them.
func ReduceSum() Option { return option("Reduce", "sum") }

// ReduceNone makes a loss return its terms as they are, rather than average them.
func ReduceNone() Option { return option("Reduce", "none") }

// Weights scales a loss's terms: for [CrossEntropy] and [NLL] by class, and otherwise element by element.
func Weights(w kiln.Operand) Option { return option("Weights", []kiln.Operand{w}) }

// PositiveWeights scales the part of [BinaryCrossEntropy] that is due to positive targets.
func PositiveWeights(w kiln.Operand) Option { return option("PositiveWeights", []kiln.Operand{w}) }

// Delta sets where [Huber] turns from quadratic to linear. The default is 1.
func Delta(delta float64) Option { return option("Delta", delta) }

func (o options) operand(x kiln.Tensor, name string) *ir.Node {
	return optional(x, get(o, name, []kiln.Operand{nil})[0])
}

// reduce combines a loss's terms as the options say. The mean divides by total, or by their number if that is nil.
// A mean of nothing is 0.
func (o options) reduce(terms, total *ir.Node) kiln.Tensor {
	switch get(o, "Reduce", "mean") {
	case "none":
		return tensor(terms)
	case "sum":
		return tensor(terms.All(ir.OpAdd))
	}
	if total == nil {
		return tensor(terms.All(ir.OpAdd).Scale(1 / float64(max(terms.Size(), 1))))
	}
	return tensor(terms.All(ir.OpAdd).Div(total.Not().Select(total.Scalar(1), total)))
}

// difference insists on equal shapes: broadcasting a target is nearly always a mistake.
func difference(x, target kiln.Tensor) *ir.Node {
	sameShape(x, target)
	return node(x).Wide().Sub(node(target).Wide())
}

func sameShape(x, target kiln.Tensor) {
	if !node(x).Shape.Equal(node(target).Shape) {
		x.Graph().Fail("the input is %v and the target %v: their shapes must be the same",
			node(x).Type, node(target).Type)
	}
}

// MSE returns the mean squared difference. Its options are [ReduceSum] and [ReduceNone].
func MSE(x, target kiln.Tensor, opts ...Option) kiln.Tensor {
	return parse(opts, "Reduce").check(x).reduce(difference(x, target).Square(), nil)
}

// L1 returns the mean absolute difference. Its options are [ReduceSum] and [ReduceNone].
func L1(x, target kiln.Tensor, opts ...Option) kiln.Tensor {
	return parse(opts, "Reduce").check(x).reduce(difference(x, target).Abs(), nil)
}

// Huber returns the mean of a loss that is quadratic in small differences and linear in large ones.
// Its options are [Delta], [ReduceSum] and [ReduceNone].
func Huber(x, target kiln.Tensor, opts ...Option) kiln.Tensor {
	o := parse(opts, "Reduce", "Delta")
	delta := get(o, "Delta", 1.0)
	o.require(delta > 0, "delta is %v, and must be above 0", delta)
	d := difference(x, target)
	far := d.Abs().Shift(-delta / 2).Scale(delta)
	return o.check(x).reduce(d.Abs().Lt(d.Scalar(delta)).Select(d.Square().Scale(0.5), far), nil)
}

// BinaryCrossEntropy returns the mean cross-entropy between the sigmoid of logits and targets from 0 to 1.
// The logits are raw scores: do not apply [Sigmoid] first.
// Its options are [Weights], [PositiveWeights], [ReduceSum] and [ReduceNone].
func BinaryCrossEntropy(logits, target kiln.Tensor, opts ...Option) kiln.Tensor {
	o := parse(opts, "Reduce", "Weights", "PositiveWeights").check(logits)
	sameShape(logits, target)
	x, y := node(logits).Wide(), node(target).Wide()
	positive := y
	if w := o.operand(logits, "PositiveWeights"); w != nil {
		positive = y.Mul(w.Broadcast(y.Shape))
	}
	terms := positive.Mul(softplus(x.Neg())).Add(y.Scalar(1).Sub(y).Mul(softplus(x)))
	if w := o.operand(logits, "Weights"); w != nil {
		terms = terms.Mul(w.Broadcast(y.Shape))
	}
	return o.reduce(terms, nil)
}
