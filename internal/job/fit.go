package job

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/dist"
	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/internal/job/report"
	"github.com/kiln/kiln/train"
)

// Task is a model and its data, ready for any number of workers.
type Task struct {
	Model *kiln.VarSet
	// Loaded gives, for each way of sharding, the variables to shard before Train loads them.
	Loaded map[dist.Sharding]*kiln.VarSet
	Inputs map[string]Input // by their keys in the identity
	Epochs int
	// Unit is what an example is, in the plural. Training and Scoring are how many each kind of pass has.
	Unit              string
	Training, Scoring int64
	// Rejects says that the model is scored before the first epoch, and that an epoch which does not lower the loss is
	// thrown away. Otherwise the folder holds the best epoch so far, and in the end the last.
	Rejects bool
	// Train is one worker's part. It must pass the options to [train.Fit].
	Train func(eng *kiln.Engine, rank int, loop []train.Option) ([]train.Report, error)
	// Rate, unless it is nil, returns the learning rate to report for an epoch.
	Rate func(epoch train.Report) (float64, error)
	// Confusion, unless it is nil, scores the cv data for the report, with the weights of [Run.FirstEngine].
	Confusion func() (*report.Confusion, error)
	// Transcripts is the like for a recogniser.
	Transcripts func() (*report.Transcripts, error)

	// Write writes the model's file, with the weights that an engine has.
	Write func(w io.Writer, eng *kiln.Engine) error
	// Companions are the files that belong with the model, by name. One that is nil must not be in the folder.
	Companions map[string][]byte
	// Implied names those that the model's file stands for, even when it is given without the folder.
	Implied []string
	// Reread returns the contents of one of the run's files in the form that it writes, or why they cannot be read.
	Reread func(name string, contents []byte) ([]byte, error)
	// Result is the path to give kiln eval.
	Result string
}

// Fit trains, from the folder's checkpoint if it has one, and prints the result.
func (r *Run) Fit(ctx context.Context, task Task) error {
	began, claim := time.Now(), r.claim(task.Inputs)
	if r.out != nil {
		if err := r.out.plan(task, claim.Identity); err != nil {
			return err
		}
		claim.Overwrite = claim.Overwrite || r.out.restarts // any other checkpoints are of the run that it replaced
	}
	err := r.runWorkers(ctx, task,
		func(eng *kiln.Engine, rank int, group train.Option, sharing ...train.Option) error {
			checkpoints, err := train.OpenCheckpoints(CheckpointsIn(r.Out), claim, train.Logger(r.Log), group)
			if err != nil {
				return err
			}
			defer checkpoints.Close()
			loop := slices.Concat(sharing, []train.Option{
				group, train.Epochs(task.Epochs), train.Checkpoint(checkpoints, r.CheckpointEvery),
				train.Compile(append(r.CompileOptions(), kiln.WithPrecision(*r.Engine.Precision))...),
			})
			if rank == 0 {
				return (&recorder{folder: r.out}).train(loop)
			}
			_, err = task.Train(eng, rank, loop)
			return err
		})
	other, isOther := errors.AsType[*checkpoint.OtherRun](err)
	switch {
	case isOther:
		return errors.New(other.Explain(explainChanges(other.Changes, task.Inputs),
			"use another --out, or add --overwrite"))
	case errors.Is(err, train.ErrDiverged):
		err = fmt.Errorf("%w. Another --learn-rate needs a new --out, or --overwrite", err)
		if !r.Checked {
			err = fmt.Errorf("%w. To find the op that makes a NaN, add --checked to the same command", err)
		}
		return err
	case err != nil || r.out == nil:
		return err
	case r.out.saved.Epoch == 0:
		r.out.useless = true
		return fmt.Errorf("no epoch lowered the cv loss, so %s; try a --learn-rate below %.4g",
			r.out.describeModel(), r.out.history.Epochs[len(r.out.history.Epochs)-1].LearnRate)
	case !r.out.finished:
		for _, name := range namesOf(task.Companions) {
			r.Printf("wrote %s", filepath.Join(r.Out, name))
		}
		r.Printf("trained in %v", time.Since(began).Round(100*time.Millisecond))
	}
	_, err = fmt.Fprintf(r.Stdout, "%s: epoch %d, cv %s\n", task.Result, r.out.saved.Epoch, r.out.summary(r.out.saved))
	return err
}
