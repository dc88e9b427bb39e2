package kaldi

import (
	"context"
	"iter"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/internal/kaldi/batch"
	"github.com/kiln/kiln/internal/kaldi/layers"
)

// shuffler is the device's buffer of frames with the host's that fill it. Its programs have one shape, whatever the
// lengths of the utterances. It serves one pass at a time.
type shuffler struct {
	layout
	*batch.Shuffler
	batch int
	rng   *transformRNG
	spare [3]*buffer // one goes to the device, one waits, and one is being read
}

// newShuffler returns a shuffler, which must be closed.
func newShuffler(eng *kiln.Engine, l layout, frames int, transform layers.Chain, opts ...kiln.CompileOption) *shuffler {
	return &shuffler{
		layout: l, Shuffler: batch.NewShuffler(eng, l.shape(), frames, transform, opts...), batch: frames,
		rng: newTransformRNG(eng, transform),
	}
}

// steps is a source with an empty tuple for each batch of a corpus. It fills the shuffler as it goes, so that the step
// that is run for a tuple finds its batch through [batch.Shuffler.Next].
type steps struct {
	*shuffler
	corpus   *Corpus
	training bool // it is shuffled
	left     *feed.Left
}

func (s steps) Open(ctx context.Context, e data.Epoch) iter.Seq2[[]*kiln.Array, error] {
	buffers := feed.Ahead(ctx, len(s.spare)-1, func(ctx context.Context, send func(*buffer) bool) error {
		return s.load(ctx, feed.Epoch(e), send)
	})
	return func(yield func([]*kiln.Array, error) bool) {
		for b, err := range buffers {
			if err == nil {
				err = s.fill(ctx, e, b)
			}
			if err != nil {
				yield(nil, err)
				return
			}
			for left := b.Frames - b.used; left > 0; left -= s.batch {
				*s.left = feed.Left((b.later + int64(left+s.batch-1)) / int64(s.batch))
				if !yield(nil, nil) {
					return
				}
			}
		}
	}
}

func (s steps) fill(ctx context.Context, e data.Epoch, b *buffer) error {
	s.rng.set(e.Number, b.number)
	if err := s.rng.swap(func() error { return s.Fill(ctx, b.Block, s.training) }); err != nil || b.used == 0 {
		return err
	}
	return s.Seek(b.used)
}

// load reads and sends the buffers of an epoch. The one that is not full comes first: at the end, its few utterances
// would pull the model towards themselves just before it is validated.
func (s steps) load(ctx context.Context, e feed.Epoch, send func(*buffer) bool) error {
	if err := e.Check(); err != nil {
		return err
	}
	all := newStream(s.corpus, e.Order(s.corpus.Len(), s.training))
	size, batch := int64(s.size), int64(s.batch)
	batches := (all.frames() + batch - 1) / batch
	if e.Position >= batches {
		return nil
	}
	position := e.Position * batch
	unused := (size - batches*batch%size) % size // rows of the first buffer
	for number := (position + unused) / size; number*size-unused < all.frames(); number++ {
		start, end := max(number*size-unused, 0), min((number+1)*size-unused, all.frames())
		slot := &s.spare[number%int64(len(s.spare))]
		if *slot == nil {
			*slot = newBuffer(s.layout)
		}
		(*slot).later = all.frames() - end
		var shuffle func([]int32)
		if s.training {
			shuffle = func(rows []int32) { feed.Shuffle(e.Random(number), rows) }
		}
		if err := (*slot).load(ctx, all, start, end, shuffle); err != nil {
			return err
		}
		(*slot).number, (*slot).used = number, int(max(position-start, 0))
		if !send(*slot) {
			break
		}
	}
	return nil
}
