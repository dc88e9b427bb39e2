package data

import (
	"cmp"
	"context"
	"errors"
	"iter"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/feed"
)

// Epoch says which pass over the data to yield, and which part of it. The zero Epoch is the whole of a pass.
type Epoch struct {
	// Seed and Number decide every random choice.
	Seed uint64
	// Number tells passes apart.
	Number int
	// Shard, counted from 0, is one of Shards parts, which together hold each example once. Shards of 0 stands for 1.
	Shard, Shards int
	// Position is how many of the shard's tuples to leave out, because they have been used already.
	Position int64
}

// Source is data that can be read any number of times.
type Source interface {
	// Open returns an epoch's tuples: each an example or a batch. An error, the context's included, ends the
	// sequence. Nothing is held before the loop over it starts or after that ends, early or not.
	Open(ctx context.Context, e Epoch) iter.Seq2[[]*kiln.Array, error]
}

// producer is a source that sends its tuples until send returns false. Its epoch has been checked.
type producer func(ctx context.Context, e Epoch, send func([]*kiln.Array) bool) error

func (p producer) Open(ctx context.Context, e Epoch) iter.Seq2[[]*kiln.Array, error] {
	return func(yield func([]*kiln.Array, error) bool) {
		wanted := true
		err := feed.Epoch(e).Check()
		if err == nil {
			err = p(ctx, e, func(tuple []*kiln.Array) bool {
				if wanted && ctx.Err() == nil {
					wanted = yield(tuple, nil)
				}
				return wanted && ctx.Err() == nil
			})
		}
		err = cmp.Or(err, ctx.Err())
		if err != nil && wanted {
			yield(nil, err)
		}
	}
}

func broken(err error) Source {
	return producer(func(context.Context, Epoch, func([]*kiln.Array) bool) error { return err })
}

// FromSeq returns the source of an iterator, which must start again, and yield the same tuples, each time that it is
// ranged over. It must not reuse their memory. A shard or a position is found by reading past the other tuples.
func FromSeq(tuples iter.Seq2[[]*kiln.Array, error]) Source {
	if tuples == nil {
		return broken(errors.New("FromSeq: the iterator is nil"))
	}
	return producer(func(ctx context.Context, e Epoch, send func([]*kiln.Array) bool) error {
		seen, skip := int64(0), e.Position
		return feed.SendAll(tuples, func(tuple []*kiln.Array) bool {
			seen++
			switch {
			case !feed.Epoch(e).Owns(seen - 1):
			case skip > 0:
				skip--
			default:
				return send(tuple)
			}
			return ctx.Err() == nil
		})
	})
}
