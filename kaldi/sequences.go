package kaldi

import (
	"context"
	"iter"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/internal/kaldi/batch"
)

// sequences is a source of a corpus's transformed utterances, side by side in streams.
type sequences struct {
	job      *job
	corpus   *Corpus
	training bool
}

func (s sequences) Open(ctx context.Context, e data.Epoch) iter.Seq2[[]*kiln.Array, error] {
	return func(yield func([]*kiln.Array, error) bool) {
		if err := feed.Epoch(e).Check(); err != nil {
			yield(nil, err)
			return
		}
		j := s.job
		order := feed.Epoch(e).Order(s.corpus.Len(), s.training)
		utterances := s.corpus.utterances(ctx, order, j.classes)
		if j.mapper != nil {
			utterances = j.mapper.Map(ctx, utterances, s.training)
		}
		blocks := batch.Whole(utterances, j.form, j.streams)
		if s.training && j.truncate > 0 {
			blocks = batch.Chunks(utterances, j.form, j.streams, j.truncate, true)
		}
		if err := s.yieldFrom(e, s.countDown(blocks, newStream(s.corpus, order).frames()), yield); err != nil {
			yield(nil, err)
		}
	}
}

// countDown guesses, from the frames that remain, how many blocks do.
func (s sequences) countDown(blocks iter.Seq2[*batch.Block, error], frames int64) iter.Seq2[*batch.Block, error] {
	return func(yield func(*batch.Block, error) bool) {
		for b, err := range blocks {
			if err == nil {
				s.job.left, frames = feed.Left(frames/int64(max(b.Frames, 1))), frames-int64(b.Frames)
			}
			if !yield(b, err) {
				return
			}
		}
	}
}

// yieldFrom finds the position by making the blocks before it again. The transform runs between the steps.
func (s sequences) yieldFrom(
	e data.Epoch, blocks iter.Seq2[*batch.Block, error], yield func([]*kiln.Array, error) bool,
) error {
	d, used, wanted := s.job.rng, e.Position, true
	d.set(e.Number, 0)
	err := d.swap(func() error {
		for b, err := range blocks {
			used--
			if err == nil && used < 0 {
				err = d.swap(func() error {
					wanted = yield(b.Arrays, nil)
					return nil
				})
			}
			if err != nil || !wanted {
				return err
			}
		}
		return nil
	})
	if !wanted {
		return nil
	}
	return err
}
