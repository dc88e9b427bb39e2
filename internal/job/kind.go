// Package job is what the commands train, eval, predict, export and info do for every kind of model. A [Kind] has the
// rest. Package kinds lists them.
//
// A [Run] owns the folder of kiln train: it saves the model, continues from checkpoints and restores lost files.
package job

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/atomicfile"
	"github.com/kiln/kiln/internal/job/report"
	"github.com/kiln/kiln/train"
)

// Kind is one kind of job, such as classifying images. A value serves one command, and holds its flags.
type Kind interface {
	About() About
	// Recognizes reports whether a --network is of this kind by its contents, beyond what [About] says. Head is the
	// start of the file, or nil if it is not a regular one. A folder that it knows is its own, whatever else is there.
	Recognizes(network string, head []byte) bool
	// Flags returns a pointer to the kind's own flags for a command, in kong's tags, or nil if it lacks that command.
	// The tags min and max bound a number. [TrainFlags] describes two more.
	Flags(command string) any
	// Train calls [Run.Start], reads the data, and calls [Run.Fit].
	Train(ctx context.Context, run *Run) error
	Score(ctx context.Context, req Request, data string) (Score, error)
	// Export writes the model as ONNX.
	Export(ctx context.Context, req Request, eng *kiln.Engine, w io.Writer) error
	// Describe writes lines with tabs between their columns. File is the contents of path, or nil for a run's folder.
	Describe(ctx context.Context, w io.Writer, path string, file io.Reader) error
}

// Predictor is a [Kind] that has the command predict.
type Predictor interface {
	Predict(ctx context.Context, req Request) error
}

// HubAsker is a [Kind] that has some of the hub's models, and must ask it which. The kind with [About.FromHub] has the
// others.
type HubAsker interface {
	OwnsHubName(ctx context.Context, name string) (bool, error)
}

// FolderExporter is a [Kind] whose models can also be exported as folders. The files' paths are inside dir.
type FolderExporter interface {
	ExportFolder(ctx context.Context, req Request, eng *kiln.Engine, dir string) ([]atomicfile.File, error)
}

// About is what messages, help and the run's folder need to know of a kind.
type About struct {
	Name       string            // as in "--data is for images"
	Networks   []string          // the built-in names
	FromHub    bool              // a network that is no path may be a name on the hub
	Model      string            // the model's file in a run's folder, or none if Recognizes knows its folders
	Companions []string          // the files that may be saved with it
	Help       map[string]Help   // by command
	HelpTexts  map[string]string // that the tags of its flags name as ${key}; no other kind may have the same key
}

// Help is a kind's part of a command's help. For a command that the kind lacks, Text says what to use instead.
type Help struct{ Text, Example string }

// Request is a trained model, and where to compute with it.
type Request struct {
	*Console
	Network string
	Engine  EngineFlags
}

// Score is the result of kiln eval.
type Score struct {
	Unit    string // what an example is, in the plural
	Totals  train.Totals
	Skipped int
	// Confusion is nil for a kind that gives no figures for each class.
	Confusion *report.Confusion
	// Transcripts is set by a kind that recognises speech, in place of Totals.
	Transcripts *report.Transcripts
}

// UsageError is a mistake on the command line that is found after it has been parsed.
type UsageError struct{ error }

// Usagef returns a [UsageError].
func Usagef(format string, args ...any) error { return UsageError{fmt.Errorf(format, args...)} }

// Exists reports whether a path leads to anything.
func Exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// IsFolder reports whether a path leads to a folder.
func IsFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
