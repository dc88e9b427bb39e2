package ir

import "slices"

// Scan runs a graph once for each position along axis 0, carrying state from one step to the next.
//
// Its inputs are the first states, then sequences, of which the body gets one slice a step, then values that the body
// gets whole. The body returns the next states and then its slices of other sequences. The results are each state's
// history, which has Steps+1 slices, and then those sequences. Every state and slice is flat, and a multiple of
// [ScanAlignment] bytes long, so that a back end can run one compiled body on moving addresses.
type Scan struct {
	Body              *Graph
	Steps             int
	States, Sequences int
	// Reverse goes from the last position to the first. A history then ends with the first state.
	Reverse bool
	// Brief keeps two slices of each history, used in turn from the first. It has no gradient, and is not Reverse.
	Brief bool
}

// ScanAlignment is the widest access, in bytes, that a back end makes.
const ScanAlignment = 16

// Name implements [Composite].
func (*Scan) Name() string { return "Scan" }

// Slices returns, for a step, its position in the sequences and those in the histories that it reads and writes.
func (s *Scan) Slices(step int) (position, from, to int) {
	switch {
	case s.Brief:
		return step, step % 2, (step + 1) % 2
	case s.Reverse:
		return s.Steps - 1 - step, s.Steps - step, s.Steps - 1 - step
	}
	return step, step, step + 1
}

// Expand implements [Composite].
func (s *Scan) Expand(in []*Node) []*Node {
	slots, args := make([][]*Node, len(s.Body.Outputs)), slices.Clone(in)
	for i, t := range s.results() {
		slots[i] = make([]*Node, t.Shape[0])
	}
	_, first, _ := s.Slices(0)
	for i := range s.States {
		slots[i][first] = in[i].Unsqueeze(0)
	}
	for step := range s.Steps {
		position, _, to := s.Slices(step)
		for i := s.States; i < s.States+s.Sequences; i++ {
			args[i] = in[i].Slice(0, position, 1, 1).Squeeze(0)
		}
		values := s.Body.Inline(in[0].b, args)
		for i, y := range s.Body.Outputs {
			if i < s.States {
				args[i], slots[i][to] = values[y], values[y].Unsqueeze(0)
			} else {
				slots[i][position] = values[y].Unsqueeze(0)
			}
		}
	}
	out := make([]*Node, len(slots))
	for i := range out {
		out[i] = Concat(0, slots[i]...)
	}
	return out
}

func (s *Scan) results() []Type {
	types := Types(s.Body.Outputs)
	for i, t := range types {
		length := s.Steps
		if i < s.States && s.Brief {
			length = 2
		} else if i < s.States {
			length++
		}
		types[i].Shape = Shape{length, t.Shape.Size()}
	}
	return types
}

// Inline copies a graph's nodes into a builder, on the given inputs, and returns the copy of each.
func (g *Graph) Inline(b *Builder, in []*Node) map[*Node]*Node {
	copies := make(map[*Node]*Node, len(g.Nodes))
	for _, n := range g.Nodes {
		if n.Op == OpInput {
			copies[n] = in[n.Attr.(int)]
			continue
		}
		b.At(n.Site, func() { copies[n] = b.Clone(n, mapped(copies, n.In)...) })
	}
	return copies
}

func mapped(copies map[*Node]*Node, nodes []*Node) []*Node {
	out := make([]*Node, len(nodes))
	for i, n := range nodes {
		out[i] = copies[n]
	}
	return out
}

// Loop makes a Scan. Its body is built in the outer builder, on placeholders; whatever it uses that does not depend
// on them is computed once, outside.
type Loop struct {
	Scan
	b *Builder

	firsts, states []*Node
	// Known holds nodes of the body whose values at every step are at hand as a sequence, and need not be computed.
	Known map[*Node]*Node
}

