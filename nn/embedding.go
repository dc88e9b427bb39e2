package nn

import (
	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
)

// Embedding looks up a row of a table for each index. Its function is [kiln.Tensor.Take].
type Embedding struct {
	Weight *kiln.Var // [count, width]

	options options
}

// PaddingIndex makes one row of an embedding start at zero and get no gradient. It counts from the end if negative.
func PaddingIndex(row int) Option { return option("PaddingIndex", row) }

// NewEmbedding returns a table of count rows, drawn from the standard normal distribution.
// Its options are [PaddingIndex] and [WeightType].
func NewEmbedding(count, width int, opts ...Option) *Embedding {
	e := &Embedding{options: parse(opts, "PaddingIndex", "WeightType")}
	init := kiln.Normal(0, 1)
	if e.options.has("PaddingIndex") {
		row := get(e.options, "PaddingIndex", 0)
		e.options.require(-count <= row && row < count, "the padding index %d is not among %d rows", row, count)
		if e.options.err == nil {
			row = (row + count) % count
			e.options.given["PaddingIndex"] = row
			init = bridge.Zeroing(init, row*width, (row+1)*width).(kiln.Init)
		}
	}
	e.Weight = kiln.NewParam(e.options.weightType(), init, count, width)
	return e
}

// Forward maps integers [...] to [..., width]. An index outside the table fails the run.
func (e *Embedding) Forward(index kiln.Tensor) kiln.Tensor {
	rows := index.Graph().Read(e.Weight).Take(0, index)
	if !e.options.check(index).has("PaddingIndex") {
		return rows
	}
	return kiln.Where(index.Equal(get(e.options, "PaddingIndex", 0)).Unsqueeze(-1), rows.Detach(), rows)
}
