package compiler

import (
	"context"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
)

// planner holds a plan while it is being made.
type planner struct {
	*Plan
	ctx    context.Context
	graph  *ir.Graph
	target *Target
	fused  bool

	buffers []*loop.Buffer
	old     map[*ir.Var]*loop.Buffer // each variable's value when the step begins
	updates []update
	visit   int // marks the steps that the current search has seen
}

// update is a buffer that must end in a variable's storage.
type update struct {
	value   *loop.Buffer
	old     *loop.Buffer // nil if it is never read
	storage *loop.Storage
}

func (p *planner) newBuffer(d ir.DType, length int) *loop.Buffer {
	b := &loop.Buffer{ID: len(p.buffers), DType: d, Len: length, Storage: &loop.Storage{Bytes: length * d.Size()}}
	p.buffers = append(p.buffers, b)
	return b
}

// before makes one step wait for another.
func before(first, then *Step) {
	if first != then && !linked(first, then) {
		first.succs, then.preds = append(first.succs, then), append(then.preds, first)
	}
}

func linked(first, then *Step) bool {
	if len(first.succs) < len(then.preds) {
		return slices.Contains(first.succs, then)
	}
	return slices.Contains(then.preds, first)
}

// reaches reports whether to waits for from by way of at least one other step, or else, if direct, at all.
func (p *planner) reaches(from, to *Step, direct bool) bool {
	p.visit++
	stack := slices.Clone(from.succs)
	if !direct {
		stack = slices.DeleteFunc(stack, func(s *Step) bool { return s == to })
	}
	for len(stack) > 0 {
		s := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		if s == to {
			return true
		}
		if s.visited != p.visit {
			s.visited, stack = p.visit, append(stack, s.succs...)
		}
	}
	return false
}

// access lists the steps that read and write each buffer.
type access struct{ readers, writers map[*loop.Buffer][]*Step }

func newAccess() access { return access{map[*loop.Buffer][]*Step{}, map[*loop.Buffer][]*Step{}} }

func (a access) note(s *Step) {
	for _, b := range s.reads {
		a.readers[b] = append(a.readers[b], s)
	}
	for _, b := range s.writes {
		a.writers[b] = append(a.writers[b], s)
	}
}

// numberSteps gives each step its place in the plan, and returns which of them read and write each buffer.
func (p *planner) numberSteps() access {
	a := newAccess()
	for i, s := range p.Steps {
		s.index = i
		a.note(s)
	}
	return a
}

// link rebuilds the dependencies that come from the flow of values.
func (p *planner) link() access {
	a := newAccess()
	for _, s := range p.Steps {
		s.preds, s.succs = nil, nil
		a.note(s)
	}
	for _, s := range p.Steps {
		for _, b := range s.reads {
			for _, writer := range a.writers[b] {
				before(writer, s)
			}
		}
	}
	return a
}
