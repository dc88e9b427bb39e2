package loop

import (
	"math"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// Builder adds instructions to a kernel, each distinct one once.
type Builder struct {
	Kernel
	known map[instrKey]int
}

type instrKey struct {
	kind   Kind
	op     ir.Op
	dtype  ir.DType
	args   [3]int
	value  uint64
	buffer *Buffer
	index  string
}

// NewBuilder starts a kernel over the given dimensions.
func NewBuilder(dims []int, reduced []bool) *Builder {
	return &Builder{Kernel: Kernel{Dims: dims, Reduced: reduced}, known: map[instrKey]int{}}
}

// Add returns the place of an instruction in the code.
func (b *Builder) Add(in Instr) int {
	key := instrKey{
		kind: in.Kind, op: in.Op, dtype: in.DType, buffer: in.Buffer, index: string(in.Index.Append(nil)),
		value: math.Float64bits(in.Const.F) ^ uint64(in.Const.I) ^ uint64(in.Stream),
	}
	for i, a := range in.Args {
		key.args[i] = a + 1
	}
	if i, ok := b.known[key]; ok {
		return i
	}
	b.known[key] = len(b.Code)
	b.Code = append(b.Code, in)
	return len(b.Code) - 1
}

// Compute adds an elementwise op.
func (b *Builder) Compute(op ir.Op, d ir.DType, args ...int) int {
	if op == ir.OpCast && b.Code[args[0]].DType == d {
		return args[0]
	}
	return b.Add(Instr{Kind: Compute, Op: op, DType: d, Args: args})
}

// Const adds a constant, rounded to its type.
func (b *Builder) Const(d ir.DType, s ir.Scalar) int {
	s.F = d.Round(s.F)
	return b.Add(Instr{Kind: Const, DType: d, Const: s})
}

// moved returns an instruction whose operands have new places.
func (in Instr) moved(to []int) Instr {
	in.Args, in.Index.Terms = slices.Clone(in.Args), slices.Clone(in.Index.Terms)
	for i, a := range in.Args {
		in.Args[i] = to[a]
	}
	for i, t := range in.Index.Terms {
		in.Index.Terms[i].Value = to[t.Value]
	}
	return in
}

// Prune returns the kernel with only the stores to buffers that are wanted, and what those need.
func (k *Kernel) Prune(wanted func(*Buffer) bool) *Kernel {
	needed := k.Needs(k.Where(func(_ int, in *Instr) bool { return in.Kind == Store && wanted(in.Buffer) }), nil)
	out, to := &Kernel{Dims: k.Dims, Reduced: k.Reduced}, make([]int, len(k.Code))
	for i, in := range k.Code {
		if needed[i] {
			to[i], out.Code = len(out.Code), append(out.Code, in.moved(to))
		}
	}
	return out
}

// Copy returns a kernel that copies one buffer to another.
func Copy(dst, src *Buffer) *Kernel {
	at := Index{Steps: []int{1}}
	k := &Kernel{Dims: []int{dst.Len}, Reduced: []bool{false}, Code: []Instr{
		{Kind: Load, DType: src.DType, Buffer: src, Index: at},
		{Kind: Store, DType: src.DType, Buffer: dst, Index: at, Args: []int{0}},
	}}
	return k.Simplify()
}

// Part returns a kernel that stores just one of k's buffers, or nil unless that has a value for each point and
// needs no reduction.
func (k *Kernel) Part(b *Buffer) *Kernel {
	part := k.Prune(func(stored *Buffer) bool { return stored == b })
	if b.Len != k.Size() || slices.ContainsFunc(part.Code, func(in Instr) bool { return in.Kind == Reduce }) {
		return nil
	}
	part.Reduced = make([]bool, len(k.Dims))
	return part.Simplify()
}
