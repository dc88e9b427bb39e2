package nnet1

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/kaldi/kio"

	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/kaldi"
)

// readTrained reads a model and its transform. Unless that is named, it is the one in the model's run folder.
func readTrained(
	ctx context.Context, req job.Request, transform string, opts ...kaldi.Option,
) (_, _ *kaldi.Network, err error) {
	model := req.Network
	if job.IsFolder(model) {
		model = filepath.Join(model, modelFile)
		if !job.Exists(model) {
			return nil, nil, folderError(req.Network)
		}
	}
	if transform == "" && job.IsFolder(req.Network) {
		transform, err = transformIn(ctx, req.Network)
	} else if transform == "" {
		transform, err = impliedTransform(ctx, req.Console, model)
	}
	if err != nil {
		return nil, nil, err
	}
	return readNetworks(ctx, model, transform, opts...)
}

// readNetworks returns a network and its transform, each nil if it is not named.
func readNetworks(
	ctx context.Context, model, transformName string, opts ...kaldi.Option,
) (net, transform *kaldi.Network, err error) {
	if model != "" {
		net, err = kaldi.ReadNetwork(ctx, model, opts...)
	}
	if err == nil && transformName != "" {
		transform, err = kaldi.ReadNetwork(ctx, transformName, opts...)
	}
	return net, transform, err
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
	return digest(net)
}

// digest returns a short text that changes when a network does, as it was read.
func digest(net *kaldi.Network) string {
	hash := sha256.New()
	_ = net.Write(hash, nil) // it has been checked, and a hash takes anything
	return checkpoint.Digest(hash)
}

// folderError is the error for a folder that was given in place of an nnet1 model.
func folderError(dir string) error {
	model, transform := filepath.Join(dir, modelFile), filepath.Join(dir, transformFile)
	if !job.Exists(model) {
		return job.Usagef("%s is a folder with no %s; for Kaldi's tables, --network is the file of an nnet1 model",
			dir, modelFile)
	}
	advice := "--network " + model
	if job.Exists(transform) {
		advice += " --transform " + transform
	}
	return fmt.Errorf("%s is a folder, and an nnet1 model is a file; try %s", dir, advice)
}

// encode returns a network as it was read or made, in Kaldi's binary form. It is nil for no network.
func encode(net *kaldi.Network) ([]byte, error) {
	if net == nil {
		return nil, nil
	}
	var contents bytes.Buffer
	err := net.Write(&contents, nil)
	return contents.Bytes(), err
}

// reread is a [job.Task.Reread].
func reread(name string, contents []byte) ([]byte, error) {
	if name == countsFile {
		r := kio.NewReader(bytes.NewReader(contents))
		return contents, cmp.Or(r.Begin(), kio.ReadVector(r, new([]float64)))
	}
	net, err := kaldi.DecodeNetwork(context.Background(), name, bytes.NewReader(contents), kaldi.Logger(nil))
	if err != nil || name == prototypeFile {
		return contents, err
	}
	return encode(net)
}
