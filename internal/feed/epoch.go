package feed

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
)

// Epoch is a data.Epoch, which converts to it.
type Epoch struct {
	Seed                  uint64
	Number, Shard, Shards int
	Position              int64
}

// Check reports a shard or a position that cannot exist.
func (e Epoch) Check() error {
	switch {
	case e.Shards < 0 || e.Shard < 0 || e.Shard >= max(e.Shards, 1):
		return fmt.Errorf("there is no shard %d among %d: they count from 0", e.Shard, e.Shards)
	case e.Position < 0:
		return fmt.Errorf("the position %d is negative", e.Position)
	}
	return nil
}

// Owns reports whether item i of the epoch belongs to its shard.
func (e Epoch) Owns(i int64) bool { return i%int64(max(e.Shards, 1)) == int64(e.Shard) }

// Order returns the shard's part of n items, whatever the position.
func (e Epoch) Order(n int, shuffled bool) []int {
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	if shuffled {
		Shuffle(e.random(0, 0), all) // alike in every shard, so that they do not overlap
	}
	own := all[:0]
	for i, item := range all {
		if e.Owns(int64(i)) {
			own = append(own, item)
		}
	}
	return own
}

// Random returns the generator for one block of the shard. It does not depend on earlier blocks, so they can be
// skipped.
func (e Epoch) Random(block int64) *rand.Rand { return e.random(uint64(e.Shard)+1, uint64(block)) }

func (e Epoch) random(stream, block uint64) *rand.Rand {
	var key [32]byte
	for i, word := range []uint64{e.Seed, uint64(e.Number), stream, block} {
		binary.LittleEndian.PutUint64(key[8*i:], word)
	}
	return rand.New(rand.NewChaCha8(key))
}

// Shuffle puts items in a random order.
func Shuffle[T any](random *rand.Rand, items []T) {
	for i := len(items) - 1; i > 0; i-- {
		j := random.IntN(i + 1)
		items[i], items[j] = items[j], items[i]
	}
}

// From returns the items from a position on, which may lie past their end.
func From[T any](items []T, position int64) []T { return items[min(position, int64(len(items))):] }
