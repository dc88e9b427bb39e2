package compiler

import (
	"container/heap"
	"errors"
	"slices"
	"sort"

	"github.com/kiln/kiln/internal/compiler/loop"
)

// tinyKernel is the number of points below which launching a kernel takes longer than running it.
const tinyKernel = 1 << 15

// BundleBuffers is how many buffers a launch can have, within a GPU kernel's 4 KiB of parameters.
const BundleBuffers = 320

// schedule puts the steps in order, bundles small kernels, and gives each step a lane.
//
// The order is that of the trace, except that a step which takes no more memory than it frees goes as soon as what
// follows it can too. That is what moves each layer's update next to its gradient, while both are in the cache,
// and a total goes at once for the same reason.
// A sum over workers goes as early as it can, and what waits for one no earlier than it must, so that others
// overlap it.
func (p *planner) schedule() error {
	q := newReadyQueue(p)
	var order []*Step
	for done := 0; done < len(p.Steps); {
		if err := p.ctx.Err(); err != nil {
			return err
		}
		taken := q.take()
		if taken == nil {
			return errors.New("a fault in kiln: the steps depend on each other in a circle")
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

// readyQueue holds the steps that wait for no other, by rank. A step's rank only falls, and it is then queued again.
type readyQueue struct {
	*planner
	access
	bundles bool
	waiting map[*Step]int // for so many others; -1 once it is taken
	unread  map[*loop.Buffer]int
	ranks   intHeap // each is a class times the number of steps, plus a step's index
	tiny    []*Step
}

type intHeap struct{ sort.IntSlice }

func (h *intHeap) Push(x any) { h.IntSlice = append(h.IntSlice, x.(int)) }

func (h *intHeap) Pop() any {
	last := h.IntSlice[h.Len()-1]
	h.IntSlice = h.IntSlice[:h.Len()-1]
	return last
}

func newReadyQueue(p *planner) *readyQueue {
	q := &readyQueue{planner: p, access: newAccess(), bundles: p.fused && p.target.Bundles}
	q.waiting, q.unread = map[*Step]int{}, map[*loop.Buffer]int{}
	for i, s := range p.Steps {
		s.index, q.waiting[s] = i, len(s.preds)
		q.note(s)
		for _, b := range s.reads {
			q.unread[b]++
		}
	}
	q.push(p.Steps...)
	q.tiny = slices.DeleteFunc(slices.Clone(p.Steps), func(s *Step) bool { return len(s.preds) > 0 || !s.tiny() })
	return q
}

func (q *readyQueue) class(s *Step) int {
	last := func(x *Step) bool { return q.waiting[x] == 1 }
	switch {
	case s.sums() || !s.Collective() && !s.follows() && slices.ContainsFunc(s.succs, (*Step).sums):
		return 0
	case q.bundles && s.tiny() && len(s.succs) == 0 && !slices.ContainsFunc(s.reads, large):
		return 3 // these wait for each other, to go as one
	case !q.fused || s.follows() && q.target.Lanes > 1 || s.Collective():
	case s.growth(q.unread) <= 0 && (len(s.succs) == 0 || slices.ContainsFunc(s.succs, last)) || s.totals():
		return 1
	}
	return 2
}

// push queues those of some steps that are ready.
func (q *readyQueue) push(steps ...*Step) {
	for _, s := range steps {
		if q.waiting[s] == 0 {
			heap.Push(&q.ranks, q.class(s)*len(q.Steps)+s.index)
		}
	}
}

// release notes that a step waits for one fewer.
func (q *readyQueue) release(s *Step) {
	q.waiting[s]--
	switch {
	case q.waiting[s] == 1:
		q.push(s.preds...)
	case q.waiting[s] == 0 && q.bundles && s.tiny():
		q.tiny = append(q.tiny, s)
	}
	q.push(s)
}

// take returns the next step, with any that go in one launch with it, or nil if none is ready.
func (q *readyQueue) take() (taken []*Step) {
	for taken == nil && q.ranks.Len() > 0 {
		if s := q.Steps[heap.Pop(&q.ranks).(int)%len(q.Steps)]; q.waiting[s] == 0 {
			taken = []*Step{s}
		}
	}
	if taken != nil && q.bundles && taken[0].tiny() {
		taken = companions(taken[0], q.tiny)
		q.tiny = slices.DeleteFunc(q.tiny, func(s *Step) bool { return slices.Contains(taken, s) })
	}
	for _, s := range taken {
		q.waiting[s] = -1
	}
	for _, s := range taken {
		for _, b := range s.reads {
			q.unread[b]--
			if q.unread[b] == 1 {
				q.push(q.readers[b]...)
			}
		}
		for _, succ := range s.succs {
			q.release(succ)
		}
	}
	return taken
}

// follows reports whether the step waits for a sum over workers.
func (s *Step) follows() bool { return slices.ContainsFunc(s.preds, (*Step).sums) }

func (s *Step) tiny() bool {
	return s.single() && s.Kernels[0].Size() <= tinyKernel
}

// totals reports whether the step only reduces something large to a number, as for a gradient's norm.
func (s *Step) totals() bool {
	return s.single() && slices.ContainsFunc(s.reads, large) &&
		!slices.ContainsFunc(s.writes, func(b *loop.Buffer) bool { return b.Len > 1 })
}

// large reports whether a buffer is too big to keep in the arena while a tiny step waits to be bundled.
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
		if s != first && s.tiny() && (len(s.succs) == 0) == (len(first.succs) == 0) &&
			(first.follows() || !s.follows()) && buffers+more <= BundleBuffers {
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
