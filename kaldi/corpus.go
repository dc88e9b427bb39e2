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
	"github.com/kiln/kiln/internal/kaldi/batch"
	"github.com/kiln/kiln/internal/kaldi/kio"
	"github.com/kiln/kiln/internal/kaldi/table"
)

// Corpus is utterances with targets for each frame. Only an index is in memory, and each of its tables keeps at most
// 64 files open.
type Corpus struct {
	features *table.Index[kio.Matrix]
	targets  *table.Index[kio.Posterior]
	weights  *table.Index[[]float32] // of frames; it may be nil
	weighted bool                    // it was opened with weights of either kind
	entries  []entry
	frames   int64
	longest  int
	dim      int
	form     batch.Form
}

// entry is an utterance that is used.
type entry struct {
	features, targets, weights int32 // its numbers in the tables
	frames                     int32 // after cutting to the shortest
	weight                     float32
}

// OpenCorpus indexes a table of feature matrices and one of targets: alignments to pdf ids, or posteriors. The two may
// be in different orders. A pipe is copied to a temporary file.
//
// An utterance with no targets or weights, or with too many or too few, is skipped with a warning. The context covers
// the corpus's whole life. Its options are [FrameWeights], [UtteranceWeights], [LengthTolerance], [MaxFrames],
// [MaxSkipped], [TrustFiles] and [Logger].
func OpenCorpus(ctx context.Context, features, targets string, opts ...Option) (_ *Corpus, err error) {
	config, err := configure("OpenCorpus", opts, "FrameWeights", "UtteranceWeights", "LengthTolerance", "MaxFrames",
		"MaxSkipped", "TrustFiles", "Logger")
	if err != nil {
		return nil, err
	}
	c := &Corpus{weighted: config.frameWeights != "" || config.utteranceWeights != ""}
	c.features, err = table.OpenIndex(ctx, features, kio.Matrices, config.env())
	if err != nil {
		return nil, err
	}
	c.targets, err = table.OpenTargets(ctx, targets, config.env())
	if err != nil {
		return nil, errors.Join(err, c.features.Close())
	}
	if config.frameWeights != "" {
		c.weights, err = table.OpenIndex(ctx, config.frameWeights, kio.Vectors, config.env())
	}
	if err == nil {
		err = c.pair(ctx, config)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// Len returns the number of utterances, without those that are skipped.
func (c *Corpus) Len() int { return len(c.entries) }

// Skipped returns the number of utterances that have features but are left out, for any reason.
func (c *Corpus) Skipped() int {
	if c.check() != nil {
		return 0
	}
	return c.features.Len() - c.Len()
}

// Frames returns the number of frames in an epoch.
func (c *Corpus) Frames() int64 { return c.frames }

// Dim returns the width of a frame.
func (c *Corpus) Dim() int { return c.dim }

// Close releases the files.
func (c *Corpus) Close() error {
	if err := c.check(); err != nil {
		return err
	}
	err := errors.Join(c.features.Close(), c.targets.Close())
	if c.weights != nil {
		err = errors.Join(err, c.weights.Close())
	}
	return err
}

func (c *Corpus) check() error {
	if c == nil || c.features == nil {
		return errors.New("the corpus is nil or was not made by OpenCorpus")
	}
	return nil
}

// Open implements [data.Source]. It yields each utterance as Float32 features [frames, Dim] and Int32 labels [frames],
// and then Float32 weights [frames] if the corpus was opened with any. Soft targets are an error here. The order
// follows from the epoch's seed and number. Utterances are decoded ahead, on every processor.
func (c *Corpus) Open(ctx context.Context, e data.Epoch) iter.Seq2[[]*kiln.Array, error] {
	return func(yield func([]*kiln.Array, error) bool) {
		if err := errors.Join(c.check(), feed.Epoch(e).Check()); err != nil {
			yield(nil, err)
			return
		}
		for u, err := range c.utterances(ctx, feed.From(feed.Epoch(e).Order(c.Len(), true), e.Position), math.MaxInt) {
			var tuple []*kiln.Array
			if err == nil {
				tuple, err = c.tuple(u)
			}
			if !yield(tuple, err) || err != nil {
				return
			}
		}
	}
}

func (c *Corpus) tuple(u *batch.Utterance) ([]*kiln.Array, error) {
	if !u.Targets.Hard() {
		return nil,
			fmt.Errorf("%v, utterance %s: its targets are soft, so they have no labels; Train and Evaluate take them",
				c.targets, u.Key)
	}
	labels, weights := make([]int32, u.Len()), slices.Repeat([]float32{1}, u.Len())
	for i, pair := range u.Targets.Pairs {
		labels[i] = pair.ID
	}
	tuple := []*kiln.Array{kiln.NewArray(u.Features.Data, u.Len(), c.dim), kiln.NewArray(labels)}
	if c.weighted {
		copy(weights, u.Weights)
		tuple = append(tuple, kiln.NewArray(weights))
	}
	return tuple, nil
}

// utterances yields some entries, each in memory of its own.
func (c *Corpus) utterances(ctx context.Context, order []int, classes int) batch.Utterances {
	ahead := 16 * runtime.GOMAXPROCS(0)
	return feed.Ahead(ctx, ahead, func(ctx context.Context, send func(*batch.Utterance) bool) error {
		return feed.InOrder(ctx, order, ahead, func(i int) (*batch.Utterance, error) {
			u := &batch.Utterance{Key: c.key(i)}
			return u, c.read(i, classes, u)
		}, send)
	})
}

func (c *Corpus) key(i int) string { return c.features.Key(int(c.entries[i].features)) }

var errChanged = errors.New("it has changed since the table was opened")

// read decodes and checks entry i, for a network with the given number of outputs.
func (c *Corpus) read(i, classes int, u *batch.Utterance) error {
	m, frames := &u.Features, int(c.entries[i].frames)
	err := c.features.Read(int(c.entries[i].features), m)
	switch {
	case err != nil:
		return err
	case m.Rows < frames:
		err = errChanged
	case m.Cols != c.dim:
		err = fmt.Errorf("its frames have %d values, but those of the first utterance have %d", m.Cols, c.dim)
	default:
		m.Rows, m.Data = frames, m.Data[:frames*c.dim]
		err = batch.CheckFinite(m)
	}
	if err != nil {
		return fmt.Errorf("%v, utterance %s: %w", c.features, c.key(i), err)
	}
	return c.readTargets(i, classes, u)
}

// readTargets is read without the features.
func (c *Corpus) readTargets(i, classes int, u *batch.Utterance) error {
	e, p := c.entries[i], &u.Targets
	frames := int(e.frames)
	if err := c.targets.Read(int(e.targets), p); err != nil {
		return err
	}
	u.Weights = u.Weights[:0]
	err := errChanged
	if p.Len() >= frames && c.form.Join(u.Form()) == c.form {
		p.Pairs, p.Ends = p.Pairs[:p.Ends[frames-1]], p.Ends[:frames]
		err = p.Check(classes)
	}
	if err != nil {
		return fmt.Errorf("%v, utterance %s: %w", c.targets, c.key(i), err)
	}
	if c.weights != nil {
		if err := c.weights.Read(int(e.weights), &u.Weights); err != nil {
			return err
		}
		err = errChanged
		if len(u.Weights) >= frames {
			u.Weights = u.Weights[:frames]
			err = batch.CheckWeights(u.Weights...)
		}
		if err != nil {
			return fmt.Errorf("%v, utterance %s: %w", c.weights, c.key(i), err)
		}
	}
	u.Scale(frames, e.weight)
	return nil
}

// eachFrame visits the targets and the weight of every frame, in order.
func (c *Corpus) eachFrame(
	ctx context.Context, classes int, visit func(u *batch.Utterance, frame int, weight float64),
) error {
	var u batch.Utterance
	for i := range c.entries {
		if err := errors.Join(ctx.Err(), c.readTargets(i, classes, &u)); err != nil {
			return err
		}
		for frame := range u.Targets.Len() {
			weight := 1.0
			if len(u.Weights) > 0 {
				weight = float64(u.Weights[frame])
			}
			visit(&u, frame, weight)
		}
	}
	return nil
}
