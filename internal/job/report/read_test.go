package report

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kiln/kiln/internal/format/tensorboard"
)

func TestVersion1(t *testing.T) {
	dir := filepath.Join("testdata", "v1")
	want := Run{
		Name: dir, Unit: "images", Hardware: "cpu (2 threads), precision fp32", Options: []Option{{"network", "cnn"}},
		Profile: "100.0%  MatMul\n",
		Epochs:  []Epoch{{1, 1, 0.008, 2.5, 2, new(0.5), 1000, true, 1}, {1, 2, 0.004, 1.5, 3, nil, 2000, false, 1}},
	}
	got, err := Read(dir)
	check(t, err)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}

	d, err := readDescription(dir)
	check(t, err)
	d.Epochs = got.Epochs
	steps := d.steps()
	if diff := cmp.Diff(tensorboard.Step{Number: 1, Time: time.Unix(1_700_000_000, 0), Scalars: []tensorboard.Scalar{
		{Tag: "loss/train", Value: 2.5}, {Tag: "loss/cv", Value: 2}, {Tag: "speed/images_per_s", Value: 1000},
		{Tag: "schedule/learn_rate", Value: 0.008}, {Tag: "schedule/accepted", Value: 1},
		{Tag: "accuracy/cv", Value: 0.5},
	}}, steps[0]); diff != "" || len(steps) != 2 || len(steps[1].Scalars) != 5 {
		t.Error(diff, steps)
	}
}

func folder(t *testing.T, metrics, description string) string {
	dir := t.TempDir()
	for name, text := range map[string]string{MetricsFile: metrics, DescriptionFile: description} {
		if text != "" {
			check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o666))
		}
	}
	return dir
}

const oneEpoch = `{"epoch":1,"cv_loss":2}` + "\n"

func TestReadRefuses(t *testing.T) {
	for _, c := range []struct{ metrics, description, want string }{
		{"", "", "has no metrics.jsonl"},
		{"\n", "", "metrics.jsonl holds no epoch"},
		{oneEpoch + `{"epoch":2,"cv_l`, "", "metrics.jsonl:2: unexpected end"},
		{oneEpoch + oneEpoch, "", `metrics.jsonl:2: "epoch" must be there, and above 1`},
		{`{"epoch":1,"cv_loss":"low"}`, "", "metrics.jsonl:1: json: cannot unmarshal string"},
		{
			oneEpoch + `{"epoch":"two","version":2}`, "",
			"metrics.jsonl:2 has version 2, and this kiln reads up to 1: use a newer kiln",
		},
		{oneEpoch, "{", "report.json: unexpected end"},
		{oneEpoch, "{}", "report.json has no version"},
		{oneEpoch, `{"options":{},"version":2}`, "report.json has version 2, and this kiln reads up to 1"},
	} {
		if _, err := Read(folder(t, c.metrics, c.description)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestAnotherRunsDescriptionIsLeftOut(t *testing.T) {
	run, err := Read(folder(t, oneEpoch, `{"version":1,"hardware":"old","first_epoch":{"epoch":1,"cv_loss":3}}`))
	if err != nil || run.Hardware != "" || len(run.Epochs) != 1 {
		t.Errorf("got %+v and %v", run, err)
	}
}

func TestSaveReplacesADamagedDescription(t *testing.T) {
	if d := save(t, folder(t, "", "{"), sample("exp", 2)); len(d.Ended) != 2 {
		t.Errorf("got %+v", d)
	}
}

func TestSaveNamesWhatItCannotWrite(t *testing.T) {
	dir := t.TempDir()
	check(t, os.Mkdir(filepath.Join(dir, PageFile), 0o777))
	if err := Save(dir, sample("exp", 1)); err == nil || !strings.Contains(err.Error(), PageFile) {
		t.Errorf("got %v", err)
	}
}
