package textjob

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/internal/format/safetensors"
	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/textmodel"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/train"
)

type trainFlags struct {
	Data       string `required:"" input:"" placeholder:"FILE" help:"The rows to train on, as JSON Lines or CSV."`
	CV         string `name:"cv" xor:"cv" input:"" placeholder:"FILE" help:"Rows that are only scored."`
	Holdout    *int   `min:"1" xor:"cv" placeholder:"N" help:"${text_holdout}"`
	LoRA       *int   `name:"lora" min:"1" max:"4096" placeholder:"RANK" help:"${text_lora}"`
	MaxLength  *int   `min:"2" placeholder:"N" help:"${text_train_length}"`
	Accumulate int    `min:"1" default:"1" placeholder:"N" help:"Update once in N steps, by their mean gradient."`
}

// tuning is a run, and what it has read.
type tuning struct {
	*encoding
	run           *job.Run
	flags         *trainFlags
	data, held    *dataset
	model         *textmodel.Model
	trained       *kiln.VarSet // under their names in the file
	file          string
	companions    map[string][]byte
	networkDigest string
}

// Train implements [job.Kind].
func (k *Kind) Train(ctx context.Context, run *job.Run) (err error) {
	defer job.AdviseOnMemory(&err, "--batch-size, --max-length and --lora")
	t := &tuning{run: run, flags: &k.train}
	if err := t.read(ctx); err != nil {
		return err
	}
	if err := t.build(ctx); err != nil {
		return err
	}
	run.SetFiles(t.file, slices.Sorted(maps.Keys(t.companions)))
	if err := run.Start(ctx, kiln.BF16); err != nil {
		return err
	}
	return t.fit(ctx)
}

// read reads the model's settings and the data, and gives an encoder the head that the data calls for.
func (t *tuning) read(ctx context.Context) error {
	rows, held, err := t.split()
	if err != nil {
		return err
	}
	t.encoding, err = newEncoding(ctx, t.run.Console, t.run.Network, rows[0], t.flags.MaxLength)
	if err != nil {
		return err
	}
	if t.ck.Adapted() {
		return fmt.Errorf("%s is an adapter; to tune it further, merge it with its base first: "+
			"kiln export %[1]s --out DIR", t.run.Network)
	}
	var labels []string
	if t.objective == classes {
		labels, err = t.labelsOf(slices.Concat(rows, held))
	}
	if err == nil && !t.ck.Config.Decoder() {
		err = t.ck.SetHead(labels)
	}
	for i, set := range []**dataset{&t.data, &t.held} {
		var examples []example
		if err == nil {
			examples, err = t.encode(ctx, t.run.Console, [][]row{rows, held}[i])
		}
		if err != nil {
			return err
		}
		*set = newDataset(t.encoding, examples)
	}
	return nil
}

// split returns the rows to train on, and those that are only scored. The seed does not change which are which.
func (t *tuning) split() (rows, held []row, err error) {
	const mostHeld = 1000
	all, err := readRows(t.flags.Data)
	if err != nil {
		return nil, nil, err
	} else if t.flags.CV != "" {
		held, err = readRows(t.flags.CV)
		return all, held, err
	}
	count := job.Settle(t.run, "holdout", t.flags.Holdout, min(max(len(all)/10, 1), mostHeld))
	if count >= len(all) {
		return nil, nil,
			fmt.Errorf("%s has %d rows, and holding %d out leaves none to train on; give --cv, or more rows",
				t.flags.Data, len(all), count)
	}
	for i, draw := range rand.New(rand.NewPCG(0, 0)).Perm(len(all)) {
		if draw < count {
			held = append(held, all[i])
		} else {
			rows = append(rows, all[i])
		}
	}
	return rows, held, nil
}

// build makes the model, in which the weights that are trained are Float32, and says which files are saved.
func (t *tuning) build(ctx context.Context) (err error) {
	ck, rank := t.ck, job.Or(t.flags.LoRA, 0)
	ck.Rename()
	t.model = textmodel.New(ck, func(name string) kiln.DType {
		if rank > 0 && !ck.InHead(name) {
			return ck.Type(name)
		}
		return kiln.Float32
	})
	t.companions, err = ck.Companions(ctx)
	if err != nil {
		return err
	}
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(t.companions)) {
		hash.Write(t.companions[name])
	}
	err = ck.WriteWeights(hash)
	t.networkDigest, t.trained, t.file = checkpoint.Digest(hash), t.model.Weights(), textmodel.WeightsFile
	if err != nil || rank == 0 {
		return err
	}
	if t.objective != nextToken {
		t.companions[textmodel.HeadFile] = t.companions[textmodel.ConfigFile]
	}
	t.companions[textmodel.ConfigFile], t.file = nil, textmodel.AdapterFile
	t.trained, t.companions[textmodel.AdapterConfigFile], err = t.model.AddAdapters(ck, rank)
	return err
}

