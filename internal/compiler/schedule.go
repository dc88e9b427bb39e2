package compiler

import (
	"errors"
	"slices"

	"github.com/kiln/kiln/internal/compiler/loop"
)

const (
	tinyKernel    = 1 << 15 // points: launching it takes longer than running it
	bundleBuffers = 320     // within a kernel's 4 KiB of parameters
)

// schedule puts the steps in order, bundles small kernels, and gives each step a lane.
//
// The order is that of the trace, except that a step which takes no more memory than it frees goes as soon as what
// follows it can too. That is what moves each layer's update next to its gradient, while both are in the cache.
// A collective goes as early as it can, and what waits for one no earlier than it must, so that others overlap it.
func (p *planner) schedule() error {
	waiting, unread := map[*Step]int{}, map[*loop.Buffer]int{}
	var ready, order []*Step
	for i, s := range p.Steps {
		if s.index, waiting[s] = i, len(s.preds); len(s.preds) == 0 {
			ready = append(ready, s)
		}
		for _, b := range s.reads {
			unread[b]++
		}
	}
	bundles := p.fused && p.target.Bundles
	rank := func(s *Step) int {
		switch {
		case s.collective() || !s.follows() && slices.ContainsFunc(s.succs, (*Step).collective):
			return s.index - len(p.Steps)
		case bundles && s.tiny() && len(s.succs) == 0 && !slices.ContainsFunc(s.reads, large):
			return 2*len(p.Steps) + s.index // these wait for each other, to go as one
		case p.fused && !s.follows() && s.growth(unread) <= 0 && (len(s.succs) == 0 || slices.ContainsFunc(s.succs, func(x *Step) bool { return waiting[x] == 1 })):
			return s.index
		}
		return len(p.Steps) + s.index
	}
	for done := 0; done < len(p.Steps); {
		if len(ready) == 0 {
			return errors.New("a fault in kiln: the steps depend on each other in a circle")
		}
		taken := []*Step{slices.MinFunc(ready, func(a, b *Step) int { return rank(a) - rank(b) })}
		if bundles && taken[0].tiny() {
			taken = companions(taken[0], ready)
		}
		ready = slices.DeleteFunc(ready, func(s *Step) bool { return slices.Contains(taken, s) })
		for _, s := range taken {
			for _, b := range s.reads {
				unread[b]--
			}
			for _, succ := range s.succs {
				if waiting[succ]--; waiting[succ] == 0 {
					ready = append(ready, succ)
				}
			}
		}
		order, done = append(order, bundle(taken)), done+len(taken)
	}
	p.Steps = order
	for i, s := range order {
		s.index = i
	}
	if p.fused && p.target.Lanes > 1 {
		p.assignLanes()
	}
	return nil
}

// follows reports whether the step waits for a collective.
func (s *Step) follows() bool { return slices.ContainsFunc(s.preds, (*Step).collective) }

func (s *Step) tiny() bool {
	return s.Call == nil && s.Kernels[0].Size() <= tinyKernel
}

// large reports whether a buffer is too big to keep in the arena for a tiny step's convenience.
func large(b *loop.Buffer) bool { return b.Storage.Place == loop.Arena && b.Len > 4*tinyKernel }

// growth is how much more of the arena is in use after the step than before.
func (s *Step) growth(unread map[*loop.Buffer]int) int {
	bytes := 0
	for _, b := range s.writes {
		if b.Storage.Place == loop.Arena {
			bytes += b.Bytes()
		}
	}
	for _, b := range s.reads {
		if b.Storage.Place == loop.Arena && unread[b] == 1 {
			bytes -= b.Bytes()
		}
	}
	return bytes
}

// companions returns a tiny step with the others that can be launched with it. Those that nothing waits for keep to
// themselves, so as not to hold up the rest.
func companions(first *Step, ready []*Step) []*Step {
	taken, buffers := []*Step{first}, len(first.reads)+len(first.writes)
	for _, s := range ready {
		more := len(s.reads) + len(s.writes) + 2
		if s != first && s.tiny() && (len(s.succs) == 0) == (len(first.succs) == 0) && (first.follows() || !s.follows()) &&
			buffers+more <= bundleBuffers {
			taken, buffers = append(taken, s), buffers+more
		}
	}
	return taken
}

// bundle makes one step of several that do not depend on each other.
func bundle(steps []*Step) *Step {
	first := steps[0]
	for _, s := range steps[1:] {
		first.Kernels, first.nodes = append(first.Kernels, s.Kernels...), append(slices.Clip(first.nodes), s.nodes...)
		first.reads, first.writes = append(first.reads, s.reads...), append(first.writes, s.writes...)
		for _, pred := range s.preds {
			pred.succs = slices.DeleteFunc(pred.succs, func(x *Step) bool { return x == s })
			before(pred, first)
		}
		for _, succ := range s.succs {
			succ.preds = slices.DeleteFunc(succ.preds, func(x *Step) bool { return x == s })
			before(first, succ)
		}
	}
	return first
}
