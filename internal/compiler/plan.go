package compiler

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
)

// Plan is a compiled graph. Running its steps in order is always right. They may also run on their lanes, side by
// side, if each waits for those that it lists.
type Plan struct {
	Steps    []*Step
	Vars     []backend.VarUse
	Literals [][]byte
	Arena    int // bytes
	Lanes    int
}

// Step is a call into a library, or else one or more kernels that do not depend on each other.
type Step struct {
	// Call is a matrix product or a claimed composite. A product that accumulates has its c in Out[0]'s storage.
	Call    *ir.Node
	In, Out []Operand
	Kernels []*loop.Kernel

	// Scratch is memory that is the step's alone while it runs.
	Scratch *loop.Storage
	Lane    int
	Urgent  bool    // its lane should have the priority
	After   []*Step // on other lanes

	nodes   []*ir.Node // that it computes
	tied    *loop.Buffer
	reads   []*loop.Buffer
	writes  []*loop.Buffer
	preds   []*Step
	succs   []*Step
	visited int
	index   int // in the order
	beside  int // how many of the steps after it start while it runs, where that is known
}

// Operand is a strided view of a buffer, in elements.
type Operand struct {
	Buffer  *loop.Buffer
	Offset  int
	Shape   ir.Shape
	Strides []int
}

// Matrix describes an operand of a matrix product.
type Matrix struct {
	Rows, Cols int
	Transposed bool // its columns are contiguous, not its rows
	Leading    int  // the distance between rows or, if transposed, columns
	Batch      int  // the number of matrices
	Stride     int  // between them
}

// Matrix returns the operand as a batch of matrices. The compiler has seen to it that a product's operands are.
func (o Operand) Matrix() Matrix {
	m, _ := o.matrix()
	return m
}

func (o Operand) isMatrix() bool {
	_, ok := o.matrix()
	return ok
}

func (o Operand) matrix() (Matrix, bool) {
	rank := len(o.Shape)
	m := Matrix{Rows: o.Shape[rank-2], Cols: o.Shape[rank-1], Batch: o.Shape[:rank-2].Size()}
	batch := reshapeStrides(o.Shape[:rank-2], o.Strides, ir.Shape{m.Batch})
	if batch == nil || batch[0] < 0 {
		return m, false
	}
	m.Stride = batch[0]
	fits := func(outer, inner int) bool {
		if m.Leading = o.Strides[outer]; o.Shape[outer] == 1 {
			m.Leading = o.Shape[inner]
		}
		return (o.Strides[inner] == 1 || o.Shape[inner] == 1) && m.Leading >= o.Shape[inner]
	}
	if fits(rank-2, rank-1) {
		return m, true
	}
	m.Transposed = true
	return m, fits(rank-1, rank-2)
}

// Attr returns the Attr of the step's call, or nil if it has none.
func (s *Step) Attr() any {
	if s.Call == nil {
		return nil
	}
	return s.Call.Attr
}

// Product names the operands of a step that is a matrix product.
func (s *Step) Product() ir.Product[Operand] { return ir.ProductOf(s.Call.Attr.(ir.MatMul), s.In) }

// single reports whether the step is one kernel, which may merge with others.
func (s *Step) single() bool { return len(s.Kernels) == 1 }

// Reads reports whether the step reads a buffer.
func (s *Step) Reads(b *loop.Buffer) bool { return slices.Contains(s.reads, b) }

// Collective reports whether the step waits for other workers.
func (s *Step) Collective() bool {
	_, ok := s.Attr().(*backend.AllReduce)
	return ok
}

// Changes returns the variables that the step writes.
func (s *Step) Changes() (variables []*loop.Storage) {
	for _, b := range s.writes {
		if b.Storage.Place == loop.Variable {
			variables = append(variables, b.Storage)
		}
	}
	return variables
}

// Describe returns the step's name and position.
func (s *Step) Describe() (name, pos string) { return s.Name(), s.Pos() }

// Name says what the step computes.
func (s *Step) Name() string {
	var names []string
	for _, n := range s.nodes {
		name := strings.TrimSuffix(n.Call, ".Forward")
		if name == "" || s.Call != nil {
			name = n.Name()
		}
		if n.Gradient {
			name += "'"
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if len(names) > 4 {
		names = append(names[:4], "...")
	}
	name := strings.Join(names, " + ")
	if s.Call != nil {
		return fmt.Sprint(name, " ", ir.Types(s.Call.In[:min(2, len(s.Call.In))]))
	}
	if len(s.Kernels) > 1 {
		return fmt.Sprintf("%s [%d kernels]", name, len(s.Kernels))
	}
	return fmt.Sprint(name, " ", s.Kernels[0].Dims)
}

// Pos returns the file and line that the step comes from.
func (s *Step) Pos() string { return s.nodes[0].Pos() }

func (p *Plan) String() string {
	var w strings.Builder
	numbers := map[*Step]int{}
	for i, s := range p.Steps {
		numbers[s] = i
		fmt.Fprintf(&w, "step %d, lane %d", i, s.Lane)
		for _, earlier := range s.After {
			fmt.Fprint(&w, ", after ", numbers[earlier])
		}
		fmt.Fprintf(&w, ": %s  // %s\n\treads %v, writes", s.Name(), s.Pos(), s.reads)
		for _, b := range s.writes {
			fmt.Fprintf(&w, " %v (%v x %d, %v)", b, b.DType, b.Len, b.Storage)
		}
		for _, k := range s.Kernels {
			fmt.Fprintf(&w, "\n\t%s", strings.ReplaceAll(k.String(), "\n", "\n\t"))
		}
		w.WriteByte('\n')
	}
	fmt.Fprintf(&w, "arena: %d bytes\n", p.Arena)
	return w.String()
}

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

// refresh works out what a step reads and writes.
func (s *Step) refresh() *Step {
	s.reads, s.writes = nil, nil
	type use struct {
		list   *[]*loop.Buffer
		buffer *loop.Buffer
	}
	seen := map[use]bool{}
	add := func(to *[]*loop.Buffer, buffers ...*loop.Buffer) {
		for _, b := range buffers {
			if b != nil && !seen[use{to, b}] {
				*to, seen[use{to, b}] = append(*to, b), true
			}
		}
	}
	for _, k := range s.Kernels {
		add(&s.reads, k.Buffers(loop.Load)...)
		add(&s.writes, k.Buffers(loop.Store)...)
	}
	for _, o := range s.In {
		add(&s.reads, o.Buffer)
	}
	for _, o := range s.Out {
		add(&s.writes, o.Buffer)
	}
	add(&s.reads, s.tied)
	return s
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
		if stack = stack[:len(stack)-1]; s == to {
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
