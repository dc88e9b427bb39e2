package tools

import (
	"context"
	"fmt"
	"iter"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/internal/kaldi/batch"
	"github.com/kiln/kiln/internal/kaldi/layers"
)

const (
	maxFramesHelp = "Skip an utterance that is longer than this"
	inOrderHelp   = "Accepted for train_scheduler.sh; as in Kaldi, utterances are taken in the table's order"
)

func trainPerUtterance(f *flags) func(*session) error {
	t := newTrainer(f)
	f.bool(new(bool), "randomize", false, inOrderHelp)
	f.int(&t.maxFrames, "max-frames", 6000, maxFramesHelp)
	return t.runWith(func() error {
		return t.orderedEpoch(batch.Whole(t.transformed(), batch.Form{}, 1), func(in batch.Inputs) minibatch {
			return minibatch{in.Features, in.Rows, in.Targets, in.Targets.Frames().Sum()}
		})
	})
}

func trainStreams(f *flags) func(*session) error {
	t := newTrainer(f)
	var steps, streams int
	f.bool(new(bool), "randomize", false, inOrderHelp)
	f.atLeast(&steps, "batch-size", 20, 1, "Frames of each stream in a step")
	f.atLeast(&streams, "num-streams", 4, 1, "Utterances side by side")
	return t.runWith(func() error {
		if steps > batch.MaxFrames/streams {
			return fmt.Errorf("--batch-size times --num-streams must be at most %d", batch.MaxFrames)
		}
		carry := &layers.Carry{}
		return t.orderedEpoch(batch.Chunks(t.transformed(), batch.Form{}, streams, steps, false),
			func(in batch.Inputs) minibatch {
				in.Rows.Carry, in.Rows.Resumes = carry, in.Marked
				return minibatch{in.Features, in.Rows, in.Targets, steps * streams}
			})
	})
}

// transformed yields the examples, which are read ahead, through the feature transform.
func (t *trainer) transformed() batch.Utterances {
	const ahead = 64
	examples := feed.Ahead(t.ctx, ahead, func(ctx context.Context, send func(*batch.Utterance) bool) error {
		return feed.SendAll(t.examples(ctx), send)
	})
	if len(t.transform) == 0 {
		return examples
	}
	return batch.NewMapper(t.engines[0], t.transform, nil, t.precision).Map(t.ctx, examples, !t.crossValidate)
}

func (t *trainer) orderedEpoch(blocks iter.Seq2[*batch.Block, error], take func(batch.Inputs) minibatch) error {
	step := t.compile(t.engines[0], func(_ *kiln.Graph, in []kiln.Tensor) minibatch { return take(batch.Unpack(in)) })
	begun := 0
	for b, err := range blocks {
		if err == nil {
			begun += b.Begun
			_, err = step.Run(t.ctx, b.Arrays...)
		}
		if err == nil {
			err = t.count(b.Frames)
		}
		if err != nil {
			return err
		}
	}
	t.done = begun
	return nil
}
