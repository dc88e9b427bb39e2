package data_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
)

func upTo(n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = i
	}
	return numbers
}

func example(i int) ([]*kiln.Array, error) { return []*kiln.Array{kiln.Scalar(i)}, nil }

func counting(n int) data.Source {
	return data.FromSeq(func(yield func([]*kiln.Array, error) bool) {
		for i := 0; i < n && yield(example(i)); i++ {
		}
	})
}

// read returns the elements of each tuple's first array.
func read(ctx context.Context, src data.Source, e data.Epoch) (tuples [][]int, err error) {
	for tuple, err := range src.Open(ctx, e) {
		if err != nil {
			return tuples, err
		}
		values, err := kiln.Data[int](tuple[0])
		if err != nil {
			return tuples, err
		}
		tuples = append(tuples, values)
	}
	return tuples, nil
}

// pipeline draws a source of the numbers up to n, in any stack of wrappers.
func pipeline(t *rapid.T, n int) data.Source {
	src := rapid.SampledFrom([]data.Source{
		counting(n), data.FromSlice(upTo(n), example), data.FromArrays(kiln.NewArray(upTo(n))),
	}).Draw(t, "source")
	batched := false
	for _, wrapper := range rapid.SliceOfN(rapid.IntRange(0, 3), 0, 4).Draw(t, "wrappers") {
		switch size := rapid.IntRange(1, 7).Draw(t, "size"); {
		case wrapper == 0:
			src = data.Shuffle(src)
		case wrapper == 1:
			src = data.Shuffle(src, data.Window(size))
		case wrapper == 2:
			src = data.Prefetch(src, size)
		case !batched:
			src, batched = data.Batch(src, size), true
		}
	}
	return src
}

func TestShardsSplitAndPositionsContinue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.IntRange(0, 40).Draw(t, "n")
		src := pipeline(t, n)
		e := data.Epoch{Seed: rapid.Uint64().Draw(t, "seed"), Number: 3, Shards: rapid.IntRange(0, 4).Draw(t, "shards")}
		var all []int
		for e.Shard = range max(e.Shards, 1) {
			e.Position = 0
			whole, err := read(t.Context(), src, e)
			if err != nil {
				t.Fatal(err)
			}
			all = append(all, slices.Concat(whole...)...)
			e.Position = int64(rapid.IntRange(0, len(whole)+2).Draw(t, "position"))
			rest, err := read(t.Context(), src, e)
			if want := whole[min(int(e.Position), len(whole)):]; err != nil ||
				!slices.EqualFunc(rest, want, slices.Equal) {
				t.Fatalf("from %d: got %v, %v; want %v", e.Position, rest, err, want)
			}
		}
		slices.Sort(all)
		if !slices.Equal(all, upTo(n)) {
			t.Fatalf("the shards hold %v", all)
		}
	})
}

func TestOrderFollowsSeedAndNumber(t *testing.T) {
	for name, src := range map[string]data.Source{
		"indexed": data.FromSlice(upTo(50), example), "stream": counting(50),
	} {
		orders := map[string]bool{}
		for _, e := range []data.Epoch{{}, {Seed: 1}, {Number: 1}, {}} {
			got, err := read(t.Context(), data.Shuffle(src), e)
			if err != nil {
				t.Fatal(err)
			}
			orders[fmt.Sprint(got)] = true
		}
		if len(orders) != 3 {
			t.Errorf("%s: three different epochs gave %d orders", name, len(orders))
		}
	}
}

func TestWindowBoundsTheMixing(t *testing.T) {
	got, err := read(t.Context(), data.Shuffle(data.FromSlice(upTo(50), example), data.Window(10)), data.Epoch{})
	if err != nil || len(got) != 50 || slices.IsSorted(slices.Concat(got...)) {
		t.Fatalf("got %v, %v", got, err)
	}
	for i, tuple := range got {
		if tuple[0]/10 != i/10 {
			t.Errorf("%d came at %d", tuple[0], i)
		}
	}
}

