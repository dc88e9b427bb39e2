package compiler

import (
	"cmp"
	"slices"

	"github.com/kiln/kiln/internal/compiler/loop"
)

// nearby is how many steps apart two kernels may be that are merged only because they read the same thing.
// Farther than that, the results of one would wait in memory for too long.
const nearby = 24

// pointsPerSavedByte says how little a merge may save: a byte of reading for so many points of the smaller kernel.
const pointsPerSavedByte = 8

// fuse merges kernels, wherever one reads what another writes or both read the same, and drops the buffers that
// nothing reads any more. Tiny kernels are merged with each other last, since a merge can rule out a later one and
// theirs save the least.
func (p *planner) fuse() error {
	for _, tiny := range []bool{false, true} {
		f := p.newFuser()
		f.tiny = tiny
		for _, s := range p.Steps {
			if err := p.ctx.Err(); err != nil {
				return err
			}
			f.enter(s)
			for merged := s.single(); merged; {
				merged = f.mergeBest(f.current(s))
			}
		}
		f.finish()
	}
	return nil
}

// sorted returns the steps in their order, but each after those that it waits for.
func sorted(steps []*Step) (order []*Step) {
	placed := map[*Step]bool{}
	var place func(s *Step)
	place = func(s *Step) {
		if !placed[s] {
			placed[s] = true
			for _, pred := range slices.SortedFunc(slices.Values(s.preds), func(a, b *Step) int {
				return a.index - b.index
			}) {
				place(pred)
			}
			order = append(order, s)
		}
	}
	for _, s := range steps {
		place(s)
	}
	return order
}

type fuser struct {
	*planner
	access
	tiny     bool                          // two tiny kernels may be merged
	into     map[*Step]*Step               // for a step that was merged, the one that it is part of
	replaces map[*loop.Buffer]*loop.Buffer // for a variable's new value, the old one
}

func (p *planner) newFuser() *fuser {
	f := &fuser{planner: p, access: newAccess(), into: map[*Step]*Step{}, replaces: map[*loop.Buffer]*loop.Buffer{}}
	for _, u := range p.updates {
		f.replaces[u.value] = u.old
	}
	for i, s := range p.Steps {
		s.index, s.preds, s.succs = i, nil, nil
	}
	return f
}

func (f *fuser) finish() {
	f.Steps = sorted(slices.DeleteFunc(f.Steps, func(s *Step) bool { return f.into[s] != nil }))
	f.dropUnread()
}

// canMerge reports whether no other step has to come between two.
func (f *fuser) canMerge(a, b *Step) bool { return !f.reaches(a, b, false) && !f.reaches(b, a, false) }

func (f *fuser) current(s *Step) *Step {
	for f.into[s] != nil {
		s = f.into[s]
	}
	return s
}

// enter adds a step to the graph of dependencies. An update comes after the readers of the value that it replaces,
// so that no merge stops it from being made in place.
func (f *fuser) enter(s *Step) {
	for _, b := range s.reads {
		for _, writer := range f.writers[b] {
			before(f.current(writer), s)
		}
	}
	for _, b := range s.writes {
		for _, reader := range f.readers[f.replaces[b]] {
			before(f.current(reader), s)
		}
	}
	f.note(s)
}

func (f *fuser) mergeBest(s *Step) bool {
	type candidate struct {
		first, second *Step
		kernel        *loop.Kernel
		saved         int
	}
	var candidates []candidate
	seen := map[*Step]bool{s: true}
	consider := func(other *Step) {
		other = f.current(other)
		if seen[other] || !other.single() || !f.tiny && other.tiny() && s.tiny() || apartInTime(other, s) {
			return
		}
		seen[other] = true
		c := candidate{first: other, second: s}
		if linked(s, other) {
			c.first, c.second = s, other
		}
		c.kernel, c.saved = loop.Merge(c.first.Kernels[0], c.second.Kernels[0])
		if c.saved*pointsPerSavedByte >= min(other.Kernels[0].Size(), s.Kernels[0].Size()) {
			candidates = append(candidates, c)
		}
	}
	for _, b := range s.reads {
		for _, writer := range f.writers[b] {
			consider(writer)
		}
		for _, reader := range slices.Backward(f.readers[b]) {
			if s.index-reader.index > nearby {
				break
			}
			if b.Len*16 > s.Kernels[0].Size() {
				consider(reader)
			}
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.saved, a.saved) })
	for _, c := range candidates {
		if f.canMerge(c.first, c.second) {
			c.first.Kernels[0], c.first.index = c.kernel, max(c.first.index, c.second.index)
			f.merge(c.first, c.second)
			return true
		}
	}
	return false
}

// merge makes second a part of first, which already has its code.
func (f *fuser) merge(first, second *Step) {
	gone := func(s *Step) bool { return s == second }
	for _, pred := range second.preds {
		pred.succs = slices.DeleteFunc(pred.succs, gone)
		before(pred, first)
	}
	for _, succ := range second.succs {
		succ.preds = slices.DeleteFunc(succ.preds, gone)
		before(first, succ)
	}
	first.nodes, f.into[second] = append(first.nodes, second.nodes...), first
	first.refresh()
}

// dropUnread removes the stores that nothing reads.
func (p *planner) dropUnread() {
	dropped := false
	read := map[*loop.Buffer]bool{}
	for _, u := range p.updates {
		read[u.value] = true
	}
	for _, s := range p.Steps {
		for _, b := range s.reads {
			read[b] = true
		}
	}
	wanted := func(b *loop.Buffer) bool { return read[b] || b.Storage.Place != loop.Arena }
	p.Steps = slices.DeleteFunc(p.Steps, func(s *Step) bool {
		if !slices.ContainsFunc(s.writes, wanted) {
			dropped = true
			return true
		}
		if s.single() && slices.ContainsFunc(s.writes, func(b *loop.Buffer) bool { return !wanted(b) }) {
			s.Kernels[0], dropped = s.Kernels[0].Prune(wanted).Simplify(), true
			s.refresh()
		}
		return false
	})
	if dropped {
		p.dropUnread()
	}
}
