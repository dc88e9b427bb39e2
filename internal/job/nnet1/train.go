package nnet1

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/internal/kaldi/batch"
	"github.com/kiln/kiln/kaldi"
	"github.com/kiln/kiln/train"
)

// training is a run, and what it has read or made.
type training struct {
	*job.Run
	flags          *trainFlags
	net, transform *kaldi.Network
	corpus, cv     *kaldi.Corpus
	companions     map[string][]byte
	implied        []string
}

// Train implements [job.Kind].
func (k *Kind) Train(ctx context.Context, run *job.Run) (err error) {
	defer job.AdviseOnMemory(&err, "--hidden or --network, and --batch-size and --randomizer-size for shuffled "+
		"frames, or --streams and --truncate for utterances")
	f := &k.train
	switch {
	case f.Hidden != nil && f.Tables.ObjectiveFunction != "xent":
		return job.Usagef(
			"--hidden makes a network for the cross-entropy; for another --objective-function, give a --network")
	case job.IsFolder(run.Network):
		return folderError(run.Network)
	}
	t := &training{Run: run, flags: f, companions: map[string][]byte{countsFile: nil}}
	defer func() { _, _ = t.corpus.Close(), t.cv.Close() }() // they were only read, and may be nil
	if err := run.Start(ctx, kiln.TF32); err != nil {
		return err
	}
	for _, step := range []func(context.Context) error{t.read, t.makeTransform, t.countClasses} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	inputs, err := t.inputs(ctx)
	if err != nil {
		return err
	}
	batching, err := t.batching()
	if err != nil {
		return err
	}
	epochs := job.Or(run.MaxEpochs, 20)
	run.Show("max-epochs", epochs)
	rate, momentum := job.Settle(run, "learn-rate", run.LearnRate, 0.008), job.Settle(run, "momentum", run.Momentum, 0)
	return run.Fit(ctx, job.Task{
		Model: kiln.Vars(t.net), Inputs: inputs, Epochs: epochs, Rejects: true,
		Unit: "frames", Training: t.corpus.Frames(), Scoring: t.cv.Frames(),
		Write: t.net.Write, Companions: t.companions, Reread: reread, Result: filepath.Join(run.Out, modelFile),
		Implied: t.implied,
		Train: func(eng *kiln.Engine, rank int, loop []train.Option) ([]train.Report, error) {
			return kaldi.Train(ctx, eng, t.net, t.corpus, t.cv, append(batching(rank),
				kaldi.Transform(t.transform), kaldi.Objective(f.Tables.ObjectiveFunction), kaldi.Seed(int(run.Seed)),
				kaldi.LearnRate(rate), kaldi.Momentum(momentum), kaldi.Penalties(f.L1Penalty, f.L2Penalty),
				kaldi.Compile(run.CompileOptions()...), kaldi.Loop(loop...))...)
		},
	})
}

// read reads the networks and opens the tables. A run that names no transform normalises its features if it makes its
// own network, or starts from a model that had them so. One that is continued keeps to what it began with.
func (t *training) read(ctx context.Context) (err error) {
	f, transform := t.flags, t.flags.Tables.Model.Transform
	switch {
	case transform != "" || f.Splice != nil || t.Earlier != nil && t.Earlier["transform"] == nil:
	case f.Hidden != nil:
		f.Splice = new(job.Settle(t.Run, "splice", nil, 0))
	default:
		transform, err = impliedTransform(ctx, t.Console, t.Network)
		if err != nil {
			return err
		}
	}
	if transform != f.Tables.Model.Transform || job.Or(f.Splice, -1) == 0 {
		t.Show("splice", 0)
		t.implied = []string{transformFile}
	}
	t.net, t.transform, err = readNetworks(ctx, t.Network, transform,
		append(f.Tables.reading(t.Console), kaldi.Seed(int(t.Seed)))...)
	if err != nil {
		return err
	}
	// A corpus cannot be read once its context has ended, and workers that are interrupted read on until all can stop.
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, end)()
	t.corpus, err = f.Tables.openCorpus(life, t.Console, "train", f.Train, f.TrainTargets)
	if err == nil {
		t.cv, err = f.Tables.openCorpus(life, t.Console, "cv", f.CV, f.CVTargets)
	}
	return err
}

// makeTransform does what --splice asks for.
func (t *training) makeTransform(ctx context.Context) (err error) {
	if t.flags.Splice != nil {
		t.transform, err = t.corpus.Normalizer(ctx, *t.flags.Splice)
		if err != nil {
			return fmt.Errorf("--splice: %w", err)
		}
	}
	t.companions[transformFile], err = encode(t.transform)
	return err
}