func TestBatchKeepsEveryType(t *testing.T) {
	for _, d := range []kiln.DType{
		kiln.Bool, kiln.Uint8, kiln.Int32, kiln.Int64, kiln.Float16, kiln.BFloat16, kiln.Float32, kiln.Float64,
	} {
		var got []string
		rows := data.FromArrays(kiln.NewArray(upTo(6), 3, 2).Cast(d))
		for batch, err := range data.Batch(rows, 2).Open(t.Context(), data.Epoch{}) {
			if err != nil {
				t.Fatal(err)
			}
			got = append(got, batch[0].String())
		}
		want := []string{
			kiln.NewArray(upTo(4), 2, 2).Cast(d).String(), kiln.NewArray([]int{4, 5}, 1, 2).Cast(d).String(),
		}
		if !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestErrors(t *testing.T) {
	of := func(tuples ...[]*kiln.Array) data.Source {
		return data.FromSlice(tuples, func(tuple []*kiln.Array) ([]*kiln.Array, error) { return tuple, nil })
	}
	one, two := kiln.NewArray(upTo(1)), kiln.NewArray(upTo(2))
	failing := data.FromSlice(upTo(3), func(int) ([]*kiln.Array, error) { return nil, errors.New("unreadable") })
	panicking := data.FromSlice(upTo(3), func(int) ([]*kiln.Array, error) { panic("oops") })
	for _, c := range []struct {
		want string
		src  data.Source
		e    data.Epoch
	}{
		{want: "no shard 2 among 2", src: counting(3), e: data.Epoch{Shard: 2, Shards: 2}},
		{want: "position -1 is negative", src: counting(3), e: data.Epoch{Position: -1}},
		{want: "Batch: the size is 0", src: data.Batch(counting(3), 0)},
		{want: "Shuffle: Window: -1 is less than 1", src: data.Shuffle(counting(3), data.Window(-1))},
		{want: "Prefetch: the source is nil", src: data.Prefetch(nil, 1)},
		{want: "the iterator is nil", src: data.FromSeq(nil)},
		{want: "the function is nil", src: data.FromSlice(upTo(1), nil)},
		{want: "there are no arrays", src: data.FromArrays()},
		{want: "array 0: the array is nil", src: data.FromArrays(nil)},
		{want: "array 0: it is a scalar", src: data.FromArrays(kiln.Scalar(1))},
		{want: "array 1: it has 2 rows, but array 0 has 1", src: data.FromArrays(one, two)},
		{
			want: "example 1: array 0 is i64[2], but in the first it is i64[1]",
			src:  data.Batch(of([]*kiln.Array{one}, []*kiln.Array{two}), 2),
		},
		{want: "example 1: it has 2 arrays", src: data.Batch(of([]*kiln.Array{one}, []*kiln.Array{one, one}), 2)},
		{want: "array 0: the array is nil", src: data.Batch(of([]*kiln.Array{nil}), 2)},
		{want: "example 0: unreadable", src: data.Prefetch(data.Shuffle(data.Batch(failing, 2)), 1)},
		{want: "panicked: oops", src: data.Prefetch(panicking, 1)},
	} {
		if _, err := read(t.Context(), c.src, c.e); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

// The bubble fails the test if a goroutine outlives it.
func TestCancellingIsAnErrorAndLeavesNoGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var errs []error
		for _, err := range data.Prefetch(data.Batch(counting(1000), 2), 3).Open(ctx, data.Epoch{}) {
			cancel()
			errs = append(errs, err)
		}
		if !slices.Equal(errs, []error{nil, context.Canceled}) {
			t.Errorf("got %v", errs)
		}
	})
}

func TestPrefetchIsBoundedAndStopsWithItsLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loaded := 0
		src := data.FromSlice(upTo(100), func(i int) ([]*kiln.Array, error) {
			loaded++
			return example(i)
		})
		for range data.Prefetch(src, 3).Open(t.Context(), data.Epoch{}) {
			synctest.Wait()
			if loaded != 1+3 {
				t.Errorf("%d examples were loaded while the first was in use", loaded)
			}
			break
		}
	})
}
