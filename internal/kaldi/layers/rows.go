package layers

import (
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
)

// Rows says how rows of frames fall into utterances. The zero value stands for one utterance.
type Rows struct {
	// Streams is how many runs of frames are interleaved: frame t of stream s is row t*Streams + s. 0 stands for 1.
	Streams int
	// First and Last give, for each row, the rows at which its utterance starts and ends.
	First, Last kiln.Tensor
	// Carry, if set, lets an LSTM go on from the last step's state in the streams where Resumes is not 0.
	Carry   *Carry
	Resumes kiln.Tensor
	// Nnet1 makes each component pass its error back as Kaldi's does, where that is not the derivative.
	Nnet1 bool
	// Literal keeps a slip of Kaldi's too. In a BlstmProjected's backward direction, the errors of the forget gate and
	// of the recurrent weights are taken with the state of the frame before, though that of the frame after went in.
	Literal bool
}

func (r Rows) streams() int { return max(r.Streams, 1) }

// bounds returns First and Last for the rows of x.
func (r Rows) bounds(x kiln.Tensor) (first, last kiln.Tensor) {
	if !r.First.IsZero() {
		return r.First, r.Last
	}
	g, n := x.Graph(), x.Dim(0)
	return g.Full(kiln.Int32, 0, n), g.Full(kiln.Int32, float64(n-1), n)
}

// inner returns, as [frames, streams, 1], which rows are not the first of their utterance, and which not the last.
func (r Rows) inner(x kiln.Tensor) (follows, precedes kiln.Tensor) {
	first, last := r.bounds(x)
	row := x.Graph().Arange(kiln.Int32, x.Dim(0))
	return row.NotEqual(first).Reshape(-1, r.streams(), 1), row.NotEqual(last).Reshape(-1, r.streams(), 1)
}

// splice joins rows with their neighbours, repeating the first and the last of an utterance. Without wanted it does so
// for every row.
func (r Rows) splice(x kiln.Tensor, offsets []int32, wanted kiln.Tensor) kiln.Tensor {
	g := x.Graph()
	first, last := r.bounds(x)
	if wanted.IsZero() {
		wanted = g.Arange(kiln.Int32, x.Dim(0))
	} else {
		first, last = TakeRows(first, wanted), TakeRows(last, wanted)
	}
	steps, frames := make([]int32, len(offsets)), x.Dim(0)/r.streams()
	for i, offset := range offsets {
		steps[i] = int32(min(max(int(offset), -frames), frames) * r.streams())
	}
	asked := wanted.Unsqueeze(1).Add(g.Const(kiln.NewArray(steps)))
	index := asked.Clamp(first.Unsqueeze(1), last.Unsqueeze(1))
	y := TakeRows(x, index)
	if r.Nnet1 { // a repeated frame gets no error
		y = scaleGrad(y, index.Equal(asked).Unsqueeze(2).Cast(kiln.Float32))
	}
	return y.Reshape(wanted.Size(), len(offsets)*x.Dim(1))
}

// total gives each row the sum of its utterance's rows.
func (r Rows) total(x kiln.Tensor) kiln.Tensor {
	if r.First.IsZero() {
		return x.Sum(0).Broadcast(x.Shape()...)
	}
	zeros := x.Graph().Full(x.DType(), 0, x.Shape()...)
	return TakeRows(zeros.ScatterAdd(0, r.First.Unsqueeze(1).Broadcast(x.Shape()...), x), r.First)
}

// length returns, as a column, the number of frames in each row's utterance.
func (r Rows) length(x kiln.Tensor) kiln.Tensor {
	first, last := r.bounds(x)
	return last.Sub(first).Div(r.streams()).Add(1).Cast(kiln.Float32).Unsqueeze(1)
}

// TakeRows is Take along the first axis, for an index that is in range by construction. It leaves out Take's check,
// which would add a reduction to every step.
func TakeRows(x, index kiln.Tensor) kiln.Tensor {
	along := slices.Repeat([]int{1}, x.Rank())
	along[0] = index.Size()
	rows := bridge.Tensor(bridge.Node(x).Gather(0, bridge.Node(index.Reshape(along...)))).(kiln.Tensor)
	return rows.Reshape(slices.Concat(index.Shape(), x.Shape()[1:])...)
}

// withError returns y, through which x gets the error that back makes of y's own.
func withError(y, x kiln.Tensor, back func(dy kiln.Tensor) kiln.Tensor) kiln.Tensor {
	return y.WithGrad(func(dy kiln.Tensor) []kiln.Tensor { return []kiln.Tensor{back(dy)} }, x)
}

// scaleGrad returns x, and multiplies its gradient.
func scaleGrad(x kiln.Tensor, factor kiln.Operand) kiln.Tensor {
	return withError(x, x, func(dy kiln.Tensor) kiln.Tensor { return dy.Mul(factor) })
}

// clip limits x to a magnitude, if that is positive.
func clip(x kiln.Tensor, limit float32) kiln.Tensor {
	if limit <= 0 {
		return x
	}
	return x.Clamp(-limit, limit)
}
