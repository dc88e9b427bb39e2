package cli

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/kiln/kiln/internal/format/atomicfile"
	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/internal/job/imagejob"
	"github.com/kiln/kiln/internal/job/report"
	"github.com/kiln/kiln/train"
)

// runFolder is the --out of kiln train, and what the run has saved there.
type runFolder struct {
	dir, model string
	overwrite  bool
	fresh      bool              // this run made the folder
	earlier    bool              // it held a model before this run
	identity   []byte            // in the checkpoints that it held before this run, or nil
	claimed    bool              // this run has had its lock
	resumed    bool              // it goes on from a checkpoint
	useless    bool              // the run has ended with nothing to keep, so another may have the folder
	unwritable error             // why it can serve only a run that is finished
	pending    []atomicfile.File // to write or remove together with the next model
	history    history
	saved      train.Report // of the epoch in the model's file, or 0
}

// The files that a run of any kind may write.
var (
	modelFiles  = []string{modelFile, filepath.Base(imagejob.WeightsPath(""))}
	reportFiles = []string{report.MetricsFile, report.PageFile, report.DescriptionFile}
	runFiles    = slices.Concat(modelFiles, reportFiles, []string{transformFile, prototypeFile, countsFile, imagejob.DescriptionFile})
)

func checkpointsIn(dir string) string { return filepath.Join(dir, "checkpoints") }

// openRunFolder makes the folder, and checks that a model and metrics may be written to it. If it has checkpoints, its
// run may be finished, so a lack of the right to write is kept until they have been read.
func openRunFolder(dir, model string, overwrite bool, inputs []string) (*runFolder, error) {
	f := &runFolder{dir: dir, model: model, overwrite: overwrite, fresh: !exists(dir), earlier: exists(model)}
	f.identity = checkpoint.Peek(checkpointsIn(dir))
	if !f.ownsFiles() {
		for _, name := range slices.Concat(modelFiles, reportFiles) {
			path := filepath.Join(dir, name)
			if err := checkApart("--out", path, inputs); err != nil {
				return nil, err
			}
			if _, err := os.Lstat(path); err == nil && slices.Contains(modelFiles, name) {
				return nil, f.occupied(name)
			}
		}
	}
	err := os.MkdirAll(dir, 0o777)
	for _, path := range []string{model, filepath.Join(dir, report.MetricsFile)} {
		if err == nil {
			err = atomicfile.Check(path)
		}
	}
	if err != nil {
		f.unwritable = fmt.Errorf("--out: %w", err)
		if !checkpoint.Any(checkpointsIn(dir)) {
			return nil, f.unwritable
		}
	}
	return f, nil
}

// ownsFiles reports whether the run may replace what is in the folder. With checkpoints it is either the run that wrote
// them, or will be refused when they are read.
func (f *runFolder) ownsFiles() bool { return f.overwrite || checkpoint.Any(checkpointsIn(f.dir)) }

func (f *runFolder) occupied(name string) error {
	return fmt.Errorf("--out: %s is there already, and no checkpoint says that it is this run's; "+
		"choose another folder, or add --overwrite", filepath.Join(f.dir, name))
}

// checkProfile refuses a trace in the place of one of the run's own files.
func (f *runFolder) checkProfile(trace output) error {
	own := func(name string) bool { return namesFileIn(trace.path, f.dir, name) }
	if slices.ContainsFunc(runFiles, own) || namesFileIn(trace.path, checkpointsIn(f.dir), filepath.Base(trace.path)) {
		return fmt.Errorf("--profile: %s belongs to the run in %s; choose another name", trace.path, f.dir)
	}
	return checkProfile(trace)
}

// plan notes which of the files that belong with the model must change when it is first saved.
func (f *runFolder) plan(ctx context.Context, companions madeFiles) error {
	for _, name := range slices.Sorted(maps.Keys(companions)) {
		path, want := filepath.Join(f.dir, name), companions[name]
		found, err := os.Lstat(path)
		present := err == nil
		switch {
		case !present && want == nil:
			continue
		case present && want != nil && f.holds(ctx, name, want) && (found.Mode().IsRegular() || !f.overwrite):
			continue
		case present && !f.ownsFiles():
			return f.occupied(name)
		case want == nil:
			f.pending = append(f.pending, atomicfile.File{Path: path})
		default:
			f.pending = append(f.pending, atomicfile.Bytes(path, want))
		}
	}
	return nil
}

// holds reports whether a file has the given contents or, if it is a transform, the same in another form.
func (f *runFolder) holds(ctx context.Context, name string, want []byte) bool {
	path := filepath.Join(f.dir, name)
	if name == transformFile {
		hash := sha256.New()
		hash.Write(want)
		return fileDigest(ctx, path) == checkpoint.Digest(hash)
	}
	found, err := os.ReadFile(path)
	return err == nil && bytes.Equal(found, want)
}

// save replaces the model, and the first time what belongs with it.
func (f *runFolder) save(model func(io.Writer) error) error {
	if err := atomicfile.Replace(append(f.pending, atomicfile.File{Path: f.model, Fill: model})...); err != nil {
		return err
	}
	f.pending = nil
	return nil
}

// claim begins the history of a run that has the lock, and removes what a killed one left half written.
func (f *runFolder) claim(run report.Run) {
	f.claimed, f.history = true, history{dir: f.dir, run: run, waiting: f.earlier}
	for _, name := range runFiles {
		atomicfile.Tidy(filepath.Join(f.dir, name))
	}
}

// canContinue reports whether the folder has a checkpoint of this run, and not just those of one that it overwrites.
func (f *runFolder) canContinue() bool {
	if !f.claimed || !checkpoint.Any(checkpointsIn(f.dir)) {
		return false
	}
	return f.resumed || !bytes.Equal(checkpoint.Peek(checkpointsIn(f.dir)), f.identity)
}

// abandon removes what a failed run has made and has no use for.
func (f *runFolder) abandon() {
	if f.claimed && (f.useless || !checkpoint.Any(checkpointsIn(f.dir))) {
		checkpoint.Remove(checkpointsIn(f.dir))
	}
	if f.fresh {
		_ = os.Remove(f.dir)
	}
}

func (f *runFolder) onSave(r train.Report) { f.saved = r }

// kept says which model the folder holds.
func (f *runFolder) kept() string {
	switch {
	case f.saved.Epoch > 0:
		return fmt.Sprintf("kept %s: epoch %d, cv %s", f.model, f.saved.Epoch, score(f.saved.Validation))
	case f.earlier:
		return fmt.Sprintf("no model was saved, and the earlier %s is unchanged", f.model)
	}
	return "no model was saved"
}

// names returns the names of the files that have contents, in order.
func (m madeFiles) names() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m)), func(name string) bool { return m[name] == nil })
}
