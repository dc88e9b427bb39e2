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
}

func (s indexed) Open(ctx context.Context, e Epoch) iter.Seq2[[]*kiln.Array, error] {
	return producer(func(_ context.Context, e Epoch, send func([]*kiln.Array) bool) error {
		for _, i := range feed.From(feed.Epoch(e).Order(s.n, s.shuffled), e.Position) {
			tuple, err := s.read(i)
			if err != nil {
				return fmt.Errorf("example %d: %w", i, err)
			}
			if !send(tuple) {
				break
			}
		}
		return nil
	}).Open(ctx, e)
}

// FromSlice returns a source with an example for each item, such as a record or a file's name. It calls load each
// time that an example is read, and only for those that are yielded.
func FromSlice[T any](items []T, load func(T) ([]*kiln.Array, error)) Source {
	if load == nil {
		return broken(errors.New("FromSlice: the function is nil"))
	}
	return indexed{n: len(items), read: func(i int) ([]*kiln.Array, error) { return load(items[i]) }}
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
