package cli

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/internal/format/imagefile"
	"github.com/kiln/kiln/internal/job/imagejob"
	"github.com/kiln/kiln/train"
)

const imageTrainingHelp = `

With --network cnn, resnet18 or resnet50 it trains an image classifier instead. Every epoch of a fixed schedule is run, and the last is kept, or the best if the run stops early. Test files are not read. The defaults are then 6 epochs at rate 0.003 for cnn and 30 at 0.1 for the ResNets, with momentum 0.9 and batches of 128. The ResNets use bf16 on a GPU.

  kiln train --network resnet18 --data /usr/share/datasets/fashion-mnist --out run`

// imageTrainingFlags are the flags of kiln train that only images have.
type imageTrainingFlags struct {
	Data      string      `placeholder:"DIR" help:"Images as IDX, .npy or CIFAR files, or a folder of image files for each class."`
	ImageSize *int        `placeholder:"N" help:"Fit every image to N x N (default: their own size, up to 64 for cnn and 224 for the ResNets)."`
	Augment   []string    `enum:"none,crop,flip,erase" placeholder:"KIND" help:"Random changes to the images: any of crop, flip and erase, or none (default: none for cnn, all for the ResNets)."`
	Holdout   *int        `placeholder:"N" help:"Images to keep out of training and score after each epoch (default: a tenth, up to 2048)."`
	Broken    brokenFlags `embed:""`

	given map[string]bool // by the name of any flag of the command
}

// validateJob holds the flags to the kind of network.
func (c *trainCommand) validateJob(parsed *kong.Context) error {
	if _, images := imagejob.Lookup(c.Model.Network); !images {
		require(parsed, "train", "train-targets", "cv", "cv-targets")
		return errors.Join(c.validateNnet1(parsed), noImageFlags(parsed, "cnn, resnet18 or resnet50"), checkTables(parsed))
	}
	require(parsed, "data")
	f := &c.Images
	f.given = map[string]bool{}
	for _, flag := range givenFlags(parsed) {
		f.given[flag.Name] = true
	}
	switch {
	case f.ImageSize != nil && (*f.ImageSize < 1 || *f.ImageSize > imagefile.MaxSide):
		return fmt.Errorf("--image-size must be from 1 to %d", imagefile.MaxSide)
	case f.Holdout != nil && *f.Holdout < 1:
		return errors.New("--holdout must be at least 1")
	case len(f.Augment) > 1 && slices.Contains(f.Augment, "none"):
		return errors.New("--augment none cannot go with any other")
	}
	c.options = optionsOf(parsed, func(flag *kong.Flag) bool { return inImageGroup(flag) || slices.Contains(sharedWithImages, flag.Name) })
	return onlyImageFlags(parsed, sharedWithImages...)
}

var sharedWithImages = []string{
	"network", "out", "overwrite", "batch-size", "learn-rate", "momentum", "seed", "max-epochs", "profile", "checkpoint-every", "checked",
	"device", "precision", "tuning", "workspace-limit", "workers", "sync", "sync-every", "bf16-grads", "timeout",
}

// imageSettings returns the network's recipe for a number of images, with the changes that the flags make.
func (c *trainCommand) imageSettings(network imagejob.Network, images int) imagejob.Settings {
	given, batch := c.Images.given, network.BatchSize(images)
	if given["batch-size"] {
		batch = c.BatchSize
	}
	s := network.Defaults(batch)
	s.Seed = uint64(c.Seed)
	if given["max-epochs"] {
		s.Epochs = c.MaxEpochs
	}
	if given["learn-rate"] {
		s.LearnRate = c.LearnRate
	}
	if given["momentum"] {
		s.Momentum = c.Momentum
	}
	if list := c.Images.Augment; given["augment"] {
		s.Crop, s.Flip, s.Erase = slices.Contains(list, "crop"), slices.Contains(list, "flip"), slices.Contains(list, "erase")
	}
	return s
}

// holdout returns how many of some images are only scored.
func (f imageTrainingFlags) holdout(images int) int {
	if f.Holdout != nil {
		return *f.Holdout
	}
	return imagejob.Holdout(images)
}

// readImages returns the images to train on, and those held out. Before it decodes or scales any, it refuses a network
// that does not suit them or the device.
func (r *trainingRun) readImages(ctx context.Context, network imagejob.Network, compile []kiln.CompileOption) (images, held *data.Images, err error) {
	f, side, fitting := r.Images, 0, []data.Option{data.MaxSide(network.MaxSide)}
	if f.ImageSize != nil {
		side = *f.ImageSize
		fitting = []data.Option{data.ImageSize(side, side)}
	}
	// A run with checkpoints has taken steps already, and may need no more.
	if !checkpoint.Any(checkpointsIn(r.Out)) {
		if o := network.Survey(ctx, f.Data, side); o != nil {
			if err := r.tryNetwork(ctx, network, o, compile); err != nil {
				return nil, nil, err
			}
			fitting = []data.Option{data.Channels(o.Channels), data.ImageSize(o.Height, o.Width)} // so no header is read twice
		}
	}
	all, _, err := f.Broken.openImages(ctx, r.con, "train", f.Data, fitting...)
	if err != nil {
		return nil, nil, err
	}
	return all.Split(f.holdout(all.Len()))
}

