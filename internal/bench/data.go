package bench

import (
	"math/rand/v2"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// integers draws evenly from lo up to hi.
func integers(random *rand.Rand, lo, hi int, shape ...int) *kiln.Array {
	values := make([]int64, ir.Shape(shape).Size())
	for i := range values {
		values[i] = int64(lo) + random.Int64N(int64(hi-lo))
	}
	return kiln.NewArray(values, shape...)
}

func normals(random *rand.Rand, shape ...int) *kiln.Array {
	values := make([]float32, ir.Shape(shape).Size())
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	return kiln.NewArray(values, shape...)
}

// spreadLengths returns a length for each sequence, from the longest down to just over half of it.
func spreadLengths(batch, longest int) *kiln.Array {
	lengths := make([]int, batch)
	for i := range lengths {
		lengths[i] = longest - i*longest/(2*batch)
	}
	return kiln.NewArray(lengths)
}
