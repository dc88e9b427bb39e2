package kaldi

import (
	"context"
	"iter"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/feed"
)

// shuffler keeps a buffer of transformed frames on the device, in the order in which steps take them. Its programs
// have one shape, whatever the lengths of the utterances. It serves one pass at a time.
type shuffler struct {
	layout
	batch                  int
	frames, labels, cursor *kiln.Var
	fill                   *kiln.Program
	spare                  [3]*buffer // one goes to the device, one waits, and one is being read
}

// newShuffler returns a shuffler whose transform gives frames of the given width. Its program must be closed.
func newShuffler(eng *kiln.Engine, l layout, batch int, transform chain, width int) *shuffler {
	s := &shuffler{
		layout: l, batch: batch,
		frames: kiln.NewBuffer(kiln.Float32, kiln.Init{}, l.size, width),
		labels: kiln.NewBuffer(kiln.Int32, kiln.Init{}, l.size),
		cursor: kiln.NewBuffer(kiln.Int32, kiln.Init{}),
	}
	s.fill = eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		u := utterances{first: in[2], last: in[3], rows: in[4]}
		g.Assign(s.frames, transform.forward(in[0], u))
		g.Assign(s.labels, u.pick(in[1]))
		g.Assign(s.cursor, g.Full(kiln.Int32, 0))
		return nil
	})
	return s
}

// next traces a step's taking of its batch.
func (s *shuffler) next(g *kiln.Graph) (frames, labels kiln.Tensor) {
	cursor := g.Read(s.cursor)
	g.Assign(s.cursor, cursor.Add(s.batch))
	rows := g.Arange(kiln.Int32, s.batch).Add(cursor)
	return takeRows(g.Read(s.frames), rows), takeRows(g.Read(s.labels), rows)
}

// steps is a source with an empty tuple for each batch of a corpus. It fills the shuffler as it goes, so that the step
// that is run for a tuple finds its batch through [shuffler.next].
type steps struct {
	*shuffler
	corpus   *Corpus
	shuffled bool
}

func (s steps) Open(ctx context.Context, e data.Epoch) iter.Seq2[[]*kiln.Array, error] {
	buffers := feed.Ahead(ctx, len(s.spare)-1, func(ctx context.Context, send func(*buffer) bool) error {
		return s.load(ctx, feed.Epoch(e), send)
	})
	return func(yield func([]*kiln.Array, error) bool) {
		for b, err := range buffers {
			if err == nil {
				_, err = s.fill.Run(ctx, b.arrays...)
			}
			if err != nil {
				yield(nil, err)
				return
			}
			for left := b.used; left > 0; left -= s.batch {
				if !yield(nil, nil) {
					return
				}
			}
		}
	}
}

// load reads and sends the buffers of an epoch. The one that is not full comes first: at the end, its few utterances
// would pull the model towards themselves just before it is judged.
func (s steps) load(ctx context.Context, e feed.Epoch, send func(*buffer) bool) error {
	if err := e.Check(); err != nil {
		return err
	}
	all := newStream(s.corpus, e.Order(s.corpus.Len(), s.shuffled))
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
		var shuffle func([]int32)
		if s.shuffled {
			shuffle = func(rows []int32) { feed.Shuffle(e.Random(number), rows) }
		}
		if err := (*slot).load(ctx, all, start, end, shuffle); err != nil {
			return err
		}
		if position > start {
			(*slot).skip(int(position - start))
		}
		if !send(*slot) {
			break
		}
	}
	return nil
}
