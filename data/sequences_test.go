package data_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
)

// printed returns an epoch as text.
func printed(t *testing.T, src data.Source) (text string, _ error) {
	for tuple, err := range src.Open(t.Context(), data.Epoch{}) {
		if err != nil {
			return text, err
		}
		text += fmt.Sprint(tuple)
	}
	return text, nil
}

// tagged has sequences of the given lengths, each with a tag for every position.
func tagged(lengths ...int) data.Source {
	return data.FromSlice(lengths, func(n int) ([]*kiln.Array, error) {
		return []*kiln.Array{kiln.NewArray(slices.Repeat([]float32{7}, n), n, 1), kiln.NewArray(upTo(n))}, nil
	})
}

func TestSequences(t *testing.T) {
	for _, c := range []struct {
		src  data.Source
		want string
	}{
		{data.FromTokens([]byte("abcdef"), 2), "[i32[2]{97 98} i32[2]{98 99}][i32[2]{99 100} i32[2]{100 101}]"},
		{
			data.FromTokens([]uint16{1, 2, 3, 4}, 2, data.Stride(1)),
			"[i32[2]{1 2} i32[2]{2 3}][i32[2]{2 3} i32[2]{3 4}]",
		},
		{
			data.Batch(tagged(1, 3, 0), 2, data.Pad(1, -100), data.Pad(0, 0.5), data.Buckets(3, 1, 9)),
			"[f32[2 3 1]{7 0.5 0.5 7 7 7} i64[2 3]{0 -100 -100 0 1 2} i32[2]{1 3} i32[2]{1 3}]" +
				"[f32[1 1 1]{0.5} i64[1 1]{-100} i32[1]{0} i32[1]{0}]",
		},
		{
			data.Batch(tagged(9), 1, data.Pad(1, 0)),
			"[f32[1 9 1]{7 7 7 7 7 7 7 7 7} i64[1 16]{0 1 2 3 4 5 6 7 8 0 0 0 0 0 0 0} i32[1]{9}]",
		},
		{data.Batch(counting(5), 2, data.DropShort()), "[i64[2]{0 1}][i64[2]{2 3}]"},
	} {
		if got, err := printed(t, c.src); err != nil || got != c.want {
			t.Errorf("got %s and %v, want %s", got, err, c.want)
		}
	}
}

func TestSequenceFailures(t *testing.T) {
	for want, src := range map[string]data.Source{
		"2 tokens are too few":               data.FromTokens([]byte("ab"), 2),
		"the length is 0":                    data.FromTokens([]byte("ab"), 0),
		"token 1 is -1":                      data.FromTokens([]int{0, -1}, 1),
		"Buckets needs the option Pad":       data.Batch(tagged(1), 1, data.Buckets(1)),
		"example 1: array 0 has length 5":    data.Batch(tagged(1, 5), 2, data.Pad(0, 0), data.Buckets(4)),
		"it has no array 2":                  data.Batch(tagged(1), 1, data.Pad(2, 0)),
		"array 0 is a scalar":                data.Batch(counting(1), 1, data.Pad(0, 0)),
		"which cannot hold the fill 0.5":     data.Batch(tagged(1), 1, data.Pad(1, 0.5)),
		"Pad: it is given twice for array 0": data.Batch(tagged(1), 1, data.Pad(0, 0), data.Pad(0, 1)),
	} {
		_, err := printed(t, src)
		wantError(t, err, want)
	}
}

func TestParallelKeepsOrderUpToAnError(t *testing.T) {
	src := data.FromSlice(upTo(1000), func(i int) ([]*kiln.Array, error) {
		if i >= 700 {
			return nil, errors.New("unreadable")
		}
		return example(i)
	}, data.Parallel())
	got, err := read(t.Context(), src, data.Epoch{Position: 3})
	wantError(t, err, "example 700: unreadable")
	if !slices.Equal(slices.Concat(got...), upTo(700)[3:]) {
		t.Errorf("got %v", got)
	}
}