// batchSize returns the rows in a step. The default depends on the device, so a run that continues keeps its own.
func (t *tuning) batchSize() (int, error) {
	sharing := t.run.Workers.Sharing()
	usual := (t.data.usualBatch(t.run.FirstEngine()) + sharing - 1) / sharing * sharing
	if earlier, ok := t.run.Earlier["--batch-size"].(float64); ok {
		usual = int(earlier)
	}
	batch := job.Settle(t.run, "batch-size", t.run.BatchSize, usual)
	switch {
	case batch%sharing != 0:
		return 0, fmt.Errorf("a batch of %d rows cannot be split evenly among %d workers", batch, sharing)
	case t.objective == pairs && batch/sharing < 2:
		return 0, job.Usagef("--batch-size must give each worker two pairs, since they are each other's negatives")
	}
	return batch, nil
}

func (t *tuning) usualRate() float64 {
	switch {
	case t.flags.LoRA != nil:
		return 3e-4
	case t.objective == classes:
		return 5e-5
	}
	return 2e-5
}

func (t *tuning) fit(ctx context.Context) error {
	run, workers := t.run, &t.run.Workers
	batch, err := t.batchSize()
	if err != nil {
		return err
	}
	epochs := job.Settle(run, "max-epochs", run.MaxEpochs, 3)
	rate := job.Settle(run, "learn-rate", run.LearnRate, t.usualRate())
	momentum := job.Settle(run, "momentum", run.Momentum, 0.9)
	job.Settle(run, "max-length", nil, t.length)
	rowsAtOnce := float64(batch) * float64(workers.Count()/workers.Sharing()) * float64(t.flags.Accumulate)
	updates := int(float64(len(t.data.examples)-1)/rowsAtOnce) + 1
	schedule, rateOf := run.CosineSchedule(ctx, epochs, updates)
	unit, training := t.data.unit()
	_, scoring := t.held.unit()
	run.Printf("%d epochs of %d %s in batches of %d rows, at a rate of up to %.4g, with %d %[3]s held out as cv",
		epochs, training, unit, batch, rate, scoring)
	inputs := map[string]job.Input{"network": {Name: "the --network", Value: map[string]any{"digest": t.networkDigest}}}
	for key, set := range map[string]*dataset{"train": t.data, "cv": t.held} {
		inputs[key] = job.Input{
			Name: job.DataNames[key], Causes: []string{"--holdout", "--max-length", "network"},
			Value: map[string]any{"digest": set.digest()},
		}
	}
	return run.Fit(ctx, job.Task{
		Model: t.trained, Inputs: inputs, Epochs: epochs, Unit: unit, Training: training,
		Scoring: scoring, Rate: rateOf,
		Write:      func(w io.Writer, eng *kiln.Engine) error { return eng.Save(w, t.trained) },
		Companions: t.companions, Reread: reread, Result: run.Out,
		Train: func(eng *kiln.Engine, _ int, loop []train.Option) ([]train.Report, error) {
			if err := t.ck.Load(ctx, eng, t.ck.Stored(t.model)); err != nil {
				return nil, err
			}
			opt := optim.NewAdamW(t.trained, rate, schedule, optim.Betas(momentum, 0.999), optim.WeightDecay(0),
				optim.ClipNorm(1), optim.Accumulate(t.flags.Accumulate))
			own := batch / workers.Sharing()
			return train.Fit(ctx, eng, train.Task{Model: t.trained, Loss: t.loss(t.model), Optimizer: opt},
				t.data.batches(own, true),
				append(loop, train.Seed(uint64(run.Seed)), train.Validate(t.held.batches(own, false)))...)
		},
	})
}

// reread is a [job.Task.Reread].
func reread(name string, contents []byte) (_ []byte, err error) {
	if strings.HasSuffix(name, ".safetensors") {
		_, _, err = safetensors.Read(bytes.NewReader(contents))
	}
	return contents, err
}

type evalFlags struct {
	MaxLength *int `min:"2" placeholder:"N" help:"${text_train_length}"`
}

// Score implements [job.Kind].
func (k *Kind) Score(ctx context.Context, req job.Request, path string) (score job.Score, _ error) {
	rows, err := readRows(path)
	if err != nil {
		return score, err
	}
	e, err := newEncoding(ctx, req.Console, req.Network, rows[0], k.eval.MaxLength)
	if err != nil {
		return score, err
	}
	if e.objective == classes && len(e.ck.Config.Labels) < 2 {
		return score, cmp.Or(e.check(rows[0]), fmt.Errorf("%s has no head that classifies texts", req.Network))
	}
	examples, err := e.encode(ctx, req.Console, rows)
	if err != nil {
		return score, err
	}
	eng, err := req.Engine.Open(req.Console, kiln.TF32)
	if err != nil {
		return score, err
	}
	defer eng.Close()
	model, set := textmodel.New(e.ck, e.ck.Type), newDataset(e, examples)
	if err := e.ck.Load(ctx, eng, kiln.Vars(model)); err != nil {
		return score, err
	}
	unit, count := set.unit()
	display := job.ScoringProgress(req.Console, unit, count)
	defer display.Clear()
	totals, err := train.Evaluate(ctx, eng, e.loss(model), set.batches(set.usualBatch(eng), false),
		train.Compile(req.Engine.Compile()...), train.OnProgress(display.Show))
	return job.Score{Unit: unit, Totals: totals}, err
}
