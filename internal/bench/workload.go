// Package bench times whole steps of standard workloads. They are built from the public API, as a user would write
// them, and match the PyTorch programs that docs/performance.md compares them with.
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

// workload is a model, its data, and what one step does with them.
type workload struct {
	quantizes   bool // its model is quantizable
	batch       int
	exampleSize int // the elements of one example's inputs and labels
	build       func(batch int, precision kiln.Precision) task
	data        func(random *rand.Rand, batch int) []*kiln.Array
	optimizer   func(vars *kiln.VarSet) *optim.Optimizer // nil for inference
}

// task is a workload's model, built for one batch size and precision. It holds no values.
type task struct {
	model  any
	scores func(in []kiln.Tensor) kiln.Tensor
	result func(scores kiln.Tensor, in []kiln.Tensor) kiln.Tensor // the loss, or for inference one number
}

var (
	qwenHalfB = llamaSize{vocabulary: 151936, width: 896, heads: 14, keyHeads: 2, inner: 4864, depth: 24}
	llama1B   = llamaSize{vocabulary: 128256, width: 2048, heads: 32, keyHeads: 8, inner: 8192, depth: 16}
	bertBase  = bertSize{vocabulary: 30522, length: 256, width: 768, heads: 12, depth: 12, dropout: 0.1}
	miniLM    = bertSize{vocabulary: 30522, length: 128, width: 384, heads: 12, depth: 6}
)

var workloads = map[string]workload{
	"dnn": classifying(256, []int{440}, 1, 3000, func() nn.Layer {
		return models.NewMLP(nn.Sigmoid, 440, 2048, 2048, 2048, 2048, 2048, 2048, 3000)
	}),
	"cnn": classifying(128, []int{1, 28, 28}, 1, 10, func() nn.Layer { return models.NewCNN(1, 28, 28, 10) }),
	"resnet18": classifying(128, []int{3, 32, 32}, 1, 10, func() nn.Layer {
		return models.NewResNet18(10, models.SmallImages())
	}),
	"resnet50": classifying(128, []int{3, 224, 224}, 1, 1000, func() nn.Layer { return models.NewResNet50(1000) }),
	"c3d": classifying(16, []int{3, 16, 64, 64}, 1, 101, func() nn.Layer {
		return models.NewC3D(101, 3, 64, 128, 256)
	}),
	"lstm": classifying(64, []int{100, 40}, 100, 3000, func() nn.Layer { return models.NewTagger(40, 512, 3, 3000) }),
	"gpt2": predictingTokens(8, 1024, 50304, adamW, func() nn.Layer { return models.NewGPT(50304, 1024, 768, 12, 12) }),

	"llama":    trainingLlama(4, 2048, qwenHalfB),
	"lora":     adaptingLlama(4, 1024, llama1B, 16),
	"decode1":  decoding(1, 1, 1024, 2048, llama1B),
	"decode32": decoding(32, 1, 1024, 2048, llama1B),
	"prompt":   decoding(1, 256, 0, 256, qwenHalfB),
	"token":    decoding(1, 1, 32, 256, qwenHalfB),
	"bert":     trainingBert(32, bertBase),
	"embed":    embedding(32, miniLM),
	"conformer": recognizing(32, 1200, 48,
		conformerSize{width: 256, heads: 4, taps: 31, depth: 12, classes: 500, dropout: 0.1}),
}

// classifying is training by SGD on examples of one shape, each with some labels.
func classifying(batch int, example []int, labels, classes int, model func() nn.Layer) workload {
	return workload{
		batch: batch, exampleSize: ir.Shape(example).Size() + labels, optimizer: sgd,
		build: func(int, kiln.Precision) task { return classifier(model()) },
		data: func(random *rand.Rand, batch int) []*kiln.Array {
			targets := integers(random, 0, classes, batch*labels)
			return []*kiln.Array{normals(random, append([]int{batch}, example...)...), targets}
		},
	}
}

// predictingTokens is training on sequences of tokens, with a label at each position.
func predictingTokens(
	batch, length, vocabulary int, optimizer func(*kiln.VarSet) *optim.Optimizer, model func() nn.Layer,
) workload {
	return workload{
		batch: batch, exampleSize: 2 * length, optimizer: optimizer,
		build: func(int, kiln.Precision) task { return classifier(model()) },
		data: func(random *rand.Rand, batch int) []*kiln.Array {
			targets := integers(random, 0, vocabulary, batch*length)
			return []*kiln.Array{integers(random, 0, vocabulary, batch, length), targets}
		},
	}
}

func classifier(model nn.Layer) task {
	return task{
		model:  model,
		scores: func(in []kiln.Tensor) kiln.Tensor { return model.Forward(in[0]) },
		result: crossEntropy,
	}
}

// crossEntropy takes the last input as the labels.
func crossEntropy(scores kiln.Tensor, in []kiln.Tensor) kiln.Tensor {
	return nn.CrossEntropy(scores.Flatten(0, -2), in[len(in)-1])
}

func mean(scores kiln.Tensor, _ []kiln.Tensor) kiln.Tensor { return scores.Cast(kiln.Float32).Mean() }

func sgd(vars *kiln.VarSet) *optim.Optimizer { return optim.NewSGD(vars, 0.01, optim.Momentum(0.9)) }

func adamW(vars *kiln.VarSet) *optim.Optimizer { return optim.NewAdamW(vars, 3e-4) }

func clippedAdamW(vars *kiln.VarSet) *optim.Optimizer {
	return optim.NewAdamW(vars, 3e-4, optim.ClipNorm(1))
}

// checkBatch refuses a batch whose data alone is too large for the host.
func (w workload) checkBatch(batch int) error {
	example := 8 * int64(w.exampleSize)
	if err := backend.CheckHostMemory(min(int64(batch), math.MaxInt64/example) * example); err != nil {
		return fmt.Errorf("a batch of %d: %w", batch, err)
	}
	return nil
}
