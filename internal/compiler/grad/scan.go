package grad

import (
	"cmp"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/raw"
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

	present := presence(s, dResults)
	gates := make([]*ir.Node, len(dResults))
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
		if slices.Contains(present[i], false) {
			gates[i] = back.Slice(b.Literal(ir.Type{DType: ir.Bool, Shape: ir.Shape{s.Steps}}, raw.Bytes(present[i])))
		}
		if i < s.States && y.DType.IsFloat() && slices.Contains(present[i], true) {
			carried, dys[i] = append(carried, i), plus(back.State(ys[i].Like(0)), dys[i], y.DType)
		}
		if kept := stored(ys[i]); kept != nil {
			back.Known[kept] = result.Slice(1, 0, kept.Size(), 1).Reshape(append(ir.Shape{s.Steps}, kept.Shape...)...)
		}
	}
	dArgs := gated(ys, dys, gates, args)

	var next []*ir.Node
	for _, i := range carried {
		next = append(next, cmp.Or(dArgs[i], args[i].Like(0)))
	}
	found := slices.DeleteFunc(slices.Clone(dArgs), func(d *ir.Node) bool { return d == nil })
	sums := stepSums{loop: back, precision: n.Precision, varies: back.Varies(found...)}
	firstPosition, _, _ := s.Slices(0)
	after := make([]later, len(args))
	for i, d := range dArgs {
		if d != nil && i < s.States && !slices.Contains(carried, i) { // only its first value is of use
			all := sums.sequence(d)
			after[i] = func() *ir.Node { return all().Slice(0, firstPosition, 1, 1).Squeeze(0) }
		} else if d != nil && i >= s.States+s.Sequences {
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
	}
	for i, d := range dResults[:s.States] {
		if d != nil {
			grads[i] = plus(grads[i], back.Last(d), d.DType)
		}
	}
	for i, f := range after {
		if f != nil {
			grads[i] = plus(grads[i], f(), args[i].DType)
		}
	}
	return grads
}

// presence says, for each of the body's results and each position, whether a gradient reaches it there. A state that
// the last step makes may go unused, and so may one that the next step writes over.
func presence(s *ir.Scan, dResults []*ir.Node) [][]bool {
	reads := make([][]int, len(dResults)) // the states that each result is computed from
	present := make([][]bool, len(dResults))
	for i, y := range s.Body.Outputs {
		present[i] = make([]bool, s.Steps)
		for _, n := range ir.Needed(y) {
			if n.Op == ir.OpInput && n.Attr.(int) < s.States {
				reads[i] = append(reads[i], n.Attr.(int))
			}
		}
	}
	read := make([]bool, s.States) // by the step after the one in hand
	for step := s.Steps - 1; step >= 0; step-- {
		position, _, to := s.Slices(step)
		for i, d := range dResults {
			present[i][position] = i >= s.States && d != nil || i < s.States && (read[i] || d != nil && covers(d, to))
		}
		clear(read)
		for i := range dResults {
			for _, state := range reads[i] {
				read[state] = read[state] || present[i][position]
			}
		}
	}
	return present
}

// covers reports whether a gradient may be other than padding in a row along axis 0.
func covers(d *ir.Node, row int) bool {
	for (d.Op == ir.OpReshape || d.Op == ir.OpPad) && d.In[0].Rank() > 0 && d.In[0].Shape[0] == d.Shape[0] {
		d = d.In[0]
	}
	pad, ok := d.Attr.(ir.Pad)
	return !ok || pad.Before[0] <= row && row < pad.Before[0]+d.In[0].Shape[0]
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