// NewLoop starts a loop of at least one step.
func NewLoop(b *Builder, steps int) *Loop {
	return &Loop{Scan: Scan{Steps: steps}, b: b, Known: map[*Node]*Node{}}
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

// flat joins all but the first few axes, and pads the result for a Scan. unflat undoes that.
func flat(x *Node, lead int) *Node {
	size, unit := x.Shape[lead:].Size(), ScanAlignment/x.DType.Size()
	return x.Reshape(append(slices.Clone(x.Shape[:lead]), size)...).Pad(lead, 0, max((size+unit-1)/unit, 1)*unit-size, 0)
}

func unflat(x *Node, shape Shape) *Node {
	last := x.Rank() - 1
	return x.Slice(last, 0, shape.Size(), 1).Reshape(slices.Concat(x.Shape[:last], shape)...)
}

// Varies returns, among the nodes that roots need, those that differ from step to step.
func (l *Loop) Varies(roots ...*Node) map[*Node]bool {
	varies := map[*Node]bool{}
	for _, n := range Needed(roots...) {
		varies[n] = l.Known[n] != nil || slices.Contains(l.states, n) || slices.ContainsFunc(n.In, func(x *Node) bool { return varies[x] })
	}
	return varies
}

// WorthKeeping reports whether n is a product or a gate, which a loop may keep for its gradient.
func (n *Node) WorthKeeping() bool { return n.Op == OpMatMul || n.Op == OpSigmoid || n.Op == OpTanh }

// Finish returns the history of each state, given its next value, and the sequence of each of ys.
// With keep, the results of matrix products in the body are kept too, and those of the gates that follow them, so that
// a gradient need not compute them again. The compiler drops those that no gradient reads.
func (l *Loop) Finish(next, ys []*Node, keep bool) (histories, sequences []*Node) {
	varies, body, copies := l.Varies(slices.Concat(next, ys)...), &Builder{Site: l.b.Here()}, map[*Node]*Node{}
	var whole, kept []*Node
	ungated := map[*Node]bool{} // computed from a product, with no gate between
	var inputs [3][]*Node       // of the body: states, slices and whole values
	input := func(kind int, t Type) *Node {
		inputs[kind] = append(inputs[kind], body.Input(-1, t))
		return inputs[kind][len(inputs[kind])-1]
	}
	var in []*Node
	for i, state := range l.states {
		in = append(in, flat(l.firsts[i], 0))
		copies[state] = unflat(input(0, in[i].Type), state.Shape)
	}
	var inside func(n *Node) *Node
	inside = func(n *Node) *Node {
		switch {
		case copies[n] != nil:
		case l.Known[n] != nil:
			sequence := flat(l.Known[n], 1)
			in, copies[n] = append(in, sequence), unflat(input(1, Type{n.DType, sequence.Shape[1:]}), n.Shape)
		case !varies[n] && n.Base() == n && n.Op != OpConst && n.Op != OpIota:
			whole, copies[n] = append(whole, n), input(2, n.Type)
		default:
			args := make([]*Node, len(n.In))
			for i, x := range n.In {
				args[i] = inside(x)
			}
			// Weights would be cast to bfloat16 at every step, which costs more than it saves.
			body.Site = n.Site
			body.Site.Precision = min(n.Precision, PrecisionTF32)
			copies[n] = body.Clone(n, args...)
			fed := slices.ContainsFunc(n.In, func(x *Node) bool { return ungated[x] })
			if ungated[n] = n.Op == OpMatMul || fed && !n.WorthKeeping(); keep && n.WorthKeeping() && (fed || n.Op == OpMatMul) {
				kept = append(kept, n)
			}
		}
		return copies[n]
	}

	outputs := slices.Clone(next)
	for _, y := range slices.Concat(next, ys) {
		inside(y)
	}
	for _, y := range slices.Concat(ys, kept) {
		if !slices.Contains(outputs, y) {
			outputs = append(outputs, y)
		}
	}
	s := l.Scan
	s.States, s.Sequences, s.Body = len(inputs[0]), len(inputs[1]), &Graph{}
	for i, n := range slices.Concat(inputs[:]...) {
		n.Attr, s.Body.Inputs = i, append(s.Body.Inputs, n.Type)
	}
	for _, y := range outputs {
		s.Body.Outputs = append(s.Body.Outputs, flat(copies[y], 0))
	}
	s.Body.Collect()
	if in = append(in, whole...); len(in) == 0 {
		in = []*Node{l.b.Full(Bool, 0)} // an expansion finds its builder through an input
		s.Body.Inputs = Types(in)
	}
	results := l.b.Apply(&s, s.results(), in...)

	for i := range next {
		histories = append(histories, unflat(results[i], next[i].Shape))
	}
	for _, y := range ys {
		i := slices.Index(outputs, y)
		sequence := unflat(results[i], y.Shape)
		if i < len(next) {
			sequence = s.After(sequence)
		}
		sequences = append(sequences, sequence)
	}
	return histories, sequences
}

// Before returns, from a state's history, its value before the step at each position, and After that after it.
func (s *Scan) Before(history *Node) *Node { return history.Slice(0, int(bit(s.Reverse)), s.Steps, 1) }

// After is described with [Scan.Before].
func (s *Scan) After(history *Node) *Node { return history.Slice(0, int(bit(!s.Reverse)), s.Steps, 1) }

// Last returns the final value in a state's history.
func (s *Scan) Last(history *Node) *Node {
	_, _, to := s.Slices(s.Steps - 1)
	return history.Slice(0, to, 1, 1).Squeeze(0)
}
