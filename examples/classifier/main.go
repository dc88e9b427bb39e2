// Classifier trains a small convolutional network to tell discs, rings and crosses apart, on images that it draws
// itself or on any that data.OpenImages reads.
//
//	go run ./examples/classifier [-device cpu] [-data DIR] [-epochs 4]
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"math"
	"math/rand/v2"
	"os"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/nn/models"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/train"
)

const side = 16

func main() {
	device := flag.String("device", "auto", "auto, cpu or cuda")
	dir := flag.String("data", "", "a `folder` of images, in place of the drawn ones")
	epochs := flag.Int("epochs", 4, "passes over the images")
	flag.Parse()
	if err := run(context.Background(), os.Stdout, *device, *dir, *epochs); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, device, dir string, epochs int) error {
	training, validation, classes, err := load(ctx, dir)
	if err != nil {
		return err
	}
	eng, err := kiln.Open(device)
	if err != nil {
		return err
	}
	defer eng.Close()

	// Batches reach the device as bytes. The random layers do nothing during validation.
	prepare := nn.Sequential{
		data.RandomCrop(1), data.RandomFlip(0.5), data.Normalize{Mean: []float64{0.3}, Deviation: []float64{0.3}},
	}
	model := models.NewCNN(1, side, side, classes)
	task := train.Task{
		Model:     model,
		Optimizer: optim.NewAdam(kiln.Vars(model), 0.002),
		Loss: func(m *train.Meter, in ...kiln.Tensor) kiln.Tensor {
			logits, labels := model.Forward(prepare.Forward(in[0])), in[1]
			m.Add("accuracy", logits.ArgMax(1).Equal(labels))
			return nn.CrossEntropy(logits, labels)
		},
	}
	_, err = train.Fit(ctx, eng, task, data.Prefetch(data.Batch(data.Shuffle(training), 32), 2),
		train.Epochs(epochs), train.Validate(data.Batch(validation, 100)),
		train.AfterEpoch(func(r train.Report) error {
			_, err := fmt.Fprintf(out, "epoch %d: loss %.3f, accuracy %.1f%%\n",
				r.Epoch, r.Training.Loss(), 100*r.Validation.Mean("accuracy"))
			return err
		}))
	return err
}

func load(ctx context.Context, dir string) (training, validation data.Source, classes int, err error) {
	if dir == "" {
		return draw(1, 640), draw(2, 200), len(shapes), nil
	}
	images, err := data.OpenImages(ctx, dir, data.Channels(1), data.ImageSize(side, side))
	if err != nil {
		return nil, nil, 0, err
	}
	rest, held, err := images.Split(images.Len() / 10)
	return rest, held, len(images.Classes()), err
}

// Each shape says whether it covers a point, in units of its radius from its middle.
var shapes = []func(x, y float64) bool{
	func(x, y float64) bool { return math.Hypot(x, y) < 1 },
	func(x, y float64) bool { return math.Abs(math.Hypot(x, y)-0.8) < 0.2 },
	func(x, y float64) bool { return math.Hypot(x, y) < 1 && min(math.Abs(x), math.Abs(y)) < 0.25 },
}

// draw returns n noisy images, each of a shape of some size at some place.
func draw(seed uint64, n int) data.Source {
	random := rand.New(rand.NewPCG(seed, 0))
	pixels, labels := make([]uint8, n*side*side), make([]int32, n)
	for i := range labels {
		labels[i] = int32(i % len(shapes))
		x, y, radius := 6+3*random.Float64(), 6+3*random.Float64(), 4+2*random.Float64()
		image := pixels[i*side*side:][:side*side]
		for j := range image {
			image[j] = uint8(random.IntN(100))
			if shapes[labels[i]]((float64(j%side)-x)/radius, (float64(j/side)-y)/radius) {
				image[j] += 150
			}
		}
	}
	return data.FromArrays(kiln.NewArray(pixels, n, 1, side, side), kiln.NewArray(labels))
}
