package kaldi

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"runtime"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/kaldi/table"
)

// Corpus is utterances with a label for each frame. Only an index is in memory, and each of its two tables keeps at
// most 64 files open.
type Corpus struct {
	features *table.Index[kio.Matrix]
	targets  *table.Index[kio.Posterior]
	entries  []entry
	frames   int64
	dim      int
}

// entry is an utterance that is used.
type entry struct {
	features, targets int32 // its numbers in the tables
	frames            int32 // after cutting to the shorter
}

// OpenCorpus indexes a table of feature matrices and one of targets: alignments to pdf ids, or posteriors that give
// each frame one class of weight 1. The two may be in different orders. A pipe is copied to a temporary file.
//
// An utterance with no targets, or with too many or too few, is skipped with a warning. The context covers the
// corpus's whole life. Its options are [LengthTolerance] and [Logger].
func OpenCorpus(ctx context.Context, features, targets string, opts ...Option) (_ *Corpus, err error) {
	config, err := configure("OpenCorpus", opts, "LengthTolerance", "Logger")
	if err != nil {
		return nil, err
	}
	c := &Corpus{}
	if c.features, err = table.OpenIndex(ctx, features, kio.Matrices, config.env()); err != nil {
		return nil, err
	}
	if c.targets, err = table.OpenTargets(ctx, targets, config.env()); err != nil {
		return nil, errors.Join(err, c.features.Close())
	}
	if err := c.pair(ctx, config); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// Len returns the number of utterances, without those that are skipped.
func (c *Corpus) Len() int { return len(c.entries) }

// Frames returns the number of frames in an epoch.
func (c *Corpus) Frames() int64 { return c.frames }

// Dim returns the width of a frame.
func (c *Corpus) Dim() int { return c.dim }

// Close releases the files.
func (c *Corpus) Close() error {
	if err := c.check(); err != nil {
		return err
	}
	return errors.Join(c.features.Close(), c.targets.Close())
}

func (c *Corpus) check() error {
	if c == nil || c.features == nil {
		return errors.New("the corpus is nil or was not made by OpenCorpus")
	}
	return nil
}

// Open implements [data.Source]. It yields each utterance as Float32 features [frames, Dim] and Int32 labels [frames],
// in an order that follows from the epoch's seed and number. They are decoded ahead, on every processor.
func (c *Corpus) Open(ctx context.Context, e data.Epoch) iter.Seq2[[]*kiln.Array, error] {
	ahead := 2 * runtime.GOMAXPROCS(0)
	return feed.Ahead(ctx, ahead, func(ctx context.Context, send func([]*kiln.Array) bool) error {
		if err := errors.Join(c.check(), feed.Epoch(e).Check()); err != nil {
			return err
		}
		for group := range slices.Chunk(feed.From(feed.Epoch(e).Order(c.Len(), true), e.Position), ahead) {
			tuples := make([][]*kiln.Array, len(group))
			err := feed.Parallel(ctx, len(group), func(i int) error {
				var u utterance
				if err := c.read(group[i], math.MaxInt, &u); err != nil {
					return err
				}
				tuples[i] = []*kiln.Array{kiln.NewArray(u.features.Data, len(u.labels), c.dim), kiln.NewArray(u.labels)}
				return nil
			})
			for _, tuple := range tuples {
				if tuple == nil || !send(tuple) {
					return err
				}
			}
		}
		return nil
	})
}

// utterance is the memory that one is decoded into.
type utterance struct {
	features kio.Matrix
	targets  kio.Posterior
	labels   []int32
}

// read decodes and checks entry i, for a network with the given number of outputs.
func (c *Corpus) read(i, classes int, u *utterance) error {
	e := c.entries[i]
	if err := c.features.Read(int(e.features), &u.features); err != nil {
		return err
	}
	if err := c.targets.Read(int(e.targets), &u.targets); err != nil {
		return err
	}
	if err := u.cutFeatures(int(e.frames), c.dim); err != nil {
		return fmt.Errorf("%v, utterance %s: %w", c.features, c.key(i), err)
	}
	if err := u.cutTargets(int(e.frames), classes); err != nil {
		return fmt.Errorf("%v, utterance %s: %w", c.targets, c.key(i), err)
	}
	return nil
}

func (c *Corpus) key(i int) string { return c.features.Key(int(c.entries[i].features)) }

var errChanged = errors.New("it has become shorter since the table was opened")

func (u *utterance) cutFeatures(frames, dim int) error {
	m := &u.features
	switch {
	case m.Rows < frames:
		return errChanged
	case m.Cols != dim:
		return fmt.Errorf("its frames have %d values, but those of the first utterance have %d", m.Cols, dim)
	}
	m.Rows, m.Data = frames, m.Data[:frames*dim]
	const exponent = 0x7f800000 // all ones in a NaN or an infinity
	for i, x := range m.Data {
		if math.Float32bits(x)&exponent == exponent {
			return fmt.Errorf("frame %d has %v in column %d", i/dim, x, i%dim)
		}
	}
	return nil
}

func (u *utterance) cutTargets(frames, classes int) error {
	p := &u.targets
	if p.Len() < frames {
		return errChanged
	}
	p.Pairs, p.Ends = p.Pairs[:p.Ends[frames-1]], p.Ends[:frames]
	if err := p.Check(classes); err != nil {
		return err
	}
	if !p.Hard() {
		return errors.New("its targets are soft, and kiln needs one class of weight 1 for each frame")
	}
	u.labels = u.labels[:0]
	for _, pair := range p.Pairs {
		u.labels = append(u.labels, pair.ID)
	}
	return nil
}
