package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/alecthomas/kong"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/imagefile"
	"github.com/kiln/kiln/internal/imagejob"
	"github.com/kiln/kiln/train"
)

const imageTrainingHelp = `

With --network cnn, resnet18 or resnet50 it trains an image classifier instead. Every epoch of a fixed schedule is run, and the last is kept. Test files are not read. The defaults are then 6 epochs at rate 0.003 for cnn and 30 at 0.1 for the ResNets, with momentum 0.9 and batches of 128. The ResNets use bf16 on a GPU.

  kiln train --network resnet18 --data /usr/share/datasets/fashion-mnist --out run`

// imageTrainingFlags are the flags of kiln train that only images have.
type imageTrainingFlags struct {
	Data      string      `placeholder:"DIR" help:"Images as IDX, .npy or CIFAR files, or a folder of PNG and JPEG files for each class."`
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
		return errors.Join(c.validateNnet1(parsed), noImageFlags(parsed, "cnn, resnet18 or resnet50"))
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
	return onlyImageFlags(parsed, "network", "out", "batch-size", "learn-rate", "momentum", "seed", "max-epochs", "profile",
		"device", "precision", "tuning", "workspace-limit")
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

// read returns the images to train on, and those held out.
func (f imageTrainingFlags) read(ctx context.Context, con *console, network imagejob.Network) (images, held *data.Images, err error) {
	size := data.MaxSide(network.MaxSide)
	if f.ImageSize != nil {
		size = data.ImageSize(*f.ImageSize, *f.ImageSize)
	}
	all, _, err := f.Broken.openImages(ctx, con, "train", f.Data, size)
	if err != nil {
		return nil, nil, err
	}
	if f.Holdout != nil {
		return all.Split(*f.Holdout)
	}
	return all.Split(imagejob.Holdout(all.Len()))
}

func (c *trainCommand) trainImages(ctx context.Context, con *console, network imagejob.Network, out *runFolder) error {
	eng, precision, err := c.Engine.openPreferring(network.OnGPU, con, kiln.Seed(uint64(c.Seed)))
	if err != nil {
		return err
	}
	defer eng.Close()
	job := imagejob.Training{Dir: c.Out, Compile: c.Engine.compile(precision), OnSave: out.onSave}
	if job.Images, job.Held, err = c.Images.read(ctx, con, network); err != nil {
		return err
	}
	classifier, err := imagejob.New(ctx, network, job.Images)
	if err != nil {
		return fmt.Errorf("%s: %w", c.Images.Data, err)
	}
	job.Settings = c.imageSettings(network, job.Images.Len())
	con.printf("%s: %d epochs in batches of %d, at a rate of up to %.4g, with %d images held out as cv",
		network.Name, job.Epochs, job.BatchSize, job.LearnRate, job.Held.Len())

	job.AfterEpoch = func(r train.Report) error {
		con.printf("epoch %2d  cv %s  train loss %.4f  rate %.4g  %.0f images/s",
			r.Epoch, score(r.Validation), r.Training.Loss(), r.Rate, perSecond(r.Training, r.Elapsed))
		r.Best = true // no epoch is thrown away
		return out.metrics.add(r)
	}
	display := &progress{con: con, unit: "images", training: int64(job.Steps() * job.BatchSize), scoring: int64(job.Held.Len())}
	defer display.clear()
	profile := &firstEpochProfile{con: con, eng: eng, path: c.Profile}
	if profile.start(train.Progress{Done: true}); profile.err != nil { // no pass comes before the first epoch
		return profile.err
	}
	began := time.Now()
	reports, err := classifier.Train(ctx, eng, job, train.OnProgress(display.show), train.AfterEpoch(profile.finish))
	if err != nil {
		return err
	}
	con.printf("trained in %v", time.Since(began).Round(100*time.Millisecond))
	last := reports[len(reports)-1]
	_, err = fmt.Fprintf(con.stdout, "%s: epoch %d, cv %s\n", c.Out, last.Epoch, score(last.Validation))
	return err
}
