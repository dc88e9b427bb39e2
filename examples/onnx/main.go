// Onnx fine-tunes an imported image model, under a new head, to tell horizontal stripes from vertical ones.
//
//	go run ./examples/onnx -features /Flatten_output_0 -width 512 resnet18.onnx
//
// The features are the value that the old head read. "kiln info" helps to find its name.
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
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/onnx"
	"github.com/kiln/kiln/optim"
)

const batch, steps = 16, 40

func main() {
	device := flag.String("device", "auto", "where to compute")
	features := flag.String("features", "/Flatten_output_0", "the value of the graph that the new head reads")
	width := flag.Int("width", 512, "how many features that value has")
	flag.Parse()
	if flag.NArg() != 1 {
		log.Fatal("usage: onnx [flags] MODEL.onnx")
	}
	if err := run(context.Background(), os.Stdout, *device, flag.Arg(0), *features, *width); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, w io.Writer, device, path, features string, width int) error {
	body, err := onnx.Load(path, onnx.Outputs(features))
	if err != nil {
		return err
	}
	inputs := body.Inputs()
	if len(inputs) != 1 || len(inputs[0].Shape) != 4 {
		return fmt.Errorf("%s does not take one batch of images", path)
	}
	eng, err := kiln.Open(device)
	if err != nil {
		return err
	}
	defer eng.Close()

	model := nn.Sequential{body, nn.NewLinear(width, 2)}
	opt := optim.NewAdam(kiln.Vars(model), 1e-3)
	step := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		scores := model.Forward(in[0])
		opt.Minimize(nn.CrossEntropy(scores, in[1]))
		return []kiln.Tensor{scores.ArgMax(1).Equal(in[1]).Mean()}
	}, kiln.Training())

	random := rand.New(rand.NewPCG(1, 2))
	for i := 1; i <= steps; i++ {
		images, labels := stripes(random, inputs[0].Shape)
		out, err := step.Run(ctx, images, labels)
		if err != nil {
			return err
		}
		if i == 1 || i%10 == 0 {
			right, err := out[0].Float()
			if err != nil {
				return err
			}
			fmt.Fprintf(w, "step %d: %.0f%% of new images right\n", i, 100*right)
		}
	}
	return nil
}

// stripes returns a batch of noisy images of a declared shape, with label 1 where the stripes are vertical.
func stripes(random *rand.Rand, declared []int) (images, labels *kiln.Array) {
	shape := []int{batch, 3, 64, 64}
	for axis, length := range declared {
		if length > 0 {
			shape[axis] = length
		}
	}
	var pixels []float32
	classes := make([]int32, shape[0])
	for n := range classes {
		classes[n] = random.Int32N(2)
		phase := 2 * math.Pi * random.Float64()
		for i := range shape[1] * shape[2] * shape[3] {
			position := [2]int{i / shape[3] % shape[2], i % shape[3]}[classes[n]]
			pixels = append(pixels, float32(math.Sin(float64(position)+phase)+0.3*random.NormFloat64()))
		}
	}
	return kiln.NewArray(pixels, shape...), kiln.NewArray(classes)
}
