package data

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln"
)

// Batch stacks each run of size examples along a new first axis. A shard's last batch holds what is left.
// The examples of a batch must agree in types and shapes. A position counts batches.
// Its options are [DropShort], [Pad] and [Buckets].
func Batch(src Source, size int, opts ...Option) Source {
	c, err := configure("Batch", opts, "DropShort", "Pad", "Buckets")
	if err != nil {
		return broken(err)
	}
	if err := checkWrapped("Batch", src, "size", size); err != nil {
		return broken(err)
	}
	if c.buckets != nil && c.pads == nil {
		return broken(errors.New("Batch: Buckets needs the option Pad"))
	}
	return producer(func(ctx context.Context, e Epoch, send func([]*kiln.Array) bool) error {
		number := e.Position
		e.Position = min(e.Position, math.MaxInt64/int64(size)) * int64(size)
		return inBlocks(ctx, src, e, size, func(examples [][]*kiln.Array) (bool, error) {
			if c.dropShort && len(examples) < size {
				return false, nil
			}
			batch, err := stackPadded(ctx, examples, c.pads, c.buckets)
			if err != nil {
				return false, fmt.Errorf("batch %d: %w", number, err)
			}
			number++
			return send(batch), nil
		})
	})
}

func checkWrapped(function string, src Source, what string, n int) error {
	switch {
	case src == nil:
		return fmt.Errorf("%s: the source is nil", function)
	case n < 1:
		return fmt.Errorf("%s: the %s is %d, and must be at least 1", function, what, n)
	}
	return nil
}

// inBlocks passes an epoch's tuples to use, size at a time and then the rest, for as long as it wants more.
func inBlocks(
	ctx context.Context, src Source, e Epoch, size int, use func([][]*kiln.Array) (more bool, err error),
) error {
	var block [][]*kiln.Array
	for tuple, err := range src.Open(ctx, e) {
		if err != nil {
			return err
		}
		block = append(block, tuple)
		if len(block) == size {
			if more, err := use(block); !more {
				return err
			}
			block = block[:0]
		}
	}
	if len(block) == 0 {
		return nil
	}
	_, err := use(block)
	return err
}

func stack(ctx context.Context, examples [][]*kiln.Array) ([]*kiln.Array, error) {
	first := examples[0]
	for i, example := range examples {
		if err := alike(ctx, example, first); err != nil {
			return nil, fmt.Errorf("example %d: %w", i, err)
		}
	}
	batch, parts := make([]*kiln.Array, len(first)), make([]*kiln.Array, len(examples))
	for j := range batch {
		for i, example := range examples {
			parts[i] = example[j]
		}
		var err error
		batch[j], err = elementsOf(first[j].DType()).stack(parts)
		if err != nil {
			return nil, err
		}
	}
	return batch, nil
}

func alike(ctx context.Context, example, first []*kiln.Array) error {
	switch {
	case len(example) == 0:
		return errors.New("it has no arrays")
	case len(example) != len(first):
		return fmt.Errorf("it has %d arrays, but the first has %d", len(example), len(first))
	}
	for j, a := range example {
		if err := a.Wait(ctx); err != nil {
			return fmt.Errorf("array %d: %w", j, err)
		}
		if b := first[j]; a.DType() != b.DType() || !slices.Equal(a.Shape(), b.Shape()) {
			return fmt.Errorf("array %d is %v%v, but in the first it is %v%v",
				j, a.DType(), a.Shape(), b.DType(), b.Shape())
		}
	}
	return nil
}
