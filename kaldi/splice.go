package kaldi

import (
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
)

// utterances says how rows of frames are divided into utterances, and which of them are wanted.
// The zero value stands for all the rows of one utterance.
type utterances struct {
	first, last kiln.Tensor // for each row, the rows at which its utterance starts and ends
	rows        kiln.Tensor
}

// pick returns the wanted rows of x.
func (u utterances) pick(x kiln.Tensor) kiln.Tensor {
	if u.rows.IsZero() {
		return x
	}
	return takeRows(x, u.rows)
}

// splice joins each wanted row with its neighbours, repeating the first and the last of an utterance.
func (u utterances) splice(x kiln.Tensor, offsets []int32) kiln.Tensor {
	g, rows := x.Graph(), u.rows
	if rows.IsZero() {
		rows = g.Arange(kiln.Int32, x.Dim(0))
	}
	index := rows.Unsqueeze(1).Add(g.Const(kiln.NewArray(offsets)))
	if u.first.IsZero() {
		index = index.Clamp(0, x.Dim(0)-1)
	} else {
		index = index.Clamp(u.pick(u.first).Unsqueeze(1), u.pick(u.last).Unsqueeze(1))
	}
	return takeRows(x, index).Reshape(rows.Size(), len(offsets)*x.Dim(1))
}

// takeRows is Take along the first axis, for an index that is in range by construction. It leaves out Take's check,
// which would add a reduction to every step.
func takeRows(x, index kiln.Tensor) kiln.Tensor {
	along := slices.Repeat([]int{1}, x.Rank())
	along[0] = index.Size()
	rows := bridge.Tensor(bridge.Node(x).Gather(0, bridge.Node(index.Reshape(along...)))).(kiln.Tensor)
	return rows.Reshape(slices.Concat(index.Shape(), x.Shape()[1:])...)
}
