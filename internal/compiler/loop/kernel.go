// Package loop describes fused kernels: scalar code that runs at every point of a nest of loops, reading and
// writing memory at addresses that are linear in the loop counters. The compiler makes and merges them; the GPU
// back end turns them into CUDA C, and the CPU back end runs them tile by tile.
package loop

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// Buffer is a value in memory. Several may share one Storage, one after another.
type Buffer struct {
	ID      int
	DType   ir.DType // as stored: a load or store converts between float types
	Len     int
	Storage *Storage
}

// Bytes is the buffer's size.
func (b *Buffer) Bytes() int { return b.Len * b.DType.Size() }

// Storage is a block of memory.
type Storage struct {
	Place Place
	Index int // among the plan's inputs, outputs, variables or literals; in the arena, the offset in bytes
	Bytes int
}

// Place is who owns a Storage.
type Place uint8

// The places.
const (
	Arena Place = iota
	Input
	Output
	Variable
	Literal
	Scratch // a part of the step's, at an offset
)

// Kind is what an instruction does.
type Kind uint8

// The kinds. A comment gives the arguments.
const (
	Const    Kind = iota
	Position      // the value of Index
	Load          // optionally a mask: where it is false the address may be out of range, and the value is unused
	Compute       // those of Op, which is elementwise
	Random        // seed, step: the uniform value of Stream at Index
	Reduce        // the value to combine, by Op, over the reduced dimensions
	Store         // the value and, optionally, a mask. With Op OpAdd it adds to what is there
)

// Instr is one instruction. Its value is known by its place in the kernel's code.
type Instr struct {
	Kind   Kind
	Op     ir.Op
	DType  ir.DType
	Args   []int
	Const  ir.Scalar
	Buffer *Buffer
	Index  Index
	Stream int
	// Parts, if above 0, makes a Store one of partial sums. Its buffer has so many rows, which it fills so that they
	// add up to the sum of the values at each Index.
	Parts int
}

// Operands returns every instruction whose value this one needs.
func (in *Instr) Operands() []int {
	operands := slices.Clip(in.Args)
	for _, t := range in.Index.Terms {
		operands = append(operands, t.Value)
	}
	return operands
}

// IsPlainLoad reports whether it is a load that needs no other instruction, and so can be made at any time.
func (in *Instr) IsPlainLoad() bool { return in.Kind == Load && len(in.Operands()) == 0 }

// Kernel is a nest of loops, outermost first, around its code. No dimension has length 1.
//
// At each point its stores come after all its loads. So it may write a buffer over one that it reads, if it uses the
// same index for both.
type Kernel struct {
	Dims    []int
	Reduced []bool
	Code    []Instr
}

// Size is the number of points.
func (k *Kernel) Size() int { return ir.Shape(k.Dims).Size() }

// Select returns the positions of the reduced dimensions, or of the others.
func (k *Kernel) Select(reduced bool) []int {
	var dims []int
	for d := range k.Dims {
		if k.Reduced[d] == reduced {
			dims = append(dims, d)
		}
	}
	return dims
}

// Extent is the number of points that some dimensions span.
func (k *Kernel) Extent(dims []int) int {
	size := 1
	for _, d := range dims {
		size *= k.Dims[d]
	}
	return size
}

// Reduces reports whether any dimension is reduced.
func (k *Kernel) Reduces() bool { return slices.Contains(k.Reduced, true) }

// Rows reports whether the kernel reduces along its innermost dimension.
func (k *Kernel) Rows() bool { return len(k.Dims) > 0 && k.Reduced[len(k.Dims)-1] }

// Scatters reports whether the kernel stores at addresses that depend on data, where points may collide.
func (k *Kernel) Scatters() bool {
	return slices.ContainsFunc(k.Code, func(in Instr) bool { return in.Kind == Store && in.Index.Terms != nil })
}

// Buffers returns the buffers that instructions of a kind use, each once.
func (k *Kernel) Buffers(kind Kind) []*Buffer {
	var buffers []*Buffer
	for i := range k.Code {
		if in := &k.Code[i]; in.Kind == kind && !slices.Contains(buffers, in.Buffer) {
			buffers = append(buffers, in.Buffer)
		}
	}
	return buffers
}

// Varies reports, for each instruction, whether it differs along any of the given dimensions.
func (k *Kernel) Varies(dims []int) []bool {
	varies := make([]bool, len(k.Code))
	acrossKept := slices.ContainsFunc(dims, func(d int) bool { return !k.Reduced[d] })
	for i := range k.Code {
		in := &k.Code[i]
		if in.Kind == Reduce {
			varies[i] = acrossKept
			continue
		}
		varies[i] = slices.ContainsFunc(in.Operands(), func(a int) bool { return varies[a] }) ||
			slices.ContainsFunc(dims, func(d int) bool { return in.Index.Step(d) != 0 })
	}
	return varies
}

// Stages gives, for each instruction, the number of passes over the reduced dimensions that must come before it.
func (k *Kernel) Stages() []int {
	stages := make([]int, len(k.Code))
	for i := range k.Code {
		for _, a := range k.Code[i].Operands() {
			stages[i] = max(stages[i], stages[a])
		}
		if k.Code[i].Kind == Reduce {
			stages[i]++
		}
	}
	return stages
}

// Revisits reports whether the result of a reduction is used in a later pass over the reduced dimensions.
func (k *Kernel) Revisits() bool {
	inner, stages := k.Varies(k.Select(true)), k.Stages()
	for i := range k.Code {
		if inner[i] && stages[i] > 0 || stages[i] > 1 {
			return true
		}
	}
	return false
}

// Needs marks the instructions that roots need, themselves included, without looking behind those that stop.
func (k *Kernel) Needs(roots []int, stop func(i int) bool) []bool {
	needed := make([]bool, len(k.Code))
	for _, i := range roots {
		needed[i] = true
	}
	for i := len(k.Code) - 1; i >= 0; i-- {
		if needed[i] && (stop == nil || !stop(i)) {
			for _, a := range k.Code[i].Operands() {
				needed[a] = true
			}
		}
	}
	return needed
}

// Where returns the instructions for which keep is true.
func (k *Kernel) Where(keep func(i int, in *Instr) bool) []int {
	var found []int
	for i := range k.Code {
		if keep(i, &k.Code[i]) {
			found = append(found, i)
		}
	}
	return found
}

// InPlace reports whether the kernel may write one buffer over another.
func (k *Kernel) InPlace(written, read *Buffer) bool {
	if written.DType != read.DType || written.Len != read.Len {
		return false
	}
	for i := range k.Code {
		for j := range k.Code {
			store, load := &k.Code[i], &k.Code[j]
			if store.Kind != Store || store.Buffer != written {
				break
			}
			if load.Kind == Load && load.Buffer == read &&
				(store.Index.Terms != nil || store.Parts > 0 || !load.Index.Equal(store.Index)) {
				return false
			}
		}
	}
	return true
}
