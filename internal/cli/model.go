package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/kiln/kiln/internal/format/atomicfile"
	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/internal/job/imagejob"
	"github.com/kiln/kiln/internal/job/report"
	"github.com/kiln/kiln/internal/kaldi/extra"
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
func (f modelFlags) inFolder(ctx context.Context, con *console) (_ modelFlags, err error) {
	if dir := f.Network; isFolder(dir) {
		f.Network = filepath.Join(dir, modelFile)
		if f.Transform == "" {
			f.Transform, err = transformIn(ctx, dir)
		}
	} else if f.needsNormalizer() {
		f.Transform, err = transformIn(ctx, filepath.Dir(atomicfile.Resolve(f.Network)))
		con.printf("%s was trained on normalised features, so its %s is used", f.Network, transformFile)
	}
	return f, err
}

// needsNormalizer reports whether the flags name no transform, and the model of a run that had --splice 0. The features
// would fit that model without its transform, so no error would say that it is missing.
func (f modelFlags) needsNormalizer() bool {
	dir, name := filepath.Split(atomicfile.Resolve(f.Network))
	return f.Transform == "" && name == modelFile && report.Described(dir).Option("splice") == "0"
}

// transformIn returns the file of the transform that a folder's model was trained with, or "" if it had none.
func transformIn(ctx context.Context, dir string) (string, error) {
	run, path := report.Described(dir), filepath.Join(dir, transformFile)
	given := run.Option("transform")
	saved := slices.Contains(run.Files, transformFile) || run.Option("splice") != ""
	switch found := exists(path); {
	case !found && saved:
		return "", fmt.Errorf("%s is missing, and the run was trained with it; "+
			"run the same kiln train again to restore it, or give --transform", path)
	case !found && given != "":
		return "", fmt.Errorf("the run in %s was trained with the transform %s, and has no %s; "+
			"give --transform, or %s for the network alone", dir, given, transformFile, filepath.Join(dir, modelFile))
	case !found:
		return "", nil
	case saved || run.Unit != "frames" || given != "" && wasTrainedWith(ctx, dir, given):
		return path, nil
	}
	return "", fmt.Errorf("%s may be another run's: the one in %s was trained with %s; "+
		"give --transform, or %s for the network alone", path, dir, cmp.Or(given, "no transform"), filepath.Join(dir, modelFile))
}

// wasTrainedWith checks the transform in the folder of a run that did not save it there: against the digest in the
// checkpoints or, if those are gone, the file that the run was given.
func wasTrainedWith(ctx context.Context, dir, given string) bool {
	var identity struct{ Transform struct{ Digest string } }
	if json.Unmarshal(checkpoint.Peek(checkpointsIn(dir)), &identity) != nil {
		identity.Transform.Digest = fileDigest(ctx, given)
	}
	found := fileDigest(ctx, filepath.Join(dir, transformFile))
	return found != "" && found == identity.Transform.Digest
}

// fileDigest returns the digest of the network in a regular file, or "".
func fileDigest(ctx context.Context, path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	net, err := kaldi.ReadNetwork(ctx, path, kaldi.Logger(nil))
	if err != nil {
		return ""
	}
	digest, _ := extra.Digest(ctx, net)
	return digest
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
