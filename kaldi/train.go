package kaldi

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/train"
)

// Train trains a network that ends in a Softmax on shuffled frames, by Kaldi's update rule and schedule: at most 20
// epochs under [train.Halving] from a gain of 0.01 to one of 0.001, judged on cv. The network is left with its best
// weights. Totals count every frame once, and have the metrics "loss", in nats, and "accuracy", from 0 to 1.
//
// Its options are [Transform], [BatchSize], [BufferSize], [LearnRate], [Momentum], [Seed], [SaveBest] and [Loop].
func Train(ctx context.Context, eng *kiln.Engine, net *Network, corpus, cv *Corpus, opts ...Option) ([]train.Report, error) {
	c, err := configure("Train", opts, "Transform", "BatchSize", "BufferSize", "LearnRate", "Momentum", "Seed", "SaveBest", "Loop")
	if err != nil {
		return nil, err
	}
	j, err := newJob(eng, net, c, corpus, cv)
	if err != nil {
		return nil, err
	}
	defer j.fill.Close()
	task := train.Task{Model: net, Loss: j.loss}
	if task.Optimizer, err = j.optimizer(c); err != nil {
		return nil, fmt.Errorf("%s: %w", net.name, err)
	}
	loop := []train.Option{
		train.Epochs(20), train.Seed(uint64(c.seed)), train.Halving(0.01, 0.001),
		train.Validate(steps{j.shuffler, cv, false}),
	}
	finish := func() error { return nil }
	if c.path != "" {
		s, err := startSaver(c.path)
		if err != nil {
			return nil, err
		}
		finish = s.finish
		loop = append(loop, train.AfterEpoch(func(r train.Report) error {
			if !r.Best && r.Epoch > 1 {
				return s.failure()
			}
			return s.save(net, eng)
		}))
	}
	reports, err := train.Fit(ctx, eng, task, steps{j.shuffler, corpus, true}, slices.Concat(loop, c.loop)...)
	if saving := finish(); saving != nil && !errors.Is(err, saving) {
		err = errors.Join(err, saving)
	}
	return reports, err
}

func (j *job) optimizer(c *config) (*descent, error) {
	if len(newDescent(j.fixed, 0, 0).members) > 0 {
		return nil, errors.New("weights before a <Splice> cannot be trained on shuffled frames; move that part to the feature transform")
	}
	d := newDescent(j.model, c.rate, c.momentum)
	if len(d.members) == 0 {
		return nil, errors.New("it has no weights to train")
	}
	return d, nil
}

// Evaluate scores a network that ends in a Softmax on every frame of a corpus, with the metrics of [Train].
// Its options are [Transform], [BatchSize], [BufferSize] and [Loop].
func Evaluate(ctx context.Context, eng *kiln.Engine, net *Network, corpus *Corpus, opts ...Option) (train.Totals, error) {
	c, err := configure("Evaluate", opts, "Transform", "BatchSize", "BufferSize", "Loop")
	if err != nil {
		return train.Totals{}, err
	}
	j, err := newJob(eng, net, c, corpus)
	if err != nil {
		return train.Totals{}, err
	}
	defer j.fill.Close()
	return train.Evaluate(ctx, eng, j.loss, steps{j.shuffler, corpus, false}, c.loop...)
}
