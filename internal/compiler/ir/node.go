package ir

import (
	"fmt"
	"path/filepath"
)

// Node is one operation and its value.
type Node struct {
	ID int // rises in the order of making, so inputs have lower ones
	Op Op
	In []*Node
	Type
	Attr    any
	Results []Type // of a composite
	Site

	b *Builder
}

// Site is where, and under which settings, the user's code asked for a node.
type Site struct {
	File      string
	Line      int
	Call      string // the function of kiln's that the user called there
	Gradient  bool   // the node belongs to the gradient of that call
	Precision Precision
	// Part, unless it is 0, numbers a part of the trace that its gradient computes again. Again marks such a second
	// copy, which is a barrier: it is never merged with the first.
	Part  int
	Again bool
}

// Pos returns the file's base name and the line, or "" if they are unknown.
func (s Site) Pos() string {
	if s.File == "" {
		return ""
	}
	return fmt.Sprintf("%s:%d", filepath.Base(s.File), s.Line)
}

// Describe names an op for a user, with the call that it is a part of.
func (s Site) Describe(op string) string {
	switch {
	case s.Gradient:
		return fmt.Sprintf("%s in the gradient of %s", op, s.Call)
	case s.Call == "" || s.Call == op:
		return op
	}
	return fmt.Sprintf("%s in %s", op, s.Call)
}

// Var is a tensor that lasts from one step to the next. It is known by its address.
type Var struct {
	Name string
	Type
	// Source, if set, makes this variable a cache of another one's value, cast to this one's element type.
	Source *Var
}

// Literal holds the row-major elements of a constant tensor.
type Literal struct{ Data []byte }

// Builder returns the builder that n belongs to.
func (n *Node) Builder() *Builder { return n.b }

// Rank is the number of axes.
func (n *Node) Rank() int { return len(n.Shape) }

// Size is the number of elements.
func (n *Node) Size() int { return n.Shape.Size() }

// Dim returns the length of an axis, which counts from the end if it is negative.
func (n *Node) Dim(axis int) int { return n.Shape[n.Axis(axis)] }

// Axis checks an axis and makes it count from the start.
func (n *Node) Axis(axis int) int {
	if axis < -n.Rank() || axis >= n.Rank() {
		n.b.Fail("%v has no axis %d", n.Type, axis)
	}
	return (axis + n.Rank()) % n.Rank()
}

// Name names the op that made the value.
func (n *Node) Name() string {
	switch n.Op {
	case OpResult:
		return n.In[0].Name()
	case OpComposite:
		return n.Attr.(Composite).Name()
	case OpReduce:
		return map[Op]string{OpAdd: "Sum", OpMul: "Prod", OpMax: "Max", OpMin: "Min"}[n.Attr.(Reduce).Op]
	}
	return n.Op.String()
}

// IsConst reports whether every element of n is known to be x.
func (n *Node) IsConst(x float64) bool {
	s, ok := n.Constant()
	return ok && s.F+float64(s.I) == x
}

// Constant returns the value that every element of n is known to have, if there is one.
func (n *Node) Constant() (Scalar, bool) {
	s, ok := n.Base().Attr.(Scalar)
	return s, ok
}

// Base returns the node that n shows through views and reshapes alone: n itself, if it is neither.
func (n *Node) Base() *Node {
	for n.Op == OpView || n.Op == OpReshape {
		n = n.In[0]
	}
	return n
}
