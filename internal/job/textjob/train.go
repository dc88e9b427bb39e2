package textjob

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/dist"
	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/textmodel/tuning"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/train"
)

type trainFlags struct {
	Data       string `required:"" input:"" placeholder:"FILE" help:"The rows to train on, as JSON Lines or CSV."`
	CV         string `name:"cv" xor:"cv" input:"" placeholder:"FILE" help:"Rows that are only scored."`
	Holdout    *int   `min:"1" xor:"cv" placeholder:"N" help:"${text_holdout}"`
	LoRA       *int   `name:"lora" min:"1" max:"4096" placeholder:"RANK" help:"${text_lora}"`
	MaxLength  *int   `min:"2" placeholder:"N" help:"${text_train_length}"`
	Accumulate int    `min:"1" default:"1" placeholder:"N" help:"${accumulate}"`

	Weights weightFlags `embed:""`
}

// Train implements [job.Kind].
func (k *Kind) Train(ctx context.Context, run *job.Run) (err error) {
	defer job.AdviseOnMemory(&err, "--batch-size, --max-length and --lora"+job.SpreadingFlags)
	f := &k.train
	rows, held, err := f.split(run)
	if err != nil {
		return err
	}
	t, err := tuning.New(ctx, tuning.Settings{
		Network: run.Network, Rank: job.Or(f.LoRA, 0), MaxLength: job.Or(f.MaxLength, 0), Bits: f.Weights.bits(),
		Log: run.Log,
	}, rows, held)
	if err != nil {
		return err
	} else if t.HasWeightsIn(run.Out) {
		return job.Usagef("--out is the folder of --network, whose weights the run needs; choose another")
	}
	run.SetFiles(t.File, slices.Sorted(maps.Keys(t.Companions)))
	if err := run.Start(ctx, kiln.BF16); err != nil {
		return err
	}
	return f.fit(ctx, run, t)
}

// split returns the rows to train on, and those that are only scored. The seed does not change which are which.
func (f *trainFlags) split(run *job.Run) (rows, held []tuning.Row, err error) {
	const mostHeld = 1000
	all, err := readRows(f.Data)
	if err != nil {
		return nil, nil, err
	} else if f.CV != "" {
		held, err = readRows(f.CV)
		return all, held, err
	}
	least := 1
	if all[0].Query != nil {
		least = 2 // which are each other's negatives
	}
	count := job.Settle(run, "holdout", f.Holdout, min(max(len(all)/10, least), mostHeld))
	if count >= len(all) {
		return nil, nil,
			fmt.Errorf("%s has %d rows, and holding %d out leaves none to train on; give --cv, or more rows",
				f.Data, len(all), count)
	}
	rows, held = job.HoldOut(all, count)
	return rows, held, nil
}

// batchSize returns the rows in a step. The default depends on the device, so a run that continues keeps its own.
func batchSize(run *job.Run, t *tuning.Tuning) int {
	sharing := run.Workers.Sharing()
	usual := (t.Data.UsualBatch(run.FirstEngine()) + sharing - 1) / sharing * sharing
	if earlier, ok := run.Earlier["--batch-size"].(float64); ok {
		usual = int(earlier)
	}
	return job.Settle(run, "batch-size", run.BatchSize, usual)
}

func inputsOf(t *tuning.Tuning) (map[string]job.Input, error) {
	digest, err := t.Digest()
	inputs := map[string]job.Input{
		"network": {Name: "the --network", Causes: []string{"--lora"}, Value: map[string]any{"digest": digest}},
	}
	for key, set := range map[string]*tuning.Dataset{"train": t.Data, "cv": t.Held} {
		inputs[key] = job.Input{
			Name: job.DataNames[key], Causes: []string{"--holdout", "--max-length"},
			Value: map[string]any{"digest": set.Digest()},
		}
	}
	return inputs, err
}

func (f *trainFlags) fit(ctx context.Context, run *job.Run, t *tuning.Tuning) (err error) {
	batch, sharing := batchSize(run, t), run.Workers.Sharing()
	task := job.Task{
		Model: t.Trained, Epochs: job.Settle(run, "max-epochs", run.MaxEpochs, tuning.Epochs),
		Write:      func(w io.Writer, eng *kiln.Engine) error { return eng.Save(w, t.Trained) },
		Loaded:     map[dist.Sharding]*kiln.VarSet{dist.ShardState: t.Trained, dist.ShardWeights: t.Weights()},
		Companions: t.Companions, Reread: job.RereadWeights, Result: run.Out,
	}
	task.Inputs, err = inputsOf(t)
	if err != nil {
		return err
	}
	task.Unit, task.Training = t.Data.Unit()
	_, task.Scoring = t.Held.Unit()
	job.Settle(run, "max-length", nil, t.MaxLength())
	rate := job.Settle(run, "learn-rate", run.LearnRate, t.UsualRate())
	betas := optim.Betas(job.Settle(run, "momentum", run.Momentum, tuning.Momentum), 0.999)
	updates := (t.Data.Len()-1)/batch/(run.Workers.Count()/sharing)/f.Accumulate + 1
	schedule, rateOf := run.CosineSchedule(ctx, task.Epochs, updates)
	task.Rate = rateOf
	task.Train = func(eng *kiln.Engine, _ int, loop []train.Option) ([]train.Report, error) {
		return t.Fit(ctx, eng, batch, sharing, rate, []optim.Option{schedule, betas, optim.Accumulate(f.Accumulate)},
			append(loop, train.Seed(uint64(run.Seed)))...)
	}
	run.Printf("%s of %s in batches of %s, at a rate of up to %.4g, with %s held out as cv",
		job.Counted(task.Epochs, "epochs"), job.Counted(task.Training, task.Unit), job.Counted(batch, "rows"), rate,
		job.Counted(task.Scoring, task.Unit))
	return run.Fit(ctx, task)
}

type evalFlags struct {
	Weights   weightFlags `embed:""`
	MaxLength *int        `min:"2" placeholder:"N" help:"${text_train_length}"`
}

// Score implements [job.Kind].
func (k *Kind) Score(ctx context.Context, req job.Request, path string) (score job.Score, _ error) {
	rows, err := readRows(path)
	if err != nil {
		return score, err
	}
	settings := tuning.Settings{
		Network: req.Network, MaxLength: job.Or(k.eval.MaxLength, 0), Bits: k.eval.Weights.bits(), Log: req.Log,
	}
	set, err := tuning.NewTestSet(ctx, settings, rows)
	if err != nil {
		return score, err
	}
	eng, err := req.Engine.Open(req.Console, kiln.TF32)
	if err != nil {
		return score, err
	}
	defer eng.Close()
	unit, count := set.Unit()
	display := job.ScoringProgress(req.Console, unit, count)
	defer display.Clear()
	totals, err := set.Evaluate(ctx, eng, train.Compile(req.Engine.Compile()...), train.OnProgress(display.Show))
	return job.Score{Unit: unit, Totals: totals}, err
}
