package batch

import (
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/kaldi/layers"
)

// Shape is the size of a block. Frame t of stream s is row t*Streams + s.
type Shape struct {
	Rows, Streams, Dim int
	// Marks is the length of [Block.Marked].
	Marks int
	Form
}

// Block is the host's side of one run.
type Block struct {
	Shape
	// Marked is the rows that a [Shuffler] takes, in order, or for [Chunks] a 1 for each stream that goes on.
	Marked []int32
	// Frames counts the frames that are to be used, and Begun the utterances that start here.
	Frames, Begun int
	// Arrays are the inputs of the run, which [Unpack] takes apart.
	Arrays []*kiln.Array

	features         []float32
	first, last, ids []int32
	shares, weights  []float32
}

// NewBlock returns a block of padding.
func NewBlock(s Shape) *Block {
	b := &Block{
		Shape: s, Marked: make([]int32, s.Marks), features: make([]float32, s.Rows*s.Dim),
		first: make([]int32, s.Rows), last: make([]int32, s.Rows), ids: make([]int32, s.Rows*s.Pairs),
	}
	b.Arrays = []*kiln.Array{
		kiln.NewArray(b.Marked), kiln.NewArray(b.features, s.Rows, s.Dim),
		kiln.NewArray(b.first, s.Rows/s.Streams, s.Streams), kiln.NewArray(b.last),
	}
	if s.Pairs > 0 {
		b.Arrays = append(b.Arrays, kiln.NewArray(b.ids, s.Rows, s.Pairs))
	}
	if s.Weighted {
		b.shares, b.weights = make([]float32, len(b.ids)), make([]float32, s.Rows)
		b.Arrays = append(b.Arrays, kiln.NewArray(b.shares, s.Rows, s.Pairs), kiln.NewArray(b.weights))
	}
	b.Pad(0, s.Rows)
	return b
}

// Inputs is a block inside a step.
type Inputs struct {
	Marked, Features kiln.Tensor
	Rows             layers.Rows
	Targets          layers.Targets
}

// Unpack names the tensors that a block's arrays became.
func Unpack(in []kiln.Tensor) Inputs {
	in = slices.Concat(in, make([]kiln.Tensor, 3))
	return Inputs{
		Marked: in[0], Features: in[1],
		Rows:    layers.Rows{Streams: in[2].Dim(1), First: in[2].Reshape(-1), Last: in[3]},
		Targets: layers.Targets{IDs: in[4], Shares: in[5], Weights: in[6]},
	}
}

// reset returns a block of padding: b, which may be nil, if it has the shape.
func (b *Block) reset(s Shape) *Block {
	if b == nil || b.Shape != s {
		return NewBlock(s)
	}
	b.Pad(0, s.Rows)
	clear(b.Marked)
	b.Frames, b.Begun = 0, 0
	return b
}

// Pad makes each of some rows an utterance of one frame of zeros, with no target and no weight.
func (b *Block) Pad(from, to int) {
	clear(b.features[from*b.Dim : to*b.Dim])
	for row := from; row < to; row++ {
		b.first[row], b.last[row] = int32(row), int32(row)
	}
	for i := from * b.Pairs; i < to*b.Pairs; i++ {
		b.ids[i] = layers.Padding
	}
	if b.Weighted {
		clear(b.shares[from*b.Pairs : to*b.Pairs])
		clear(b.weights[from:to])
	}
}

// Place copies some frames of u into one stream, from a row on, as an utterance. Calls for different rows may run at
// once.
func (b *Block) Place(u *Utterance, from, to, row int) {
	first, last := int32(row), int32(row+(to-from-1)*b.Streams)
	if b.Streams == 1 {
		copy(b.features[row*b.Dim:], u.Features.Data[from*b.Dim:to*b.Dim])
	}
	for frame := from; frame < to; frame, row = frame+1, row+b.Streams {
		if b.Streams > 1 {
			copy(b.features[row*b.Dim:], u.Features.Row(frame))
		}
		b.first[row], b.last[row] = first, last
		switch {
		case b.Weighted:
			b.placePairs(u.Targets.Frame(frame), row)
			b.weights[row] = 1
			if len(u.Weights) > 0 {
				b.weights[row] = u.Weights[frame]
			}
		case b.Pairs > 0:
			b.ids[row] = u.Targets.Pairs[frame].ID
		}
	}
}

// placePairs lets the last of a repeated class count, as Kaldi does.
func (b *Block) placePairs(pairs []kio.Pair, row int) {
	ids, shares := b.ids[row*b.Pairs:][:b.Pairs], b.shares[row*b.Pairs:][:b.Pairs]
	used, greatest := 0, int32(-1)
	for _, p := range pairs {
		at := -1
		if p.ID <= greatest {
			at = slices.Index(ids[:used], p.ID)
		}
		if at < 0 {
			at, used = used, used+1
		}
		ids[at], shares[at], greatest = p.ID, p.Weight, max(greatest, p.ID)
	}
	for i := used; i < b.Pairs; i++ {
		ids[i], shares[i] = layers.Vacant, 0
	}
}

// The usual sizes.
const (
	DefaultFrames  = 256   // in a batch
	DefaultBuffer  = 32768 // frames that are shuffled at a time
	DefaultStreams = 8
)
