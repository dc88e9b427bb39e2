package train_test

import (
	"flag"
	"os"
	"slices"
	"testing"

	"github.com/kiln/kiln/dist"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/train"
)

var (
	halving   = train.Halving(0.01, 0)
	earlyStop = train.EarlyStop(3)
)

func TestACancelledRunEndsWithTheSameBits(t *testing.T) {
	for name, j := range map[string]job{
		"plain":      {workers: 1},
		"halving":    {workers: 1, opts: []train.Option{halving}},
		"early stop": {workers: 1, opts: []train.Option{earlyStop}},
		"allreduce":  {workers: 2, opts: []train.Option{halving}},
		"averaged":   {workers: 2, opts: []train.Option{earlyStop, train.SyncEvery(2)}},
		"state":      {workers: 2, shard: dist.ShardState, opts: []train.Option{earlyStop}},
		"weights":    {workers: 2, shard: dist.ShardWeights, opts: []train.Option{halving}},
	} {
		if testing.Short() && name != "allreduce" && name != "weights" {
			continue
		}
		for _, j.device = range []string{"cpu", "cuda"} {
			t.Run(name+"/"+j.device, func(t *testing.T) {
				want := j.run(t)
				if !slices.ContainsFunc(want.reports, func(r train.Report) bool { return !r.Best }) {
					t.Fatal("every epoch is the best, so the best weights are not tested")
				}
				j, stops := j, 0
				j.dir, j.stopAfter = t.TempDir(), 5 // which falls inside validation too
				got := j.run(t)
				for ; got.err != nil && stops < 20; stops++ {
					got = j.run(t)
				}
				if !got.same(want) || stops < 3 {
					t.Errorf("after %d stops it has\n%v\nwant\n%v", stops, got.figures(), want.figures())
				}
				if again := j.run(t); again.err != nil || !again.same(want) {
					t.Errorf("the finished run gives %v, and %v", again.figures(), again.err)
				}
			})
		}
	}
}

func TestOnlyEpochsCanBeRaised(t *testing.T) {
	var calls, earlier int
	j := job{device: "cpu", workers: 1, opts: []train.Option{halving}}
	want := j.run(t)
	j.dir, j.opts = t.TempDir(), []train.Option{halving, train.Epochs(2)}
	j.run(t)
	j.opts = []train.Option{halving, train.OnResume(func(reports []train.Report) error {
		earlier = len(reports)
		return nil
	}), train.AfterEpoch(func(r train.Report) error {
		calls++
		if r.Epoch == 4 {
			return train.ErrStop
		}
		return nil
	}), train.Epochs(9)}
	for _, wantEarlier := range []int{2, 4} {
		if got := j.run(t); !got.same(want) || calls != 2 || earlier != wantEarlier {
			t.Errorf("after %d calls and %d earlier epochs it has %v, want %v",
				calls, earlier, got.figures(), want.figures())
		}
	}
}

// A place inside an epoch holds only for the same workers, so these runs are alike though one got further.
func TestOtherWorkersGoOnFromTheEndOfAnEpoch(t *testing.T) {
	two, three := job{device: "cpu", workers: 2}, job{
		device: "cpu", workers: 3, opts: []train.Option{train.SyncEvery(2)},
	}
	two.dir, two.opts = t.TempDir(), []train.Option{train.Epochs(1)}
	two.run(t)
	three.dir = two.dir
	want := three.run(t)

	two.dir, two.opts, two.stopAfter = t.TempDir(), nil, 9
	two.run(t)
	two.stopAfter = 1
	two.run(t)
	if len(two.run(t).reports) != 1 {
		t.Fatal("the run is not inside its second epoch")
	}
	three.dir = two.dir
	if got := three.run(t); !got.same(want) || len(got.reports) != 4 {
		t.Errorf("it has %v, want %v", got.figures(), want.figures())
	}
}

func TestAsyncWorkersGoOnWithEachExampleOnce(t *testing.T) {
	for _, device := range []string{"cpu", "cuda"} {
		t.Run(device, func(t *testing.T) {
			j := job{
				device: device, workers: 2, async: true, dir: t.TempDir(), stopAfter: 5,
				opts: []train.Option{halving, train.SyncEvery(3)},
			}
			got := j.run(t)
			for stops := 0; got.err != nil && stops < 20; stops++ {
				got = j.run(t)
			}
			var counts []int64
			for _, r := range got.reports {
				counts = append(counts, r.Training.Examples(), r.Validation.Examples())
			}
			wantNear(t, "the examples", counts, slices.Repeat([]int64{36, 8}, 4))
		})
	}
}

var makeVersion = flag.String("make-checkpoints", "",
	"write the checkpoints of a new version of the format to this folder")

// The files are of two workers that average their models, stopped inside the third epoch.
func TestVersion1GoesOn(t *testing.T) {
	// A bias before the norm would have only rounding errors for a gradient, which Adam would turn into whole steps.
	j := job{device: "cpu", workers: 2, first: nn.NoBias(), opts: []train.Option{earlyStop, train.SyncEvery(2)}}
	want := j.run(t)
	if *makeVersion != "" {
		j.dir, j.stopAfter = *makeVersion, 17
		j.run(t)
	}
	j.dir, j.stopAfter = t.TempDir(), 0
	if err := os.CopyFS(j.dir, os.DirFS("testdata/version1")); err != nil {
		t.Fatal(err)
	}
	var epochs []int
	j.opts = append(j.opts, train.OnResume(func(earlier []train.Report) error {
		if len(earlier) != 2 {
			t.Errorf("it goes on after %d epochs, want 2", len(earlier))
		}
		return nil
	}))
	got := j.run(t)
	for i, r := range got.reports {
		epochs = append(epochs, r.Epoch)
		for _, pair := range [][2]train.Totals{
			{r.Training, want.reports[i].Training}, {r.Validation, want.reports[i].Validation},
		} {
			if off := pair[0].Loss() - pair[1].Loss(); !(max(off, -off) < 1e-2) ||
				pair[0].Examples() != pair[1].Examples() {
				t.Errorf("epoch %d has %v, want %v", r.Epoch, pair[0], pair[1]) // another processor rounds differently
			}
		}
	}
	if len(epochs) != len(want.reports) {
		t.Errorf("it has the epochs %v", epochs)
	}
}
