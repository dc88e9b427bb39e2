package kiln_test

import (
	"context"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
)

func TestBucketPadsAndCutsBack(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		var traced []int
		p := eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) tensors {
			traced = append(traced, in[0].Dim(1))
			return tensors{in[0].Add(in[1]).T(), in[0].Sum(), g.Length(0)}
		}, kiln.Bucket{Sizes: []int{2, 5}, Inputs: map[int]int{0: 1, 1: 0}, Results: map[int]int{0: 0}})
		for _, n := range []int{3, 1, 5, 2, 4} {
			x, y := enginetest.Random(n, 2, n), enginetest.Random(-n, n)
			want := enginetest.Run(t, eng, func(_ *kiln.Graph, in ...kiln.Tensor) tensors {
				return tensors{in[0].Add(in[1]).T(), in[0].Sum()}
			}, arrays(x, y))
			out := enginetest.Call(t, p, x, upload(t, eng, y))
			enginetest.Near(t, "the result that is cut back", out[0], want[0], enginetest.TolF32)
			enginetest.Near(t, "the sum over the padding", out[1], want[1], enginetest.TolF32)
			holds(t, out[2], float64(n))
		}
		if !slices.Equal(traced, []int{5, 2}) {
			t.Errorf("traced for lengths %v, want [5 2]", traced)
		}
	})
}

// There are more combinations here than a program without buckets keeps.
func TestPrepareCompilesEveryBucket(t *testing.T) {
	traces, sizes := 0, []int{2, 4, 6, 8, 10, 12}
	p := enginetest.Open(t, "cpu").Compile(func(g *kiln.Graph, in ...kiln.Tensor) tensors {
		traces++
		return tensors{in[0].Add(1), kiln.Stack(0, g.Length(0), g.Length(1))}
	}, kiln.Bucket{Sizes: sizes, Inputs: map[int]int{0: 0}, Results: map[int]int{0: 0}},
		kiln.Bucket{Sizes: sizes, Inputs: map[int]int{0: 1}, Results: map[int]int{0: 1}})
	must(t, p.Prepare(context.Background(), enginetest.Random(1, 7, 3)))
	prepared := traces
	for rows := range 13 {
		for columns := range 13 {
			out := enginetest.Call(t, p, kiln.NewArray(make([]float32, rows*columns), rows, columns))
			enginetest.Near(t, "the result", out[0],
				kiln.NewArray(slices.Repeat([]float32{1}, rows*columns), rows, columns), 0)
			holds(t, out[1], float64(rows), float64(columns))
		}
	}
	if prepared != 36 || traces != 36 {
		t.Errorf("%d traces after Prepare and %d after the runs, want 36", prepared, traces)
	}
}

func TestBucketMisuse(t *testing.T) {
	eng, first := enginetest.Open(t, "cpu"), map[int]int{0: 0}
	for _, c := range []struct {
		want   string
		bucket kiln.Bucket
	}{
		{"rising sizes", kiln.Bucket{Inputs: first}},
		{"rising sizes", kiln.Bucket{Sizes: []int{8, 4}, Inputs: first}},
		{"above 0", kiln.Bucket{Sizes: []int{0, 4}, Inputs: first}},
		{"at least one input", kiln.Bucket{Sizes: []int{4}}},
		{"above its largest size, 2", kiln.Bucket{Sizes: []int{2}, Inputs: first}},
		{"no input 2", kiln.Bucket{Sizes: []int{4}, Inputs: map[int]int{2: 0}}},
		{"an axis 1", kiln.Bucket{Sizes: []int{4}, Inputs: map[int]int{0: 1}}},
		{"like the others", kiln.Bucket{Sizes: []int{4}, Inputs: map[int]int{0: 0, 1: 0}}},
		{"no result 2", kiln.Bucket{Sizes: []int{4}, Inputs: first, Results: map[int]int{2: 0}}},
		{"no result 1", kiln.Bucket{Sizes: []int{4}, Inputs: first, Results: map[int]int{1: 0}}},
		{"no result 1", kiln.Bucket{Sizes: []int{2, 4}, Inputs: first, Results: map[int]int{1: 0}}},
	} {
		p := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) tensors { return in }, c.bucket)
		fails(t, attempt(p, vector(1, 2, 3), vector(1, 2)), c.want, "bucket_test.go")
	}
	length := eng.Compile(func(g *kiln.Graph, _ ...kiln.Tensor) tensors { return tensors{g.Length(0)} })
	fails(t, attempt(length), "no bucket 0")
}
