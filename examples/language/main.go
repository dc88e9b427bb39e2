// Language trains a small GPT to predict the next byte of a text, saves it, and loads it again to continue a prompt.
//
// With no -text it learns the days of the week, from lines such as "after Friday, Saturday".
//
//	go run ./examples/language [-text FILE] [-epochs 10] [-prompt "after Friday,"]
//		[-out language.safetensors] [-device cpu]
package main

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/nn/models"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/train"
)

const length, batch = 24, 8

func newModel() *models.GPT { return models.NewGPT(256, length, 32, 4, 1) }

type config struct {
	device, text, prompt, weights string
	epochs                        int
}

func main() {
	var c config
	flag.StringVar(&c.device, "device", "auto", "auto, cpu or cuda")
	flag.StringVar(&c.text, "text", "", "a file to learn from")
	flag.StringVar(&c.prompt, "prompt", "after Friday,", "the text to continue")
	flag.StringVar(&c.weights, "out", "language.safetensors", "where to save the weights")
	flag.IntVar(&c.epochs, "epochs", 10, "passes over the text")
	flag.Parse()
	if err := run(context.Background(), os.Stdout, c); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, c config) error {
	text, err := readText(c.text)
	if err != nil {
		return err
	}
	eng, err := kiln.Open(c.device)
	if err != nil {
		return err
	}
	defer eng.Close()
	if err := learn(ctx, out, eng, text, c); err != nil {
		return err
	}
	return write(ctx, out, eng, c)
}

func readText(path string) (text []byte, err error) {
	if path != "" {
		return os.ReadFile(path)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 400 {
		day := time.Weekday(random.IntN(7))
		text = fmt.Appendf(text, "after %v, %v\n", day, (day+1)%7)
	}
	return text, nil
}

// learn trains a model and saves it.
func learn(ctx context.Context, out io.Writer, eng *kiln.Engine, text []byte, c config) error {
	model, steps := newModel(), max(c.epochs*len(text)/(length*batch), 1)
	task := train.Task{
		Model: model,
		Optimizer: optim.NewAdamW(kiln.Vars(model), 0.01, optim.ClipNorm(1), optim.WithSchedule(optim.WarmUp(20)),
			optim.WithSchedule(optim.Cosine(steps, 0.02))),
		Loss: func(_ *train.Meter, in ...kiln.Tensor) kiln.Tensor {
			return nn.CrossEntropy(model.Forward(in[0]).Flatten(0, 1), in[1].Flatten(0, 1))
		},
	}
	batches := data.Batch(data.Shuffle(data.FromTokens(text, length)), batch)
	_, err := train.Fit(ctx, eng, task, batches, train.Epochs(c.epochs), train.AfterEpoch(func(r train.Report) error {
		fmt.Fprintf(out, "epoch %d: loss %.3f\n", r.Epoch, r.Training.Loss())
		return nil
	}))
	if err != nil {
		return err
	}
	var weights bytes.Buffer
	if err := eng.Save(&weights, kiln.Vars(model)); err != nil {
		return err
	}
	return os.WriteFile(c.weights, weights.Bytes(), 0o666)
}

// write loads the weights into a new model, as another program would, and continues the prompt by 80 bytes.
func write(ctx context.Context, out io.Writer, eng *kiln.Engine, c config) error {
	file, err := os.Open(c.weights)
	if err != nil {
		return err
	}
	defer file.Close()
	model := newModel()
	if err := eng.Load(file, kiln.Vars(model)); err != nil {
		return err
	}
	generator := models.NewGenerator(eng, model, []nn.Option{nn.Temperature(0.5), nn.TopP(0.9)})
	defer generator.Close()
	text := []byte(c.prompt)
	prompt := make([]int32, len(text))
	for i, b := range text {
		prompt[i] = int32(b)
	}
	for token, err := range generator.Generate(ctx, prompt, 1) {
		if err != nil {
			return err
		}
		text = append(text, byte(token))
		if len(text) == len(prompt)+80 {
			break
		}
	}
	fmt.Fprintf(out, "%s\n", text)
	return nil
}
