package grad

import (
	"cmp"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// scan returns the gradients of a loop's inputs, by a loop the other way over the gradient of its body.
func scan(s *ir.Scan, n *ir.Node, dResults []*ir.Node) []*ir.Node {
	b, back := n.Builder(), ir.Reversed(n)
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
			result = s.After(result)
			if dResult != nil {
				dResult = s.After(dResult)
			}
		}
		if dResult != nil {
			dys[i] = back.Slice(dResult)
		}
		if i < s.States && y.DType.IsFloat() {
			carried, dys[i] = append(carried, i), plus(back.State(ys[i].Like(0)), dys[i], y.DType)
		}
		if kept := stored(ys[i]); kept != nil {
			back.Known[kept] = result.Slice(1, 0, kept.Size(), 1).Reshape(append(ir.Shape{s.Steps}, kept.Shape...)...)
		}
	}
	dArgs := Of(ys, dys, args)

	var next []*ir.Node
	for _, i := range carried {
		next = append(next, cmp.Or(dArgs[i], args[i].Like(0)))
	}
	found := slices.DeleteFunc(slices.Clone(dArgs), func(d *ir.Node) bool { return d == nil })
	sums := stepSums{loop: back, precision: n.Precision, varies: back.Varies(found...)}
	after := make([]later, len(args))
	for i, d := range dArgs {
		if d != nil && i >= s.States+s.Sequences {
			after[i] = sums.total(d)
		} else if d != nil && i >= s.States {
			after[i] = sums.sequence(d)
		}
	}
	var histories []*ir.Node
	histories, sums.sequences = back.Finish(next, sums.wanted, false)

	grads := make([]*ir.Node, len(args))
	for j, i := range carried {
		grads[i] = back.Last(histories[j])
		if dResults[i] != nil {
			grads[i] = grads[i].Add(back.Last(dResults[i]))
		}
	}
	for i, f := range after {
		if f != nil {
			grads[i] = f()
		}
	}
	return grads
}

// stored returns the product or gate that a result of the body merely lays out, if there is one.
func stored(y *ir.Node) *ir.Node {
	if y.Op == ir.OpPad && y.Rank() == 1 && y.Attr.(ir.Pad).Before[0] == 0 {
		y = y.In[0]
	}
	y = unshaped(y)
	if !y.WorthKeeping() {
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
