package job

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/train"
)

// counter is a kind whose model is one number, which each epoch raises by 1. Its cv loss is lowest at 2.
type counter struct {
	Kind
	failAt int // an epoch, or 0
}

var errFailed = errors.New("failed")

func (counter) About() About { return About{Model: "count"} }

func (c counter) Train(ctx context.Context, run *Run) error {
	if err := run.Start(ctx, kiln.FP32); err != nil {
		return err
	}
	w, batches := kiln.NewParam(kiln.Float32, kiln.Init{}), data.Batch(data.FromArrays(kiln.NewArray([]float32{0})), 1)
	task := train.Task{Model: w, Optimizer: optim.NewSGD(kiln.Vars(w), 1),
		Loss: func(m *train.Meter, _ ...kiln.Tensor) kiln.Tensor {
			if m.Graph().Training() {
				return m.Graph().Read(w).Neg()
			}
			return m.Graph().Read(w).Sub(2).Square()
		}}
	fail := train.AfterEpoch(func(r train.Report) error { return map[int]error{c.failAt: errFailed}[r.Epoch] })
	return run.Fit(ctx, Task{
		Model: kiln.Vars(w), Epochs: 5, Unit: "steps", Training: 1, Scoring: 1, Companions: map[string][]byte{},
		Train: func(eng *kiln.Engine, _ int, loop []train.Option) ([]train.Report, error) {
			return train.Fit(ctx, eng, task, batches, append(loop, train.Validate(batches), fail)...)
		},
		Write: func(file io.Writer, eng *kiln.Engine) error {
			a, err := eng.Get(w)
			if err != nil {
				return err
			}
			count, err := a.Float()
			fmt.Fprint(file, count)
			return err
		},
		Reread: func(_ string, contents []byte) ([]byte, error) { return contents, nil },
	})
}

func TestTheBestEpochIsKeptUntilTheLast(t *testing.T) {
	dir := t.TempDir()
	for _, leg := range []struct {
		failAt     int
		kept, says string
	}{{3, "2", "count: epoch 2,"}, {4, "2", "count: epoch 2,"}, {0, "5", ": epoch 5,"}, {0, "5", "nothing to do"}} {
		var cli struct {
			Train TrainFlags `cmd:""`
		}
		if _, err := kong.Must(&cli, kong.Vars(HelpTexts)).
			Parse([]string{"train", "--network=counter", "--device=cpu", "--out", dir}); err != nil {
			t.Fatal(err)
		}
		var log strings.Builder
		err := Train(t.Context(), NewConsole(&log, &log), &cli.Train, counter{failAt: leg.failAt}, nil)
		if errors.Is(err, errFailed) != (leg.failAt > 0) {
			t.Fatalf("%+v: got %v", leg, err)
		}
		file, err := os.ReadFile(filepath.Join(dir, "count"))
		if string(file) != leg.kept || !strings.Contains(log.String(), leg.says) {
			t.Errorf("%+v: the model is %q (%v), after:\n%s", leg, file, err, &log)
		}
	}
}
