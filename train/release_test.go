package train_test

import (
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/train"
)

func TestFittingAgainTakesNoMoreMemory(t *testing.T) {
	eng, model := enginetest.Open(t, "cpu"), nn.NewLinear(4, 3)
	task := train.Task{Model: kiln.Vars(model), Optimizer: optim.NewSGD(kiln.Vars(model), 0.1, optim.Momentum(0.5))}
	task.Loss = func(_ *train.Meter, in ...kiln.Tensor) kiln.Tensor {
		return nn.CrossEntropy(model.Forward(in[0]), in[1])
	}
	batches := data.Batch(data.FromArrays(enginetest.Random(1, 16, 4), enginetest.Indexes(2, 3, 16)), 8)
	var used [2]int64
	for i := range used {
		if _, err := train.Fit(t.Context(), eng, task, batches, train.Epochs(2), train.Validate(batches),
			train.EarlyStop(3)); err != nil {
			t.Fatal(err)
		}
		used[i], _ = eng.Memory()
	}
	if used[1] != used[0] {
		t.Errorf("the engine holds %d bytes after one fit, and %d after two", used[0], used[1])
	}
}
