package data

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/feed"
)

// indexed is a source whose examples can be read in any order.
type indexed struct {
	n        int
	read     func(i int) ([]*kiln.Array, error)
	shuffled bool
	parallel bool // read is slow, and safe from many goroutines
}

// parallelBlock is how many examples a parallel source reads at a time.
const parallelBlock = 256

func (s indexed) Open(ctx context.Context, e Epoch) iter.Seq2[[]*kiln.Array, error] {
	return producer(func(ctx context.Context, e Epoch, send func([]*kiln.Array) bool) error {
		order := feed.From(feed.Epoch(e).Order(s.n, s.shuffled), e.Position)
		if s.parallel {
			return feed.InOrder(ctx, order, parallelBlock, s.example, send)
		}
		for _, i := range order {
			tuple, err := s.example(i)
			if err != nil || !send(tuple) {
				return err
			}
		}
		return nil
	}).Open(ctx, e)
}

func (s indexed) example(i int) ([]*kiln.Array, error) {
	tuple, err := s.read(i)
	if err != nil {
		return nil, fmt.Errorf("example %d: %w", i, err)
	}
	return tuple, nil
}

// FromSlice returns a source with an example for each item, such as a record or a file's name. It calls load each
// time that an example is read, and only for those of the shard, from the position on. Its option is [Parallel].
func FromSlice[T any](items []T, load func(T) ([]*kiln.Array, error), opts ...Option) Source {
	c, err := configure("FromSlice", opts, "Parallel")
	if err != nil {
		return broken(err)
	}
	if load == nil {
		return broken(errors.New("FromSlice: the function is nil"))
	}
	return indexed{
		n: len(items), parallel: c.parallel, read: func(i int) ([]*kiln.Array, error) { return load(items[i]) },
	}
}

// FromArrays returns a source whose example i holds row i of each array. Their first axes must be equally long.
func FromArrays(arrays ...*kiln.Array) Source {
	if len(arrays) == 0 {
		return broken(errors.New("FromArrays: there are no arrays"))
	}
	rows := make([]func(int) *kiln.Array, len(arrays))
	for i, a := range arrays {
		err := a.Wait(context.Background())
		switch {
		case err != nil:
		case len(a.Shape()) == 0:
			err = errors.New("it is a scalar, and has no rows")
		case a.Shape()[0] != arrays[0].Shape()[0]:
			err = fmt.Errorf("it has %d rows, but array 0 has %d", a.Shape()[0], arrays[0].Shape()[0])
		default:
			rows[i], err = elementsOf(a.DType()).rows(a)
		}
		if err != nil {
			return broken(fmt.Errorf("FromArrays: array %d: %w", i, err))
		}
	}
	return indexed{n: arrays[0].Shape()[0], read: func(i int) ([]*kiln.Array, error) {
		tuple := make([]*kiln.Array, len(rows))
		for j, row := range rows {
			tuple[j] = row(i)
		}
		return tuple, nil
	}}
}
