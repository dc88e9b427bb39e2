package report

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// sample makes a run in which the given epochs were rejected.
func sample(name string, epochs int, rejected ...int) Run {
	random := rand.New(rand.NewPCG(uint64(epochs), uint64(len(name))))
	run := Run{
		Name: name, Unit: "frames", Hardware: "cuda:0 (NVIDIA H100), precision tf32",
		Options: []Option{
			{"network", "nnet.proto"}, {"train", "scp:train/feats.scp"}, {"max-epochs", fmt.Sprint(epochs)},
		},
	}
	for i := 1; i <= epochs; i++ {
		e := Epoch{
			Epoch: i, LearnRate: 0.008 * math.Pow(0.5, max(0, 12*float64(i-1)/float64(epochs)-7)),
			Accepted:  !slices.Contains(rejected, i),
			TrainLoss: 0.3 + 2/math.Sqrt(float64(i)), CVLoss: 0.7 + 1.4/float64(i) + random.Float64()/50,
			FramesPerSecond: 1e6 + 1e5*random.Float64(),
		}
		if !e.Accepted {
			e.CVLoss += 0.3
		}
		e.CVAccuracy = new(math.Exp(-e.CVLoss / 3))
		run.Epochs = append(run.Epochs, e)
	}
	return run
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// save does what the trainer does after an epoch.
func save(t *testing.T, dir string, run Run) description {
	t.Helper()
	var lines strings.Builder
	for _, e := range run.Epochs {
		check(t, json.NewEncoder(&lines).Encode(e))
	}
	check(t, os.WriteFile(filepath.Join(dir, MetricsFile), []byte(lines.String()), 0o666))
	check(t, Save(dir, run))
	d, err := readDescription(dir)
	check(t, err)
	return d
}

func TestContinuedRun(t *testing.T) {
	dir := t.TempDir()
	whole := sample(dir, 5, 3)
	whole.Profile = "100.0% matmul\n"
	killed := whole
	killed.Epochs = whole.Epochs[:3]
	d := save(t, dir, killed)
	d.Ended = []int64{10, 20, 30}
	text, err := json.Marshal(d)
	check(t, err)
	check(t, os.WriteFile(filepath.Join(dir, DescriptionFile), text, 0o666))

	continued := whole
	continued.Profile = ""
	for _, n := range []int{3, 4, 5} { // the third again, as after a kill between the report and the checkpoint
		continued.Epochs = whole.Epochs[:n]
		d = save(t, dir, continued)
	}
	got, err := Read(dir)
	check(t, err)
	if diff := cmp.Diff(whole, got); diff != "" {
		t.Error(diff)
	}
	if len(d.Ended) != 5 || !slices.Equal(d.Ended[:3], []int64{10, 20, 30}) {
		t.Errorf("the epochs ended at %v", d.Ended)
	}
	if files, _ := os.ReadDir(dir); len(files) != 4 {
		t.Errorf("want metrics, a page, a description and one event file, got %v", files)
	}

	d = save(t, dir, sample(dir, 2))
	if d.Profile != "" || d.Ended[0] == 10 {
		t.Errorf("another run took over the profile %q and the times %v", d.Profile, d.Ended)
	}
}

func BenchmarkSave(b *testing.B) {
	for _, epochs := range []int{20, 1000} {
		b.Run(fmt.Sprint(epochs), func(b *testing.B) {
			dir, run := b.TempDir(), sample("exp", epochs)
			for b.Loop() {
				check(b, Save(dir, run))
			}
		})
	}
}
