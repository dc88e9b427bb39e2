// Finetune loads saved weights into a model's body, gives it a new head, and trains only that, on few examples.
//
// To need no download, it first makes the weights: it trains the model to tell which of 8 pitches a noisy wave has.
// The new task is to tell low, middle and high apart. A safetensors file from PyTorch loads the same way.
//
//	go run ./examples/finetune [-device cpu]
package main

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"math"
	"math/rand/v2"
	"os"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/train"
)

const samples, pitches, features = 32, 8, 64

// network's weights are named "body.0.weight", "head.bias" and so on.
type network struct {
	Body nn.Sequential
	Head *nn.Linear
}

func newNetwork(classes int) *network {
	return &network{
		Body: nn.Sequential{
			nn.NewLinear(samples, features), nn.ReLU, nn.Dropout(0.1), nn.NewLinear(features, features), nn.ReLU,
		},
		Head: nn.NewLinear(features, classes),
	}
}

func main() {
	device := flag.String("device", "auto", "auto, cpu or cuda")
	flag.Parse()
	if err := run(context.Background(), os.Stdout, *device); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, device string) error {
	eng, err := kiln.Open(device)
	if err != nil {
		return err
	}
	defer eng.Close()
	var weights bytes.Buffer
	if err := pretrain(ctx, eng, &weights); err != nil {
		return err
	}
	_, accuracy, err := finetune(ctx, eng, &weights)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "the new head is right %.1f%% of the time\n", 100*accuracy)
	return err
}

func pretrain(ctx context.Context, eng *kiln.Engine, weights io.Writer) error {
	model := newNetwork(pitches)
	task := train.Task{
		Model:     model,
		Optimizer: optim.NewAdam(kiln.Vars(model), 0.005),
		Loss: func(_ *train.Meter, in ...kiln.Tensor) kiln.Tensor {
			return nn.CrossEntropy(model.Head.Forward(model.Body.Forward(in[0])), in[1])
		},
	}
	batches := data.Batch(data.Shuffle(waves(1, 2048, pitches)), 64)
	if _, err := train.Fit(ctx, eng, task, batches, train.Epochs(5)); err != nil {
		return err
	}
	return eng.Save(weights, kiln.Vars(model))
}

func finetune(ctx context.Context, eng *kiln.Engine, weights io.Reader) (model *network, accuracy float64, err error) {
	const classes = 3
	model = newNetwork(classes)

	// The file's head has another shape, so load only the body, and let the rest of the file be.
	body := kiln.Vars(model).Filter(func(name string, _ *kiln.Var) bool { return strings.HasPrefix(name, "body.") })
	if err := eng.Load(weights, body, kiln.AllowExtra()); err != nil {
		return nil, 0, err
	}
	task := train.Task{
		Model:     model,
		Optimizer: optim.NewAdam(kiln.Vars(model.Head), 0.02), // what it is not given is frozen, and gets no gradient
		Loss: func(m *train.Meter, in ...kiln.Tensor) kiln.Tensor {
			// Inference mode turns the body's dropout off, and would keep a batch norm's statistics as they are.
			var x kiln.Tensor
			m.Graph().With(func() { x = model.Body.Forward(in[0]) }, kiln.Inference())
			logits := model.Head.Forward(x)
			m.Add("accuracy", logits.ArgMax(1).Equal(in[1]))
			return nn.CrossEntropy(logits, in[1])
		},
	}
	few := data.Batch(data.Shuffle(waves(2, 48, classes)), 16)
	if _, err := train.Fit(ctx, eng, task, few, train.Epochs(20)); err != nil {
		return nil, 0, err
	}
	totals, err := train.Evaluate(ctx, eng, task.Loss, data.Batch(waves(3, 400, classes), 100))
	return model, totals.Mean("accuracy"), err
}

// waves returns n noisy waves of random phase, whose pitches are shared out in order among some classes.
func waves(seed uint64, n, classes int) data.Source {
	random := rand.New(rand.NewPCG(seed, 0))
	values, labels := make([]float32, 0, n*samples), make([]int32, n)
	for i := range labels {
		pitch, phase := i%pitches, random.Float64()
		labels[i] = int32(pitch * classes / pitches)
		for t := range samples {
			turns := float64((pitch+1)*t)/samples + phase
			values = append(values, float32(math.Sin(2*math.Pi*turns)+0.5*random.NormFloat64()))
		}
	}
	return data.FromArrays(kiln.NewArray(values, n, samples), kiln.NewArray(labels))
}
