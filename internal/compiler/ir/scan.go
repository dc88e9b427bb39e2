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
	// DoubleBuffered keeps two slices of each history, used in turn from the first. It has no gradient, and is not
	// Reverse.
	DoubleBuffered bool

	traced *Loop
}

// ScanAlignment is the widest access, in bytes, that a back end makes.
const ScanAlignment = 16

// Name implements [Composite].
func (*Scan) Name() string { return "Scan" }

// Slices returns, for a step, its position in the sequences and those in the histories that it reads and writes.
func (s *Scan) Slices(step int) (position, from, to int) {
	switch {
	case s.DoubleBuffered:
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
		if i < s.States && s.DoubleBuffered {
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

// Before returns, from a state's history, its value before the step at each position, and After that after it.
func (s *Scan) Before(history *Node) *Node { return history.Slice(0, int(bit(s.Reverse)), s.Steps, 1) }

// After is described with [Scan.Before].
func (s *Scan) After(history *Node) *Node { return history.Slice(0, int(bit(!s.Reverse)), s.Steps, 1) }

// Last returns the final value in a state's history.
func (s *Scan) Last(history *Node) *Node {
	_, _, to := s.Slices(s.Steps - 1)
	return history.Slice(0, to, 1, 1).Squeeze(0)
}
