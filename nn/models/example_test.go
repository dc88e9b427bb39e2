package models_test

import (
	"context"
	"fmt"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/nn/models"
	"github.com/kiln/kiln/optim"
)

// Score two grey images with a narrow residual network of ten classes.
func ExampleNewResNet18() {
	eng, err := kiln.Open("cpu")
	if err != nil {
		panic(err)
	}
	defer eng.Close()

	model := models.NewResNet18(10, models.InputChannels(1), models.SmallImages(), models.BaseWidth(4))
	score := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		return []kiln.Tensor{model.Forward(in[0])}
	})
	out, err := score.Run(context.Background(), kiln.NewArray(make([]float32, 2*16*16), 2, 1, 16, 16))
	if err != nil {
		panic(err)
	}
	fmt.Println(out[0].Shape())
	// Output: [2 10]
}

// Teach a tiny model to count, and let it go on from a prompt.
func ExampleGenerator() {
	ctx := context.Background()
	eng, err := kiln.Open("cpu")
	if err != nil {
		panic(err)
	}
	defer eng.Close()

	model := models.NewGPT(8, 8, 16, 2, 1)
	opt := optim.NewAdam(kiln.Vars(model), 0.01)
	step := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		tokens, next := in[0].Slice(0, 0, 7), in[0].Slice(0, 1, 8)
		opt.Minimize(nn.CrossEntropy(model.Forward(tokens.Unsqueeze(0)).Squeeze(0), next))
		return nil
	}, kiln.Training())
	for range 100 {
		if _, err := step.Run(ctx, kiln.NewArray([]int32{0, 1, 2, 3, 4, 5, 6, 7})); err != nil {
			panic(err)
		}
	}

	text := []int32{0, 1}
	for token, err := range models.NewGenerator(eng, model, []nn.Option{nn.TopK(1)}).Generate(ctx, text, 1) {
		if err != nil {
			panic(err)
		}
		text = append(text, token)
		if len(text) == 8 {
			break
		}
	}
	fmt.Println(text)
	// Output: [0 1 2 3 4 5 6 7]
}
