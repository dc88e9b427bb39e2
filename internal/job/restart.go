package job

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/kiln/kiln/internal/format/atomicfile"
	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/internal/job/report"
)

// A run writes its first model before its first checkpoint. If it is stopped between them, it starts again, and may
// replace that model. Two things say that it is that run: a note among the checkpoints, which the first one removes,
// and the model's digest.

func (f *folder) begunFile() string { return checkpoint.BegunFile(CheckpointsIn(f.Out)) }

// begunNote is the contents of the note for a run.
func begunNote(run string) string { return fmt.Sprintf(`{"version":1,"run":%q}`+"\n", run) }

func (f *folder) writeBegun() error {
	return atomicfile.Replace(atomicfile.Bytes(f.begunFile(), []byte(begunNote(f.own.Run))))
}

// unrecordedRun returns the run that saved the folder's model, if it has written no checkpoint, or else "".
func (f *folder) unrecordedRun() string {
	note, err := os.ReadFile(f.begunFile())
	if err != nil {
		return ""
	}
	digests, _ := ReadDigests(f.Out) // without them, the model is nobody's
	saved := digests.Of(f.about.Model, FileDigest(f.model))
	if saved == nil || string(note) != begunNote(saved.Run) {
		return ""
	}
	return saved.Run
}

// displaced reports whether a run with --overwrite took this one's model away, but was stopped before its checkpoints.
func (f *folder) displaced() bool {
	return f.unrecorded != "" && !f.restarts || !f.hadModel && Exists(f.begunFile())
}

// identify notes what the run saves, and refuses a model that another saved before it had a checkpoint.
func (f *folder) identify(identity any) error {
	text, err := json.Marshal(identity)
	if err != nil {
		return err
	}
	f.own = Saved{Run: digestOf(text), Implied: f.task.Implied}
	for _, name := range namesOf(f.task.Companions) {
		f.own = *f.own.with(name, digestOf(f.task.Companions[name]))
	}
	if f.unrecorded == "" && !f.byRelease {
		return nil
	}
	f.restarts = f.unrecorded == f.own.Run || f.byRelease && f.matchesRelease()
	if f.restarts || f.Overwrite {
		return nil
	}
	return f.taken(f.about.Model)
}

// noteStart is for a run that has just taken the lock.
func (f *folder) noteStart() error {
	atomicfile.Tidy(f.begunFile())
	switch {
	case f.byRelease && f.restarts && !f.Overwrite: // the evidence is not proof, so the model is not thrown away
		kept := filepath.Join(CheckpointsIn(f.Out), "earlier-"+f.about.Model)
		model, err := os.ReadFile(f.model)
		if err != nil {
			return err
		}
		f.Printf("the run in %s was stopped before its first checkpoint, and starts again; its model is copied to %s",
			f.Out, kept)
		return atomicfile.Replace(atomicfile.Bytes(kept, model))
	case !f.hadModel && !f.hasCheckpoints(): // so that it is never taken for the first release's
		return f.writeBegun()
	}
	return nil
}

// stoppedUnderRelease reports whether the folder is as the first release left it when it was killed before its first
// checkpoint: with a lock, a model that came after the lock, and one epoch at most unless the checkpoint was under way.
func (f *folder) stoppedUnderRelease() bool {
	dir := CheckpointsIn(f.Out)
	lock, noLock := os.Stat(checkpoint.LockFile(dir))
	model, noModel := os.Lstat(f.model)
	if noLock != nil || noModel != nil || !model.Mode().IsRegular() || model.ModTime().Before(lock.ModTime()) ||
		f.hasCheckpoints() {
		return false
	}
	digests, err := ReadDigests(f.Out)
	restarted := Exists(filepath.Join(dir, "earlier-"+f.about.Model))
	if err != nil || digests.Saved != nil || f.unrecordedRun() != "" || Exists(f.begunFile()) && !restarted {
		return false
	}
	epochs, _ := report.ReadMetrics(f.Out)
	entries, _ := os.ReadDir(dir)
	return len(epochs) <= 1 || restarted || len(entries) > 1 && strings.HasPrefix(entries[0].Name(), ".tmp")
}

// matchesRelease reports whether all that such a run wrote agrees with this one: its companions and, if it came as far
// as a report, its options.
func (f *folder) matchesRelease() bool {
	for name, want := range f.task.Companions {
		if Exists(f.path(name)) && !f.holds(name, want) {
			return false
		}
	}
	run := report.Described(f.Out)
	for _, option := range run.Options {
		if option.Name != "out" && option.Value != fmt.Sprint(f.shown[option.Name]) {
			return false
		}
	}
	for flag, value := range f.fixed {
		if run.Options != nil && run.Option(strings.TrimPrefix(flag, "--")) == "" && !reflect.ValueOf(value).IsZero() {
			return false
		}
	}
	return checkApart("--out", f.model, f.inputs) == nil
}
