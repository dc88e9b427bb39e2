package job

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/kiln/kiln/internal/format/atomicfile"
	"github.com/kiln/kiln/internal/job/report"
)

// restore puts back what a finished run's folder has lost, from the weights of its checkpoint.
func (f *folder) restore() error {
	model, err := f.modelFile()
	if err != nil {
		return err
	}
	files, listed := maps.Clone(f.task.Companions), report.Described(f.Out).Files
	ending := ", so there is nothing to do"
	note := func(name string, err error) error {
		ending = ""
		if err != nil {
			return fmt.Errorf("%s is missing or damaged, and cannot be restored: %w", f.path(name), err)
		}
		f.Printf("restored %s, which was missing or damaged", f.path(name))
		return nil
	}
	if found, _ := report.Read(f.Out); found.Unit == "" || f.displaced() { // so the report is written anew
		if err := f.noteScores(f.saved.Epoch); err != nil {
			return err
		}
	}
	if f.displaced() {
		err := f.replaceModel(model, f.saved)
		if err == nil {
			err = cmp.Or(report.SaveMetrics(f.Out, f.history.Epochs), report.Save(f.Out, f.history),
				os.Remove(f.begunFile()))
		}
		if err := note(f.about.Model, err); err != nil {
			return err
		}
	}
	names := namesOf(files)
	if FileDigest(f.model) != model.digest { // it is first, since nothing is put beside another run's
		var contents bytes.Buffer
		if err := model.Fill(&contents); err != nil {
			return err
		}
		names, files[f.about.Model] = append([]string{f.about.Model}, names...), contents.Bytes()
	}
	for _, name := range names {
		if f.holds(name, files[name]) {
			continue
		}
		found, err := os.ReadFile(f.path(name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if _, err := f.task.Reread(name, found); err == nil && !bytes.HasPrefix(files[name], found) {
			f.Log.Warn(f.path(name) + " is not what the run wrote, and is left as it is; remove it to have it restored")
			if name == f.about.Model {
				break
			}
			continue
		}
		err = note(name, atomicfile.ReplaceInFolders(atomicfile.Bytes(f.path(name), files[name])))
		if err != nil && (name == f.about.Model || slices.Contains(listed, name)) {
			return err
		} else if err != nil { // the run may never have saved it
			f.Log.Warn(err.Error())
		}
	}
	names, failure := report.Restore(f.Out, f.history)
	for _, name := range names {
		if err := note(name, failure); err != nil { // the model is of use without them
			f.Log.Warn(err.Error())
		}
	}
	f.Printf("the run in %s is finished, after %s%s", f.Out, Counted(len(f.history.Epochs), "epochs"), ending)
	return nil
}
