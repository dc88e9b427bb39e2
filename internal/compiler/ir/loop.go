package ir

import (
	"maps"
	"slices"
)

// Loop makes a Scan. Its body is built in the outer builder, on placeholders; whatever it uses that does not depend
// on them is computed once, outside.
type Loop struct {
	Scan
	b     *Builder
	first int // the ID of the body's first node
	leave func(results []*Node) []**Node

	firsts, states []*Node
	// Known holds nodes of the body whose values at every step are at hand as a sequence, and need not be computed.
	Known map[*Node]*Node
}

// NewLoop starts a loop of at least one step.
func NewLoop(b *Builder, steps int) *Loop {
	l := &Loop{Scan: Scan{Steps: steps}, b: b, first: len(b.nodes), Known: map[*Node]*Node{}}
	if b.EnterLoop != nil {
		l.leave = b.EnterLoop(l)
	}
	return l
}

// Reversed starts a loop that goes the other way over the steps of n, a Scan. Its body may read any node that n's was
// traced with, as a user's gradient function does through its closure.
func Reversed(n *Node) *Loop {
	s := n.Attr.(*Scan)
	l := NewLoop(n.b, s.Steps)
	l.Reverse = !s.Reverse
	maps.Copy(l.Known, s.traced.Known)
	for i, state := range s.traced.states {
		l.Known[state] = unflat(s.Before(n.Result(i)), state.Shape)
	}
	return l
}

// State adds a state, and returns its placeholder.
func (l *Loop) State(first *Node) *Node {
	l.firsts, l.states = append(l.firsts, first), append(l.states, l.b.Input(-1, first.Type))
	return l.states[len(l.states)-1]
}

// Slice returns a placeholder for the current slice of a sequence.
func (l *Loop) Slice(sequence *Node) *Node {
	slice := l.b.Input(-1, Type{sequence.DType, sequence.Shape[1:]})
	l.Known[slice] = sequence
	return slice
}

// IsPlaceholder reports whether n stands for a state or a slice in the body of some loop.
func (n *Node) IsPlaceholder() bool { return n.Op == OpInput && n.Attr.(int) < 0 }

// Has reports whether a placeholder is this loop's.
func (l *Loop) Has(n *Node) bool { return l.Known[n] != nil || slices.Contains(l.states, n) }

// flat joins all but the first few axes, and pads the result for a Scan. unflat undoes that.
func flat(x *Node, lead int) *Node {
	size, unit := x.Shape[lead:].Size(), ScanAlignment/x.DType.Size()
	x = x.Reshape(append(slices.Clone(x.Shape[:lead]), size)...)
	return x.Pad(lead, 0, max((size+unit-1)/unit, 1)*unit-size, 0)
}

func unflat(x *Node, shape Shape) *Node {
	last := x.Rank() - 1
	return x.Slice(last, 0, shape.Size(), 1).Reshape(slices.Concat(x.Shape[:last], shape)...)
}

// Varies returns, among the nodes that roots need, those that differ from step to step.
func (l *Loop) Varies(roots ...*Node) map[*Node]bool {
	varies := map[*Node]bool{}
	for _, n := range Needed(roots...) {
		if l.Has(n) || n.ID >= l.first && n.hasUserGradient() ||
			slices.ContainsFunc(n.In, func(x *Node) bool { return varies[x] }) {
			varies[n] = true
		}
	}
	return varies
}

// UserGradient is a composite whose gradient is a user's function. That need not be linear, so in the body of a loop
// it is applied at every step, even to a value that is the same at all.
type UserGradient interface{ HasUserGradient() bool }

func (n *Node) hasUserGradient() bool {
	if s, ok := n.Attr.(*Scan); ok {
		return slices.ContainsFunc(s.Body.Nodes, (*Node).hasUserGradient)
	}
	user, ok := n.Attr.(UserGradient)
	return ok && user.HasUserGradient()
}

// WorthKeeping reports whether n is a product or a gate, which a loop may keep for its gradient.
func (n *Node) WorthKeeping() bool { return n.Op == OpMatMul || n.Op == OpSigmoid || n.Op == OpTanh }

