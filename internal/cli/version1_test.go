//go:build unix

package cli

import (
	"flag"
	"math"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/kiln/kiln/internal/job"

	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/internal/job/report"
)

var version1Program = flag.String("version1", "", "write testdata/version1 with this build of kiln's commit 0c0bd4b")

var version1Jobs = map[string]string{
	"frames":       framesJob,
	"unnormalised": "--hidden 1x8 --batch-size 16 --learn-rate 0.2" + tables,
	"images":       imagesJob,
}

// Each folder in testdata/version1 is of a run that was killed inside its second epoch. Its subfolder "whole" has the
// metrics of the same run when it was left to finish.
func TestARunWithCheckpointsOfVersion1Continues(t *testing.T) {
	for name, flags := range version1Jobs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, stored := smallData(t), filepath.Join("testdata", "version1", name)
			args := trainArgs(flags, "run", "--device", "cpu")
			if *version1Program != "" {
				recordVersion1(t, args, stored)
			}
			check(t, os.CopyFS(filepath.Join(dir, "run"), os.DirFS(stored)))
			swapLabels(t, dir)
			start(t, dir, args...).wait(t, 1, "the training data has changed")
			swapLabels(t, dir)
			start(t, dir, args...).wait(t, 0, `^continuing from .* of epoch 2$`)

			got, err := report.ReadMetrics(filepath.Join(dir, "run"))
			check(t, err)
			want, err := report.ReadMetrics(filepath.Join(stored, "whole"))
			check(t, err)
			if len(got) != len(want) {
				t.Fatalf("it has %d epochs, want %d", len(got), len(want))
			}
			for i := range want {
				off := math.Abs(got[i].CVLoss-want[i].CVLoss) + math.Abs(got[i].TrainLoss-want[i].TrainLoss)
				if !(off < 1e-3) { // another processor rounds differently
					t.Errorf("got %+v, want %+v", got[i], want[i])
				}
			}
			start(t, dir, args...).wait(t, 0, "nothing to do$")
			if job.Exists(filepath.Join(dir, "run", "final.feature_transform")) != (name == "frames") {
				t.Error("the run has gained or lost a transform")
			}
		})
	}
}

// swapLabels changes the last target of each of smallData's sets from 0 to 1, or back.
func swapLabels(t *testing.T, dir string) {
	for name, fromEnd := range map[string][]int{"ali.ark": {2}, "train-labels-idx1-ubyte": {1, 2}} {
		contents, err := os.ReadFile(filepath.Join(dir, name))
		check(t, err)
		for _, i := range fromEnd {
			contents[len(contents)-i] ^= 1
		}
		check(t, os.WriteFile(filepath.Join(dir, name), contents, 0o666))
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func recordVersion1(t *testing.T, args []string, stored string) {
	args = append([]string{*version1Program}, args[1:]...)
	whole, dir := smallData(t), smallData(t)
	start(t, whole, args...).wait(t, 0)
	p := start(t, dir, append(args, "--checkpoint-every", "1ns")...)
	for !job.Exists(filepath.Join(dir, "run", report.PageFile)) {
		p.await("run", 1)
	}
	p.await("run", 2)
	p.stop(syscall.SIGKILL)
	check(t, os.RemoveAll(stored))
	check(t, os.CopyFS(stored, os.DirFS(filepath.Join(dir, "run"))))
	check(t, os.CopyFS(filepath.Join(stored, "whole"), os.DirFS(filepath.Join(whole, "run"))))
	checkpoint.Remove(filepath.Join(stored, "whole", "checkpoints"))
	older, _ := filepath.Glob(filepath.Join(stored, "checkpoints", "*.ckpt"))
	unneeded := older[:len(older)-1]
	for _, pattern := range []string{
		"*.html", "events.*", "*/.tmp*", ".tmp*", "*/lock", "whole/[^m]*", "whole/model*",
	} {
		paths, _ := filepath.Glob(filepath.Join(stored, pattern))
		unneeded = append(unneeded, paths...)
	}
	for _, path := range unneeded {
		check(t, os.Remove(path))
	}
}
