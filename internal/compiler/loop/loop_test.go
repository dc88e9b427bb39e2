package loop_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
	"github.com/kiln/kiln/internal/testing/irtest"
)

func buffer(id, length int) *loop.Buffer { return &loop.Buffer{ID: id, DType: ir.F32, Len: length} }

// square returns a kernel that reads src with some steps, and stores the squares densely. It adds them up along the
// last dimension if reduce is set.
func square(dst, src *loop.Buffer, dims, steps []int, reduce bool) *loop.Kernel {
	b, stored := loop.NewBuilder(dims, make([]bool, len(dims))), ir.Shape(dims).Strides()
	x := b.Add(loop.Instr{Kind: loop.Load, DType: ir.F32, Buffer: src, Index: loop.Index{Steps: steps}})
	x = b.Compute(ir.OpMul, ir.F32, x, x)
	if last := len(dims) - 1; reduce {
		b.Reduced[last], stored = true, append(ir.Shape(dims[:last]).Strides(), 0)
		x = b.Add(loop.Instr{Kind: loop.Reduce, Op: ir.OpAdd, DType: ir.F32, Args: []int{x}})
	}
	b.Add(loop.Instr{Kind: loop.Store, DType: ir.F32, Buffer: dst, Index: loop.Index{Steps: stored}, Args: []int{x}})
	return &b.Kernel
}

// result runs kernels in turn, on buffers that start as 0, 1, 2 and so on, and returns one of those.
func result(of *loop.Buffer, kernels ...*loop.Kernel) []float64 {
	memory := map[*loop.Buffer][]float64{}
	at := func(b *loop.Buffer, index int) *float64 {
		for len(memory[b]) < b.Len {
			memory[b] = append(memory[b], float64(len(memory[b])))
		}
		return &memory[b][index]
	}
	for _, k := range kernels {
		irtest.RunKernel(k, at)
	}
	return memory[of]
}

// randomKernel reads all of src, in a nest of any shape and order, and returns what it stores.
func randomKernel(r *rand.Rand, src *loop.Buffer, id int) (*loop.Kernel, *loop.Buffer) {
	var shape ir.Shape
	for left := src.Len; left > 1; {
		if length := 2 + r.IntN(left-1); left%length == 0 {
			shape, left = append(shape, length), left/length
		}
	}
	dims, steps := slices.Clone(shape), shape.Strides()
	if r.IntN(3) == 0 {
		slices.Reverse(dims)
		slices.Reverse(steps)
	}
	dst, reduce := buffer(id, src.Len), len(dims) > 1 && r.IntN(3) == 0
	if reduce {
		dst.Len /= dims[len(dims)-1]
	}
	return square(dst, src, dims, steps, reduce), dst
}

func TestAMergedKernelDoesTheWorkOfBoth(t *testing.T) {
	merges := 0
	for seed := range uint64(1000) {
		r, x := rand.New(rand.NewPCG(seed, 0)), buffer(0, 24)
		first, y := randomKernel(r, x, 1)
		second, z := randomKernel(r, []*loop.Buffer{x, y, y}[seed%3], 2)
		merged, _ := loop.Merge(first, second)
		if merged == nil {
			continue
		}
		merges++
		what := fmt.Sprintf("seed %d: %v\n%v\nas %v", seed, first, second, merged)
		irtest.Near(t, what, result(y, merged), result(y, first), 0)
		irtest.Near(t, what, result(z, merged), result(z, first, second), 0)
		pruned := merged.Prune(func(b *loop.Buffer) bool { return b == z })
		irtest.Near(t, "pruned, "+what, result(z, pruned), result(z, first, second), 0)
		if !slices.Equal(pruned.Buffers(loop.Load), []*loop.Buffer{x}) || len(pruned.Buffers(loop.Store)) != 1 {
			t.Fatalf("%s\nstill uses the first kernel's result once pruned: %v", what, pruned)
		}
	}
	if merges < 300 {
		t.Errorf("only %d pairs were merged", merges)
	}
}

func TestMergeCountsWhatItSavesAndRefusesOtherPoints(t *testing.T) {
	x, y, z := buffer(0, 16), buffer(1, 16), buffer(2, 16)
	first := square(y, x, []int{16}, []int{1}, false)
	merged, saved := loop.Merge(first, square(z, y, []int{4, 4}, []int{4, 1}, true))
	if merged == nil || saved != y.Bytes() {
		t.Fatalf("a reduction of the result gave %v, saving %d bytes", merged, saved)
	}
	if pruned := merged.Prune(func(b *loop.Buffer) bool { return b == y }); len(pruned.Code) != len(first.Code) {
		t.Errorf("pruning left %v", pruned)
	}
	if merged, _ := loop.Merge(first, square(z, y, []int{4, 4}, []int{1, 4}, false)); merged != nil {
		t.Errorf("a transposed reader was merged: %v", merged)
	}
}

func TestCutAndSimplifyKeepTheResult(t *testing.T) {
	x, y := buffer(0, 24), buffer(1, 24)
	k := square(y, x, []int{4, 6}, []int{1, 4}, false)
	for points, want := range map[int][]int{2: {2, 2, 6}, 4: {4, 6}, 8: {4, 2, 3}, 12: {4, 3, 2}, 3: nil, 6: nil} {
		cut := k.Cut(points)
		if cut == nil && want == nil {
			continue
		}
		if cut == nil || !slices.Equal(cut.Dims, want) || !slices.Equal(cut.Simplify().Dims, k.Dims) {
			t.Fatalf("a cut at %d points gave %v, want the dimensions %v", points, cut, want)
		}
		irtest.Near(t, "cut", result(y, cut), result(y, k), 0)
		irtest.Near(t, "joined again", result(y, cut.Simplify()), result(y, k), 0)
	}
}

func TestInPlace(t *testing.T) {
	x, y, narrow := buffer(0, 16), buffer(1, 16), &loop.Buffer{DType: ir.BF16, Len: 16}
	for name, c := range map[string]struct {
		dst   *loop.Buffer
		steps []int
		want  bool
	}{
		"the same index": {y, []int{4, 1}, true},
		"transposed":     {y, []int{1, 4}, false},
		"broadcast":      {y, []int{0, 1}, false},
		"another type":   {narrow, []int{4, 1}, false},
	} {
		if got := square(c.dst, x, []int{4, 4}, c.steps, false).InPlace(c.dst, x); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
