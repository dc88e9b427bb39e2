package kiln

import (
	"math"
	"reflect"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// Tensor is a value inside a step that is being traced. It has a type and a shape, but no memory and, outside an
// [Eager] program, no value to look at. Ops never change a tensor.
//
// An axis counts from the end if it is negative. Ops of several tensors broadcast them by NumPy's rule.
type Tensor struct{ n *ir.Node }

// Operand is a [Tensor], a [*Var], which is read, or a Go number or bool. A number takes the type of the tensor
// that it meets, unless it is a float and that is not, which gives Float32.
type Operand = any

// typed returns t's node, to look at its type, which outlasts the trace.
func (t Tensor) typed() *ir.Node {
	if t.n == nil {
		panic(&ir.Error{Site: caller(), Text: "the tensor is the zero Tensor"})
	}
	return t.n
}

// node returns t's node, to compute with.
func (t Tensor) node() *ir.Node {
	t.Graph().checkLive()
	return t.n
}

// operand turns x into a node of t's trace.
func (t Tensor) operand(x Operand) *ir.Node {
	b, d := t.node().Builder(), t.n.DType
	switch x := x.(type) {
	case Tensor:
		return x.node()
	case *Var:
		return t.Graph().Read(x).n
	case bool:
		if x {
			return b.Full(ir.Bool, 1)
		}
		return b.Full(ir.Bool, 0)
	}
	var whole int64
	switch v := reflect.ValueOf(x); {
	case v.CanFloat():
		return b.Full(t.n.Float().DType, v.Float())
	case v.CanInt():
		whole = v.Int()
	case v.CanUint() && v.Uint() <= math.MaxInt64:
		whole = int64(v.Uint())
	default:
		b.Fail("a %T is not a Tensor, a *Var or a number", x)
	}
	switch {
	case d.IsFloat():
		return b.Full(d, float64(whole))
	case d == ir.Bool || d.Wrap(whole) != whole:
		d = ir.I64
	}
	return b.Const(d, ir.Scalar{I: whole})
}

// Graph returns the trace that t belongs to.
func (t Tensor) Graph() *Graph { return t.typed().Builder().Owner.(*Graph) }

// IsZero reports whether t is the zero Tensor, which stands for an argument that is left out.
func (t Tensor) IsZero() bool { return t.n == nil }

// DType returns the type of the elements.
func (t Tensor) DType() DType { return DType(t.typed().DType) }

// Shape returns the length of each axis.
func (t Tensor) Shape() []int { return slices.Clone(t.typed().Shape) }

// Rank returns the number of axes.
func (t Tensor) Rank() int { return t.typed().Rank() }

// Dim returns the length of an axis.
func (t Tensor) Dim(axis int) int { return t.typed().Dim(axis) }

// Size returns the number of elements.
func (t Tensor) Size() int { return t.typed().Size() }

// String gives the type and shape and, in an [Eager] program, the value.
func (t Tensor) String() string {
	switch {
	case t.n == nil:
		return "the zero Tensor"
	case t.Graph().ctx == nil || len(t.Graph().loops) > 0:
		return t.n.String()
	}
	return t.Value().String()
}

// Cast converts the elements. A float becomes an integer by rounding towards zero and saturating, with 0 for NaN;
// an integer becomes a narrower one by wrapping.
func (t Tensor) Cast(d DType) Tensor { return t.derived(t.node().Cast(ir.DType(d))) }

// MatMul multiplies matrices as NumPy's matmul does: leading axes broadcast, and a vector stands for one row on
// the left or one column on the right.
func (t Tensor) MatMul(u Operand) Tensor { return Tensor{t.node().MatMul(t.operand(u))} }
