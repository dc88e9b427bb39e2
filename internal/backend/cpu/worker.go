package cpu

import (
	"github.com/kiln/kiln/internal/backend/cpu/simd"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// class is how elements are held while they are worked on.
type class uint8

const (
	floats   class = iota // float32, for the narrower floats too, and for bools as 0 and 1
	doubles               // float64
	integers              // int64
	numClasses
)

func classOf(d ir.DType) class {
	switch {
	case d == ir.F64:
		return doubles
	case d.IsInt():
		return integers
	}
	return floats
}

// register holds a value's elements, in the slice of its class.
type register struct {
	f []float32
	d []float64
	i []int64
}

func (r register) slice(from, to int) register {
	switch {
	case r.f != nil:
		r.f = r.f[from:to]
	case r.d != nil:
		r.d = r.d[from:to]
	default:
		r.i = r.i[from:to]
	}
	return r
}

func (r register) copyFrom(src register) {
	copy(r.f, src.f)
	copy(r.d, src.d)
	copy(r.i, src.i)
}

// fillFrom sets every element to one of src's.
func (r register) fillFrom(src register, i int) {
	switch {
	case r.f != nil:
		simd.Fill(r.f, src.f[i])
	case r.d != nil:
		fill(r.d, src.d[i])
	default:
		fill(r.i, src.i[i])
	}
}

func (r register) fill(s ir.Scalar) {
	simd.Fill(r.f, float32(s.F)+float32(s.I))
	fill(r.d, s.F)
	fill(r.i, s.I)
}

func fill[T any](s []T, x T) {
	for i := range s {
		s[i] = x
	}
}

func newRegister(c class, n int) register {
	switch c {
	case doubles:
		return register{d: make([]float64, n)}
	case integers:
		return register{i: make([]int64, n)}
	}
	return register{f: simd.Alloc(n)}
}

// level is how finely a value varies.
type level uint8

const (
	uniform level = iota
	perOuter
	perPoint
)

// value is the result of an op.
type value struct {
	class class
	level level
	slot  int
}

// op is one vector operation on a worker's tile.
type op func(w *worker)

// worker is one thread's state.
type worker struct {
	program *program
	epoch   uint64
	memory  *memory

	outerAt, outerCount int
	innerAt, innerCount int
	split               int

	slots     [numClasses][]register
	registers []register // each value's elements: in its slot, or still in memory
	inSlot    []int      // for each value, the length of its register if that is its slot, and otherwise 0
	cached    []bool     // for each value, whether its register has the elements of its pattern
	offsets   []int
	runs      []run
	addresses []int64
	_         [64]byte // keeps workers off each other's cache lines
}

// enter prepares the worker for a run of a program, unless it is already in it.
func (w *worker) enter(p *program, m *memory) *worker {
	if w.program == p && w.epoch == p.epoch {
		return w
	}
	w.program, w.epoch, w.memory = p, p.epoch, m
	for c, needed := range p.slots {
		for len(w.slots[c]) < needed {
			// The extra cache line keeps registers from falling on the same sets.
			w.slots[c] = append(w.slots[c], newRegister(class(c), wholeRow+16*len(w.slots[c])))
		}
	}
	if len(w.registers) < len(p.values) {
		w.registers, w.inSlot = make([]register, len(p.values)), make([]int, len(p.values))
		w.addresses = make([]int64, wholeRow)
	}
	clear(w.inSlot[:len(p.values)])
	w.cached = append(w.cached[:0], make([]bool, len(p.values))...)
	w.outerAt, w.outerCount, w.innerAt, w.innerCount = 0, 1, 0, 1
	w.do(p.prologue)
	return w
}

func (w *worker) startOuter(at, end int) {
	w.outerAt, w.outerCount = at, min(w.program.outerBlock, end-at)
}

func (w *worker) do(ops []op) {
	for _, op := range ops {
		op(w)
	}
}

func (w *worker) runPasses(from, to int) {
	block := w.program.innerBlock
	for _, pass := range w.program.passes {
		if !pass.looped {
			w.innerAt, w.innerCount = 0, block
			w.do(pass.ops)
			continue
		}
		for at := from; at < to; at += block {
			w.innerAt, w.innerCount = at, min(block, to-at)
			w.do(pass.ops)
		}
	}
}

// count is the number of elements that a value of a level has in the current tile.
func (w *worker) count(l level) int {
	switch l {
	case uniform:
		return 1
	case perOuter:
		return w.outerCount
	}
	return w.outerCount * w.innerCount
}

// target returns where to put a value.
func (w *worker) target(id int) *register {
	v := &w.program.values[id]
	if n := w.count(v.level); w.inSlot[id] != n {
		w.registers[id], w.inSlot[id] = w.slots[v.class][v.slot].slice(0, n), n
	}
	return &w.registers[id]
}
