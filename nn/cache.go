package nn

import (
	"slices"

	"github.com/kiln/kiln"
)

// Cache holds the keys and values that one attention layer has seen, so that a sequence can be fed to it a piece at
// a time. The layer's NewCache method makes one. Keep it out of the model, or it is saved with the weights.
//
// A cache is variables, so with [kiln.Engine.NewState] each caller has its own, under one compiled program.
// Writing copies nothing, unless the step checks data that follows from the cache, as an index or in [kiln.Graph.Check].
type Cache struct {
	Keys, Values *kiln.Var // [N, key heads, capacity, a head's width]
}

// Cached makes an attention layer write its keys and values into a cache, in place, from the position that [Offset]
// gives, and attend to all that the cache holds up to the last of them. [Causal] then counts the queries from that
// position too, and a [Mask] has a key for each place in the cache. A position outside the cache fails the run with a
// [*kiln.DataError]. A nil cache is none.
//
// What lies past the last key is ignored, so an offset of 0 starts a new sequence. Under Causal, a piece may be padded
// at its end: the next piece, at the true length, replaces the padding.
func Cached(c *Cache) Option { return option("Cached", c) }

// extend stores keys and values [N, G, T, D] at some positions, and returns all that the cache then holds.
func (c *Cache) extend(k, v, positions kiln.Tensor) (keys, values kiln.Tensor) {
	g := k.Graph()
	store := func(held *kiln.Var, x kiln.Tensor) kiln.Tensor {
		all := g.Read(held)
		if all.Rank() != 4 || all.Dim(2) < x.Dim(2) || !slices.Equal(node(x).Shape.With(2, all.Dim(2)), node(all).Shape) {
			g.Fail("the cache is %v, and cannot hold %v", node(all).Type, node(x).Type)
		}
		if x = x.Cast(all.DType()); positions.Rank() == 2 {
			all = all.Put(2, positions.Squeeze(1), x)
		} else {
			all = all.Scatter(2, positions, x)
		}
		g.Assign(held, all)
		return all
	}
	return store(c.Keys, k), store(c.Values, v)
}

// hideUnwritten adds to a mask, which may be the zero Tensor, that a query sees no key past a position.
func hideUnwritten(mask, last kiln.Tensor, capacity int) kiln.Tensor {
	written := last.Graph().Arange(kiln.Int32, capacity).LessEqual(last)
	switch {
	case mask.IsZero():
		return written
	case mask.DType() == kiln.Bool:
		return mask.And(written)
	}
	return kiln.Where(written, mask, minusInf)
}
