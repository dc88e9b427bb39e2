package train_test

import (
	"context"
	"fmt"
	"log"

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
