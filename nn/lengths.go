package nn

import (
	"fmt"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// within checks the lengths of some sequences that are padded to one size, and returns which of their positions,
// [size, sequences], are not padding.
func within(lengths kiln.Tensor, sequences, size int) kiln.Tensor {
	g := lengths.Graph()
	if lengths.Rank() != 1 || lengths.Dim(0) != sequences || !node(lengths).DType.IsInt() {
		g.Fail("the lengths are %v, and must be one integer for each of %d sequences", node(lengths).Type, sequences)
	}
	lengths = atLeast(lengths, kiln.Int32)
	g.Check(lengths.GreaterEqual(0).And(lengths.LessEqual(size)), fmt.Sprint("a length is outside 0 to ", size))
	return g.Arange(kiln.Int32, size).Unsqueeze(1).Less(lengths)
}

// atLeast casts x to the type in which it combines with d.
func atLeast(x kiln.Tensor, d kiln.DType) kiln.Tensor {
	return tensor(node(x).Cast(ir.Promote(node(x).DType, ir.DType(d))))
}
