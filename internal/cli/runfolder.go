package cli

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/kiln/kiln/internal/kaldi/outfile"
	"github.com/kiln/kiln/kaldi"
	"github.com/kiln/kiln/train"
)

// runFolder is the --out of kiln train, and what the run has saved there.
type runFolder struct {
	dir, model string
	fresh      bool // this run made the folder
	earlier    bool // it held a model before this run
	metrics    metricsFile

	companions []string       // the files that are saved with the model,
	saving     []kaldi.Option // and the options that do so
	saved      train.Report   // of the epoch in the model's file, or 0
}

// openRunFolder makes the folder, and checks that a model and metrics can be written to it.
func openRunFolder(dir, model string) (*runFolder, error) {
	f := &runFolder{dir: dir, model: model, fresh: !exists(dir), earlier: exists(model)}
	f.metrics.path = filepath.Join(dir, "metrics.jsonl")
	err := os.MkdirAll(dir, 0o777)
	for _, path := range []string{model, f.metrics.path} {
		if err == nil {
			err = outfile.Check(path)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("--out: %w", err)
	}
	return f, nil
}

// abandon removes the folder if this run made it and left it empty.
func (f *runFolder) abandon() {
	if f.fresh {
		_ = os.Remove(f.dir)
	}
}

func (f *runFolder) add(name string, contents []byte) {
	path := filepath.Join(f.dir, name)
	f.companions, f.saving = append(f.companions, path), append(f.saving, kaldi.SaveWith(path, contents))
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
func (f *runFolder) listCompanions(con *console, transform string) {
	for _, path := range f.companions {
		con.printf("wrote %s", path)
	}
	path := filepath.Join(f.dir, transformFile)
	if found, err := os.ReadFile(path); err == nil && !slices.Contains(f.companions, path) {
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
