package imagejob

import (
	"context"
	"fmt"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/train"
)

// saveInterval keeps epochs of a second from spending much of their time on the disk.
const saveInterval = 30 * time.Second

// Holdout returns how many of some images to keep out of training: a tenth, up to a whole number of batches.
func Holdout(images int) int { return min(max(images/10, 1), 16*scoringBatch) }

// Training is a run to be made.
type Training struct {
	Settings
	// Images are trained on. Held are only scored, and decide nothing.
	Images, Held *data.Images
	// Dir is the run folder, which must exist.
	Dir string
	// Compile holds options for every program.
	Compile []kiln.CompileOption
	// OnSave gets the report of each epoch whose weights have been saved.
	OnSave func(train.Report)
	// AfterEpoch gets each report, with the learning rate that the middle of its epoch had.
	AfterEpoch func(train.Report) error
}

// Steps returns the number of steps in an epoch, which leaves out the images that would not fill a batch.
func (t Training) Steps() int { return t.Images.Len() / t.BatchSize }

// Train follows a fixed schedule, in which the rate rises for a tenth of the steps and falls to nothing along a
// cosine. It saves the classifier after the first epoch, the last, and now and then between.
func (c *Classifier) Train(ctx context.Context, eng *kiln.Engine, t Training, opts ...train.Option) ([]train.Report, error) {
	if t.Steps() == 0 {
		return nil, fmt.Errorf("a batch of %d is more than the %d images to train on", t.BatchSize, t.Images.Len())
	}
	epochs := min(t.Epochs, 1<<62/t.Steps())
	total := epochs * t.Steps()
	schedule := func(steps kiln.Tensor) kiln.Tensor {
		return optim.WarmUp(max(total/10, 1))(steps).Mul(optim.Cosine(total, 0)(steps))
	}
	factor := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor { return []kiln.Tensor{schedule(in[0])} }, t.Compile...)
	defer factor.Close()

	var saved time.Time
	afterEpoch := func(r train.Report) error {
		if r.Epoch == epochs || time.Since(saved) >= saveInterval {
			if err := c.save(eng, t.Dir, saved.IsZero()); err != nil {
				return err
			}
			saved = time.Now()
			t.OnSave(r)
		}
		out, err := factor.Run(ctx, kiln.Scalar(float64((r.Epoch-1)*t.Steps()+t.Steps()/2)))
		if err != nil {
			return err
		}
		share, err := out[0].Float()
		if err != nil {
			return err
		}
		r.Rate *= share
		return t.AfterEpoch(r)
	}
	task := train.Task{
		Model: c.model, Loss: c.loss(t.Settings),
		Optimizer: c.network.optimizer(kiln.Vars(c.model), t.Settings, optim.WithSchedule(schedule)),
	}
	return train.Fit(ctx, eng, task, batches(data.Shuffle(t.Images), t.BatchSize, data.DropShort()), append([]train.Option{
		train.Epochs(epochs), train.Seed(t.Seed), train.Validate(batches(t.Held, scoringBatch)), train.AfterEpoch(afterEpoch),
		train.Compile(t.Compile...),
	}, opts...)...)
}
