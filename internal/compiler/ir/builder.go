package ir

import (
	"fmt"
	"slices"
	"strings"
)

// Builder makes the nodes of one graph.
type Builder struct {
	// Site is given to new nodes.
	Site Site
	// Locate, if set, finds the place in the user's code for each new node and error.
	Locate func(*Site)
	// Owner is the trace that the builder records, if any.
	Owner any
	// Interrupt, if set, is called now and then, and may panic to stop building.
	Interrupt func()
	// EnterLoop, if set, is called as the body of a loop begins, and the function that it returns as the body ends,
	// with the body's results. That returns other nodes of the body whose values must outlast it: each is replaced
	// by its sequence.
	EnterLoop func(*Loop) (leave func(results []*Node) []**Node)
	// Portable marks a trace that is exported, for which layers leave out what they do only for speed.
	Portable bool

	nodes []*Node
}

// Error is a misuse found while building.
type Error struct {
	Site Site
	Text string
}

func (e *Error) Error() string {
	text := e.Text
	if call := e.Site.Call; call != "" && !strings.HasPrefix(text, call) {
		text = call + ": " + text
	}
	if pos := e.Site.Pos(); pos != "" {
		return pos + ": " + text
	}
	return text
}

// Here returns the site that a node made now would have.
func (b *Builder) Here() Site {
	site := b.Site
	if b.Locate != nil {
		b.Locate(&site)
	}
	return site
}

// At runs build with every new node placed at site.
func (b *Builder) At(site Site, build func()) {
	defer func(site Site, locate func(*Site)) { b.Site, b.Locate = site, locate }(b.Site, b.Locate)
	b.Site, b.Locate = site, nil
	build()
}

// Fail stops building.
func (b *Builder) Fail(format string, args ...any) {
	panic(&Error{Site: b.Here(), Text: fmt.Sprintf(format, args...)})
}

// Add makes a node whose type the caller has worked out.
func (b *Builder) Add(op Op, t Type, attr any, in ...*Node) *Node {
	if err := t.Shape.Check(); err != nil {
		b.Fail("%v", err)
	}
	for _, x := range in {
		if x.b != b {
			b.Fail("%v was made in another trace: a tensor lasts only as long as the call that made it", x.Type)
		}
	}
	if b.Interrupt != nil && len(b.nodes)%256 == 255 {
		b.Interrupt()
	}
	n := &Node{ID: len(b.nodes), Op: op, In: slices.Clone(in), Type: t, Attr: attr, Site: b.Here(), b: b}
	b.nodes = append(b.nodes, n)
	return n
}

// Clone makes a node like n, which may be another builder's, on other inputs.
func (b *Builder) Clone(n *Node, in ...*Node) *Node {
	if n.Op == OpResult {
		return in[0].Result(n.Attr.(int))
	}
	c := b.Add(n.Op, n.Type, n.Attr, in...)
	c.Results = n.Results
	return c
}

func (b *Builder) source(op Op, d DType, shape Shape, attr any, in ...*Node) *Node {
	if !d.Valid() {
		b.Fail("%d is not an element type", d)
	}
	return b.Add(op, Type{d, slices.Clone(shape)}, attr, in...)
}

// Input returns the step's argument at a position.
func (b *Builder) Input(position int, t Type) *Node {
	return b.source(OpInput, t.DType, t.Shape, position)
}

// Read returns a variable's value at the start of the step.
func (b *Builder) Read(v *Var) *Node { return b.source(OpVar, v.DType, v.Shape, v) }

// Const returns a tensor whose elements are all s.
func (b *Builder) Const(d DType, s Scalar, shape ...int) *Node {
	return b.source(OpConst, d, shape, s)
}

// Full returns a tensor whose elements are all x.
func (b *Builder) Full(d DType, x float64, shape ...int) *Node {
	return b.Const(d, ScalarOf(d, x), shape...)
}

// Literal returns a constant tensor. It keeps data.
func (b *Builder) Literal(t Type, data []byte) *Node {
	return b.source(OpLiteral, t.DType, t.Shape, &Literal{data})
}

// Iota returns a tensor whose elements are their positions along an axis.
func (b *Builder) Iota(d DType, shape Shape, axis int) *Node {
	if d != I32 && d != I64 {
		return b.Iota(I64, shape, axis).Cast(d)
	}
	return b.source(OpIota, d, shape, axis)
}

// Scalar returns x as a scalar of n's element type.
func (n *Node) Scalar(x float64) *Node { return n.b.Full(n.DType, x) }

// Like returns a tensor of n's type whose elements are all x.
func (n *Node) Like(x float64) *Node { return n.b.Full(n.DType, x, n.Shape...) }

// Iota returns, in n's shape, the positions along an axis, in the narrowest index type that holds them.
func (n *Node) Iota(axis int) *Node {
	if n.Dim(axis) < 1<<31 {
		return n.b.Iota(I32, n.Shape, n.Axis(axis))
	}
	return n.b.Iota(I64, n.Shape, n.Axis(axis))
}

// Detach returns n's value as one that no gradient flows through.
func (n *Node) Detach() *Node { return n.b.Add(OpDetach, n.Type, nil, n) }

// Copy returns n's value as a node of its own.
func (n *Node) Copy() *Node { return n.b.Add(OpCopy, n.Type, nil, n) }
