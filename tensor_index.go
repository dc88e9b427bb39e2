package kiln

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// Gather picks elements along an axis, as NumPy's take_along_axis does. The index has as many axes as t, and
// outside that axis the two broadcast. For a matrix and axis 1, out[i][j] = t[i][index[i][j]].
//
// In this and the other ops that take an index, one that is negative or past the axis fails the run with a
// [*DataError].
func (t Tensor) Gather(axis int, index Tensor) Tensor {
	out := t.node().Gather(axis, index.node())
	t.Graph().checkIndex(index.n, t.Dim(axis))
	return Tensor{out}
}

// Take picks whole slices along an axis, which the index's axes replace in the result. For a table of rows and
// axis 0 it is an embedding. The index is data, so with an offset plus [Graph.Arange] it is a slice that can move
// from run to run.
func (t Tensor) Take(axis int, index Tensor) Tensor {
	n := t.node()
	axis = n.Axis(axis)
	out := n.Gather(axis, t.alongAxis(axis, index))
	return Tensor{out.Reshape(slices.Concat(n.Shape[:axis], index.n.Shape, n.Shape[axis+1:])...)}
}

// alongAxis checks an index of slices, and lays it out along one of t's axes.
func (t Tensor) alongAxis(axis int, index Tensor) *ir.Node {
	if !index.node().DType.IsInt() {
		t.Graph().Fail("the index into %v is %v, not an integer type", t.n.Type, index.n.Type)
	}
	t.Graph().checkIndex(index.n, t.Dim(axis))
	return index.n.Reshape(slices.Repeat(ir.Shape{1}, t.Rank()).With(axis, index.Size())...)
}

// Put is the converse of [Tensor.Take] for an index of one axis: it returns t with the slices at those positions
// replaced by source's. If a position is given twice, which slice it gets is not defined.
// When the result is assigned to the variable that t was read from, only those slices are written.
func (t Tensor) Put(axis int, index Tensor, source Operand) Tensor {
	axis = t.node().Axis(axis)
	if index.Rank() != 1 {
		t.Graph().Fail("Put into %v: the index is %v, and must have one axis", t.n.Type, index.n.Type)
	}
	return Tensor{t.n.Scatter(axis, t.alongAxis(axis, index), t.operand(source), false)}
}

// Scatter is the converse of [Tensor.Gather]: for a matrix and axis 1, it returns t with
// out[i][index[i][j]] = source[i][j]. If a position is given twice, which element it gets is not defined.
func (t Tensor) Scatter(axis int, index Tensor, source Operand) Tensor {
	return t.scatter(axis, index, source, false)
}

// ScatterAdd is [Tensor.Scatter], but adds each element to what is there.
func (t Tensor) ScatterAdd(axis int, index Tensor, source Operand) Tensor {
	return t.scatter(axis, index, source, true)
}

func (t Tensor) scatter(axis int, index Tensor, source Operand, add bool) Tensor {
	out := t.node().Scatter(axis, index.node(), t.operand(source), add)
	t.Graph().checkIndex(index.n, t.Dim(axis))
	return Tensor{out}
}
