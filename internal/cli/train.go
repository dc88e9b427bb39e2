package cli

import (
	"context"
	"errors"
	"io"
	"math"
	"path/filepath"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/job/imagejob"
	"github.com/kiln/kiln/train"
)

func init() {
	register("train", "Train an image classifier, or an nnet1 acoustic model on Kaldi's tables.", func() command { return &trainCommand{} })
}

type trainCommand struct {
	Model           modelFlags    `embed:""`
	Train           string        `group:"Kaldi's tables" placeholder:"TABLE" help:"Features to train on, such as scp:train/feats.scp."`
	TrainTargets    string        `group:"Kaldi's tables" placeholder:"TABLE" help:"Their pdf ids or posteriors, such as ark:train/ali.ark."`
	CV              string        `group:"Kaldi's tables" placeholder:"TABLE" help:"Features for cross-validation."`
	CVTargets       string        `group:"Kaldi's tables" placeholder:"TABLE" help:"Their pdf ids or posteriors."`
	Out             string        `required:"" placeholder:"DIR" help:"The folder for the model, metrics and checkpoints. Run again, the same command continues there."`
	Overwrite       bool          `help:"Replace the model of another run in --out, or a file at --profile that is not a trace."`
	BatchSize       int           `default:"256" placeholder:"N" help:"Frames or images in a step (default: 256 for speech, up to 128 for images)."`
	LearnRate       float64       `default:"0.008" placeholder:"RATE" help:"For speech, the first learning rate, on the gradient summed over a batch (default: 0.008). For images, the highest, on its mean (default: by the network and the batch)."`
	Momentum        float64       `default:"0" placeholder:"SHARE" help:"The share of the last step's direction to keep (default: 0 for speech, 0.9 for images)."`
	Seed            int32         `default:"777" help:"Decides the first weights and the order of the data."`
	MaxEpochs       int           `default:"20" placeholder:"N" help:"For speech, stop after this many epochs, if not before (default: 20). For images, the length of the schedule (default: 6 for cnn, 30 for the ResNets)."`
	Profile         string        `placeholder:"FILE" help:"Profile the first epoch only, which slows it: print the table, and write a trace that Perfetto opens."`
	CheckpointEvery time.Duration `default:"10m" placeholder:"DURATION" help:"Save a checkpoint this often inside an epoch, as well as at its end (default: 10m; 0 for only then)."`
	Checked         bool          `help:"Stop at the first op that makes a NaN, and name it. It is slow."`
	Engine          engineFlags   `embed:""`
	Crew            workerFlags   `embed:"" group:"Workers"`

	Nnet1  nnet1TrainingFlags `embed:"" group:"Kaldi's tables"`
	Images imageTrainingFlags `embed:"" group:"Images"`

	args    []string // of the command line
	options runOptions
}

func (*trainCommand) Help() string {
	return `A run that was stopped continues when the same command is run again.

For speech, on Kaldi's tables, an epoch that does not lower the cross-validation loss is thrown away, and a run with no other fails. The rate is halved from the first relative gain under 0.01, and training then stops at one under 0.001.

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
	case c.CheckpointEvery < 0:
		return errors.New("--checkpoint-every must not be negative")
	}
	c.args = parsed.Args
	return errors.Join(c.Crew.validate(), c.validateJob(parsed))
}

func (c *trainCommand) run(ctx context.Context, con *console) (err error) {
	if c.Crew.needsProcesses(string(c.Engine.Device)) {
		return c.Crew.startProcesses(ctx, con, c.args)
	}
	r := &trainingRun{trainCommand: c, con: con}
	network, images := imagejob.Lookup(c.Model.Network)
	model, onGPU, work := filepath.Join(c.Out, modelFile), kiln.TF32, r.trainNnet1
	if images {
		model, onGPU = imagejob.WeightsPath(c.Out), network.OnGPU
		work = func(ctx context.Context) error { return r.trainImages(ctx, network) }
	}
	if c.Crew.launch.Rank > 0 {
		r.con = newConsole(io.Discard, io.Discard)
	} else if r.out, err = openRunFolder(c.Out, model, c.Overwrite, c.inputs()); err != nil {
		return err
	} else if r.out.unwritable == nil { // or else no epoch is run
		err = r.out.checkProfile(traceFile(c.Profile, c.Overwrite))
	}
	if err == nil {
		r.crew, err = c.Crew.openCrew(ctx, r.con, c.Engine, onGPU, uint64(c.Seed))
	}
	if err == nil {
		err = r.crew.close(work(ctx))
	}
	if err != nil && r.out != nil {
		r.explain(err)
	}
	if errors.Is(err, context.Canceled) && ctx.Err() == nil { // another rank was
		return errors.New("interrupted")
	}
	return err
}

// inputs returns the files that the flags name.
func (c *trainCommand) inputs() []string {
	inputs := []string{c.Model.Network, c.Model.Transform}
	for _, name := range []string{c.Train, c.TrainTargets, c.CV, c.CVTargets, c.Nnet1.Shared.FrameWeights, c.Nnet1.Shared.UttWeights} {
		_, path, _ := strings.Cut(name, ":")
		inputs = append(inputs, path)
	}
	return inputs
}

// explain tidies the folder of a run that has failed, and says what is in it.
func (r *trainingRun) explain(err error) {
	r.out.abandon()
	interrupted := errors.Is(err, context.Canceled)
	if interrupted || r.out.saved.Epoch > 0 {
		r.con.printf("%s", r.out.kept())
	}
	if r.out.canContinue() && !r.done && !errors.Is(err, train.ErrDiverged) {
		r.con.printf("the same command continues from the last checkpoint in %s", checkpointsIn(r.Out))
	}
}
