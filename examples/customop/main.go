// Customop makes an activation of its own from two CUDA kernels, with fallbacks for the CPU. It checks the op and
// its gradient against kiln's, and then trains a small network with it.
//
//	go run ./examples/customop [-device cpu]
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
)

func main() {
	device := flag.String("device", "auto", "where to compute: auto, cpu, cuda or cuda:N")
	flag.Parse()
	eng, err := kiln.Open(*device)
	if err != nil {
		log.Fatal(err)
	}
	err = run(context.Background(), os.Stdout, eng)
	if closing := eng.Close(); err == nil {
		err = closing
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, eng *kiln.Engine) error {
	if err := check(ctx, eng, snake); err != nil {
		return err
	}
	fmt.Fprintf(out, "the op and its gradient are right on %s\n", eng.Hardware())
	return fit(ctx, out, eng)
}

// check compares an activation, and its gradient, with the same formula in kiln's own ops.
func check(ctx context.Context, eng *kiln.Engine, activation nn.Func) error {
	step := eng.Compile(func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
		x, weights := g.Normal(1000), g.Normal(1000)
		agree := func(got, want kiln.Tensor, what string) {
			g.Check(got.Sub(want).Abs().Less(1e-4), "the "+what+" is wrong")
		}
		slope := func(y kiln.Tensor) kiln.Tensor { return kiln.Grad(y.Mul(weights).Sum(), x)[0] }
		got, want := activation(x), x.Add(x.Sin().Square())
		agree(got, want, "value")
		agree(slope(got), slope(want), "gradient")
		return nil
	})
	defer step.Close()
	_, err := step.Run(ctx)
	return err
}

// fit teaches a network one period of a wave.
func fit(ctx context.Context, out io.Writer, eng *kiln.Engine) error {
	const steps, goal = 300, 0.01
	model := nn.Sequential{nn.NewLinear(1, 16), nn.Func(snake), nn.NewLinear(16, 1)}
	opt := optim.NewAdam(kiln.Vars(model), 0.03, optim.WithSchedule(optim.Cosine(steps, 0)))
	step := eng.Compile(func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
		x := g.Uniform(64, 1).Mul(6).Sub(3)
		loss := nn.MSE(model.Forward(x), x.Sin())
		opt.Minimize(loss)
		return []kiln.Tensor{loss}
	}, kiln.Training())
	defer step.Close()

	var loss float64
	for i := 1; i <= steps; i++ {
		results, err := step.Run(ctx)
		if err != nil {
			return err
		}
		if i == 1 || i%100 == 0 {
			loss, err = results[0].Float()
			if err != nil {
				return err
			}
			fmt.Fprintf(out, "step %3d  loss %.4f\n", i, loss)
		}
	}
	if !(loss < goal) {
		return fmt.Errorf("the loss is %v, and should be under %v", loss, goal)
	}
	return nil
}
