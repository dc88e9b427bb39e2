package feed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
)

func TestParallelDoesEachItemOnce(t *testing.T) {
	calls := make([]int, 1000)
	err := Parallel(t.Context(), len(calls), func(i int) error {
		calls[i]++
		return nil
	})
	if err != nil || slices.Min(calls) != 1 || slices.Max(calls) != 1 {
		t.Errorf("got %v, with %d to %d calls an item", err, slices.Min(calls), slices.Max(calls))
	}
}

func TestParallelReturnsTheEarliestError(t *testing.T) {
	for range 100 {
		err := Parallel(t.Context(), 100, func(i int) error {
			if i < 40 {
				return nil
			}
			return fmt.Errorf("item %d", i)
		})
		if fmt.Sprint(err) != "item 40" {
			t.Fatalf("got %v", err)
		}
	}
}

func TestParallelStopsWhenCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := Parallel(ctx, 10, func(int) error { return errors.New("ran") }); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
