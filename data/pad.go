package data

import (
	"context"
	"fmt"
	"math/bits"
	"slices"

	"github.com/kiln/kiln"
)

// padding is one [Pad] option.
type padding struct {
	array int
	fill  float64
}

// stackPadded makes a batch, with the true lengths of each padded array at its end.
func stackPadded(ctx context.Context, examples [][]*kiln.Array, pads []padding, buckets []int) ([]*kiln.Array, error) {
	if len(pads) == 0 {
		return stack(ctx, examples)
	}
	padded := make([][]*kiln.Array, len(examples))
	for i, example := range examples {
		padded[i] = slices.Clone(example)
	}
	all := make([]*kiln.Array, len(pads))
	for j, p := range pads {
		lengths, err := p.apply(ctx, padded, buckets)
		if err != nil {
			return nil, err
		}
		all[j] = kiln.NewArray(lengths)
	}
	batch, err := stack(ctx, padded)
	return append(batch, all...), err
}

// apply replaces one array of each example by a padded one, and returns the lengths that they had.
func (p padding) apply(ctx context.Context, examples [][]*kiln.Array, buckets []int) ([]int32, error) {
	lengths, longest := make([]int32, len(examples)), 0
	for i, example := range examples {
		n, err := p.length(ctx, example, buckets)
		if err != nil {
			return nil, fmt.Errorf("example %d: %w", i, err)
		}
		lengths[i], longest = int32(n), max(longest, n)
	}
	to := 1 << bits.Len(uint(max(longest, 8)-1))
	if buckets != nil {
		at, _ := slices.BinarySearch(buckets, longest)
		to = buckets[at]
	}
	for i, example := range examples {
		var err error
		example[p.array], err = elementsOf(example[p.array].DType()).pad(example[p.array], to, p.fill)
		if err != nil {
			return nil, fmt.Errorf("example %d: array %d: %w", i, p.array, err)
		}
	}
	return lengths, nil
}

func (p padding) length(ctx context.Context, example []*kiln.Array, buckets []int) (int, error) {
	if p.array >= len(example) {
		return 0, fmt.Errorf("it has no array %d to pad: they count from 0", p.array)
	}
	if err := example[p.array].Wait(ctx); err != nil {
		return 0, fmt.Errorf("array %d: %w", p.array, err)
	}
	limit := 1 << 30
	if buckets != nil {
		limit = min(limit, buckets[len(buckets)-1])
	}
	switch shape := example[p.array].Shape(); {
	case len(shape) == 0:
		return 0, fmt.Errorf("array %d is a scalar, and cannot be padded", p.array)
	case shape[0] > limit:
		return 0, fmt.Errorf("array %d has length %d, and the longest bucket is %d", p.array, shape[0], limit)
	default:
		return shape[0], nil
	}
}
