package grad

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// scan returns the gradients of a loop's inputs, by a loop the other way over the gradient of its body.
func scan(s *ir.Scan, n *ir.Node, dResults []*ir.Node) []*ir.Node {
	b := n.Builder()
	back := ir.NewLoop(b, s.Steps)
	back.Reverse = !s.Reverse
	args := make([]*ir.Node, len(n.In))
	for i, x := range n.In {
		switch {
		case i < s.States:
			args[i] = back.Slice(s.Before(n.Result(i)))
		case i < s.States+s.Sequences:
			args[i] = back.Slice(x)
		default:
			args[i] = x.Copy() // which keeps it apart from any other input that it is computed from
		}
	}
	values := s.Body.Inline(b, args)

	var carried []int // the states that have gradients
	ys, dys := make([]*ir.Node, len(dResults)), make([]*ir.Node, len(dResults))
	for i, y := range s.Body.Outputs {
		ys[i] = values[y]
		result, dResult := n.Result(i), dResults[i]
		if i < s.States {
			if result = s.After(result); dResult != nil {
				dResult = s.After(dResult)
			}
		}
		if dResult != nil {
			dys[i] = back.Slice(dResult)
		}
		if i < s.States && y.DType.IsFloat() {
			carried, dys[i] = append(carried, i), plus(back.State(ys[i].Like(0)), dys[i])
		}
		if kept := stored(ys[i]); kept != nil {
			back.Known[kept] = result.Slice(1, 0, kept.Size(), 1).Reshape(append(ir.Shape{s.Steps}, kept.Shape...)...)
		}
	}
	dArgs := Of(ys, dys, args)

	var next []*ir.Node
	for _, i := range carried {
		next = append(next, plus(dArgs[i], args[i].Like(0)))
	}
	sums := stepSums{loop: back, precision: n.Precision, varies: back.Varies(slices.DeleteFunc(slices.Clone(dArgs), func(d *ir.Node) bool { return d == nil })...)}
	later := make([]func() *ir.Node, len(args))
	for i, d := range dArgs {
		if d != nil && i >= s.States+s.Sequences {
			later[i] = sums.total(d)
		} else if d != nil && i >= s.States {
			later[i] = sums.sequence(d)
		}
	}
	var histories []*ir.Node
	histories, sums.sequences = back.Finish(next, sums.wanted, false)

	grads := make([]*ir.Node, len(args))
	for j, i := range carried {
		if grads[i] = back.Last(histories[j]); dResults[i] != nil {
			grads[i] = grads[i].Add(back.Last(dResults[i]))
		}
	}
	for i, f := range later {
		if f != nil {
			grads[i] = f()
		}
	}
	return grads
}

func plus(a, b *ir.Node) *ir.Node {
	switch {
	case a == nil:
		return b
	case b == nil:
		return a
	}
	return a.Add(b)
}

// stored returns the product or gate that a result of the body merely lays out, if there is one.
func stored(y *ir.Node) *ir.Node {
	if y.Op == ir.OpPad && y.Rank() == 1 && y.Attr.(ir.Pad).Before[0] == 0 {
		y = y.In[0]
	}
	if y = unshaped(y); !y.WorthKeeping() {
		return nil
	}
	return y
}

func unshaped(n *ir.Node) *ir.Node {
	for n.Op == ir.OpReshape {
		n = n.In[0]
	}
	return n
}

// stepSums adds values of a loop's body up over its steps, after the loop. A weight's gradient is a sum of products,
// and becomes one large product of the stacked operands.
type stepSums struct {
	loop      *ir.Loop
	precision ir.Precision // of the loop as a whole
	varies    map[*ir.Node]bool
	wanted    []*ir.Node
	sequences []*ir.Node // of those, once the loop is finished
}

// sequence returns a function that gives, once the loop is finished, a node's value at every step.
func (s *stepSums) sequence(n *ir.Node) func() *ir.Node {
	inner, i := unshaped(n), len(s.wanted)
	known := s.loop.Known[inner]
	if known == nil {
		s.wanted = append(s.wanted, inner)
	}
	return func() *ir.Node {
		if known == nil {
			known = s.sequences[i]
		}
		return known.Reshape(append(ir.Shape{s.loop.Steps}, n.Shape...)...)
	}
}

// rows is like sequence for a matrix, with all the steps' rows one after another.
func (s *stepSums) rows(n *ir.Node) func() *ir.Node {
	all := s.sequence(n)
	return func() *ir.Node { return all().Reshape(s.loop.Steps*n.Shape[0], n.Shape[1]) }
}

func (s *stepSums) total(n *ir.Node) func() *ir.Node {
	switch {
	case !s.varies[n]:
		return func() *ir.Node { return n.Scale(float64(s.loop.Steps)) }
	case n.Op == ir.OpAdd || n.Op == ir.OpView || n.Op == ir.OpReshape || n.Op == ir.OpNeg ||
		n.Op == ir.OpPad && n.Attr.(ir.Pad).Fill == (ir.Scalar{}) || n.Op == ir.OpReduce && n.Attr.(ir.Reduce).Op == ir.OpAdd:
		first := s.total(n.In[0])
		if n.Op != ir.OpAdd {
			return func() *ir.Node { return n.Builder().Clone(n, first()) }
		}
		second := s.total(n.In[1])
		return func() *ir.Node { return first().Add(second()) }
	case n.Op == ir.OpMatMul && n.Rank() == 2:
		left := n.In[0].T()
		if n.In[0].IsTranspose() {
			left = n.In[0].In[0]
		}
		a, b := s.rows(left), s.rows(n.In[1])
		return func() (product *ir.Node) {
			site := n.Site
			if site.Precision == ir.PrecisionTF32 { // which is what bf16 becomes inside a loop
				site.Precision = max(site.Precision, s.precision)
			}
			n.Builder().At(site, func() { product = a().T().Product(b(), ir.MatMul{Wide: true}) })
			return product
		}
	}
	all := s.sequence(n)
	return func() *ir.Node { return all().Sum(0).Squeeze(0) }
}