// tryNetwork has one worker's step take its memory, and give it back.
func (r *trainingRun) tryNetwork(ctx context.Context, network imagejob.Network, o *imagejob.Outline, compile []kiln.CompileOption) error {
	if err := network.Check(o); err != nil {
		return fmt.Errorf("%s: %w", r.Images.Data, err)
	}
	images := o.Images - r.Images.holdout(o.Images)
	s := r.imageSettings(network, images)
	batch := s.BatchSize
	if batch < 1 || batch > images { // which is refused later, whatever the memory
		return nil
	}
	if !r.crew.async() {
		s.BatchSize = (batch + r.crew.count() - 1) / r.crew.count()
	}
	if err := network.Try(ctx, r.crew.engines[0].Device(), o, s, compile...); err != nil {
		return fmt.Errorf("%s, on batches of %d images of %d x %d x %d in %d classes: %w",
			network.Name, batch, o.Channels, o.Height, o.Width, len(o.Classes), err)
	}
	return nil
}

// describeImages puts a recipe among the options, and returns what tells its images from others.
func (r *trainingRun) describeImages(ctx context.Context, network imagejob.Network, t imagejob.Training) (map[string]any, error) {
	augment := []string{}
	for i, on := range []bool{t.Crop, t.Flip, t.Erase} {
		if on {
			augment = append(augment, []string{"crop", "flip", "erase"}[i])
		}
	}
	maps.Copy(r.options, runOptions{
		"max-epochs": t.Epochs, "batch-size": t.BatchSize, "learn-rate": t.LearnRate, "momentum": t.Momentum,
		"augment": cmp.Or(strings.Join(augment, ","), "none"), "holdout": t.Held.Len(),
	})
	inputs := map[string]any{"--network": network.Name}
	maps.Copy(inputs, imagejob.Reading(t.Images))
	for i, images := range []*data.Images{t.Images, t.Held} {
		digest, err := imagejob.Digest(ctx, images)
		if err != nil {
			return nil, err
		}
		labels := sha256.New()
		fmt.Fprint(labels, images.Labels())
		inputs[[]string{"train", "cv"}[i]] = map[string]any{"images": images.Len(), "digest": digest, "targets": checkpoint.Digest(labels)}
	}
	return inputs, nil
}

func (r *trainingRun) trainImages(ctx context.Context, network imagejob.Network) (err error) {
	job := imagejob.Training{Compile: append(r.compileOptions(), kiln.WithPrecision(r.crew.precision))}
	defer adviseOnMemory(&err, "--batch-size, --image-size and --network")
	if job.Images, job.Held, err = r.readImages(ctx, network, job.Compile); err != nil {
		return err
	}
	classifier, err := imagejob.New(ctx, network, job.Images)
	if err != nil {
		return fmt.Errorf("%s: %w", r.Images.Data, err)
	}
	if job.Settings = r.imageSettings(network, job.Images.Len()); r.crew.async() {
		job.Apart = r.crew.count()
	} else if job.BatchSize < r.crew.count() {
		return fmt.Errorf("a batch of %d images cannot be split among %d workers", job.BatchSize, r.crew.count())
	}
	r.con.printf("%s: %d epochs in batches of %d, at a rate of up to %.4g, with %d images held out as cv",
		network.Name, job.Epochs, job.BatchSize, job.LearnRate, job.Held.Len())
	inputs, err := r.describeImages(ctx, network, job)
	if err != nil {
		return err
	}
	size := strconv.Itoa(classifier.Height)
	if classifier.Width != classifier.Height {
		size += " x " + strconv.Itoa(classifier.Width)
	}
	description, err := classifier.Description()
	if err != nil {
		return err
	}
	began := time.Now()
	err = r.fit(ctx, trainingJob{
		model: classifier.Weights(), identity: r.options.identity(inputs),
		defaults:   runOptions{"image-size": size, "skip-broken": false},
		companions: madeFiles{imagejob.DescriptionFile: description},
		write:      func(w io.Writer, eng *kiln.Engine) error { return eng.Save(w, classifier.Weights()) },
		unit:       "images", training: int64(job.Steps() * job.BatchSize * max(job.Apart, 1)), scoring: int64(job.Held.Len()),
		train: func(w worker, loop []train.Option) ([]train.Report, error) {
			job := job
			if w.rank == 0 {
				job.Dir, job.Save, job.OnSave, job.OnResume = r.Out, r.out.save, r.out.onSave, r.resumed
				r.out.history.acceptsAll = true
				job.AfterEpoch = func(epoch train.Report) error {
					r.con.printf("%s", describeEpoch(epoch, "images"))
					return r.record(epoch)
				}
				r.profile.start() // no pass comes before the first epoch
			}
			return classifier.Train(ctx, w.eng, job, loop...)
		},
	})
	if err != nil || r.out == nil {
		return err
	}
	if !r.done {
		r.con.printf("trained in %v", time.Since(began).Round(100*time.Millisecond))
	}
	return r.announce(r.Out, r.reports[len(r.reports)-1])
}
