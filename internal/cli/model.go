package cli

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/kiln/kiln/internal/imagejob"
	"github.com/kiln/kiln/kaldi"
)

// modelFlags are embedded by the commands that take an nnet1 model.
type modelFlags struct {
	Network   string `placeholder:"FILE" help:"An nnet1 model, or a prototype of one. For images, cnn, resnet18 or resnet50 to train, and a run's folder to score."`
	Transform string `placeholder:"FILE" help:"An nnet1 feature transform, applied to each utterance first."`
}

// read returns the network and its transform, each nil if it is not named.
func (f modelFlags) read(ctx context.Context, opts ...kaldi.Option) (net, transform *kaldi.Network, err error) {
	if isFolder(f.Network) {
		return nil, nil, notAModel(f.Network)
	}
	if f.Network != "" {
		net, err = kaldi.ReadNetwork(ctx, f.Network, opts...)
	}
	if err == nil && f.Transform != "" {
		transform, err = kaldi.ReadNetwork(ctx, f.Transform, opts...)
	}
	return net, transform, err
}

// The files that training on Kaldi's tables leaves, under the names that Kaldi's decoding scripts look for.
const (
	modelFile     = "final.nnet"
	transformFile = "final.feature_transform"
	prototypeFile = "nnet.proto"
	countsFile    = "ali_train_pdf.counts"
)

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// onlySpeechRun reports whether a folder holds an nnet1 model and no image classifier.
func onlySpeechRun(dir string) bool {
	return exists(filepath.Join(dir, modelFile)) && !exists(imagejob.WeightsPath(dir))
}

// notAModel is the error for a folder that was given in place of an nnet1 model.
func notAModel(dir string) error {
	model, transform := filepath.Join(dir, modelFile), filepath.Join(dir, transformFile)
	if !exists(model) {
		return fmt.Errorf("%s is a folder with no %s; for Kaldi's tables, --network is the file of an nnet1 model", dir, modelFile)
	}
	advice := "--network " + model
	if exists(transform) {
		advice += " --transform " + transform
	}
	return fmt.Errorf("%s is a folder, and an nnet1 model is a file; try %s", dir, advice)
}
