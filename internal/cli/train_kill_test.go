//go:build unix

package cli

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kiln/kiln/internal/job"

	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/internal/job/report"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/internal/testing/testenv"
)

// TestAKilledRunEndsWithTheSameBytes stops the command after seeded numbers of checkpoints, of which it writes one for
// each step, and a moment more. The run that it is compared with writes none inside an epoch.
func TestAKilledRunEndsWithTheSameBytes(t *testing.T) {
	for i, c := range []struct{ name, job string }{
		{"frames", framesJob}, {"dropout", dropoutJob}, {"recurrent", lstmJob}, {"images", imagesJob},
		{"recurrent, whole", strings.Replace(lstmJob, "--streams 4 --truncate 5", "--streams 1", 1)},
		{"dropout, allreduce", dropoutJob + " --workers 2"}, {
			"recurrent, averaged", lstmJob + " --workers 2 --sync-every 2",
		},
		{"images, allreduce", imagesJob + " --workers 3"},
	} {
		devices := []string{"cpu", "cuda"}
		if testing.Short() && i > 0 {
			break
		} else if i > 5 { // on a GPU each start of many workers takes seconds
			devices = devices[:1]
		}
		for _, device := range devices {
			t.Run(c.name+"/"+device, func(t *testing.T) {
				enginetest.Open(t, device)
				t.Parallel()
				dir, random, continued := smallData(t), rand.New(rand.NewPCG(uint64(i), 9)), ""
				start(t, dir, trainArgs(c.job, "whole", "--device", device)...).wait(t, 0)
				args := trainArgs(c.job, "killed", "--device", device, "--checkpoint-every", "1ns")
				for _, signal := range []syscall.Signal{
					syscall.SIGKILL, syscall.SIGKILL, syscall.SIGTERM, syscall.SIGKILL, syscall.SIGKILL,
				} {
					p := start(t, dir, args...)
					p.await("killed", 1+random.IntN(10))
					time.Sleep(time.Duration(random.IntN(2000)) * time.Microsecond)
					p.stop(signal)
					continued += p.output.String()
				}
				start(t, dir, args...).wait(t, 0)
				wantSameRun(t, dir, "killed", "whole")
				if !strings.Contains(continued, "after step") {
					t.Errorf("no run went on inside an epoch:\n%s", continued)
				}
			})
		}
	}
}

const endless = "--network cnn --data . --device cpu --batch-size 5 --max-epochs 100000"

func TestAFolderHoldsOneRunWhichASignalSaves(t *testing.T) {
	t.Parallel()
	dir := smallData(t)
	first := start(t, dir, trainArgs(endless, "run")...)
	first.await("run", 1)
	start(t, dir, trainArgs(endless, "run")...).wait(t, 1, `^kiln: another run is using run/checkpoints;`)
	first.stop(syscall.SIGINT)
	first.wait(t, 1, `^the same command continues from the last checkpoint in run/checkpoints\nkiln: interrupted$`)
}

func TestAStoppedRunsPageNamesTheEpochThatItKept(t *testing.T) {
	t.Parallel()
	dir := smallData(t)
	p := start(t, dir, trainArgs(endless, "run", "--learn-rate", "200", "--max-epochs", "60")...)
	p.wait(t, 1, "NaN", `^kept run/model.safetensors: epoch \d+,`)
	kept := regexp.MustCompile(`kept \S+ epoch (\d+),`).FindStringSubmatch(p.output.String())[1]
	epochs, err := report.ReadMetrics(filepath.Join(dir, "run"))
	if err != nil || kept == fmt.Sprint(len(epochs)) {
		t.Fatalf("want epochs after the one that was kept, got %v and:\n%s", err, &p.output)
	}
	want := fmt.Sprintf(`Epoch kept<dd>%s <small>of %d<`, kept, len(epochs))
	start(t, dir, "cat", "run/report.html").wait(t, 0, want)
	start(t, dir, "kiln", "report", "--out", "-", "run").wait(t, 0, want)
}

func TestARunOutlivesTheReaderOfItsLog(t *testing.T) {
	t.Parallel()
	dir := smallData(t)
	// The pipe's only reader has closed it before kiln starts.
	closed := []string{"sh", "-c", `mkfifo log && exec 3<>log >log 2>&1 3<&- && exec "$@"`, "sh"}
	p := start(t, dir, append(closed, trainArgs(endless, "run")...)...)
	p.await("run", 2)
	p.stop(syscall.SIGINT)
	p.wait(t, 1)
	if !checkpoint.Any(filepath.Join(dir, "run", "checkpoints")) {
		t.Error("it left no checkpoint")
	}
	tool := start(t, dir, "sh", "-c", `exec 3<>log >log 3<&- && exec kiln copy-feats ark:feats.ark ark:-`)
	<-tool.ended
	if tool.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGPIPE {
		t.Errorf("a Kaldi tool ended with %v:\n%s", tool.ProcessState, &tool.output)
	}
}

