package kaldi

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/train"
)

// Limits on a buffer, which keep its rows inside 32 bits and a mistyped size from exhausting memory.
const (
	maxContext = 1 << 20
	maxRows    = 1 << 26
)

// job is a network that has been found to fit its transform and its data.
type job struct {
	*shuffler
	fixed chain // the network's layers up to its last Splice, which run with the transform
	model chain // the rest, without the Softmax
}

func newJob(eng *kiln.Engine, net *Network, c *config, corpora ...*Corpus) (*job, error) {
	if err := checkFit(eng, net, c.transform, corpora); err != nil {
		return nil, err
	}
	layers, hasSoftmax := net.layers().withoutSoftmax()
	if !hasSoftmax {
		return nil, fmt.Errorf("%s must end in a <Softmax>, for the cross-entropy", net.name)
	}
	j := &job{}
	j.fixed, j.model = layers.split()
	transform, width := j.fixed, corpora[0].dim
	if c.transform != nil {
		transform = slices.Concat(c.transform.layers(), j.fixed)
	}
	if len(transform) > 0 {
		width = transform[len(transform)-1].Out
	}

	var longest int64
	for _, corpus := range corpora {
		longest = max(longest, corpus.frames)
	}
	batch := min(int64(c.batch), longest)
	batches := min(max(int64(c.buffer)/batch, 1), (longest+batch-1)/batch)
	l := layout{size: int(batches * batch), dim: corpora[0].dim, classes: net.OutputDim()}
	switch l.before, l.after = transform.context(); {
	case l.before+l.after > maxContext:
		return nil, fmt.Errorf("the <Splice> components reach over %d frames, and the limit is %d", l.before+l.after, maxContext)
	case l.size > maxRows:
		return nil, fmt.Errorf("a buffer of %d frames is over the limit of %d", l.size, maxRows)
	}
	j.shuffler = newShuffler(eng, l, int(batch), transform, width)
	return j, nil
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

// loss is the cross-entropy summed over the next batch.
func (j *job) loss(m *train.Meter, _ ...kiln.Tensor) kiln.Tensor {
	frames, labels := j.next(m.Graph())
	logits := j.model.forward(frames, utterances{})
	losses := nn.CrossEntropy(logits, labels, nn.IgnoreIndex(padding), nn.ReduceNone())
	m.Count(labels.NotEqual(padding))
	m.Add("loss", losses)
	m.Add("accuracy", logits.ArgMax(1).Equal(labels))
	return losses.Sum()
}
