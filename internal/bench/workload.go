// Package bench times whole training steps of standard workloads. They are built from the public API, as a user
// would write them, and match the PyTorch programs that docs/performance.md compares them with.
package bench

import (
	"math/rand/v2"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/nn/models"
	"github.com/kiln/kiln/optim"
)

type workload struct {
	model   func() nn.Layer
	batch   int
	example []int // the shape of one input
	labels  int   // for each example
	classes int
	tokens  bool // the inputs are classes too, and the optimizer is AdamW
}

var workloads = map[string]workload{
	"dnn": {
		model: func() nn.Layer { return models.NewMLP(nn.Sigmoid, 440, 2048, 2048, 2048, 2048, 2048, 2048, 3000) },
		batch: 256, example: []int{440}, labels: 1, classes: 3000,
	},
}

// DefaultCases returns the cases that are timed on a GPU, or on a CPU, when none is named.
func DefaultCases(gpu bool) []string {
	if gpu {
		return []string{"dnn:tf32", "dnn:bf16"}
	}
	return []string{"dnn:fp32"}
}

func (w workload) optimizer(vars *kiln.VarSet) *optim.Optimizer {
	if w.tokens {
		return optim.NewAdamW(vars, 3e-4)
	}
	return optim.NewSGD(vars, 0.01, optim.Momentum(0.9))
}

// data returns a random batch and its labels.
func (w workload) data(batch int) []*kiln.Array {
	random, shape, size := rand.New(rand.NewPCG(1, 2)), append([]int{batch}, w.example...), batch
	for _, n := range w.example {
		size *= n
	}
	classes := func(n int) []int64 {
		values := make([]int64, n)
		for i := range values {
			values[i] = random.Int64N(int64(w.classes))
		}
		return values
	}
	labels := kiln.NewArray(classes(batch * w.labels))
	if w.tokens {
		return []*kiln.Array{kiln.NewArray(classes(size), shape...), labels}
	}
	values := make([]float32, size)
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	return []*kiln.Array{kiln.NewArray(values, shape...), labels}
}