// Finish returns the history of each state, given its next value, and the sequence of each of ys.
// With keep, the results of matrix products in the body are kept too, and those of the gates that follow them, so that
// a gradient need not compute them again. The compiler drops those that no gradient reads.
func (l *Loop) Finish(next, ys []*Node, keep bool) (histories, sequences []*Node) {
	var escaping []**Node
	if l.leave != nil {
		escaping = l.leave(slices.Concat(next, ys))
	}
	asked := len(ys)
	for _, n := range escaping {
		ys = append(slices.Clip(ys), *n)
	}

	body := l.newBody(slices.Concat(next, ys))
	outputs := slices.Clone(next)
	if !keep {
		body.kept = nil
	}
	for _, y := range slices.Concat(ys, body.kept) {
		if !slices.Contains(outputs, y) {
			outputs = append(outputs, y)
		}
	}
	results := body.scan(outputs)

	for i := range next {
		histories = append(histories, unflat(results[i], next[i].Shape))
	}
	for _, y := range ys {
		i := slices.Index(outputs, y)
		sequence := unflat(results[i], y.Shape)
		if i < len(next) {
			sequence = l.After(sequence)
		}
		sequences = append(sequences, sequence)
	}
	for i, n := range escaping {
		*n = sequences[asked+i]
	}
	return histories, sequences[:asked]
}

// body is a copy, in a builder of its own, of the nodes of a loop that differ from step to step.
type body struct {
	*Builder
	loop    *Loop
	varies  map[*Node]bool
	copies  map[*Node]*Node
	ungated map[*Node]bool // computed from a product, with no gate between
	kept    []*Node

	states, slices, whole []operand
}

// operand is an input of a Scan, and the input of its body that shows it.
type operand struct{ outer, inner *Node }

func (l *Loop) newBody(results []*Node) *body {
	b := &body{
		Builder: &Builder{Site: l.b.Here(), Portable: l.b.Portable}, loop: l,
		varies: l.Varies(results...), copies: map[*Node]*Node{}, ungated: map[*Node]bool{},
	}
	for i, state := range l.states {
		first := flat(l.firsts[i], 0)
		b.copies[state] = unflat(b.operand(&b.states, first, first.Type), state.Shape)
	}
	for _, y := range results {
		b.copy(y)
	}
	return b
}

func (b *body) operand(list *[]operand, outer *Node, inner Type) *Node {
	*list = append(*list, operand{outer, b.Input(-1, inner)})
	return (*list)[len(*list)-1].inner
}

// copy returns the body's node for one of the outer builder. Each value from outside is an input, even a view or a
// constant, so that it gets its gradient. The compiler moves those two kinds back in.
func (b *body) copy(n *Node) *Node {
	switch known := b.loop.Known[n]; {
	case b.copies[n] != nil:
	case known != nil:
		sequence := flat(known, 1)
		b.copies[n] = unflat(b.operand(&b.slices, sequence, Type{n.DType, sequence.Shape[1:]}), n.Shape)
	case !b.varies[n]:
		b.copies[n] = b.operand(&b.whole, n, n.Type)
	default:
		args := make([]*Node, len(n.In))
		for i, x := range n.In {
			args[i] = b.copy(x)
		}
		// Weights would be cast to bfloat16 at every step, which costs more than it saves.
		b.Site = n.Site
		b.Site.Precision = min(n.Precision, PrecisionTF32)
		b.copies[n] = b.Clone(n, args...)
		fed := slices.ContainsFunc(n.In, func(x *Node) bool { return b.ungated[x] })
		b.ungated[n] = n.Op == OpMatMul || fed && !n.WorthKeeping()
		if n.WorthKeeping() && (fed || n.Op == OpMatMul) {
			b.kept = append(b.kept, n)
		}
	}
	return b.copies[n]
}

// scan makes the composite, and returns its results.
func (b *body) scan(outputs []*Node) []*Node {
	s, outer := b.loop.Scan, b.loop.b
	s.States, s.Sequences, s.Body, s.traced = len(b.states), len(b.slices), &Graph{}, b.loop
	var in []*Node
	for i, o := range slices.Concat(b.states, b.slices, b.whole) {
		o.inner.Attr, in, s.Body.Inputs = i, append(in, o.outer), append(s.Body.Inputs, o.inner.Type)
	}
	for _, y := range outputs {
		s.Body.Outputs = append(s.Body.Outputs, flat(b.copies[y], 0))
	}
	s.Body.Collect()
	if in == nil {
		in = []*Node{outer.Full(Bool, 0)} // an expansion finds its builder through an input
		s.Body.Inputs = Types(in)
	}
	return outer.Apply(&s, s.results(), in...)
}
