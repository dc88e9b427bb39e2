package data

import (
	"context"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/feed"
)

const defaultWindow = 10_000

// A ShuffleOption configures [Shuffle].
type ShuffleOption struct{ window *int }

// Window makes [Shuffle] read n tuples at a time, and mix only those.
func Window(n int) ShuffleOption { return ShuffleOption{&n} }

// Shuffle yields src's tuples in an order that follows from the epoch's seed and number.
//
// A source that comes straight from [FromArrays] or [FromSlice] is shuffled as a whole, before it is split into
// shards. Any other is held in memory 10,000 tuples at a time. [Window] changes both.
func Shuffle(src Source, opts ...ShuffleOption) Source {
	window, given := defaultWindow, false
	for _, opt := range opts {
		if opt.window != nil {
			window, given = *opt.window, true
		}
	}
	if err := checkWrapped("Shuffle", src, "window", window); err != nil {
		return broken(err)
	}
	if whole, ok := src.(indexed); ok && !given {
		whole.shuffled = true
		return whole
	}
	return producer(func(ctx context.Context, e Epoch, send func([]*kiln.Array) bool) error {
		block, skip := e.Position/int64(window), e.Position%int64(window)
		e.Position -= skip
		return inBlocks(ctx, src, e, window, func(tuples [][]*kiln.Array) (bool, error) {
			feed.Shuffle(feed.Epoch(e).Random(block), tuples)
			for _, tuple := range feed.From(tuples, skip) {
				if !send(tuple) {
					return false, nil
				}
			}
			block, skip = block+1, 0
			return true, nil
		})
	})
}
