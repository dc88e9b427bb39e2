package imagejob

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/internal/hub"
	"github.com/kiln/kiln/internal/job"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/train"
)

type trainFlags struct {
	Data       string      `required:"" input:"" placeholder:"DIR" help:"${images}"`
	ImageSize  *int        `min:"1" max:"8192" placeholder:"N" help:"${image_size}"`
	Augment    []string    `enum:"none,crop,flip,erase" placeholder:"KIND" help:"${augment}"`
	Holdout    *int        `min:"1" placeholder:"N" help:"${holdout}"`
	Accumulate *int        `min:"1" placeholder:"N" help:"${accumulate}"`
	Broken     brokenFlags `embed:""`
}

// holdout returns how many of some images are only scored: by default a tenth, up to a whole number of batches.
func (f *trainFlags) holdout(images int) int {
	return job.Or(f.Holdout, min(max(images/10, 1), 16*scoringBatch))
}

// training is a run, and what it has read.
type training struct {
	Settings
	run          *job.Run
	flags        *trainFlags
	network      Network
	images, held *data.Images // to train on, and only to score
}

// Train implements [job.Kind]. The rate rises for a tenth of the steps, and falls to nothing along a cosine.
func (k *Kind) Train(ctx context.Context, run *job.Run) (err error) {
	defer job.AdviseOnMemory(&err, "--batch-size, --image-size and --network"+job.SpreadingFlags)
	network, known := Lookup(run.Network)
	_, remote, _ := hub.Resolve(run.Network)
	switch {
	case !known && !remote && !job.Exists(run.Network):
		return job.Usagef("--data is for images, and needs a --network that is one of %s, or the folder of a run or "+
			"of a pretrained model, or owner/name on the hub", strings.Join(k.About().Networks, ", "))
	case len(k.train.Augment) > 1 && slices.Contains(k.train.Augment, "none"):
		return job.Usagef("--augment none cannot go with any other")
	case !known:
		base, err := openBase(ctx, run, job.Or(k.train.ImageSize, 0))
		if err != nil {
			return err
		}
		network = base.tuning()
	}
	t := &training{run: run, flags: &k.train, network: network}
	if err := run.Start(ctx, network.OnGPU); err != nil {
		return err
	}
	if err := t.read(ctx); err != nil {
		return err
	}
	c, err := New(ctx, network, t.images)
	if err != nil {
		return fmt.Errorf("%s: %w", t.flags.Data, err)
	}
	t.Settings = t.settle(t.images.Len())
	switch {
	case t.BatchSize < run.Workers.Sharing():
		return fmt.Errorf("a batch of %d images cannot be split among %d workers", t.BatchSize, run.Workers.Count())
	case t.steps() == 0 && t.batchesAtOnce() > 1:
		return fmt.Errorf("a batch of %d for each of %d workers is more than the %d images to train on",
			t.BatchSize, t.batchesAtOnce(), t.images.Len())
	case t.steps() == 0:
		return fmt.Errorf("a batch of %d is more than the %d images to train on", t.BatchSize, t.images.Len())
	}
	run.Printf("%s: %s in batches of %d, at a rate of up to %.4g, with %s held out as cv",
		network.Name, job.Counted(t.Epochs, "epochs"), t.BatchSize, t.LearnRate, job.Counted(t.held.Len(), "images"))
	if base := network.base; base != nil && base.keepsHead(c.Classes) {
		run.Printf("tuning %s, with its own head", job.Quoted(run.Network))
	} else if base != nil {
		run.Printf("tuning %s, with a new head for %d classes", job.Quoted(run.Network), len(c.Classes))
	}
	run.Printf("augmentation: %s", cmp.Or(strings.Join(t.Augment, ", "), "none"))
	return t.fit(ctx, c)
}

// batchesAtOnce is the number of workers that take whole batches of their own.
func (t *training) batchesAtOnce() int { return t.run.Workers.Count() / t.run.Workers.Sharing() }

// steps returns the number of a worker's steps in an epoch, which leaves out the images that would not fill a batch.
func (t *training) steps() int { return t.images.Len() / t.batchesAtOnce() / t.BatchSize }

func (t *training) accumulate() int { return job.Or(t.flags.Accumulate, 1) }

// updates returns how many an epoch of some steps makes.
func (t *training) updates(steps int) int { return (steps + t.accumulate() - 1) / t.accumulate() }

// settle returns the network's recipe for a number of images, with the changes that the flags make.
func (t *training) settle(images int) Settings {
	run := t.run
	s := t.network.Defaults(job.Settle(run, "batch-size", run.BatchSize, t.network.BatchSize(images)))
	s.Epochs = job.Settle(run, "max-epochs", run.MaxEpochs, s.Epochs)
	s.LearnRate = job.Settle(run, "learn-rate", run.LearnRate, s.LearnRate)
	s.Momentum = job.Settle(run, "momentum", run.Momentum, s.Momentum)
	if given := t.flags.Augment; given != nil {
		s.Augment = slices.DeleteFunc(slices.Clone(augmentations), func(name string) bool {
			return !slices.Contains(given, name)
		})
	}
	job.Settle(run, "augment", nil, cmp.Or(strings.Join(s.Augment, ","), "none"))
	if t.network.base == nil { // or else its contents are compared
		job.Settle(run, "network", nil, t.network.Name)
	}
	return s
}

