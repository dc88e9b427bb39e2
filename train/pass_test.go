package train_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/train"
)

func TestABadLabelIsPlaced(t *testing.T) {
	labelled := func(bad ...int) data.Source {
		labels := make([]int32, 40)
		for _, i := range bad {
			labels[i] = 7
		}
		return data.Batch(data.FromArrays(kiln.NewArray(make([]float32, 40), 40, 1), kiln.NewArray(labels)), 2)
	}
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		for want, sets := range map[string][2]data.Source{
			"epoch 1: batch 1: ":             {labelled(1), labelled()},
			"epoch 1: batch 3: ":             {labelled(5, 7), labelled()},
			"epoch 1: batch 20: ":            {labelled(39), labelled()},
			"epoch 1: validating: batch 2: ": {labelled(), labelled(3)},
		} {
			model := nn.NewLinear(1, 3)
			task := train.Task{Model: model, Optimizer: optim.NewSGD(kiln.Vars(model), 0.1)}
			task.Loss = func(_ *train.Meter, in ...kiln.Tensor) kiln.Tensor {
				return nn.CrossEntropy(model.Forward(in[0]), in[1])
			}
			_, err := train.Fit(t.Context(), eng, task, sets[0], train.Validate(sets[1]))
			if bad, ok := errors.AsType[*kiln.DataError](err); !ok || bad.Index[0] != 1 ||
				!strings.HasPrefix(err.Error(), want) {
				t.Errorf("got %v, want %s...", err, want)
			}
		}
	})
}

func TestALateErrorNamesItsOwnBatch(t *testing.T) {
	if err := train.NameBatch(&kiln.DataError{Held: 3}, 10); !strings.HasPrefix(err.Error(), "batch 8: ") {
		t.Errorf("got %v", err)
	}
}
