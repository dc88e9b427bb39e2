package nn

import (
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
)

// Cache holds the keys and values that one attention layer has seen, so that a sequence can be fed to it a piece at
// a time. [NewCache], or the layer's method of that name, makes one.
// Keep it out of the model, or it is saved with the weights.
//
// A cache is variables, so with [kiln.Engine.NewState] each caller has its own, under one compiled program.
// Writing copies nothing, unless the step checks data that follows from the cache, as an index or in
// [kiln.Graph.Check].
type Cache struct {
	Keys, Values *kiln.Var // [N, key heads, capacity, a head's width]
}

// NewCache returns a cache for a batch of sequences, each of up to capacity positions.
func NewCache(d kiln.DType, batch, keyHeads, capacity, width int) *Cache {
	buffer := func() *kiln.Var { return kiln.NewBuffer(d, kiln.Init{}, batch, keyHeads, capacity, width) }
	return &Cache{Keys: buffer(), Values: buffer()}
}

// Places lets sequences come and go in one [Cache] with a batch of 1, as a server's do. The integers [N, S] say where
// along its capacity each sequence keeps its first S positions. Entries past a sequence's last key have no effect, but
// must be within the capacity too. Sequences may share places that none of them writes. The zero Tensor is none.
func Places(places kiln.Tensor) Option { return option("Places", places) }

// Cached makes [Attention], or an attention layer, write its keys and values into a cache, in place, from the position
// that [Offset] gives, and attend to all that the cache holds up to the last of them. [Causal] and [Window] then count
// the queries from that position too, and a [Mask] has a key for each place in the cache. A position outside the cache
// fails the run with a [*kiln.DataError]. A nil cache is none. A step of a few queries costs the length so far, and not
// the capacity. A piece has a mask of its length times the capacity, so feed a very long one in parts.
//
// What lies past the last key is ignored, so an offset of 0 starts a new sequence. Under Causal, a piece may be padded
// at its end: the next piece, at the true length, replaces the padding.
func Cached(c *Cache) Option { return option("Cached", c) }

// extend stores keys and values [N, G, T, D] at some positions, and returns all that the cache then holds.
func (c *Cache) extend(k, v, positions, places kiln.Tensor) (keys, values kiln.Tensor) {
	g := k.Graph()
	if !places.IsZero() {
		if k.Rank() != 4 || places.Rank() != 2 || places.Dim(0) != k.Dim(0) || !node(places).DType.IsInt() {
			g.Fail("the places are %v, and must be a row of integers for each sequence of %v",
				node(places).Type, node(k).Type)
		}
		positions = places.Gather(1, positions.Reshape(-1, k.Dim(2))).Reshape(-1, 1)
		oneSequence := func(x kiln.Tensor) kiln.Tensor { return x.Transpose(0, 1).Flatten(1, 2).Unsqueeze(0) }
		k, v = oneSequence(k), oneSequence(v)
	}
	store := func(held *kiln.Var, x kiln.Tensor) kiln.Tensor {
		all := g.Read(held)
		if all.Rank() != 4 || x.Rank() != 4 || all.Dim(2) < x.Dim(2) && places.IsZero() ||
			!slices.Equal(node(x).Shape.With(2, all.Dim(2)), node(all).Shape) {
			g.Fail("the cache is %v, and cannot hold %v", node(all).Type, node(x).Type)
		}
		if positions.Rank() == 2 {
			all = all.Put(2, positions.Squeeze(1), x)
		} else {
			all = all.Scatter(2, positions, x)
		}
		g.Assign(held, all)
		return all
	}
	keys, values = store(c.Keys, k), store(c.Values, v)
	if !places.IsZero() {
		bridge.CheckIndex(places, keys.Dim(2))
	}
	return keys, values
}
