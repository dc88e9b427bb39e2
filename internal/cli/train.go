package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"

	"github.com/alecthomas/kong"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/imagejob"
	"github.com/kiln/kiln/kaldi"
	"github.com/kiln/kiln/train"
)

func init() {
	register("train", "Train an image classifier, or an nnet1 acoustic model on Kaldi's tables.", func() command { return &trainCommand{} })
}

type trainCommand struct {
	Model        modelFlags  `embed:""`
	Train        string      `group:"Kaldi's tables" placeholder:"TABLE" help:"Features to train on, such as scp:train/feats.scp."`
	TrainTargets string      `group:"Kaldi's tables" placeholder:"TABLE" help:"Their pdf ids or posteriors, such as ark:train/ali.ark."`
	CV           string      `group:"Kaldi's tables" placeholder:"TABLE" help:"Features for cross-validation."`
	CVTargets    string      `group:"Kaldi's tables" placeholder:"TABLE" help:"Their pdf ids or posteriors."`
	Out          string      `required:"" placeholder:"DIR" help:"The folder for the trained model and metrics.jsonl."`
	BatchSize    int         `default:"256" help:"Frames or images in a step."`
	LearnRate    float64     `default:"0.008" help:"The first learning rate, on the gradient summed over a batch. For images, the highest, on its mean."`
	Momentum     float64     `default:"0" help:"The share of the last step's direction to keep."`
	Seed         int32       `default:"777" help:"Decides the first weights and the order of the data."`
	MaxEpochs    int         `default:"20" help:"Stop after this many epochs, if not before."`
	Profile      string      `placeholder:"FILE" help:"Profile the first epoch only, which slows it: print the table, and write a trace that Perfetto opens."`
	Engine       engineFlags `embed:""`

	Nnet1  nnet1TrainingFlags `embed:"" group:"Kaldi's tables"`
	Images imageTrainingFlags `embed:"" group:"Images"`
}

func (*trainCommand) Help() string {
	return `An epoch that does not lower the cross-validation loss is thrown away, and a run with no other fails. The rate is halved from the first relative gain under 0.01, and training then stops at one under 0.001.

Example:

  kiln train --network nnet.proto --transform feature_transform.nnet --out exp \
    --train scp:train/feats.scp --train-targets ark:train/ali.ark \
    --cv scp:cv/feats.scp --cv-targets ark:cv/ali.ark` + imageTrainingHelp
}

func (c *trainCommand) Validate(parsed *kong.Context) error {
	switch {
	case c.BatchSize < 1:
		return errors.New("--batch-size must be at least 1")
	case c.MaxEpochs < 1:
		return errors.New("--max-epochs must be at least 1")
	case !(c.LearnRate > 0 && c.LearnRate <= math.MaxFloat32):
		return errors.New("--learn-rate must be a positive number")
	case !(c.Momentum >= 0 && c.Momentum < 1):
		return errors.New("--momentum must be at least 0 and less than 1")
	}
	return c.validateJob(parsed)
}

func (c *trainCommand) run(ctx context.Context, con *console) error {
	network, images := imagejob.Lookup(c.Model.Network)
	model := filepath.Join(c.Out, modelFile)
	if images {
		model = imagejob.WeightsPath(c.Out)
	}
	out, err := openRunFolder(c.Out, model)
	if err != nil {
		return err
	}
	switch err = checkProfile(c.Profile); {
	case err != nil:
	case images:
		err = c.trainImages(ctx, con, network, out)
	default:
		err = c.trainNnet1(ctx, con, out)
	}
	if err != nil {
		if out.abandon(); ctx.Err() != nil || out.saved.Epoch > 0 {
			con.printf("%s", out.kept())
		}
	}
	return err
}

func (c *trainCommand) trainNnet1(ctx context.Context, con *console, out *runFolder) error {
	eng, precision, err := c.Engine.open(con, kiln.Seed(uint64(c.Seed)))
	if err != nil {
		return err
	}
	defer eng.Close()
	net, transform, err := c.Model.read(ctx, append(c.Nnet1.Shared.reading(con), kaldi.Seed(int(c.Seed)))...)
	if err != nil {
		return err
	}
	corpus, err := c.Nnet1.Shared.openCorpus(ctx, con, "train", c.Train, c.TrainTargets)
	if err != nil {
		return err
	}
	defer corpus.Close()
	cv, err := c.Nnet1.Shared.openCorpus(ctx, con, "cv", c.CV, c.CVTargets)
	if err != nil {
		return err
	}
	defer cv.Close()
	if net, transform, err = c.complete(ctx, out, eng, net, transform, corpus, cv); err != nil {
		return err
	}

	out.metrics.waiting = out.earlier
	display := &progress{con: con, unit: "frames", training: corpus.Frames(), scoring: cv.Frames()}
	defer display.clear()
	profile := &firstEpochProfile{con: con, eng: eng, path: c.Profile}
	reports, err := kaldi.Train(ctx, eng, net, corpus, cv, append(slices.Concat(c.nnet1Options(), out.saving),
		kaldi.Transform(transform), kaldi.LearnRate(c.LearnRate),
		kaldi.Momentum(c.Momentum), kaldi.Seed(int(c.Seed)), kaldi.SaveBest(out.model), kaldi.OnSave(out.onSave),
		kaldi.Compile(c.Engine.Algorithms.options()...),
		kaldi.Loop(
			train.Epochs(c.MaxEpochs), train.Compile(kiln.WithPrecision(precision)), train.OnProgress(display.show),
			train.OnProgress(func(p train.Progress) {
				if p.Epoch == 0 && p.Done {
					con.printf("epoch  0  cv %s", score(p.Totals))
				}
			}),
			train.AfterEpoch(func(r train.Report) error {
				con.printf("%s", describeEpoch(r))
				return out.metrics.add(r)
			}),
			train.OnProgress(profile.start), train.AfterEpoch(profile.finish),
		))...)
	if out.saved.Epoch > 0 {
		out.listCompanions(con, c.Model.Transform)
	} else if err == nil {
		err = fmt.Errorf("no epoch lowered the cv loss, so %s; try a --learn-rate below %.4g", out.kept(), reports[len(reports)-1].Rate)
	}
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(con.stdout, "%s: epoch %d, cv %s\n", out.model, out.saved.Epoch, score(out.saved.Validation))
	return err
}

func score(t train.Totals) string {
	if accuracy(t) == nil {
		return fmt.Sprintf("loss %.4f", t.Loss())
	}
	return fmt.Sprintf("loss %.4f, accuracy %.2f%%", t.Loss(), 100*t.Mean("accuracy"))
}

func describeEpoch(r train.Report) string {
	verdict := "accepted"
	if !r.Best {
		verdict = "rejected"
	}
	return fmt.Sprintf("epoch %2d  cv %s  train loss %.4f  rate %.4g  %.0f frames/s  %s",
		r.Epoch, score(r.Validation), r.Training.Loss(), r.Rate, perSecond(r.Training, r.Elapsed), verdict)
}