// read opens the images. Before it decodes or scales any, it refuses a network that does not suit them or the device.
func (t *training) read(ctx context.Context) error {
	f, side, fitting := t.flags, job.Or(t.flags.ImageSize, 0), []data.Option{data.MaxSide(t.network.MaxSide)}
	if side > 0 {
		fitting = []data.Option{data.ImageSize(side, side)}
	}
	if t.run.Earlier == nil && t.run.Workers.Sharding() == 0 { // or else it may need no more steps, or less memory
		if o := t.network.Survey(ctx, f.Data, side); o != nil {
			if err := t.dryRun(ctx, o); err != nil {
				return err
			}
			// With the shape known, no header is read twice.
			fitting = []data.Option{data.Channels(o.Channels), data.ImageSize(o.Height, o.Width)}
		}
	}
	if base := t.network.base; base != nil {
		fitting = []data.Option{fitTo(base.shape())}
	}
	all, _, err := f.Broken.openImages(ctx, t.run.Console, "train", f.Data, fitting...)
	if err == nil {
		t.images, t.held, err = all.Split(job.Settle(t.run, "holdout", nil, f.holdout(all.Len())))
	}
	return err
}

// dryRun has one worker's step take its memory, and give it back.
func (t *training) dryRun(ctx context.Context, o *Outline) error {
	if err := t.network.Check(o); err != nil {
		return fmt.Errorf("%s: %w", t.flags.Data, err)
	}
	run, images := t.run, o.Images-t.flags.holdout(o.Images)
	s := t.settle(images)
	batch := s.BatchSize
	if batch < 1 || batch > images { // which is refused later, whatever the memory
		return nil
	}
	s.BatchSize = (batch + run.Workers.Sharing() - 1) / run.Workers.Sharing()
	opts := append(run.CompileOptions(), kiln.WithPrecision(*run.Engine.Precision))
	if err := t.network.DryRun(ctx, run.FirstEngine().Device(), o, s, opts...); err != nil {
		return fmt.Errorf("%s, on batches of %d images of %d x %d x %d in %d classes: %w",
			t.network.Name, batch, o.Channels, o.Height, o.Width, len(o.Classes), err)
	}
	return nil
}

func (t *training) inputs(ctx context.Context) (map[string]job.Input, error) {
	inputs := readingInputs(t.images)
	for key, images := range map[string]*data.Images{"train": t.images, "cv": t.held} {
		digest, err := Digest(ctx, images)
		if err != nil {
			return nil, err
		}
		labels := sha256.New()
		fmt.Fprint(labels, images.Labels())
		inputs[key] = job.Input{
			Name: job.DataNames[key], Causes: []string{"--holdout", "--image-size", "network"},
			Value: map[string]any{"images": images.Len(), "digest": digest, "targets": checkpoint.Digest(labels)},
		}
	}
	var err error
	if t.network.base != nil {
		inputs["network"], err = t.network.base.input()
	}
	return inputs, err
}

func (t *training) fit(ctx context.Context, c *Classifier) error {
	inputs, err := t.inputs(ctx)
	if err != nil {
		return err
	}
	description, err := json.MarshalIndent(c.description, "", "  ")
	if err != nil {
		return err
	}
	t.run.Show("image-size",
		strings.Join(slices.Compact([]string{strconv.Itoa(c.Height), strconv.Itoa(c.Width)}), " x "))
	weights := kiln.Vars(c.model)
	schedule, rate := t.run.CosineSchedule(ctx, t.Epochs, t.updates(t.steps()))
	return t.run.Fit(ctx, job.Task{
		Model: weights, Inputs: inputs, Epochs: t.Epochs,
		Unit: "images", Training: int64(t.steps() * t.BatchSize * t.batchesAtOnce()), Scoring: int64(t.held.Len()),
		Write:      func(w io.Writer, eng *kiln.Engine) error { return eng.Save(w, weights) },
		Companions: map[string][]byte{descriptionFile: append(description, '\n')}, Reread: reread, Result: t.run.Out,
		Train: func(eng *kiln.Engine, _ int, loop []train.Option) ([]train.Report, error) {
			if base := t.network.base; base != nil { // a checkpoint's weights then replace these
				if err := base.start(eng, c); err != nil {
					return nil, err
				}
			}
			opt := t.network.optimizer(weights, t.Settings, schedule, optim.Accumulate(t.accumulate()))
			return train.Fit(ctx, eng, train.Task{Model: c.model, Loss: c.loss(t.Settings), Optimizer: opt},
				scheduled{t, eng, opt},
				append(loop, train.Seed(uint64(t.run.Seed)), train.Validate(batches(t.held, scoringBatch)))...)
		},
		Rate: rate, Confusion: t.confusion(ctx, c),
	})
}
