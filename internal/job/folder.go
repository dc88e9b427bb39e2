package job

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/kiln/kiln/internal/format/atomicfile"
	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/internal/job/report"
	"github.com/kiln/kiln/train"
)

// folder is the --out of a run, and what has been saved there.
type folder struct {
	*Run
	task  Task
	model string // the path of its file

	// How the folder was before this run.
	isNew, hadModel bool
	identity        []byte // in its checkpoints, or nil
	finished        bool   // its checkpoints are of this run, which has no epoch left
	unwritable      error  // why it can serve only a run that is finished

	// A run may have been stopped between its first model and its first checkpoint.
	unrecorded string // the digest of that run's identity, or ""
	byRelease  bool   // it was a run of the first release, which left no identity
	restarts   bool   // it is this one

	own             Saved // what this run saves, apart from the model's digest
	locked, resumed bool
	useless         bool              // the run ended with no model to keep, so its checkpoints are removed
	pending         []atomicfile.File // to write or remove together with the next model
	saved           train.Report      // of the epoch in the model's file, or zero
	history         report.Run
}

var reportFiles = []string{report.MetricsFile, report.PageFile, report.DescriptionFile, DigestsFile}

// CheckpointsIn returns where a run's folder keeps its checkpoints.
func CheckpointsIn(dir string) string { return filepath.Join(dir, "checkpoints") }

func newFolder(r *Run) *folder {
	model := filepath.Join(r.Out, r.about.Model)
	f := &folder{
		Run: r, model: model, isNew: !Exists(r.Out), hadModel: Exists(model),
		identity: checkpoint.Peek(CheckpointsIn(r.Out)),
	}
	f.unrecorded, f.byRelease = f.unrecordedRun(), f.stoppedUnderRelease()
	return f
}

func (f *folder) path(name string) string { return filepath.Join(f.Out, name) }

func (f *folder) hasCheckpoints() bool { return checkpoint.Any(CheckpointsIn(f.Out)) }

// fileNames returns those that the run may write.
func (f *folder) fileNames() []string {
	return slices.Concat(reportFiles, f.about.Companions, []string{f.about.Model})
}

// open makes the folder, and checks that the run may write there. If it has checkpoints, its run may be finished, so a
// lack of the right to write is an error only once they have been read.
func (f *folder) open() error {
	models := []string{f.about.Model}
	for _, kind := range f.kinds {
		models = append(models, kind.About().Model)
	}
	for _, model := range models {
		undecided := model == f.about.Model && (f.unrecorded != "" || f.byRelease) // until plan
		if err := f.checkFree(model); err != nil && model != "" && !undecided {
			return err
		}
	}
	for _, name := range reportFiles {
		if err := checkApart("--out", f.path(name), f.inputs); err != nil && !f.Overwrite {
			return err
		}
	}
	err := cmp.Or(os.MkdirAll(f.Out, 0o777), atomicfile.Check(f.model), atomicfile.Check(f.path(report.MetricsFile)))
	if err != nil {
		f.unwritable = fmt.Errorf("--out: %w", err)
		if f.hasCheckpoints() {
			return nil
		}
		return f.unwritable
	}
	own := func(name string) bool { return namesFileIn(f.Profile, f.Out, name) }
	if slices.ContainsFunc(f.fileNames(), own) ||
		namesFileIn(f.Profile, CheckpointsIn(f.Out), filepath.Base(f.Profile)) {
		return fmt.Errorf("--profile: %s belongs to the run in %s; choose another name", f.Profile, f.Out)
	}
	return TraceFile(f.Profile, f.Overwrite).CheckWritable()
}

// checkFree refuses to let a new run replace a file. A run in a folder with checkpoints is either the one that wrote
// them, and owns the files, or will be refused when they are read.
func (f *folder) checkFree(name string) error {
	if _, err := os.Lstat(f.path(name)); err != nil || f.Overwrite || f.restarts || f.hasCheckpoints() {
		return nil
	}
	return f.taken(name)
}

// taken is the error for a file that is not this run's.
func (f *folder) taken(name string) error {
	return cmp.Or(checkApart("--out", f.path(name), f.inputs), fmt.Errorf("--out: %s is there already, and no "+
		"checkpoint says that it is this run's; choose another folder, or add --overwrite", f.path(name)))
}

// plan notes which of the model's companions must change when it is first saved.
func (f *folder) plan(task Task, identity any) error {
	f.task = task
	if err := f.identify(identity); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(task.Companions)) {
		path, want := f.path(name), task.Companions[name]
		info, err := os.Lstat(path)
		change := atomicfile.File{Path: path}
		if want != nil {
			change = atomicfile.Bytes(path, want)
		}
		if err != nil && want == nil || err == nil && f.holds(name, want) && (info.Mode().IsRegular() || !f.Overwrite) {
			continue
		}
		if err := f.checkFree(name); err != nil {
			return err
		}
		f.pending = append(f.pending, change)
	}
	return nil
}

