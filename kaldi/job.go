package kaldi

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/feed"
	"github.com/kiln/kiln/internal/kaldi/batch"
	"github.com/kiln/kiln/internal/kaldi/layers"
	"github.com/kiln/kiln/internal/kaldi/nnet"
)

// job is a network that has been found to fit its transform and its data. It must be closed.
type job struct {
	*config
	eng       *kiln.Engine
	objective layers.Objective
	model     layers.Chain // without the layers at the start that run with the transform
	descent   *layers.Descent
	classes   int
	form      batch.Form // of all the corpora
	// scales holds, for each task, the frames of the corpus in hand over their mass, so that a mean over frames is
	// the weighted mean. It is nil if each would be 1.
	scales *kiln.Var

	shuffler *shuffler // nil if utterances are taken in order
	mapper   *batch.Mapper
	rng      *transformRNG // the mapper's
	carry    layers.Carry
	left     feed.Left // of the pass that is under way
}

func newJob(eng *kiln.Engine, net *Network, c *config, corpora ...*Corpus) (_ *job, err error) {
	if err := checkFit(eng, net, c.transform, corpora); err != nil {
		return nil, err
	}
	j, all := &job{config: c, eng: eng, classes: net.OutputDim()}, net.layers()
	j.objective, err = layers.ParseObjective(c.objective, net.OutputDim())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", net.name, err)
	}
	if _, normalized := all.WithoutLast(nnet.Softmax, nnet.BlockSoftmax, nnet.Parallel); !normalized &&
		c.objective == "xent" {
		return nil, fmt.Errorf("%s must end in a <Softmax>, for the cross-entropy", net.name)
	}
	for _, corpus := range corpora {
		j.form = j.form.Join(corpus.form)
	}
	if j.form.Weighted || j.objective.Multitask {
		j.scales = kiln.NewBuffer(kiln.Float32, kiln.Init{}, len(j.objective.Tasks))
	}

	ordered, _ := all.SplitForShuffling()
	fixed := ordered.Fixed(c.descent)
	transform := all[:fixed]
	if c.transform != nil {
		transform = slices.Concat(c.transform.layers(), transform)
	}
	j.model = all[fixed:]
	j.descent = layers.NewDescent(j.model, c.descent)
	if fixed < len(ordered) || c.streams > 0 || c.truncate > 0 {
		err = j.takeUtterances(net, transform)
	} else {
		err = j.takeFrames(transform, layout{dim: corpora[0].dim, classes: j.classes, form: j.form}, corpora)
	}
	return j, err
}

func (j *job) takeUtterances(net *Network, transform layers.Chain) error {
	const maxStreams = 1 << 14
	j.streams = cmp.Or(j.streams, batch.DefaultStreams)
	switch {
	case j.batch > 0 || j.buffer > 0:
		return fmt.Errorf("%s takes utterances in order, not shuffled frames, so it has no batch size or buffer "+
			"size: set its streams", net.name)
	case j.streams > maxStreams || j.truncate > batch.MaxFrames/j.streams:
		return fmt.Errorf("a step has at most %d streams and %d frames", maxStreams, batch.MaxFrames)
	case len(transform) > 0:
		j.mapper, j.rng = batch.NewMapper(j.eng, transform, nil, j.compile...), newTransformRNG(j.eng, transform)
	}
	if j.truncate > 0 {
		j.carry = layers.NewCarry(j.model, j.streams)
	}
	return nil
}

func (j *job) takeFrames(transform layers.Chain, l layout, corpora []*Corpus) error {
	var most int64
	longest := 0
	for _, corpus := range corpora {
		most, longest = max(most, corpus.frames), max(longest, corpus.longest)
	}
	frames := min(int64(cmp.Or(j.batch, batch.DefaultFrames)), most)
	l.size = int(frames * min(max(int64(cmp.Or(j.buffer, batch.DefaultBuffer))/frames, 1), (most+frames-1)/frames))
	if l.size > batch.MaxFrames {
		return fmt.Errorf("a buffer of %d frames is over the limit of %d", l.size, batch.MaxFrames)
	}
	before, after := transform.Context()
	l.before, l.after = min(before, longest), min(after, longest)
	j.shuffler = newShuffler(j.eng, l, int(frames), transform, j.compile...)
	return nil
}

// source returns the tuples for [job.loss].
func (j *job) source(c *Corpus, training bool) data.Source {
	var src data.Source = sequences{j, c, training}
	if j.shuffler != nil {
		src = steps{j.shuffler, c, training, &j.left}
	}
	if j.scales != nil {
		src = &scaled{Source: src, job: j, corpus: c}
	}
	return counted{src, j}
}

// counted is a source of the job's, as a [feed.Countdown].
type counted struct {
	data.Source
	job *job
}

func (c counted) Left() feed.Left { return c.job.left }

// close releases all that the job has put on the device, and returns the earlier error, if any, or its own.
func (j *job) close(earlier error) error {
	err := j.eng.Release(kiln.Vars([]any{j.scales, j.carry.State, j.descent.State(), j.descent.Rate()}))
	if j.shuffler != nil {
		err = errors.Join(err, j.shuffler.Close())
	}
	if j.mapper != nil {
		j.mapper.Close()
	}
	return cmp.Or(earlier, err)
}

// checkFit follows the width of a frame from the features to the network.
func checkFit(eng *kiln.Engine, net, transform *Network, corpora []*Corpus) error {
	if eng == nil {
		return errors.New("the engine is nil")
	}
	if err := errors.Join(net.check(), kiln.Vars(net).Err()); err != nil {
		return err
	}
	if len(net.Weights) == 0 {
		return fmt.Errorf("%s has no components", net.name)
	}
	first, hint := net, "; if it was made for spliced frames, give its feature transform"
	if transform != nil {
		if err := transform.check(); err != nil {
			return err
		}
		if len(transform.Weights) > 0 {
			first, hint = transform, ""
		}
	}
	if first != net && transform.OutputDim() != net.InputDim() {
		return fmt.Errorf("the transform %s gives %d values a frame, but %s takes %d",
			transform.name, transform.OutputDim(), net.name, net.InputDim())
	}
	for _, c := range corpora {
		if err := c.check(); err != nil {
			return err
		}
		if c.dim != first.InputDim() {
			return fmt.Errorf("%v, utterance %s: its frames have %d values, but %s takes %d%s",
				c.features, c.key(0), c.dim, first.name, first.InputDim(), hint)
		}
	}
	return nil
}
