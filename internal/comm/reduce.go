package comm

import (
	"context"
	"math"
	"slices"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/raw"
)

// reduce gives the transport only what all of them treat alike: wide elements, and no floats to compare.
func (w *Worker) reduce(ctx context.Context, op Op, parts []backend.Part) error {
	sent := make([]backend.Part, len(parts))
	for i, p := range parts {
		switch {
		case p.DType.IsFloat() && op != Sum:
			sent[i] = backend.Part{DType: ir.I64, Data: toKeys(ir.ConvertData(p.Data, p.DType, ir.F64), op)}
		case p.DType.Size() >= 4:
			sent[i] = p
		case p.DType.IsFloat():
			sent[i] = backend.Part{DType: ir.F32, Data: ir.ConvertData(p.Data, p.DType, ir.F32)}
		default:
			sent[i] = backend.Part{DType: ir.I32, Data: ir.ConvertData(p.Data, p.DType, ir.I32)}
		}
	}
	var pieces []backend.Part
	for _, p := range sent {
		for piece := range slices.Chunk(p.Data, pieceBytes) {
			pieces = append(pieces, backend.Part{DType: p.DType, Data: piece})
		}
	}
	if err := w.link.allReduce(ctx, op, pieces); err != nil {
		return err
	}
	for i, p := range parts {
		if p.DType.IsFloat() && op != Sum {
			copy(p.Data, ir.ConvertData(flipNegatives(sent[i].Data), ir.F64, p.DType))
		} else if p.DType != sent[i].DType {
			copy(p.Data, ir.ConvertData(sent[i].Data, sent[i].DType, p.DType))
		}
	}
	return nil
}

// toKeys turns float64s, in place, into int64s that have the same order, with NaN at the end that op picks.
func toKeys(data []byte, op Op) []byte {
	side := 1.0
	if op == Min {
		side = -1
	}
	values := raw.As[float64](data)
	for i, x := range values {
		if math.IsNaN(x) {
			values[i] = math.Copysign(x, side)
		}
	}
	return flipNegatives(data)
}

// flipNegatives is its own inverse.
func flipNegatives(data []byte) []byte {
	keys := raw.As[int64](data)
	for i, key := range keys {
		if key < 0 {
			keys[i] = key ^ math.MaxInt64
		}
	}
	return data
}
