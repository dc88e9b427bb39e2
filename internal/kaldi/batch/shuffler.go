package batch

import (
	"context"
	"iter"
	"math/rand/v2"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/internal/kaldi/layers"
)

// MaxFrames is the most that a shuffler holds. It keeps rows inside 32 bits, and a mistyped size from exhausting
// memory.
const MaxFrames = 1 << 26

// Shuffler keeps transformed frames on the device, in the order in which steps take them, so that a step needs no
// input.
type Shuffler struct {
	eng            *kiln.Engine
	batch          int
	frames, cursor *kiln.Var
	targets        []*kiln.Var // ids, and perhaps shares and weights
	fills          map[bool]*kiln.Program
}

// NewShuffler returns a shuffler for blocks with the Dim, Marks and Form of s. It must be closed.
func NewShuffler(eng *kiln.Engine, s Shape, batch int, transform layers.Chain, opts ...kiln.CompileOption) *Shuffler {
	sh := &Shuffler{
		eng: eng, batch: batch,
		frames:  kiln.NewBuffer(kiln.Float32, kiln.Init{}, s.Marks, transform.Width(s.Dim)),
		cursor:  kiln.NewBuffer(kiln.Int32, kiln.Init{}),
		targets: []*kiln.Var{kiln.NewBuffer(kiln.Int32, kiln.Init{}, s.Marks, s.Pairs)},
	}
	if s.Weighted {
		sh.targets = append(sh.targets, kiln.NewBuffer(kiln.Float32, kiln.Init{}, s.Marks, s.Pairs),
			kiln.NewBuffer(kiln.Float32, kiln.Init{}, s.Marks))
	}
	fill := func(g *kiln.Graph, arrays ...kiln.Tensor) []kiln.Tensor {
		in := Unpack(arrays)
		g.Assign(sh.frames, transform.Pick(in.Features, in.Rows, in.Marked))
		for i, t := range []kiln.Tensor{in.Targets.IDs, in.Targets.Shares, in.Targets.Weights}[:len(sh.targets)] {
			g.Assign(sh.targets[i], layers.TakeRows(t, in.Marked))
		}
		g.Assign(sh.cursor, g.Full(kiln.Int32, 0))
		return nil
	}
	sh.fills = compileModes(eng, transform, fill, opts)
	return sh
}

// Fill takes a block's marked rows, through the transform. While training, that may drop values out.
func (s *Shuffler) Fill(ctx context.Context, b *Block, training bool) error {
	_, err := s.fills[training].Run(ctx, b.Arrays...)
	return err
}

// Seek has the next step start at a frame of the last fill.
func (s *Shuffler) Seek(frame int) error { return s.eng.Set(s.cursor, kiln.Scalar(int32(frame))) }

// Next traces a step's taking of its batch.
func (s *Shuffler) Next(g *kiln.Graph) (kiln.Tensor, layers.Targets) {
	cursor := g.Read(s.cursor)
	g.Assign(s.cursor, cursor.Add(s.batch))
	rows := g.Arange(kiln.Int32, s.batch).Add(cursor)
	var t [3]kiln.Tensor
	for i, v := range s.targets {
		t[i] = layers.TakeRows(g.Read(v), rows)
	}
	return layers.TakeRows(g.Read(s.frames), rows), layers.Targets{IDs: t[0], Shares: t[1], Weights: t[2]}
}

// Close releases what the shuffler holds on the device.
func (s *Shuffler) Close() error {
	closeModes(s.fills)
	return s.eng.Release(kiln.Vars([]any{s.frames, s.cursor, s.targets}))
}

// Pools cuts utterances into blocks for a shuffler, ahead of their use. Each marks as many whole batches as fit in size
// frames, and at least one, in a random order unless random is nil. Frames of weight 0 are left out, and so is what
// does not fill the last batch. A block's Form may be wider than that of the one before.
func Pools(
	ctx context.Context, src func(context.Context) Utterances, transform layers.Chain, size, batch int,
	random *rand.Rand,
) iter.Seq2[*Block, error] {
	var spare [3]*Block // one goes to the device, one waits, and one is being filled
	size = max(size/batch, 1) * batch
	return feed.Ahead(ctx, len(spare)-1, func(ctx context.Context, send func(*Block) bool) error {
		q, shape, sent := queue{weightedOnly: true}, Shape{Streams: 1}, 0
		q.before, q.after = transform.Context()
		emit := func(frames int) bool {
			pieces, rows := q.take(frames)
			shape.Marks = max(shape.Marks, frames)
			if rows > shape.Rows {
				shape.Rows = rows + rows/8 // so that few later blocks need a new program
			}
			slot := &spare[sent%len(spare)]
			*slot, sent = (*slot).reset(shape), sent+1
			q.lay(*slot, pieces)
			if random != nil {
				feed.Shuffle(random, (*slot).Marked[:frames])
			}
			return send(*slot)
		}
		for u, err := range src(ctx) {
			if err != nil {
				return err
			}
			shape.Dim, shape.Form = u.Features.Cols, shape.Join(u.Form())
			q.push(u)
			for q.frames >= size {
				if !emit(size) {
					return nil
				}
			}
		}
		if q.frames >= batch {
			emit(q.frames / batch * batch)
		}
		return nil
	})
}