// countClasses makes the class counts and, for --hidden, a network with an output for each class of either set.
func (t *training) countClasses(ctx context.Context) error {
	if t.flags.Tables.ObjectiveFunction != "xent" {
		return nil
	}
	counts, err := t.corpus.ClassCounts(ctx)
	if err != nil {
		return err
	}
	t.warnOfTransitionIDs(t.flags.TrainTargets, counts)
	if hidden := t.flags.Hidden; hidden != nil {
		held, err := t.cv.ClassCounts(ctx)
		if err != nil {
			return err
		}
		if len(held) > len(counts) { // a small set may well lack class 0
			t.warnOfTransitionIDs(t.flags.CVTargets, held)
		}
		text := hidden.prototype(cmp.Or(t.transform.OutputDim(), t.cv.Dim()), max(len(counts), len(held)))
		t.companions[prototypeFile] = []byte(text)
		t.net, err = kaldi.DecodeNetwork(ctx, "--hidden "+hidden.String(), strings.NewReader(text),
			kaldi.Seed(int(t.Seed)))
		if err != nil {
			return err
		}
	}
	text, padded := []byte(" [ "), make([]float64, t.net.OutputDim())
	copy(padded, counts)
	for _, count := range padded {
		// Half a frame is added, as analyze-counts does, so that no prior is 0.
		text = append(strconv.AppendFloat(text, count+0.5, 'f', -1, 64), ' ')
	}
	t.companions[countsFile] = append(text, "]\n"...)
	return nil
}

// warnOfTransitionIDs looks for targets that start at 1, as transition ids do.
func (t *training) warnOfTransitionIDs(targets tableName, counts []float64) {
	if len(counts) > 0 && counts[0] == 0 {
		t.Log.Warn(fmt.Sprintf(
			"no frame of %s is of class 0; if these are transition ids, pass them through ali-to-pdf", targets))
	}
}

func (t *training) inputs(ctx context.Context) (map[string]job.Input, error) {
	net := job.Input{
		Name: "the network", Value: map[string]any{"digest": digest(t.net)}, Causes: []string{"--hidden", "--seed"},
	}
	transform := job.Input{Name: "the transform", Causes: []string{"--splice"}}
	if t.transform != nil {
		transform.Value = map[string]any{"digest": digest(t.transform)}
	}
	if t.flags.Hidden != nil {
		net.Causes = append(net.Causes, "train", "cv", "transform")
	}
	if t.flags.Splice != nil {
		transform.Causes = append(transform.Causes, "train")
	}
	inputs := map[string]job.Input{"network": net, "transform": transform}
	for key, corpus := range map[string]*kaldi.Corpus{"train": t.corpus, "cv": t.cv} {
		sample, targets, err := corpus.Digest(ctx)
		if err != nil {
			return nil, err
		}
		inputs[key] = job.Input{
			Name: job.DataNames[key], Causes: []string{"--max-frames", "--length-tolerance"},
			Value: map[string]any{
				"utterances": corpus.Len(), "frames": corpus.Frames(), "digest": sample, "targets": targets,
			},
		}
	}
	return inputs, nil
}

// batching returns the options that give a worker its part of each batch of frames, or of the streams.
func (t *training) batching() (func(rank int) []kaldi.Option, error) {
	f, workers := t.flags, t.Workers.Sharing()
	size, option, what := job.Settle(t.Run, "batch-size", t.BatchSize, batch.DefaultFrames), kaldi.BatchSize,
		"a batch of %d frames"
	if f.Tables.Streams != nil || f.Truncate != nil || t.net.NeedsStreams(f.L1Penalty, f.L2Penalty) {
		size, option, what = job.Or(f.Tables.Streams, batch.DefaultStreams), kaldi.Streams, "%d streams"
		t.Show("streams", size)
		t.Show("batch-size", nil)
	} else {
		t.Show("randomizer-size", job.Or(f.RandomizerSize, batch.DefaultBuffer))
	}
	if size < workers {
		return nil, fmt.Errorf(what+" cannot be split among %d workers", size, workers)
	}
	return func(rank int) []kaldi.Option {
		return []kaldi.Option{ // with streams, the first two are errors
			ifGiven(kaldi.BatchSize, t.BatchSize), ifGiven(kaldi.BufferSize, f.RandomizerSize),
			ifGiven(kaldi.Truncate, f.Truncate), option((size + workers - 1 - rank%workers) / workers),
		}
	}, nil
}
