//go:build unix

package cli

import (
	"os"
	"path/filepath"
	"testing"
)

// stopBeforeCheckpoint has a run fail at its page, which it writes between its first model and its first checkpoint.
func stopBeforeCheckpoint(t *testing.T, dir string, args []string) {
	t.Helper()
	shell(t, dir, "rm -f run/report.html && mkdir -p run/report.html")
	start(t, dir, args...).wait(t, 1, `^kept run/\S+: epoch 1,`)
	shell(t, dir, "rmdir run/report.html")
}

func shell(t *testing.T, dir, script string) {
	t.Helper()
	start(t, dir, "sh", "-ec", script).wait(t, 0)
}

const taken = `run/(final.nnet|model.safetensors) is there already`

func TestARunStoppedBeforeItsFirstCheckpointStartsAgain(t *testing.T) {
	for name, c := range map[string]struct{ job, model string }{
		"frames": {framesJob, "final.nnet"}, "images": {imagesJob, "model.safetensors"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, args := smallData(t), trainArgs(c.job, "run", "--device", "cpu")
			other := trainArgs(c.job, "run", "--device", "cpu", "--momentum", "0.25")
			start(t, dir, trainArgs(c.job, "whole", "--device", "cpu")...).wait(t, 0)
			stopBeforeCheckpoint(t, dir, args)
			start(t, dir, other...).wait(t, 1, taken)
			shell(t, dir, "cp run/"+c.model+" first; cp whole/"+c.model+" run")
			start(t, dir, args...).wait(t, 1, taken)
			shell(t, dir, "cp first run/"+c.model)
			start(t, dir, args...).wait(t, 0)
			wantSameRun(t, dir, "run", "whole")

			// The checkpoints of a run that has been overwritten give it no right to the new model.
			stopBeforeCheckpoint(t, dir, append(other, "--overwrite"))
			start(t, dir, args...).wait(t, 1, taken)
			start(t, dir, append(args, "--overwrite")...).wait(t, 0, "^restored run/"+c.model)
			wantSameRun(t, dir, "run", "whole")
			stopBeforeCheckpoint(t, dir, append(other, "--overwrite"))
			shell(t, dir, "rm run/"+c.model) // as between the old model and the new
			start(t, dir, args...).wait(t, 0, "^restored run/"+c.model)
			wantSameRun(t, dir, "run", "whole")
			stopBeforeCheckpoint(t, dir, append(other, "--overwrite"))
			start(t, dir, other...).wait(t, 0, "^epoch  4")

			for _, remove := range []string{"rm run/checkpoints/*.ckpt", "rm -r run/checkpoints"} {
				shell(t, dir, remove)
				start(t, dir, other...).wait(t, 1, taken)
			}
		})
	}
}

func TestARunThatTheFirstReleaseLeftWithNoCheckpointStartsAgain(t *testing.T) {
	for name, flags := range version1Jobs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, stored := smallData(t), os.DirFS(filepath.Join("testdata", "version1", name))
			args := trainArgs(flags, "run", "--device", "cpu", "--checkpoint-every", "1ns")
			check(t, os.CopyFS(filepath.Join(dir, "run"), stored))
			shell(t, dir, "rm run/checkpoints/*; cp run/metrics.jsonl first.jsonl")
			start(t, dir, args...).wait(t, 1, taken)
			shell(t, dir, "touch -t 209901010000 run/checkpoints/lock") // the model was there before the run
			start(t, dir, args...).wait(t, 1, taken)
			shell(t, dir, "touch -t 200001010000 run/checkpoints/lock; cp run/whole/metrics.jsonl run")
			start(t, dir, args...).wait(t, 1, taken)
			shell(t, dir, "cp first.jsonl run/metrics.jsonl; cp -pR run early; rm early/metrics.* early/report.*")
			start(t, dir, append(args, "--seed", "1")...).wait(t, 1, taken)
			for _, out := range []string{"run", "early"} {
				start(t, dir, append(args, "--out", out)...).wait(t, 0, "copied to .*earlier-", "^epoch  4")
			}
			wantSameRun(t, dir, "early", "run")
		})
	}
}

func TestTheFirstReleasesModelIsCheckedAgainstItsCheckpoint(t *testing.T) {
	t.Parallel()
	dir := smallData(t)
	check(t, os.CopyFS(filepath.Join(dir, "run"), os.DirFS(filepath.Join("testdata", "version1", "frames"))))
	export := []string{"kiln", "export", "run", "--out", "run.onnx"}
	start(t, dir, export...).wait(t, 0)
	start(t, dir, trainArgs(framesJob, "other", "--device", "cpu")...).wait(t, 0)
	shell(t, dir, "cp other/final.nnet run")
	start(t, dir, export...).wait(t, 1, "not known to be the model that was saved with it")
}
