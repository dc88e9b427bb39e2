package nn

import (
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// IgnoreIndex sets the label that adds nothing to a loss or its gradient. The default is -100.
func IgnoreIndex(label int) Option { return option("IgnoreIndex", label) }

// LabelSmoothing spreads this share of each target evenly over all classes.
func LabelSmoothing(share float64) Option { return option("LabelSmoothing", share) }

// CrossEntropy returns the mean negative log-likelihood of the targets, in nats.
//
// The logits are raw scores, [N, C] or [N, C, ...]: do not apply [Softmax] first. The targets are integer labels,
// [N] or [N, ...], or probabilities in the logits' shape. A label that is not a class fails the run with a
// [*kiln.DataError]. If every label is ignored, the loss and its gradient are 0.
//
// Its options are [Weights], [IgnoreIndex], [LabelSmoothing], [ReduceSum] and [ReduceNone].
func CrossEntropy(logits, targets kiln.Tensor, opts ...Option) kiln.Tensor {
	o := parse(opts, "Reduce", "Weights", "IgnoreIndex", "LabelSmoothing")
	if rows := untransposed(node(logits)); rows != nil && !targets.DType().IsFloat() {
		// The first check is the one reported, and this one knows a label's place.
		bridge.CheckIndex(kiln.Where(o.counted(logits, targets), targets, 0), logits.Dim(1))
		loss := CrossEntropy(tensor(rows), targets.Reshape(-1), opts...)
		if loss.Rank() > 0 {
			return loss.Reshape(targets.Shape()...)
		}
		return loss
	}
	x := node(logits).Wide()
	axis := classAxis(logits)
	if !targets.DType().IsFloat() { // An ignored row may be all -Inf, and still has a gradient of 0.
		x = x.Mask(node(o.counted(logits, targets).Unsqueeze(axis)))
	}
	x = x.Sub(x.Reduce(ir.OpMax, axis).Detach())
	return classLoss(x, x.Exp().Sum(axis).Log(), targets, o)
}

// untransposed returns scores [N, C, ...] as rows of C, if their classes were last until a transpose, or else nil. The
// compiler can take such rows in chunks, and join them to their product.
func untransposed(scores *ir.Node) *ir.Node {
	v, ok := scores.Attr.(ir.View)
	if !ok || scores.Rank() < 3 || scores.Size() == 0 || v.Walks[1] != (ir.Walk{Axis: len(v.Start) - 1, Step: 1}) {
		return nil
	}
	return scores.Permute(append(slices.Delete(ir.Range(scores.Rank()), 1, 2), 1)...).Reshape(-1, scores.Dim(1))
}

// counted checks that there is a label for each row of scores, and returns which are not ignored.
func (o options) counted(scores, labels kiln.Tensor) kiln.Tensor {
	axis := classAxis(scores)
	if want := slices.Delete(scores.Shape(), axis, axis+1); !slices.Equal(labels.Shape(), want) ||
		labels.DType() == kiln.Bool {
		scores.Graph().Fail("the scores are %v, so the labels must be integers of shape %v, not %v",
			node(scores).Type, want, node(labels).Type)
	}
	return labels.NotEqual(get(o, "IgnoreIndex", -100))
}

// NLL is [CrossEntropy] for scores that are log-probabilities already, without [LabelSmoothing].
func NLL(logProbs, targets kiln.Tensor, opts ...Option) kiln.Tensor {
	x := node(logProbs).Wide()
	return classLoss(x, x.Scalar(0), targets, parse(opts, "Reduce", "Weights", "IgnoreIndex"))
}

func classAxis(scores kiln.Tensor) int {
	if scores.Rank() == 0 {
		scores.Graph().Fail("the scores are a scalar, and need an axis of classes")
	}
	return min(1, scores.Rank()-1)
}

// classLoss takes the log-probabilities as scores less a normaliser. They are never computed as a whole, so the
// gradient is one pass over the scores.
func classLoss(scores, normaliser *ir.Node, targets kiln.Tensor, o options) kiln.Tensor {
	x, axis := tensor(scores), classAxis(tensor(scores))
	classes, smoothing := float64(scores.Dim(axis)), get(o, "LabelSmoothing", 0.0)
	o.require(0 <= smoothing && smoothing <= 1, "the smoothing %v is not between 0 and 1", smoothing)
	o.require(!targets.DType().IsFloat() || !o.has("IgnoreIndex"),
		"IgnoreIndex needs integer labels, and the targets are floats")
	weights := o.check(x).operand(x, "Weights")
	surprise := normaliser.Sub(scores)
	if weights != nil {
		if weights.Rank() != 1 || weights.Size() != scores.Dim(axis) {
			x.Graph().Fail("the weights are %v, but the scores %v have %v classes", weights.Type, scores.Type, classes)
		}
		weights = weights.Reshape(slices.Repeat(ir.Shape{1}, scores.Rank()).With(axis, weights.Size())...)
		surprise = surprise.Mul(weights)
	}
	if targets.DType().IsFloat() {
		sameShape(x, targets)
		p := node(targets).Wide().Scale(1 - smoothing).Shift(smoothing / classes)
		impossible := scores.Eq(scores.Scalar(minusInf)).And(p.Not())
		return o.reduce(p.Mul(surprise.Mask(impossible.Not())).Sum(axis).Squeeze(axis), nil)
	}

	counted := o.counted(x, targets)
	labels := kiln.Where(counted, targets, 0)
	bridge.CheckIndex(labels, scores.Dim(axis))
	counted, labels = counted.Unsqueeze(axis), labels.Unsqueeze(axis)
	picked := scores.Gather(axis, node(labels))
	if normaliser.Op != ir.OpConst && !scores.Builder().Portable {
		// A sum goes in the normaliser's pass, after which the gradient can be written over the scores.
		along := scores.Iota(axis)
		picked = scores.Mask(along.Eq(node(targets).Unsqueeze(axis).Cast(along.DType))).Sum(axis)
	}
	terms, share := normaliser.Sub(picked), node(counted).Cast(scores.DType)
	if weights != nil {
		weight := weights.Gather(axis, node(labels))
		terms, share = terms.Mul(weight), share.Mul(weight)
	}
	if smoothing > 0 {
		terms = terms.Scale(1 - smoothing).Add(surprise.Sum(axis).Scale(smoothing / classes))
	}
	return o.reduce(terms.Mask(node(counted)).Squeeze(axis), share.All(ir.OpAdd))
}