// holds reports whether a file has the given contents, in any form.
func (f *folder) holds(name string, want []byte) bool {
	found, err := os.ReadFile(f.path(name))
	if err == nil && !bytes.Equal(found, want) {
		found, err = f.task.Reread(name, found)
	}
	return err == nil && want != nil && bytes.Equal(found, want)
}

// namesOf returns the names of the files that have contents, in order.
func namesOf(files map[string][]byte) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(files)), func(name string) bool { return files[name] == nil })
}

// begin starts the history of a run that has the lock, and removes what a killed one left half written.
func (f *folder) begin() error {
	f.locked = true
	f.history = report.Run{
		Unit: f.task.Unit, Hardware: f.hardware(), Files: append(namesOf(f.task.Companions), f.about.Model),
	}
	for _, name := range slices.Sorted(maps.Keys(f.shown)) {
		if f.shown[name] != nil {
			f.history.Options = append(f.history.Options, report.Option{Name: name, Value: fmt.Sprint(f.shown[name])})
		}
	}
	for _, name := range f.fileNames() {
		atomicfile.Tidy(f.path(name))
	}
	return f.noteStart()
}

// summary gives an epoch's cv figures, with the word error rate if its model was scored so.
func (f *folder) summary(epoch train.Report) string {
	if t := f.history.Transcripts; t != nil && t.Epoch == epoch.Epoch {
		return Summary(epoch.Validation) + ", WER " + t.WER()
	}
	return Summary(epoch.Validation)
}

// noteScores puts in the history how the present weights, which are an epoch's, do on each class or utterance.
func (f *folder) noteScores(epoch int) error {
	if f.task.Transcripts != nil {
		transcripts, err := f.task.Transcripts()
		if err != nil {
			return err
		}
		transcripts.Epoch, f.history.Transcripts = epoch, transcripts
	}
	if f.task.Confusion == nil {
		return nil
	}
	confusion, err := f.task.Confusion()
	if err == nil {
		confusion.Epoch, f.history.Confusion = epoch, confusion
	}
	return err
}

// modelFile is the model as it is now.
type modelFile struct {
	atomicfile.File
	digest string
}

// modelFile takes the model off the first engine. One that is sharded is never held, but read again to be written.
func (f *folder) modelFile() (modelFile, error) {
	write := func(w io.Writer) error { return f.task.Write(w, f.FirstEngine()) }
	if f.Workers.Sharding() != 0 {
		hash := sha256.New()
		err := write(hash)
		return modelFile{atomicfile.File{Path: f.model, Fill: write}, checkpoint.Digest(hash)}, err
	}
	var model bytes.Buffer
	err := write(&model)
	return modelFile{atomicfile.Bytes(f.model, model.Bytes()), digestOf(model.Bytes())}, err
}

// replaceModel writes an epoch's model, and the first time its companions.
func (f *folder) replaceModel(model modelFile, epoch train.Report) error {
	next := f.own.with(f.about.Model, model.digest)
	if err := f.announce(next); err != nil {
		return err
	}
	if f.replacesNetwork && f.pending != nil { // the same command needs a model there, whenever it is killed
		if err := atomicfile.Replace(f.pending...); err != nil {
			return err
		}
		f.pending = nil
	}
	if err := atomicfile.ReplaceInFolders(append(f.pending, model.File)...); err != nil {
		return err
	}
	f.pending, f.saved = nil, epoch
	return Digests{Saved: next}.write(f.Out)
}

// canContinue reports whether the folder has a checkpoint of this run, and not just those of one that it overwrites.
func (f *folder) canContinue() bool {
	latest := checkpoint.Peek(CheckpointsIn(f.Out))
	return f.locked && !f.finished && latest != nil && (f.resumed || !bytes.Equal(latest, f.identity))
}

// abandon removes what a failed run has made and has no use for.
func (f *folder) abandon() {
	if f.locked && (f.useless || !f.hasCheckpoints() && !f.restarts && f.unrecordedRun() == "") {
		checkpoint.Remove(CheckpointsIn(f.Out))
	}
	if f.isNew {
		_ = os.Remove(f.Out)
	}
}

// describeModel says which model the folder holds.
func (f *folder) describeModel() string {
	switch {
	case f.saved.Epoch > 0:
		return fmt.Sprintf("kept %s: epoch %d, cv %s", f.model, f.saved.Epoch, Summary(f.saved.Validation))
	case f.hadModel:
		return fmt.Sprintf("no model was saved, and the earlier %s is unchanged", f.model)
	}
	return "no model was saved"
}
