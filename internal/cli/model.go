package cli

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/kiln/kiln/internal/job/imagejob"
	"github.com/kiln/kiln/internal/job/report"
	"github.com/kiln/kiln/kaldi"
)

// modelFlags are embedded by the commands that take an nnet1 model.
type modelFlags struct {
	Network   string `placeholder:"FILE" help:"An nnet1 model, or a prototype of one. To train on images, cnn, resnet18 or resnet50. To score, also a run's folder."`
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

// inFolder replaces a run's folder by its nnet1 model and, unless one is named, its transform.
func (f modelFlags) inFolder() (modelFlags, error) {
	dir := f.Network
	if !isFolder(dir) {
		return f, nil
	}
	own := filepath.Join(dir, transformFile)
	f.Network = filepath.Join(dir, modelFile)
	switch splice, transform := report.OptionIn(dir, "splice"), report.OptionIn(dir, "transform"); {
	case f.Transform != "":
	case exists(own):
		f.Transform = own
	case splice != "":
		return f, fmt.Errorf("%s is missing, and the run was trained with it; run the same kiln train again to restore it, or give --transform", own)
	case transform != "":
		return f, fmt.Errorf("the run in %s was trained with the transform %s, and has no %s; give --transform, or %s for the network alone",
			dir, transform, transformFile, f.Network)
	}
	return f, nil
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
