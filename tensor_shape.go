package kiln

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// Reshape gives the same elements, in row-major order, another shape. One length may be -1, for what is left.
func (t Tensor) Reshape(shape ...int) Tensor { return t.derived(t.node().Reshape(shape...)) }

// Flatten joins the axes from first to last, both included, into one.
func (t Tensor) Flatten(first, last int) Tensor {
	n := t.node()
	first, last = n.Axis(first), n.Axis(last)
	if first > last {
		t.Graph().Fail("Flatten of %v: axis %d comes after axis %d", n.Type, first, last)
	}
	return t.Reshape(slices.Concat(n.Shape[:first], ir.Shape{n.Shape[first : last+1].Size()}, n.Shape[last+1:])...)
}

// Unsqueeze inserts an axis of length 1, which becomes that axis of the result.
func (t Tensor) Unsqueeze(axis int) Tensor { return t.derived(t.node().Unsqueeze(axis)) }

// Squeeze removes an axis of length 1.
func (t Tensor) Squeeze(axis int) Tensor { return t.derived(t.node().Squeeze(axis)) }

// Broadcast stretches t to a shape by NumPy's rule.
func (t Tensor) Broadcast(shape ...int) Tensor { return t.derived(t.node().Broadcast(shape)) }

// Permute reorders the axes: axis i of the result is axis order[i] of t.
func (t Tensor) Permute(order ...int) Tensor { return t.derived(t.node().Permute(order...)) }

// Transpose exchanges two axes.
func (t Tensor) Transpose(a, b int) Tensor { return t.derived(t.node().Swap(a, b)) }

// T exchanges the last two axes.
func (t Tensor) T() Tensor { return t.derived(t.node().T()) }

// Slice takes the positions from start up to end along an axis. Either counts from the end if it is negative.
func (t Tensor) Slice(axis, start, end int) Tensor {
	length, from, to := t.Dim(axis), start, end
	if from < 0 {
		from += length
	}
	if to < 0 {
		to += length
	}
	if from < 0 || from > to || to > length {
		t.Graph().Fail("Slice of %v: %d to %d is not a range of axis %d", t.n.Type, start, end, axis)
	}
	return t.derived(t.n.Slice(axis, from, to-from, 1))
}

// Stride takes every step-th position along an axis, from the first.
func (t Tensor) Stride(axis, step int) Tensor {
	if step < 1 {
		t.Graph().Fail("Stride of %v: the step is %d; it must be at least 1", t.n.Type, step)
	}
	return t.derived(t.node().Slice(axis, 0, (t.Dim(axis)+step-1)/step, step))
}

// At takes one position along an axis, and removes the axis. The position counts from the end if it is negative.
func (t Tensor) At(axis, position int) Tensor {
	if position < 0 && position >= -t.Dim(axis) {
		position += t.Dim(axis)
	}
	return t.derived(t.node().Slice(axis, position, 1, 1).Squeeze(axis))
}

// Split cuts an axis into parts of equal length.
func (t Tensor) Split(axis, parts int) []Tensor {
	if parts < 1 || t.Dim(axis)%parts != 0 {
		t.Graph().Fail("Split of %v: axis %d does not divide into %d equal parts", t.n.Type, axis, parts)
	}
	return tensorsOf(t.n.Split(axis, parts))
}

// Flip reverses an axis.
func (t Tensor) Flip(axis int) Tensor { return t.derived(t.node().Flip(axis)) }

// Window slides a window of size positions along an axis, stride at a time. That axis then counts the windows,
// and a new last one runs through each.
func (t Tensor) Window(axis, size, stride int) Tensor {
	return t.derived(t.node().Window(axis, size, stride, 1))
}

// Pad puts fill before and after t along an axis. A negative amount removes positions.
func (t Tensor) Pad(axis, before, after int, fill float64) Tensor {
	return t.derived(t.node().Pad(axis, before, after, fill))
}

// Concat joins tensors along an axis.
func Concat(axis int, parts ...Tensor) Tensor {
	if len(parts) == 0 {
		panic(&ir.Error{Site: caller(), Text: "there are no tensors to join"})
	}
	return parts[0].derived(ir.Concat(axis, nodesOf(parts)...))
}

// Stack joins tensors of one shape along a new axis.
func Stack(axis int, parts ...Tensor) Tensor {
	raised := make([]Tensor, len(parts))
	for i, p := range parts {
		raised[i] = p.Unsqueeze(axis)
	}
	return Concat(axis, raised...)
}

// derived returns an op's result as a tensor of its own, even where the op had nothing to do, so that its gradient
// holds nothing from the other uses of t.
func (t Tensor) derived(n *ir.Node) Tensor {
	if n == t.n {
		n = n.Builder().Add(ir.OpReshape, n.Type, nil, n)
	}
	return Tensor{n}
}

func nodesOf(tensors []Tensor) []*ir.Node {
	nodes := make([]*ir.Node, len(tensors))
	for i, t := range tensors {
		nodes[i] = t.node()
	}
	return nodes
}

func tensorsOf(nodes []*ir.Node) []Tensor {
	tensors := make([]Tensor, len(nodes))
	for i, n := range nodes {
		tensors[i] = Tensor{n}
	}
	return tensors
}
