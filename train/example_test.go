package train_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/train"
)

// A small network learns exclusive or.
func ExampleFit() {
	eng, err := kiln.Open("cpu")
	if err != nil {
		log.Fatal(err)
	}
	examples := data.FromArrays(
		kiln.NewArray([]float32{0, 0, 0, 1, 1, 0, 1, 1}, 4, 2),
		kiln.NewArray([]int32{0, 1, 1, 0}),
	)
	model := nn.Sequential{nn.NewLinear(2, 16), nn.Tanh, nn.NewLinear(16, 2)}
	task := train.Task{
		Model:     model,
		Optimizer: optim.NewAdam(kiln.Vars(model), 0.05),
		Loss: func(m *train.Meter, in ...kiln.Tensor) kiln.Tensor {
			logits := model.Forward(in[0])
			m.Add("accuracy", logits.ArgMax(1).Equal(in[1]))
			return nn.CrossEntropy(logits, in[1])
		},
	}
	reports, err := train.Fit(context.Background(), eng, task, data.Batch(data.Shuffle(examples), 4),
		train.Epochs(50), train.Validate(data.Batch(examples, 4)), train.EarlyStop(10))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("accuracy:", reports[len(reports)-1].Validation.Mean("accuracy"))
	if err := eng.Close(); err != nil {
		log.Fatal(err)
	}
	// Output: accuracy: 1
}

func ExampleCheckpoints() {
	dir, err := os.MkdirTemp("", "run")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	run := func(steps int) error {
		eng, err := kiln.Open("cpu")
		if err != nil {
			return err
		}
		defer eng.Close()
		checkpoints, err := train.OpenCheckpoints(dir, map[string]any{"growth": 2})
		if err != nil {
			return err
		}
		defer checkpoints.Close()

		x, done := kiln.NewBuffer(kiln.Int32, kiln.Constant(1)), 0
		step := eng.Compile(func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
			g.Assign(x, g.Read(x).Mul(2))
			return []kiln.Tensor{g.Read(x)}
		})
		_, err = checkpoints.Load(eng, kiln.Vars(x), &done)
		for ; done < steps && err == nil; done++ {
			var out []*kiln.Array
			out, err = step.Run(context.Background())
			if err == nil {
				value, _ := out[0].Float()
				fmt.Println("step", done, "gives", value)
				err = checkpoints.Save(eng, kiln.Vars(x), done+1)
			}
		}
		return err
	}
	fmt.Println("stopped:", run(2))
	fmt.Println("finished:", run(3))
	// Output:
	// step 0 gives 2
	// step 1 gives 4
	// stopped: <nil>
	// step 2 gives 8
	// finished: <nil>
}
