package compiler

import (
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

// Step is a call that the back end has claimed, or else one or more kernels that do not depend on each other.
type Step struct {
	// Call is a matrix product or a claimed composite. A product that accumulates has its c in Out[0]'s storage.
	Call    *ir.Node
	In, Out []Operand
	Kernels []*loop.Kernel
	// Prologue, if set, is a kernel that runs inside the call, and makes In[0], which has no memory.
	// Epilogue likewise reads Out[0], as each part of that is made.
	Prologue, Epilogue *loop.Kernel
	// ResultInRegisters is set if Out[0] has no memory, since only the epilogue reads it.
	ResultInRegisters bool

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

// IsMatrix reports whether the operand lies as a batch of matrices does.
func (o Operand) IsMatrix() bool {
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
		m.Leading = o.Strides[outer]
		if o.Shape[outer] == 1 {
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

// code returns all the step's kernels.
func (s *Step) code() []*loop.Kernel {
	all := slices.Concat([]*loop.Kernel{s.Prologue}, s.Kernels, []*loop.Kernel{s.Epilogue})
	return slices.DeleteFunc(all, func(k *loop.Kernel) bool { return k == nil })
}

// inPlace reports whether the step may write one buffer over another that it reads.
func (s *Step) inPlace(written, read *loop.Buffer) bool {
	if s.single() {
		return s.Kernels[0].InPlace(written, read)
	}
	isRead := func(o Operand) bool { return o.Buffer == read }
	return s.Epilogue != nil && s.Prologue == nil && written != s.Out[0].Buffer && !slices.ContainsFunc(s.In, isRead) &&
		s.Epilogue.InPlace(written, read)
}

// single reports whether the step is one kernel, which may merge with others.
func (s *Step) single() bool { return len(s.Kernels) == 1 }

// Writes reports whether the step writes a buffer.
func (s *Step) Writes(b *loop.Buffer) bool { return slices.Contains(s.writes, b) }

// Collective reports whether the step waits for other workers.
func (s *Step) Collective() bool {
	_, ok := s.Attr().(*backend.Collective)
	return ok
}

// sums reports whether it is a collective that sums, which goes as early as it can. One that gathers goes no sooner
// than it was traced, since its results take memory.
func (s *Step) sums() bool {
	return s.Collective() && s.Attr().(*backend.Collective).Kind != backend.AllGather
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
		if name == "" || n == s.Call {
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
		for _, k := range s.code() {
			fmt.Fprintf(&w, "\n\t%s", strings.ReplaceAll(k.String(), "\n", "\n\t"))
		}
		w.WriteByte('\n')
	}
	fmt.Fprintf(&w, "arena: %d bytes\n", p.Arena)
	return w.String()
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
	if s.Prologue != nil {
		seen[use{&s.reads, s.In[0].Buffer}], seen[use{&s.writes, s.In[0].Buffer}] = true, true
	}
	if s.Epilogue != nil {
		seen[use{&s.reads, s.Out[0].Buffer}], seen[use{&s.writes, s.Out[0].Buffer}] = true, s.ResultInRegisters
	}
	for _, o := range s.In {
		add(&s.reads, o.Buffer)
	}
	for _, o := range s.Out {
		add(&s.writes, o.Buffer)
	}
	for _, k := range s.code() {
		add(&s.reads, k.Buffers(loop.Load)...)
		add(&s.writes, k.Buffers(loop.Store)...)
	}
	add(&s.reads, s.tied)
	return s
}
