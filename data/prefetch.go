package data

import (
	"context"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/feed"
)

// Prefetch reads src on another goroutine, at most depth tuples ahead, and keeps their order. A loop that ends
// early cancels src's context and waits for that goroutine. A panic in src is yielded as an error.
func Prefetch(src Source, depth int) Source {
	if err := checkWrapped("Prefetch", src, "depth", depth); err != nil {
		return broken(err)
	}
	const deepest = 1 << 20 // the queue is allocated whole
	return producer(func(ctx context.Context, e Epoch, send func([]*kiln.Array) bool) error {
		read := func(ctx context.Context, send func([]*kiln.Array) bool) error {
			return feed.SendAll(src.Open(ctx, e), send)
		}
		return feed.SendAll(feed.Ahead(ctx, min(depth, deepest), read), send)
	})
}
