// Package report shows training runs to people: as one HTML page that needs no network, and to TensorBoard.
//
// [Save] keeps a run's folder up to date. [Read] and [WritePage] lay several folders side by side.
package report

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kiln/kiln/internal/format/atomicfile"
	"github.com/kiln/kiln/internal/format/tensorboard"
)

// The files of a run's folder. [SaveMetrics] writes the first, and [Save] the others.
const (
	MetricsFile     = "metrics.jsonl"
	PageFile        = "report.html"
	DescriptionFile = "report.json"
)

// The versions of DescriptionFile, and of each line of MetricsFile.
const (
	version        = 1
	MetricsVersion = 1
)

// Run is a training run so far.
type Run struct {
	Name     string   `json:"-"` // what the page calls it
	Epochs   []Epoch  `json:"-"`
	Unit     string   `json:"unit"`              // what the speed counts: "frames" or "images"
	Hardware string   `json:"hardware"`          // for people to read
	Options  []Option `json:"options"`           // with the values that were in effect
	Profile  string   `json:"profile,omitempty"` // a profile's table, if one was taken
	Files    []string `json:"files,omitempty"`   // the model, and the files that were saved with it
	// Confusion is of the cv examples under the kept model, for a run that tells classes apart.
	Confusion *Confusion `json:"confusion,omitempty"`
	// Transcripts is the like for a run that recognises speech.
	Transcripts *Transcripts `json:"transcripts,omitempty"`
}

// Option is a flag, without its dashes, and its value.
type Option struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Epoch is a line of MetricsFile.
type Epoch struct {
	Version         int      `json:"version"`
	Epoch           int      `json:"epoch"`
	LearnRate       float64  `json:"learn_rate"`
	TrainLoss       float64  `json:"train_loss"`
	CVLoss          float64  `json:"cv_loss"`
	CVAccuracy      *float64 `json:"cv_accuracy,omitempty"` // nil if the objective has none
	FramesPerSecond float64  `json:"frames_per_s"`
	Accepted        bool     `json:"accepted"`
	Kept            int      `json:"kept_epoch"` // the epoch in the model's file after this one, or 0
}

// description is the contents of DescriptionFile: what MetricsFile does not say.
type description struct {
	Version int `json:"version"`
	Run
	// First tells this run from any other in the same folder, since no two measure the same speed.
	First Epoch `json:"first_epoch"`
	// Ended holds the Unix time of each epoch's end, in milliseconds.
	Ended []int64 `json:"ended_ms"`
}

// describes reports whether the epochs are those of the run that was described.
func (d description) describes(epochs []Epoch) bool {
	if len(epochs) == 0 {
		return false
	}
	a, b := d.First, epochs[0]
	a.CVAccuracy, b.CVAccuracy = nil, nil
	return a == b
}

// Save replaces the page, the description and TensorBoard's events in dir. It needs every epoch so far. A run that
// was stopped and continued keeps the times of its earlier epochs, and its profile and its kept model's confusion
// matrix or transcripts unless it is given others.
func Save(dir string, run Run) error {
	if len(run.Epochs) == 0 {
		return errors.New("a report needs at least one epoch")
	}
	run.Name = folderName(dir)
	d := description{Version: version, Run: run, First: run.Epochs[0]}
	if old, err := readDescription(dir); err == nil && old.describes(run.Epochs) {
		d.Ended = old.Ended[:min(len(old.Ended), len(run.Epochs))]
		d.Profile = cmp.Or(d.Profile, old.Profile)
		if old.Confusion != nil && old.Confusion.Epoch == run.Epochs[len(run.Epochs)-1].Kept {
			d.Confusion = cmp.Or(d.Confusion, old.Confusion)
		}
		if old.Transcripts != nil && old.Transcripts.Epoch == run.Epochs[len(run.Epochs)-1].Kept {
			d.Transcripts = cmp.Or(d.Transcripts, old.Transcripts)
		}
	}
	for len(d.Ended) < len(run.Epochs) {
		d.Ended = append(d.Ended, time.Now().UnixMilli())
	}

	var writers errgroup.Group // each spends most of its time waiting for the disk
	writers.Go(func() error { return tensorboard.Replace(dir, d.steps()) })
	writers.Go(func() error {
		return replace(dir, DescriptionFile, func(w io.Writer) error { return json.NewEncoder(w).Encode(d) })
	})
	writers.Go(func() error { return replace(dir, PageFile, func(w io.Writer) error { return WritePage(w, d.Run) }) })
	return writers.Wait()
}

// SaveMetrics replaces the MetricsFile in dir.
func SaveMetrics(dir string, epochs []Epoch) error {
	return replace(dir, MetricsFile, func(w io.Writer) error {
		for _, epoch := range epochs {
			if err := json.NewEncoder(w).Encode(epoch); err != nil {
				return err
			}
		}
		return nil
	})
}

// Restore writes the files of a finished run that are missing or damaged, and names them, also with an error.
func Restore(dir string, run Run) (names []string, _ error) {
	if epochs, err := ReadMetrics(dir); len(epochs) < len(run.Epochs) && !errors.Is(err, ErrNewer) {
		names = append(names, MetricsFile)
		if err := SaveMetrics(dir, run.Epochs); err != nil {
			return names, err
		}
	}
	found, err := Read(dir) // which has the hardware that trained
	if errors.Is(err, ErrNewer) {
		return names, nil
	} else if found.Unit == "" {
		found, names = run, append(names, DescriptionFile)
	}
	if page, _ := os.ReadFile(filepath.Join(dir, PageFile)); !bytes.Contains(page, []byte("</html>")) {
		names = append(names, PageFile)
	}
	if names == nil {
		return nil, nil
	}
	return names, Save(dir, found)
}

func replace(dir, name string, fill func(io.Writer) error) error {
	return atomicfile.Replace(atomicfile.File{Path: filepath.Join(dir, name), Fill: fill})
}

func (d description) steps() []tensorboard.Step {
	steps := make([]tensorboard.Step, len(d.Epochs))
	speed := "speed/" + d.unit() + "_per_s"
	for i, e := range d.Epochs {
		accepted := 0.0
		if e.Accepted {
			accepted = 1
		}
		scalars := []tensorboard.Scalar{
			{Tag: "loss/train", Value: e.TrainLoss}, {Tag: "loss/cv", Value: e.CVLoss},
			{Tag: speed, Value: e.FramesPerSecond},
			{Tag: "schedule/learn_rate", Value: e.LearnRate}, {Tag: "schedule/accepted", Value: accepted},
		}
		if e.CVAccuracy != nil {
			scalars = append(scalars, tensorboard.Scalar{Tag: "accuracy/cv", Value: *e.CVAccuracy})
		}
		steps[i] = tensorboard.Step{Number: e.Epoch, Time: time.UnixMilli(d.Ended[i]), Scalars: scalars}
	}
	return steps
}

func folderName(dir string) string {
	if whole, err := filepath.Abs(dir); err == nil {
		dir = whole
	}
	return filepath.Base(dir)
}

func (r Run) unit() string { return cmp.Or(r.Unit, "examples") }
