// Package bench times whole training steps of standard workloads. They are built from the public API, as a user
// would write them, and match the PyTorch programs that docs/performance.md compares them with.
package bench

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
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
	"cnn": {
		model: func() nn.Layer { return models.NewCNN(1, 28, 28, 10) },
		batch: 128, example: []int{1, 28, 28}, labels: 1, classes: 10,
	},
	"resnet18": {
		model: func() nn.Layer { return models.NewResNet18(10, models.SmallImages()) },
		batch: 128, example: []int{3, 32, 32}, labels: 1, classes: 10,
	},
	"resnet50": {
		model: func() nn.Layer { return models.NewResNet50(1000) },
		batch: 128, example: []int{3, 224, 224}, labels: 1, classes: 1000,
	},
	"c3d": {
		model: func() nn.Layer { return models.NewC3D(101, 3, 64, 128, 256) },
		batch: 16, example: []int{3, 16, 64, 64}, labels: 1, classes: 101,
	},
	"lstm": {
		model: func() nn.Layer { return models.NewTagger(40, 512, 3, 3000) },
		batch: 64, example: []int{100, 40}, labels: 100, classes: 3000,
	},
	"gpt2": {
		model: func() nn.Layer { return models.NewGPT(50304, 1024, 768, 12, 12) },
		batch: 8, example: []int{1024}, labels: 1024, classes: 50304, tokens: true,
	},
}

// DefaultCases returns the cases that are timed on a GPU, or on a CPU, when none is named.
func DefaultCases(gpu bool) []string {
	if gpu {
		return []string{"dnn:tf32", "dnn:bf16", "cnn:tf32", "resnet18:bf16", "resnet50:bf16", "c3d:bf16", "lstm:tf32", "gpt2:bf16"}
	}
	return []string{"dnn:fp32", "cnn:fp32"}
}

func (w workload) optimizer(vars *kiln.VarSet) *optim.Optimizer {
	if w.tokens {
		return optim.NewAdamW(vars, 3e-4)
	}
	return optim.NewSGD(vars, 0.01, optim.Momentum(0.9))
}

// checkBatch refuses a batch whose data alone is too large for the host.
func (w workload) checkBatch(batch int) error {
	example := 8 * int64(ir.Shape(w.example).Size()+w.labels)
	if err := backend.CheckHostMemory(min(int64(batch), math.MaxInt64/example) * example); err != nil {
		return fmt.Errorf("a batch of %d: %w", batch, err)
	}
	return nil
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
