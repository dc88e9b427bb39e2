//go:build linux

package cli

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/kiln/kiln/internal/testing/modeltest"
)

// Sharding changes where the sums are made and not what they are, and two numbers add up the same either way.
func TestShardedJobsEndAsOthersDo(t *testing.T) {
	t.Parallel()
	dir := smallData(t)
	text := "--batch-size 4 --learn-rate 0.003 --network " + modeltest.Write(t, modeltest.Decoders["llama-biased"]) +
		" --data " + writeRows(t, 24, textRow)
	for name, job := range map[string]string{
		"frames": framesJob, "lstm": lstmJob, "images": imagesJob + " --accumulate 2", "text": text,
		"adapter": text + " --lora 2 --accumulate 2",
	} {
		if testing.Short() && name != "frames" {
			continue
		}
		job += " --device cpu --workers 2"
		start(t, dir, trainArgs(job, name)...).wait(t, 0)
		for _, how := range []string{"state", "weights"} {
			start(t, dir, trainArgs(job, name+how, "--shard", how)...).wait(t, 0)
			wantSameLosses(t, filepath.Join(dir, name+how), filepath.Join(dir, name))
			start(t, dir, trainArgs(job, name+how, "--shard", how)...).wait(t, 0, "there is nothing to do")
		}
	}
	start(t, dir, trainArgs(framesJob, "no", "--workers=2", "--shard=state", "--sync=async")...).
		wait(t, 2, "--shard adds up the gradients in every step")
}

func wantSameLosses(t *testing.T, got, want string) {
	t.Helper()
	a, b := lossesIn(t, got), lossesIn(t, want)
	if len(b) == 0 || !slices.EqualFunc(a, b, func(x, y float64) bool { return math.Abs(x-y) < 1e-4*(1+y) }) {
		t.Errorf("%s has the losses %v, want %v", got, a, b)
	}
}

func lossesIn(t *testing.T, dir string) (losses []float64) {
	text, err := os.ReadFile(filepath.Join(dir, "metrics.jsonl"))
	check(t, err)
	for line := range strings.Lines(string(text)) {
		var epoch struct {
			Train float64 `json:"train_loss"`
			CV    float64 `json:"cv_loss"`
		}
		check(t, json.Unmarshal([]byte(line), &epoch))
		if epoch.Train == 0 {
			t.Fatalf("no loss in %s", line)
		}
		losses = append(losses, epoch.Train, epoch.CV)
	}
	return losses
}

// The run saves after every step, so that is most likely what it is killed in.
func TestFourKilledRanksGoOnAsFewer(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	dir, base, rows := t.TempDir(), modeltest.Write(t, modeltest.Decoders["llama-biased"]), writeRows(t, 400, textRow)
	job := "--device cpu --batch-size 4 --learn-rate 0.003 --max-epochs 1 --network " + base + " --data " + rows
	for _, ranks := range []int{4, 2, 3} {
		command := trainArgs(job, "ranks", "--shard", "weights", "--checkpoint-every", "1ns")
		p := mpirun(t, dir, slices.Repeat([][]string{command}, ranks)...)
		p.await("ranks", 2)
		check(t, syscall.Kill(pidOf(t, dir, ranks-1), syscall.SIGKILL))
		<-p.ended
		if p.ProcessState.Success() || ranks < 4 && !strings.Contains(p.output.String(), "continuing from") {
			t.Fatalf("%d ranks: %v:\n%s", ranks, p.ProcessState, &p.output)
		}
	}
	start(t, dir, trainArgs(job, "ranks")...).wait(t, 0, `^continuing from .*step \d+`)
	start(t, dir, trainArgs(job, "alone")...).wait(t, 0)
	got := lossOf(t, "cpu", filepath.Join(dir, "ranks"), rows)
	want := lossOf(t, "cpu", filepath.Join(dir, "alone"), rows)
	if math.Abs(got-want) > 1e-4*want {
		t.Errorf("the loss is %v, and that of one worker %v", got, want)
	}
}
