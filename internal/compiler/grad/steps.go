package grad

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// stepSums adds values of a loop's body up over its steps, after the loop. A weight's gradient is a sum of products,
// convolutions or scatters, and becomes one large one of the stacked operands.
type stepSums struct {
	loop      *ir.Loop
	precision ir.Precision // of the loop as a whole
	varies    map[*ir.Node]bool
	wanted    []*ir.Node
	sequences []*ir.Node // of those, once the loop is finished
}

// later makes a node, once the loop is finished.
type later func() *ir.Node

// sequence gives a node's value at every step.
func (s *stepSums) sequence(n *ir.Node) later {
	shape, inner := append(ir.Shape{s.loop.Steps}, n.Shape...), unshaped(n)
	if !s.varies[n] && !s.varies[n.Base()] { // n may be a new view
		return func() *ir.Node { return n.Broadcast(shape) }
	}
	if known := s.loop.Known[inner]; known != nil {
		return func() *ir.Node { return known.Reshape(shape...) }
	}
	if v, ok := n.Attr.(ir.View); ok && n.Size() > n.In[0].Size() {
		from := s.sequence(n.In[0])
		all := ir.View{Start: append([]int{0}, v.Start...), Walks: []ir.Walk{{Axis: 0, Step: 1}}}
		for _, walk := range v.Walks {
			all.Walks = append(all.Walks, ir.Walk{Axis: walk.Axis + 1, Step: walk.Step})
		}
		return func() *ir.Node { return from().View(shape, all) }
	}
	i := len(s.wanted)
	s.wanted = append(s.wanted, inner)
	return func() *ir.Node { return s.sequences[i].Reshape(shape...) }
}

// stacked gives a node's values at all the steps, one after another along an axis.
func (s *stepSums) stacked(n *ir.Node, axis int) later {
	all := s.sequence(n)
	order := slices.Insert(ir.Range(n.Rank() + 1)[1:], axis, 0)
	return func() *ir.Node {
		return all().Permute(order...).Reshape(n.Shape.With(axis, s.loop.Steps*n.Shape[axis])...)
	}
}

// linear reports whether the sum of n's values is n's op on the sum of its one input's.
func linear(n *ir.Node) bool {
	switch n.Op {
	case ir.OpView, ir.OpReshape, ir.OpNeg:
		return true
	case ir.OpPad:
		return n.Attr.(ir.Pad).Fill == ir.Scalar{}
	case ir.OpReduce:
		return n.Attr.(ir.Reduce).Op == ir.OpAdd
	case ir.OpCast:
		return n.In[0].DType.IsFloat() && n.In[0].DType.Size() > n.DType.Size()
	}
	return false
}

// total gives the sum of a node's values.
func (s *stepSums) total(n *ir.Node) later {
	b := n.Builder()
	switch {
	case !s.varies[n]:
		return func() *ir.Node { return n.Scale(float64(s.loop.Steps)) }
	case linear(n):
		first := s.total(n.In[0])
		return func() *ir.Node { return b.Clone(n, first()) }
	case n.Op == ir.OpAdd:
		first, second := s.total(n.In[0]), s.total(n.In[1])
		return func() *ir.Node { return first().Add(second()) }
	case n.Op == ir.OpScatter && n.Attr.(ir.Scatter).Add:
		axis := n.Attr.(ir.Scatter).Axis
		base, index, source := s.total(n.In[0]), s.stacked(n.In[1], axis), s.stacked(n.In[2], axis)
		return func() *ir.Node { return base().Scatter(axis, index(), source(), true) }
	case n.Op == ir.OpMatMul:
		left := n.In[0].T()
		if n.In[0].IsTranspose() {
			left = n.In[0].In[0]
		}
		x, y := s.stacked(left, n.Rank()-2), s.stacked(n.In[1], n.Rank()-2)
		return s.outside(n, func() *ir.Node { return x().T().Product(y(), ir.MatMul{Wide: true}) })
	case n.Op == ir.OpResult:
		if c, ok := n.In[0].Attr.(ir.Conv); ok && c.Result == ir.ConvWeight {
			x, y := s.stacked(n.In[0].In[0], 0), s.stacked(n.In[0].In[1], 0)
			return s.outside(n, func() *ir.Node { return c.Of(x(), y()) })
		}
	}
	all := s.sequence(n)
	return func() *ir.Node { return all().Sum(0).Squeeze(0) }
}

// outside builds what stands for a product of the body, in the precision of the loop as a whole.
func (s *stepSums) outside(n *ir.Node, build later) later {
	site := n.Site
	if site.Precision == ir.PrecisionTF32 { // which is what bf16 becomes inside a loop
		site.Precision = max(site.Precision, s.precision)
	}
	return func() (product *ir.Node) {
		n.Builder().At(site, func() { product = build() })
		return product
	}
}
