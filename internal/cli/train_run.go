package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/internal/job/report"
	"github.com/kiln/kiln/train"
)

// trainingRun is kiln train at work, whatever it trains.
type trainingRun struct {
	*trainCommand
	con  *console
	crew *crew
	out  *runFolder // only the process of rank 0 has it

	// The rest is rank 0's.
	display progress
	profile firstEpochProfile
	reports []train.Report
	done    bool // before this run began
}

// trainingJob is a model and its data, ready for any number of workers.
type trainingJob struct {
	model    *kiln.VarSet
	identity map[string]any
	defaults runOptions // of the flags that may be left out
	unit     string     // what an example is, in the plural
	// training and scoring are the examples in each kind of pass.
	training, scoring int64
	// train is one worker's part. Rank 0 must call [trainingRun.resumed] and [trainingRun.record].
	train func(w worker, loop []train.Option) ([]train.Report, error)
	// companions are the files that belong with the model, and write writes that, with the weights that an engine has.
	companions madeFiles
	write      func(w io.Writer, eng *kiln.Engine) error
}

func (r *trainingRun) compileOptions() []kiln.CompileOption {
	if r.Checked {
		return append(r.Engine.Algorithms.options(), kiln.Checked())
	}
	return r.Engine.Algorithms.options()
}

// fit has the crew train, from the folder's checkpoint if it has one.
func (r *trainingRun) fit(ctx context.Context, job trainingJob) error {
	r.display = progress{con: r.con, unit: job.unit, training: job.training, scoring: job.scoring}
	r.profile = firstEpochProfile{con: r.con, eng: r.crew.engines[0], trace: traceFile(r.Profile, r.Overwrite)}
	r.options.fill(r.crew.inEffect())
	r.options.fill(runOptions{"checked": false})
	r.options.fill(job.defaults)
	if r.out != nil {
		if err := r.out.plan(ctx, job.companions); err != nil {
			return err
		}
	}
	claim := checkpoint.Claim{Identity: job.identity, SinceVersion2: []string{"train.targets", "cv.targets"}, Overwrite: r.Overwrite}
	err := r.crew.run(ctx, job.model, func(w worker) error {
		checkpoints, err := train.OpenCheckpoints(checkpointsIn(r.Out), claim, train.Logger(r.con.log), w.group)
		if err != nil {
			return err
		}
		defer checkpoints.Close()
		loop := append([]train.Option{train.Checkpoint(checkpoints, r.CheckpointEvery)}, w.loop...)
		if w.rank > 0 {
			_, err := job.train(w, loop)
			return err
		}
		files := append(job.companions.names(), filepath.Base(r.out.model))
		r.out.claim(report.Run{Unit: job.unit, Hardware: r.crew.hardware(), Options: r.options.shown(), Files: files})
		defer r.display.clear()
		r.reports, err = job.train(w, append(loop, train.OnProgress(r.display.show)))
		if err != nil || !r.done || r.out.history.kept == 0 {
			return err
		}
		var model bytes.Buffer
		if err := job.write(&model, w.eng); err != nil {
			return err
		}
		results := maps.Clone(job.companions)
		results[filepath.Base(r.out.model)] = model.Bytes()
		return r.out.restore(ctx, r.con, results)
	})
	if other, ok := errors.AsType[*checkpoint.OtherRun](err); ok {
		return errors.New(other.Explain(r.reword(other.Changes), "use another --out, or add --overwrite"))
	}
	if errors.Is(err, train.ErrDiverged) {
		if err = fmt.Errorf("%w. Another --learn-rate needs a new --out, or --overwrite", err); !r.Checked {
			err = fmt.Errorf("%w. To find the op that makes a NaN, add --checked to the same command", err)
		}
	}
	return err
}

// resumed takes in the epochs of a checkpoint.
func (r *trainingRun) resumed(earlier []train.Report) error {
	r.out.resumed = true
	for _, epoch := range earlier {
		r.out.history.add(epoch)
	}
	if r.done = slices.ContainsFunc(earlier, func(epoch train.Report) bool { return epoch.Last }); r.done {
		return nil
	}
	r.profile.start()
	return r.out.unwritable
}

// record writes an epoch to the folder.
func (r *trainingRun) record(epoch train.Report) error {
	table, err := r.profile.finish()
	if err != nil {
		return err
	}
	r.out.history.add(epoch)
	return r.out.history.write(table)
}

// announce prints the result.
func (r *trainingRun) announce(path string, epoch train.Report) error {
	_, err := fmt.Fprintf(r.con.stdout, "%s: epoch %d, cv %s\n", path, epoch.Epoch, score(epoch.Validation))
	return err
}

func score(t train.Totals) string {
	if accuracy(t) == nil {
		return "loss " + lossText(t.Loss())
	}
	return fmt.Sprintf("loss %s, accuracy %.2f%%", lossText(t.Loss()), 100*t.Mean("accuracy"))
}

func describeEpoch(r train.Report, unit string) string {
	return fmt.Sprintf("epoch %2d  cv %s  train loss %s  rate %.4g  %.0f %s/s",
		r.Epoch, score(r.Validation), lossText(r.Training.Loss()), r.Rate, perSecond(r.Training, r.Elapsed), unit)
}
