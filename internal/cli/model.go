package cli

import (
	"context"

	"github.com/kiln/kiln/kaldi"
)

// modelFlags are embedded by the commands that take an nnet1 model.
type modelFlags struct {
	Network   string `required:"" placeholder:"FILE" help:"An nnet1 model, or a prototype of one. For images, cnn, resnet18 or resnet50 to train, and a run's folder to score."`
	Transform string `placeholder:"FILE" help:"An nnet1 feature transform, applied to each utterance first."`
}

// read returns the network, and its transform or nil.
func (f modelFlags) read(ctx context.Context, con *console, opts ...kaldi.Option) (net, transform *kaldi.Network, err error) {
	if net, err = kaldi.ReadNetwork(ctx, f.Network, append(opts, kaldi.Logger(con.log))...); err != nil || f.Transform == "" {
		return net, nil, err
	}
	transform, err = kaldi.ReadNetwork(ctx, f.Transform, kaldi.Logger(con.log))
	return net, transform, err
}

// openCorpus opens a corpus, and says what it holds.
func openCorpus(ctx context.Context, con *console, label, features, targets string) (*kaldi.Corpus, error) {
	c, err := kaldi.OpenCorpus(ctx, features, targets, kaldi.Logger(con.log))
	if err == nil {
		con.printf("%s: %d utterances, %d frames of %d values", label, c.Len(), c.Frames(), c.Dim())
	}
	return c, err
}
