package train_test

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/train"
)

var quiet = train.Logger(slog.New(slog.DiscardHandler))

func open(t *testing.T, dir string, identity any, opts ...train.Option) *train.Checkpoints {
	t.Helper()
	c, err := train.OpenCheckpoints(dir, identity, opts...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want %q", err, words)
	}
}

// randomWalk is a loop of a user's own. It takes steps up to a number, and returns the first that it took and its end.
func randomWalk(t *testing.T, device, dir string, steps int, opts ...train.Option) (first int, end float64) {
	t.Helper()
	eng, x, c := enginetest.Open(t, device), kiln.NewBuffer(kiln.Float32, kiln.Init{}), open(t, dir, "walk", opts...)
	defer c.Close()
	step := eng.Compile(func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
		g.Assign(x, g.Normal().Add(x))
		return nil
	})
	found, err := c.Load(eng, kiln.Vars(x), &first)
	if found != (first > 0) {
		t.Errorf("found is %v at step %d", found, first)
	}
	for i := first; i < steps && err == nil; i++ {
		_, err = step.Run(t.Context())
		if err == nil {
			err = c.Save(eng, kiln.Vars(x), i+1)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return first, valueOf(t, eng, x)
}

func TestALoopOfOnesOwnGoesOn(t *testing.T) {
	for _, device := range []string{"cpu", "cuda"} {
		t.Run(device, func(t *testing.T) {
			dir := t.TempDir()
			_, want := randomWalk(t, device, t.TempDir(), 5)
			randomWalk(t, device, dir, 3)
			if first, got := randomWalk(t, device, dir, 5); first != 3 || got != want {
				t.Errorf("it went from step %d to %v, want from 3 to %v", first, got, want)
			}
		})
	}
}

func TestTheOneBeforeADamagedCheckpointIsUsed(t *testing.T) {
	dir := t.TempDir()
	damage := func(name string) {
		file, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		file[len(file)-6] ^= 1
		if err := os.WriteFile(filepath.Join(dir, name), file, 0o666); err != nil {
			t.Fatal(err)
		}
	}
	_, want := randomWalk(t, "cpu", dir, 3)
	damage("00000003.ckpt")
	var log bytes.Buffer
	first, got := randomWalk(t, "cpu", dir, 3, train.Logger(slog.New(slog.NewTextHandler(&log, nil))))
	if first != 2 || got != want || strings.Count(log.String(), "00000003.ckpt is damaged") != 1 {
		t.Errorf("it went from step %d to %v, want from 2 to %v; the log is %s", first, got, want, &log)
	}
	damage("00000004.ckpt") // the good one must have been kept in place of the damaged
	if first, _ := randomWalk(t, "cpu", dir, 0, quiet); first != 2 {
		t.Errorf("it went on from step %d, want 2", first)
	}
	damage("00000002.ckpt")
	_, err := train.OpenCheckpoints(dir, "walk", quiet)
	wantError(t, err, "There is no good one before it")
}

func TestCheckpointsRefuseAnotherRun(t *testing.T) {
	type identity struct {
		Rate float64
		Data map[string]int
	}
	dir, eng, x := t.TempDir(), enginetest.Open(t, "cpu"), kiln.NewBuffer(kiln.Float32, kiln.Init{})
	c := open(t, dir, identity{0.1, map[string]int{"rows": 5, "columns": 2}})
	if err := c.Save(eng, kiln.Vars(x), map[string]int{"step": 1}); err != nil {
		t.Fatal(err)
	}
	_, err := c.Load(eng, kiln.Vars(kiln.NewBuffer(kiln.Float32, kiln.Init{}, 2)), nil)
	wantError(t, err, "00000001.ckpt: the weights do not fit the model")
	_, err = train.Fit(t.Context(), eng, newScripted(nil).task, batches(1, 1), train.Checkpoint(c, 0))
	wantError(t, err, "it was not written by Fit")
	if !testing.Short() {
		_, err = train.OpenCheckpoints(dir, nil)
		wantError(t, err, "another run is using")
	}
	wantError(t, errors.Join(c.Close(), c.Save(eng, kiln.Vars(x), nil)), "closed")
	_, err = train.OpenCheckpoints(dir, identity{0.2, map[string]int{"rows": 6, "columns": 2, "new": 1}})
	wantError(t, err,
		": Data.new was not set and is now 1; Data.rows was 5 and is now 6; Rate was 0.1 and is now 0.2. ")
}

func TestAFailedSaveStopsFitAndCanBeTriedAgain(t *testing.T) {
	dir, eng := filepath.Join(t.TempDir(), "run"), enginetest.Open(t, "cpu")
	c, s := open(t, dir, nil), newScripted(nil)
	if err := os.Mkdir(filepath.Join(dir, "00000001.ckpt"), 0o777); err != nil {
		t.Fatal(err)
	}
	_, err := train.Fit(t.Context(), eng, s.task, batches(1, 1), train.Checkpoint(c, 0))
	wantError(t, err, "saving a checkpoint: writing ")
	if err := errors.Join(os.Remove(filepath.Join(dir, "00000001.ckpt")),
		c.Save(eng, kiln.Vars(s.weight), nil)); err != nil {
		t.Error(err)
	}
}

// A lock that is a folder cannot be opened for writing, not even by root.
func TestAFolderThatCannotBeWrittenServesOnlyAFinishedRun(t *testing.T) {
	protect := func(dir string) string {
		if lock := filepath.Join(dir, "lock"); errors.Join(os.RemoveAll(lock), os.Mkdir(lock, 0o777)) != nil {
			t.Fatal("the lock cannot be replaced")
		}
		return dir
	}
	for _, workers := range []int{1, 2} {
		j := job{device: "cpu", workers: workers, dir: t.TempDir()}
		want := j.run(t)
		protect(j.dir)
		if !j.run(t).same(want) {
			t.Errorf("the finished run of %d workers has changed", workers)
		}
	}

	dir, eng, s := t.TempDir(), enginetest.Open(t, "cpu"), newScripted(nil)
	fit := func(epochs int) ([]train.Report, error) {
		c := open(t, dir, nil, quiet)
		defer c.Close()
		return train.Fit(t.Context(), eng, s.task, batches(1, 1), train.Epochs(epochs), train.Checkpoint(c, 0))
	}
	if _, err := fit(1); err != nil {
		t.Fatal(err)
	}
	protect(dir)
	reports, err := fit(2)
	wantError(t, err, "cannot write to "+dir)
	if len(reports) > 1 {
		t.Error("it ran an epoch that it could not save")
	}
	_, err = train.OpenCheckpoints(protect(t.TempDir()), nil)
	wantError(t, err, "cannot write to ")

	var log bytes.Buffer
	dir = t.TempDir()
	_, want := randomWalk(t, "cpu", dir, 2)
	if _, got := randomWalk(t, "cpu", protect(dir), 2,
		train.Logger(slog.New(slog.NewTextHandler(&log, nil)))); got != want ||
		!strings.Contains(log.String(), "no checkpoint can be saved") {
		t.Errorf("a loop of one's own has %v, want %v, and the log is %s", got, want, &log)
	}
	wantError(t, open(t, dir, "walk").Save(eng, kiln.Vars(s.weight), nil), "cannot write to "+dir)
}