func TestAFinishedRunFailsIfItsModelCannotBeRestored(t *testing.T) {
	t.Parallel()
	dir, args := smallData(t), trainArgs(framesJob, "run", "--device", "cpu")
	start(t, dir, args...).wait(t, 0)
	start(t, dir, "rm", "run/report.html").wait(t, 0)
	protect(t, filepath.Join(dir, "run"))
	start(t, dir, unprivileged(t, args)...).
		wait(t, 0, `^warning: run/report.html is missing or damaged, and cannot be restored: `)
	start(t, dir, "sh", "-c", "chmod u+w run/final.nnet && : >run/final.nnet").wait(t, 0)
	start(t, dir, unprivileged(t, args)...).
		wait(t, 1, `^kiln: run/final.nnet is missing or damaged, and cannot be restored: .*permission denied$`)
}

// A limit on the size of files fails a write as a full disk does.
func TestAFullDiskLeavesTheLastCheckpoint(t *testing.T) {
	t.Parallel()
	dir, job := smallData(t),
		"--splice 1 --hidden 2x128 --learn-rate 0.001 --momentum 0.5 --batch-size 16 --device cpu"+tables
	start(t, dir, trainArgs(job, "whole")...).wait(t, 0)
	start(t, dir, trainArgs(job, "run", "--max-epochs", "1")...).wait(t, 0)
	// Room for the model, but not with its momentum and best weights.
	limited := []string{"sh", "-c", `ulimit -f 200 && exec "$@"`, "sh"}
	start(t, dir, append(limited, trainArgs(job, "run", "--checkpoint-every", "1ns")...)...).
		wait(t, 1, `^kiln: epoch 2: saving a checkpoint: writing run/checkpoints/\S+: file too large$`)
	start(t, dir, trainArgs(job, "run")...).wait(t, 0, "after epoch 1$")
	wantSameRun(t, dir, "run", "whole")
}

// unprivileged returns a command that permissions bind. Root may write anywhere, unless it gives that up.
func unprivileged(t *testing.T, args []string) []string {
	if os.Getuid() != 0 {
		return args
	}
	return append([]string{testenv.Program(t, "setpriv", "setpriv"), "--bounding-set=-dac_override", "--inh-caps=-all"},
		args...)
}

// protect makes a folder and all that is in it read-only until the test ends.
func protect(t *testing.T, dir string) {
	t.Helper()
	start(t, dir, "chmod", "-R", "a-w", ".").wait(t, 0)
	t.Cleanup(func() { start(t, dir, "chmod", "-R", "u+w", ".").wait(t, 0) })
}

func TestAFinishedRunNeedsNoRightToWrite(t *testing.T) {
	for name, job := range map[string]string{
		"frames": framesJob, "images": imagesJob, "workers": imagesJob + " --workers 2",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, args := smallData(t), trainArgs(job, "run", "--device", "cpu", "--profile", "run/trace.json")
			first := start(t, dir, args...)
			first.wait(t, 0)
			result := regexp.MustCompile(`(?m)^run\S*: epoch .*$`).FindString(first.output.String())
			protect(t, filepath.Join(dir, "run"))
			start(t, dir, unprivileged(t, args)...).wait(t, 0, `^the run in run is finished, after 4 epochs`,
				"nothing to do$", "^"+regexp.QuoteMeta(result)+"$")
			start(t, dir, unprivileged(t, append(args, "--seed", "1"))...).
				wait(t, 1, `other options or data: --seed was 777`)
		})
	}
}

func TestAnUnfinishedRunInAReadOnlyFolderIsRefusedBeforeAnEpoch(t *testing.T) {
	for name, job := range map[string]string{
		"frames": framesJob + " --device cpu", "images": endless, "workers": endless + " --workers 2",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, args := smallData(t), trainArgs(job, "run")
			if name == "frames" {
				start(t, dir, append(args, "--max-epochs", "1")...).wait(t, 0)
			} else {
				first := start(t, dir, args...)
				first.await("run", 1)
				first.stop(syscall.SIGTERM)
			}
			refused := func(pattern string) {
				t.Helper()
				p := start(t, dir, unprivileged(t, args)...)
				p.wait(t, 1, pattern)
				if strings.Contains(p.output.String(), "train loss") {
					t.Errorf("it trained:\n%s", &p.output)
				}
			}
			protect(t, filepath.Join(dir, "run"))
			refused(`^kiln: cannot write to run/checkpoints: permission denied$`)
			start(t, dir, "chmod", "-R", "u+w", "run/checkpoints").wait(t, 0)
			refused(`^kiln: .*cannot write run/(final.nnet|model.safetensors): permission denied$`)
		})
	}
}

func TestAReaderIsKeptOutOfAFolderThatAnotherRunWrites(t *testing.T) {
	t.Parallel()
	dir, args := smallData(t), trainArgs(endless, "run")
	start(t, dir, args...).await("run", 1)
	start(t, dir, "chmod", "a-w", "run/checkpoints/lock").wait(t, 0)
	start(t, dir, unprivileged(t, args)...).wait(t, 1, `^kiln: another run is using run/checkpoints;`)
}

func TestAReadOnlyFolderIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	dir, args := smallData(t), unprivileged(t, trainArgs(endless, "run"))
	folder := job.CheckpointsIn(filepath.Join(dir, "run"))
	if err := errors.Join(os.MkdirAll(folder, 0o777), os.Chmod(folder, 0o555)); err != nil {
		t.Fatal(err)
	}
	start(t, dir, args...).wait(t, 1, `^kiln: cannot write to run/checkpoints: permission denied$`)
	start(t, dir, append(args, "--out", "run/checkpoints")...).
		wait(t, 1, `^kiln: --out: cannot write .*: permission denied$`)
}
