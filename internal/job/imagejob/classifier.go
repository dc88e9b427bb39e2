package imagejob

import (
	"context"
	"math"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/format/imagefile"
	"github.com/kiln/kiln/internal/imagemodel"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/train"
)

// scoringBatch is how many images are scored or labelled at a time.
const scoringBatch = 128

// Classifier is a network, with what it needs to know of its images. An engine holds its weights.
type Classifier struct {
	description
	network Network
	model   nn.Layer
}

// description is what a run folder holds beside the weights.
type description struct {
	Version   int       `json:"version"`
	Network   string    `json:"network"`
	Channels  int       `json:"channels"`
	Height    int       `json:"height"`
	Width     int       `json:"width"`
	Mean      []float64 `json:"mean"`
	Deviation []float64 `json:"deviation"`
	Classes   []string  `json:"classes"`

	// Version 2 has these, for a network that comes from a pretrained model.
	Resize       imagefile.Resize         `json:"resize,omitzero"`
	Architecture *imagemodel.Architecture `json:"architecture,omitempty"`
}

// New returns a classifier for images like these, whose weights are yet to be trained or loaded.
func New(ctx context.Context, n Network, images *data.Images) (*Classifier, error) {
	o := outlineOf(images)
	if err := n.Check(o); err != nil {
		return nil, err
	}
	if err := checkVaried(ctx, images); err != nil {
		return nil, err
	}
	d := n.describe(o)
	if n.base == nil {
		if err := d.measure(ctx, images); err != nil {
			return nil, err
		}
	}
	return &Classifier{d, n, n.build(d)}, nil
}

// measure sets each channel's mean and deviation, on the scale from 0 to 1, from a sample of the images.
func (d *description) measure(ctx context.Context, images *data.Images) error {
	const sample = 2048
	var count float64
	sums, squares := make([]int64, d.Channels), make([]int64, d.Channels)
	plane := d.Height * d.Width
	epoch := data.Epoch{Shards: 1 + images.Len()/sample}
	err := eachImage(ctx, data.Shuffle(images), epoch, func(pixels []uint8, _ int32) bool {
		for c := range d.Channels {
			for _, x := range pixels[c*plane : (c+1)*plane] {
				sums[c] += int64(x)
				squares[c] += int64(x) * int64(x)
			}
		}
		count += float64(plane)
		return true
	})
	for c := range d.Channels {
		mean := float64(sums[c]) / count
		variance := max(float64(squares[c])/count-mean*mean, 1) // a channel may be constant
		d.Mean, d.Deviation = append(d.Mean, mean/255), append(d.Deviation, math.Sqrt(variance)/255)
	}
	return err
}

// logits applies the network to pixels, which in training mode it first augments as s says.
func (c *Classifier) logits(x kiln.Tensor, s Settings) kiln.Tensor {
	if slices.Contains(s.Augment, "crop") {
		x = data.RandomCrop(max(min(c.Height, c.Width)/10, 1)).Forward(x)
	}
	if slices.Contains(s.Augment, "flip") {
		x = data.RandomFlip(0.5).Forward(x)
	}
	x = data.Normalize{Mean: c.Mean, Deviation: c.Deviation}.Forward(x)
	if slices.Contains(s.Augment, "erase") {
		x = data.RandomErase(0.5).Forward(x)
	}
	return c.model.Forward(x)
}

func smoothedLoss(logits, labels kiln.Tensor) kiln.Tensor {
	return nn.CrossEntropy(logits, labels, nn.LabelSmoothing(0.1))
}

// loss is the cross-entropy, of labels that are smoothed only in training, with the metric "accuracy".
func (c *Classifier) loss(s Settings) train.Loss {
	return func(m *train.Meter, in ...kiln.Tensor) kiln.Tensor {
		logits, labels := c.logits(in[0], s), in[1]
		if m.Graph().Training() {
			return smoothedLoss(logits, labels)
		}
		return scoredLoss(m, logits, labels)
	}
}

func scoredLoss(m *train.Meter, logits, labels kiln.Tensor) kiln.Tensor {
	m.Add("accuracy", logits.ArgMax(1).Equal(labels))
	return nn.CrossEntropy(logits, labels)
}

// Probabilities maps pixels [N, channels, height, width] to the probability of each class, [N, classes].
// It is a [kiln.Step].
func (c *Classifier) Probabilities(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
	return []kiln.Tensor{c.logits(in[0], Settings{}).Cast(kiln.Float32).Softmax(1)}
}
