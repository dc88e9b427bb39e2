package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/kaldi/extra"
	"github.com/kiln/kiln/kaldi"
	"github.com/kiln/kiln/train"
)

// nnet1Inputs are what an nnet1 run reads. It must be closed.
type nnet1Inputs struct {
	net, transform *kaldi.Network
	corpus, cv     *kaldi.Corpus
	made           madeFiles
}

func (in *nnet1Inputs) close() {
	_, _ = in.corpus.Close(), in.cv.Close() // they were only read, and may be nil
}

func (in *nnet1Inputs) read(ctx context.Context, con *console, c *trainCommand) (err error) {
	if in.net, in.transform, err = c.Model.read(ctx, append(c.Nnet1.Shared.reading(con), kaldi.Seed(int(c.Seed)))...); err != nil {
		return err
	}
	// A corpus cannot be read once its context has ended, and workers that are interrupted read on until all can stop.
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, end)()
	if in.corpus, err = c.Nnet1.Shared.openCorpus(life, con, "train", c.Train, c.TrainTargets); err != nil {
		return err
	}
	in.cv, err = c.Nnet1.Shared.openCorpus(life, con, "cv", c.CV, c.CVTargets)
	return err
}

// describe returns what tells these inputs from others.
func (in *nnet1Inputs) describe(ctx context.Context) (map[string]any, error) {
	inputs := map[string]any{}
	for i, corpus := range []*kaldi.Corpus{in.corpus, in.cv} {
		digest, err := extra.Digest(ctx, corpus)
		if err != nil {
			return nil, err
		}
		targets, err := extra.TargetsDigest(ctx, corpus)
		if err != nil {
			return nil, err
		}
		inputs[[]string{"train", "cv"}[i]] = map[string]any{
			"utterances": corpus.Len(), "frames": corpus.Frames(), "digest": digest, "targets": targets,
		}
	}
	for name, net := range map[string]*kaldi.Network{"network": in.net, "transform": in.transform} {
		if net == nil {
			continue
		}
		digest, err := extra.Digest(ctx, net)
		if err != nil {
			return nil, err
		}
		inputs[name] = map[string]any{"digest": digest}
	}
	return inputs, nil
}

// chooseTransform normalises the features of a run that names no transform, if it makes its own network or starts from
// a model that had them so. A run that is continued keeps to what it began with.
func (r *trainingRun) chooseTransform(ctx context.Context, shown runOptions) error {
	var began struct{ Transform any }
	without := r.out != nil && !r.Overwrite && json.Unmarshal(r.out.identity, &began) == nil && began.Transform == nil
	without, err := r.crew.share(ctx, without)
	switch {
	case err != nil || without || r.Nnet1.Splice != nil || r.Model.Transform != "":
	case r.Nnet1.Hidden.count > 0:
		r.Nnet1.Splice, r.options["splice"] = new(0), 0
	case r.Model.needsNormalizer():
		shown["splice"] = 0
		r.Model, err = r.Model.inFolder(ctx, r.con)
	}
	return err
}

func (r *trainingRun) trainNnet1(ctx context.Context) (err error) {
	defer adviseOnMemory(&err, "--hidden or --network, and --batch-size and --randomizer-size for shuffled frames, or --streams and --truncate for utterances")
	defaults := runOptions{"l1-penalty": 0, "l2-penalty": 0, "trust-files": false}
	if err := r.chooseTransform(ctx, defaults); err != nil {
		return err
	}
	var in nnet1Inputs
	defer in.close()
	if err := in.read(ctx, r.con, r.trainCommand); err != nil {
		return err
	}
	if err := r.complete(ctx, r.con, &in); err != nil {
		return err
	}
	inputs, err := in.describe(ctx)
	if err != nil {
		return err
	}
	own, err := r.crew.share(ctx, namesFileIn(r.Model.Network, r.Out, modelFile))
	if err != nil {
		return err
	}
	if own && r.Overwrite { // its contents change as the run goes on
		inputs["network"] = map[string]any{"digest": modelFile}
	}
	err = r.fit(ctx, trainingJob{
		model: kiln.Vars(in.net), identity: r.options.identity(inputs, "max-epochs"),
		defaults:   defaults,
		companions: in.made, write: in.net.Write,
		unit: "frames", training: in.corpus.Frames(), scoring: in.cv.Frames(),
		train: func(w worker, loop []train.Option) ([]train.Report, error) {
			opts := append(r.nnet1Options(), kaldi.Transform(in.transform), kaldi.Compile(r.compileOptions()...),
				kaldi.Loop(append(loop, train.Epochs(r.MaxEpochs), train.Compile(kiln.WithPrecision(r.crew.precision)))...))
			settings := extra.Training{Rank: w.rank, Workers: r.crew.count()}
			if r.crew.async() {
				settings = extra.Training{}
			}
			if w.rank == 0 {
				settings.Save, settings.OnSave = r.out.save, r.out.onSave
				settings.LeaveFinished, settings.OnStart = true, r.showBatching
				opts = append(opts, r.nnet1Keeping()...)
			}
			opts = append(opts, extra.Option(settings).(kaldi.Option))
			return kaldi.Train(ctx, w.eng, in.net, in.corpus, in.cv, opts...)
		},
	})
	if r.out == nil {
		return err
	}
	if r.out.saved.Epoch > 0 {
		for _, name := range in.made.names() {
			r.con.printf("wrote %s", filepath.Join(r.Out, name))
		}
	}
	if err != nil {
		return err
	}
	for _, epoch := range slices.Backward(r.reports) {
		if epoch.Best {
			return r.announce(r.out.model, epoch)
		}
	}
	r.out.useless = true
	return fmt.Errorf("no epoch lowered the cv loss, so %s; try a --learn-rate below %.4g", r.out.kept(), r.reports[len(r.reports)-1].Rate)
}

// showBatching gives the report the flags for utterances in order or, with no streams, those for shuffled frames.
func (r *trainingRun) showBatching(streams, buffer int) {
	if streams > 0 {
		r.options["streams"] = streams
		delete(r.options, "batch-size")
	} else {
		r.options["randomizer-size"] = buffer
	}
	r.out.history.run.Options = r.options.shown()
}

// nnet1Keeping returns the options of the worker that writes files and shows progress.
func (r *trainingRun) nnet1Keeping() []kaldi.Option {
	return []kaldi.Option{kaldi.SaveBest(r.out.model), kaldi.Loop(
		train.OnResume(func(earlier []train.Report) error {
			if r.done = len(earlier) > r.MaxEpochs; r.done {
				return fmt.Errorf("--max-epochs is %d, but the run in %s has already done %d epochs. Give at least that many; "+
					"for a new run, use another --out, or remove %s and add --overwrite", r.MaxEpochs, r.Out, len(earlier), checkpointsIn(r.Out))
			}
			return r.resumed(earlier)
		}),
		train.OnProgress(func(p train.Progress) {
			if p.Epoch == 0 && p.Done {
				r.con.printf("epoch  0  cv %s", score(p.Totals))
				r.profile.start()
			}
		}),
		train.AfterEpoch(func(epoch train.Report) error {
			r.con.printf("%s  %s", describeEpoch(epoch, "frames"), map[bool]string{true: "accepted", false: "rejected"}[epoch.Best])
			return r.record(epoch)
		}),
	)}
}
