package cli

import (
	"bytes"
	"fmt"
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
	fresh      bool  // this run made the folder
	earlier    bool  // it held a model before this run
	claimed    bool  // this run has had its lock
	useless    bool  // the run has ended with nothing to keep, so another may have the folder
	unwritable error // why it can serve only a run that is finished
	history    history
	saved      train.Report // of the epoch in the model's file, or 0
}

func checkpointsIn(dir string) string { return filepath.Join(dir, "checkpoints") }

// openRunFolder makes the folder, and checks that a model and metrics can be written to it. If it has
// checkpoints, its run may be finished, and that failure is kept until they have been read.
func openRunFolder(dir, model string) (*runFolder, error) {
	f := &runFolder{dir: dir, model: model, fresh: !exists(dir), earlier: exists(model)}
	err := os.MkdirAll(dir, 0o777)
	for _, path := range []string{model, filepath.Join(dir, report.MetricsFile)} {
		if err == nil {
			err = atomicfile.Check(path)
		}
	}
	if err != nil {
		if f.unwritable = fmt.Errorf("--out: %w", err); !checkpoint.Any(checkpointsIn(dir)) {
			return nil, f.unwritable
		}
	}
	return f, nil
}

// claim begins the history of a run that has the lock, and removes what a killed one left half written.
func (f *runFolder) claim(run report.Run) {
	f.claimed, f.history = true, history{dir: f.dir, run: run, waiting: f.earlier}
	names := []string{
		filepath.Base(f.model), transformFile, prototypeFile, countsFile, imagejob.DescriptionFile,
		report.MetricsFile, report.PageFile, report.DescriptionFile,
	}
	for _, name := range names {
		atomicfile.Tidy(filepath.Join(f.dir, name))
	}
}

func (f *runFolder) canContinue() bool { return f.claimed && checkpoint.Any(checkpointsIn(f.dir)) }

// abandon removes what a failed run has made and has no use for.
func (f *runFolder) abandon() {
	if f.claimed && (f.useless || !f.canContinue()) {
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

// listCompanions names the files that were saved with an nnet1 model, which was trained on a transform of the given
// name. It warns if the folder holds another transform.
func (f *runFolder) listCompanions(con *console, made madeFiles, transform string) {
	for _, name := range slices.Sorted(maps.Keys(made)) {
		con.printf("wrote %s", filepath.Join(f.dir, name))
	}
	path := filepath.Join(f.dir, transformFile)
	if found, err := os.ReadFile(path); err == nil && made[transformFile] == nil {
		if used, err := readRegular(transform); transform == "" || err == nil && !bytes.Equal(found, used) {
			con.log.Warn(fmt.Sprintf("%s is not the transform that %s was trained with", path, f.model))
		}
	}
}

// readRegular reads a file, unless it is a pipe or the like, which can be read only once.
func readRegular(path string) ([]byte, error) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil, os.ErrInvalid
	}
	return os.ReadFile(path)
}
