package compiler

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/loop"
)

// place decides which values are written over others: a variable's new value over its old one, and a scatter or an
// accumulating product over its base. That needs every other reader of the old value to come first. Where that is
// impossible, it adds a copy.
func (p *planner) place() error {
	a := p.link()
	updates := map[*loop.Buffer]update{}
	for _, u := range p.updates {
		updates[u.value] = u
	}
	for _, s := range slices.Clone(p.Steps) {
		if s.tied == nil {
			continue
		}
		out := s.writes[0]
		_, wantedLater := updates[s.tied]
		own := updates[out].old == s.tied
		free := own || s.tied.Storage.Place == loop.Arena && !wantedLater
		switch {
		case !free || s.readsApartFromTie() || !p.orderReaders(a.readers[s.tied], s):
			c := p.addCopy(out, s.tied, s, a)
			before(c, s)
			s.tied = out
		case own:
			p.move(out.Storage, s.tied.Storage)
		default:
			p.move(s.tied.Storage, out.Storage)
		}
	}
	for _, u := range p.updates {
		if u.value.Storage == u.storage || u.value.Len == 0 {
			continue
		}
		var writers []*Step
		for _, s := range p.Steps {
			if slices.ContainsFunc(s.writes, func(b *loop.Buffer) bool { return b.Storage == u.value.Storage }) {
				writers = append(writers, s)
			}
		}
		if p.updateInPlace(u, writers, a) {
			p.move(u.value.Storage, u.storage)
			continue
		}
		final := p.newBuffer(u.value.DType, u.value.Len)
		final.Storage = u.storage
		c := p.addCopy(final, u.value, writers[0], a)
		for _, reader := range a.readers[u.old] {
			before(reader, c)
		}
	}
	return nil
}

func (p *planner) updateInPlace(u update, writers []*Step, a access) bool {
	for _, w := range writers {
		if slices.Contains(w.reads, u.old) {
			if len(writers) > 1 || !w.inPlace(u.value, u.old) {
				return false
			}
		}
	}
	return p.orderReaders(a.readers[u.old], writers...)
}

// readsApartFromTie reports whether a step reads its tied buffer in some other role too.
func (s *Step) readsApartFromTie() bool {
	loads := func(k *loop.Kernel) bool { return slices.Contains(k.Buffers(loop.Load), s.tied) }
	return slices.ContainsFunc(s.code(), loads) ||
		s.Call != nil && (s.In[0].Buffer == s.tied || s.In[1].Buffer == s.tied)
}

// orderReaders makes writers wait for readers, unless a reader needs what one of them writes.
func (p *planner) orderReaders(readers []*Step, writers ...*Step) bool {
	for _, w := range writers {
		for _, r := range readers {
			if r != w && p.reaches(w, r, true) {
				return false
			}
		}
	}
	for _, w := range writers {
		for _, r := range readers {
			before(r, w)
		}
	}
	return true
}

// move puts the buffers of one storage into another.
func (p *planner) move(from, to *loop.Storage) {
	for _, b := range p.buffers {
		if b.Storage == from {
			b.Storage = to
		}
	}
}

// addCopy adds a step that copies a buffer, on behalf of another step.
func (p *planner) addCopy(dst, src *loop.Buffer, like *Step, a access) *Step {
	c := (&Step{Kernels: []*loop.Kernel{loop.Copy(dst, src)}, nodes: like.nodes, index: like.index}).refresh()
	for _, writer := range a.writers[src] {
		before(writer, c)
	}
	a.note(c)
	p.Steps = slices.Insert(p.Steps, slices.Index(p.Steps, like), c)
	return c
}
