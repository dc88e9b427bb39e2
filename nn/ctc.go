package nn

import (
	"fmt"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
)

// Blank sets the class that stands for no label in [CTC]. The default is 0.
func Blank(class int) Option { return option("Blank", class) }

// ZeroInfinity makes [CTC] give 0, rather than +Inf, for a sequence that is too short for its labels.
func ZeroInfinity() Option { return option("ZeroInfinity", true) }

// CTC returns the connectionist temporal classification loss of Graves, Fernández, Gomez and Schmidhuber (2006): the
// negative log-likelihood of each sequence's labels over all their alignments, divided by their number, and averaged.
//
// The scores are log-probabilities [T, N, C], as from [LogSoftmax]. The targets are integers [N, S], and both lengths
// are integers [N]; whatever lies past a length is ignored. A length out of range, or a label that is the blank or not
// a class, fails the run with a [*kiln.DataError]. A sequence that has no alignment has a gradient of 0.
//
// Its options are [Blank], [ZeroInfinity], and [ReduceSum] and [ReduceNone], which do not divide.
func CTC(logProbs, targets, inputLengths, targetLengths kiln.Tensor, opts ...Option) kiln.Tensor {
	o, g, x := parse(opts, "Reduce", "Blank", "ZeroInfinity"), logProbs.Graph(), tensor(node(logProbs).Float().Wide())
	if x.Rank() != 3 || x.Dim(0) == 0 || targets.Rank() != 2 || targets.Dim(0) != x.Dim(1) ||
		!node(targets).DType.IsInt() {
		g.Fail("the scores are %v and the targets %v, and must be [T, N, C], with T above 0, and integers [N, S]",
			node(logProbs).Type, node(targets).Type)
	}
	blank, batch, classes := get(o, "Blank", 0), x.Dim(1), x.Dim(2)
	o.require(0 <= blank && blank < classes, "the blank %d is not among %d classes", blank, classes)
	o.check(x)
	frames := within(inputLengths, batch, x.Dim(0)).Unsqueeze(-1)
	labelled := within(targetLengths, batch, targets.Dim(1)).T()
	labels := kiln.Where(labelled, atLeast(targets, kiln.Int32), blank)
	bridge.CheckIndex(labels, classes)
	g.Check(labels.NotEqual(blank).Or(labelled.Not()), fmt.Sprint("a label is the blank, ", blank))

	// An alignment walks through the labels with a blank around each. It may step over a blank between two that differ.
	states := 2*targets.Dim(1) + 1
	path := labels.Unsqueeze(2).Pad(2, 1, 0, float64(blank)).Reshape(batch, states-1).Pad(1, 0, 1, float64(blank))
	back := func(t kiln.Tensor, by int, fill float64) kiln.Tensor {
		return t.Pad(1, by, 0, fill).Slice(1, 0, states)
	}
	skips := path.NotEqual(back(path, 2, float64(blank)))
	position, end := g.Arange(kiln.Int32, states), targetLengths.Cast(kiln.Int32).Mul(2).Unsqueeze(1)
	emitted := kiln.Where(frames.And(position.LessEqual(end)), tensor(node(x).Gather(2, node(path).Unsqueeze(0))), 0)

	first := g.Full(x.DType(), 0, batch, 1).Pad(1, 0, states-1, minusInf)
	step := func(state, x []kiln.Tensor) (next, _ []kiln.Tensor) {
		stay := state[0]
		reached := logAdd(stay, back(stay, 1, minusInf), kiln.Where(skips, back(stay, 2, minusInf), minusInf))
		return []kiln.Tensor{kiln.Where(x[1], reached.Add(x[0]), stay)}, nil
	}
	last, _ := kiln.Scan([]kiln.Tensor{first}, []kiln.Tensor{emitted, frames}, step)
	at := func(state kiln.Tensor) kiln.Tensor {
		return kiln.Where(position.Equal(state), last[0], minusInf).Max(1)
	}
	losses := logAdd(at(end), at(end.Sub(1))).Neg()
	if o.has("ZeroInfinity") {
		losses = kiln.Where(losses.Equal(-minusInf), 0, losses)
	}
	if !o.has("Reduce") {
		losses = losses.Div(targetLengths.Maximum(1).Cast(x.DType()))
	}
	return o.reduce(node(losses), nil)
}

// logAdd adds probabilities that are given as logarithms. Where all are 0, so are their gradients.
func logAdd(terms ...kiln.Tensor) kiln.Tensor {
	top := terms[0]
	for _, t := range terms[1:] {
		top = top.Maximum(t)
	}
	none := top.Equal(minusInf)
	top = kiln.Where(none, 0, top).Detach()
	sum := none.Cast(top.DType())
	for _, t := range terms {
		sum = sum.Add(t.Sub(top).Exp())
	}
	return kiln.Where(none, minusInf, sum.Log().Add(top))
}
