package imagejob

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/train"
)

// Holdout returns how many of some images to keep out of training: a tenth, up to a whole number of batches.
func Holdout(images int) int { return min(max(images/10, 1), 16*scoringBatch) }

// Training is a run to be made, as one of its workers sees it.
type Training struct {
	Settings
	// Images are trained on. Held are only scored, which says what to keep of a run that does not finish.
	Images, Held *data.Images
	// Apart is the number of workers that each take whole batches of their own. If it is 0, they share every batch.
	Apart int
	// Compile holds options for every program.
	Compile []kiln.CompileOption

	// Dir is the run folder, which must exist. It is "" for a worker that writes nothing, and has none of the hooks.
	Dir string
	// Save writes the weights to the folder.
	Save func(weights func(io.Writer) error) error
	// OnSave gets the report of the epoch whose weights the folder has come to hold, maybe on another goroutine.
	OnSave func(train.Report)
	// AfterEpoch gets each report, and OnResume those of a checkpoint, with the rate that the middle of its epoch had.
	// Best says that the folder took that epoch's weights.
	AfterEpoch func(train.Report) error
	OnResume   func([]train.Report) error
}

// Steps returns the number of a worker's steps in an epoch, which leaves out the images that would not fill a batch.
func (t Training) Steps() int { return t.Images.Len() / max(t.Apart, 1) / t.BatchSize }

// Train follows a fixed schedule, in which the rate rises for a tenth of the steps and falls to nothing along a
// cosine. The folder holds the epoch with the lowest held-out loss so far, also after an error, and in the end the last.
func (c *Classifier) Train(ctx context.Context, eng *kiln.Engine, t Training, opts ...train.Option) (_ []train.Report, err error) {
	if t.Steps() == 0 && t.Apart > 1 {
		return nil, fmt.Errorf("a batch of %d for each of %d workers is more than the %d images to train on", t.BatchSize, t.Apart, t.Images.Len())
	} else if t.Steps() == 0 {
		return nil, fmt.Errorf("a batch of %d is more than the %d images to train on", t.BatchSize, t.Images.Len())
	}
	epochs := min(t.Epochs, 1<<62/t.Steps())
	total := epochs * t.Steps()
	schedule := func(steps kiln.Tensor) kiln.Tensor {
		return optim.WarmUp(max(total/10, 1))(steps).Mul(optim.Cosine(total, 0)(steps))
	}
	opt := c.network.optimizer(c.Weights(), t.Settings, optim.WithSchedule(schedule))
	loop := []train.Option{
		train.Epochs(epochs), train.Seed(t.Seed), train.Validate(batches(t.Held, scoringBatch)), train.Compile(t.Compile...),
	}
	if t.Dir != "" {
		k := &keeper{Training: t, classifier: c, eng: eng}
		k.factor = eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor { return []kiln.Tensor{schedule(in[0])} }, t.Compile...)
		defer k.factor.Close()
		defer func() {
			if saving := k.writer.Wait(); saving != nil && !errors.Is(err, saving) {
				err = errors.Join(err, saving)
			}
		}()
		loop = append(loop, train.OnResume(k.resume), train.AfterEpoch(k.afterEpoch))
	}
	task := train.Task{Model: c.model, Loss: c.loss(t.Settings), Optimizer: opt}
	return train.Fit(ctx, eng, task, scheduled{t, eng, opt}, append(loop, opts...)...)
}
