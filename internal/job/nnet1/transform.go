package nnet1

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/atomicfile"
	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/job/report"
	"github.com/kiln/kiln/kaldi"
)

// provenance is what a folder says of the very model that it holds.
type provenance struct {
	dir string
	run report.Run
	// known says that the folder's run saved the model, and foreign that it did not. Kaldi's folders are neither, nor
	// are the first release's without their checkpoints.
	known, foreign bool
	normalised     bool   // the run had --splice 0
	transform      string // if known, the digest of the one that it was trained with, or "" for none
}

func provenanceOf(ctx context.Context, dir string) (provenance, error) {
	p, model := provenance{dir: dir, run: report.Described(dir)}, filepath.Join(dir, modelFile)
	digests, err := job.ReadDigests(dir)
	if err != nil || digests.Saved == nil && digests.Next == nil && p.run.Unit != "frames" {
		return p, err
	}
	saved := digests.Of(modelFile, job.FileDigest(model))
	if saved == nil { // it may be the same network in another form
		saved = digests.Of(modelFile, fileDigest(ctx, model))
	}
	if saved != nil {
		p.known, p.transform = true, saved.Files[transformFile]
		p.normalised = slices.Contains(saved.Implied, transformFile)
		return p, nil
	}
	sections := checkpoint.PeekSections(job.CheckpointsIn(dir))
	if digests.Saved != nil || p.run.Unit != "frames" || len(sections) < 3 {
		p.foreign = digests.Saved != nil || p.run.Files != nil
		return p, nil
	}
	var identity struct{ Transform struct{ Digest string } }
	p.known = json.Unmarshal(sections[0], &identity) == nil && hasWeightsOf(ctx, sections[2], model)
	p.foreign, p.transform, p.normalised = !p.known, identity.Transform.Digest, p.known && p.run.Option("splice") == "0"
	return p, nil
}

// hasWeightsOf reports whether a checkpoint's variables hold a model's weights, as their latest or their best.
func hasWeightsOf(ctx context.Context, vars []byte, model string) bool {
	net, err := kaldi.ReadNetwork(ctx, model, kaldi.Logger(nil))
	if err != nil {
		return false
	}
	eng, err := kiln.Open("cpu", kiln.Logger(nil))
	if err != nil {
		return false
	}
	defer eng.Close()
	return slices.ContainsFunc([]string{"model", "best"}, func(group string) bool {
		hash := sha256.New()
		err := eng.Load(bytes.NewReader(vars), kiln.Vars(map[string]any{group: net}), kiln.AllowExtra())
		return err == nil && net.Write(hash, eng) == nil && checkpoint.Digest(hash) == digest(net)
	})
}

// impliedTransform returns the file of a model's transform if its run had --splice 0, or else "". The features would
// fit that model without its transform, so no error would say that it is missing.
func impliedTransform(ctx context.Context, con *job.Console, model string) (string, error) {
	path := atomicfile.Resolve(model)
	if filepath.Base(path) != modelFile {
		return "", nil
	}
	p, err := provenanceOf(ctx, filepath.Dir(path))
	if err != nil || !p.normalised {
		return "", err
	}
	transform, err := p.transformFile(ctx)
	if err == nil {
		con.Printf("%s was trained on normalised features, so its %s is used", model, transformFile)
	}
	return transform, err
}

// transformIn returns the file of the transform that a folder's model was trained with, or "" if it had none.
func transformIn(ctx context.Context, dir string) (string, error) {
	p, err := provenanceOf(ctx, dir)
	if err != nil {
		return "", err
	}
	return p.transformFile(ctx)
}

func (p provenance) transformFile(ctx context.Context) (string, error) {
	path, model := filepath.Join(p.dir, transformFile), filepath.Join(p.dir, modelFile)
	given, spliced, found := p.run.Option("transform"), p.run.Option("splice") != "", job.Exists(path)
	advice := "give --transform"
	if !p.normalised {
		advice += ", or " + model + " for the network alone"
	}
	switch {
	case p.foreign && found:
		return "", fmt.Errorf("%s may be another run's: %s is not known to be the model that was saved with it; %s",
			path, model, advice)
	case !found && p.known && p.transform == "":
		return "", nil
	case !found && given != "" && p.run.Files == nil:
		return "", fmt.Errorf("the run in %s was trained with the transform %s, and has no %s; %s",
			p.dir, given, transformFile, advice)
	case !found && (p.known || spliced || given != ""):
		return "", fmt.Errorf("%s is missing, and the run was trained with it; "+
			"run the same kiln train again to restore it, or give --transform", path)
	case !found:
		return "", nil
	case !p.known && (spliced || p.run.Unit != "frames"):
		return path, nil
	case !p.known:
		p.transform = fileDigest(ctx, given)
	}
	if p.transform != "" && fileDigest(ctx, path) == p.transform {
		return path, nil
	}
	if p.transform != "" {
		given = cmp.Or(given, "a different transform")
	}
	return "", fmt.Errorf("%s may be another run's: the one in %s was trained with %s; %s",
		path, p.dir, cmp.Or(given, "no transform"), advice)
}
