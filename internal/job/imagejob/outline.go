package imagejob

import (
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"unicode/utf8"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/format/imagefile"
)

// Outline is all that the size of a training step needs of a set of images.
type Outline struct {
	imagefile.Shape
	Classes []string
	Images  int
}

func outlineOf(images *data.Images) *Outline {
	o := &Outline{Classes: images.Classes(), Images: images.Len()}
	o.Channels, o.Height, o.Width = images.Shape()
	return o
}

// arrayFile matches the files of the layouts that [data.OpenImages] prefers to a folder for each class.
var arrayFile = regexp.MustCompile(`(-ubyte|\.npy|\.bin)(\.gz)?$`)

// Survey outlines the training set in a folder, as it will be once it is fitted to a side, or to the network if that is
// 0. It decodes and scales no image. It returns nil if that saves nothing, or if it fails, since [data.OpenImages] will
// then say why.
func (n Network) Survey(ctx context.Context, dir string, side int) (o *Outline) {
	switch files, _, _ := imagefile.List(dir); {
	case !slices.ContainsFunc(files, arrayFile.MatchString):
		o = surveyClasses(ctx, dir, n.MaxSide)
	case side > 0 && !hasClasses(dir): // arrays are quick to read, and slow to scale
		if images, err := data.OpenImages(ctx, dir, data.MaxSide(imagefile.MaxSide)); err == nil {
			o = outlineOf(images)
		}
	}
	if o != nil && side > 0 {
		o.Height, o.Width = side, side
	}
	if o != nil && n.base != nil {
		o.Shape = n.base.shape()
	}
	return o
}

func surveyClasses(ctx context.Context, dir string, maxSide int) *Outline {
	for _, set := range []string{"train", "training", "."} {
		found, _ := imagefile.ByClass(filepath.Join(dir, set))
		if found.Classes == nil {
			continue
		}
		own, err := imagefile.MeasureAll(ctx, slices.Concat(found.Images...))
		if err != nil || len(own) == 0 || set == "." && hasTestSet(dir) {
			return nil
		}
		return &Outline{imagefile.Common(own, maxSide), found.Classes, len(own)}
	}
	return nil
}

// hasTestSet reports whether one of a folder's own is a set of classes, so that none of them is a class.
func hasTestSet(dir string) bool {
	return slices.ContainsFunc([]string{"test", "testing", "val", "valid", "validation"}, func(set string) bool {
		return hasClasses(filepath.Join(dir, set))
	})
}

func hasClasses(dir string) bool {
	found, _ := imagefile.ByClass(dir)
	return found.Classes != nil
}

// Check reports why the network cannot be trained on such images, on any device.
func (n Network) Check(o *Outline) error {
	if len(o.Classes) < 2 {
		return fmt.Errorf("every image is of the class %q, and a classifier needs at least two", o.Classes[0])
	}
	for _, class := range o.Classes {
		if !utf8.ValidString(class) { // JSON would store another name
			return fmt.Errorf("the name of the class %q is not UTF-8; rename it", class)
		}
	}
	if min(o.Height, o.Width) < n.minSide {
		return fmt.Errorf("the images are %d x %d, and %s needs at least %d pixels a side",
			o.Height, o.Width, n.Name, n.minSide)
	}
	return nil
}

func (n Network) describe(o *Outline) description {
	if n.base != nil {
		d := n.base.description
		d.Classes = o.Classes
		return d
	}
	return description{
		Version: plainVersion, Network: n.Name, Channels: o.Channels, Height: o.Height, Width: o.Width,
		Classes: o.Classes,
	}
}

// DryRun compiles a training step for images that have passed [Network.Check], and takes its memory, without running
// it. It has an engine of its own on the device, since another model would change a run's first weights.
func (n Network) DryRun(ctx context.Context, device string, o *Outline, s Settings, opts ...kiln.CompileOption) error {
	eng, err := kiln.Open(device, kiln.Logger(nil))
	if err != nil {
		return err
	}
	defer eng.Close()
	d := n.describe(o)
	d.Mean, d.Deviation = []float64{0.5}, []float64{0.25}
	c := &Classifier{d, n, n.build(d)}
	opt := n.optimizer(kiln.Vars(c.model), s)
	// As variables they are counted before they are made. An array of that size might be more than the host has.
	pixels := kiln.NewBuffer(kiln.Uint8, kiln.Init{}, s.BatchSize, o.Channels, o.Height, o.Width)
	labels := kiln.NewBuffer(kiln.Int32, kiln.Init{}, s.BatchSize)
	return eng.Compile(func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
		opt.Minimize(smoothedLoss(c.logits(g.Read(pixels), s), g.Read(labels)))
		return nil
	}, append([]kiln.CompileOption{kiln.Training()}, opts...)...).Prepare(ctx)
}
