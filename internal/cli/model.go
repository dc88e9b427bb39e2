package cli

import (
	"context"

	"github.com/kiln/kiln/kaldi"
)

// modelFlags are embedded by the commands that take an nnet1 model.
type modelFlags struct {
	Network   string `placeholder:"FILE" help:"An nnet1 model, or a prototype of one. For images, cnn, resnet18 or resnet50 to train, and a run's folder to score."`
	Transform string `placeholder:"FILE" help:"An nnet1 feature transform, applied to each utterance first."`
}

// read returns the network and its transform, each nil if it is not named.
func (f modelFlags) read(ctx context.Context, opts ...kaldi.Option) (net, transform *kaldi.Network, err error) {
	if f.Network != "" {
		net, err = kaldi.ReadNetwork(ctx, f.Network, opts...)
	}
	if err == nil && f.Transform != "" {
		transform, err = kaldi.ReadNetwork(ctx, f.Transform, opts...)
	}
	return net, transform, err
}
