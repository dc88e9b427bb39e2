package kaldi

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/format/atomicfile"
	"github.com/kiln/kiln/train"
)

// Train trains a network by Kaldi's update rule and schedule: at most 20 epochs under [train.Halving] from a gain of
// 0.01 to one of 0.001, judged on cv. The network is left with its best weights. It takes shuffled frames, or
// utterances in order under [Streams].
//
// Totals count every frame once. Their "loss" is the weighted mean of the [Objective], which for "xent" is in nats,
// less the targets' entropy. If there is a cross-entropy, "accuracy" is that of the first, from 0 to 1.
//
// Its options are [Transform], [Objective], [BatchSize], [BufferSize], [Streams], [Truncate], [LearnRate], [Momentum],
// [Penalties], [Seed], [SaveBest], [Compile] and [Loop].
func Train(
	ctx context.Context, eng *kiln.Engine, net *Network, corpus, cv *Corpus, opts ...Option,
) (_ []train.Report, err error) {
	c, err := configure("Train", opts, "Transform", "Objective", "BatchSize", "BufferSize", "Streams", "Truncate",
		"LearnRate", "Momentum", "Penalties", "Seed", "SaveBest", "Compile", "Loop")
	if err != nil {
		return nil, err
	}
	j, err := newJob(eng, net, c, corpus, cv)
	if err != nil {
		return nil, err
	}
	defer func() { err = j.close(err) }()
	if j.descent.Idle() {
		return nil, fmt.Errorf("%s: it has no weights to train", net.name)
	}
	loop := []train.Option{
		train.Epochs(20), train.Seed(uint64(c.seed)), train.Halving(0.01, 0.001),
		train.Validate(j.source(cv, false)),
	}
	if c.path == "" {
		return train.Fit(ctx, eng, j.task(net), j.source(corpus, true), slices.Concat(loop, c.loop)...)
	}
	s := &modelSaver{eng: eng, net: net, path: c.path, unwritable: atomicfile.Check(atomicfile.Resolve(c.path))}
	// A finished run needs no file. Any other fails at once, on the validation that it starts with.
	if s.unwritable != nil {
		loop = append(loop, train.Validate(data.FromSeq(func(yield func([]*kiln.Array, error) bool) {
			yield(nil, s.unwritable)
		})))
	}
	loop = append(loop, train.OnResume(s.catchUp), train.AfterEpoch(s.save))
	reports, err := train.Fit(ctx, eng, j.task(net), j.source(corpus, true),
		append(slices.Concat(loop, c.loop), train.AfterEpoch(s.finish))...)
	if s.unwritable != nil && errors.Is(err, s.unwritable) {
		return nil, s.unwritable
	}
	if saving := s.Wait(); saving != nil && !errors.Is(err, saving) {
		err = errors.Join(err, saving)
	}
	return reports, err
}

// Evaluate scores a network on every frame of a corpus, with the metrics of [Train].
// Its options are [Transform], [Objective], [BatchSize], [BufferSize], [Streams], [Compile] and [Loop].
func Evaluate(
	ctx context.Context, eng *kiln.Engine, net *Network, corpus *Corpus, opts ...Option,
) (train.Totals, error) {
	c, err := configure("Evaluate", opts, "Transform", "Objective", "BatchSize", "BufferSize", "Streams",
		"Compile", "Loop")
	if err != nil {
		return train.Totals{}, err
	}
	j, err := newJob(eng, net, c, corpus)
	if err != nil {
		return train.Totals{}, err
	}
	totals, err := train.Evaluate(ctx, eng, j.loss, j.source(corpus, false), c.loop...)
	return totals, j.close(err)
}
