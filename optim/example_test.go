package optim_test

import (
	"context"
	"fmt"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
)

// AdamW with the usual trimmings: no decay for biases, a schedule, and clipping.
func Example() {
	eng, err := kiln.Open("cpu")
	if err != nil {
		panic(err)
	}
	defer eng.Close()

	const steps = 300
	model := nn.NewLinear(1, 1)
	opt := optim.NewAdamW(kiln.Vars(model), 0.1,
		optim.Group(func(name string, _ *kiln.Var) bool { return name == "bias" }, optim.WeightDecay(0)),
		optim.WithSchedule(optim.WarmUp(10)), optim.WithSchedule(optim.Cosine(steps, 0)),
		optim.ClipNorm(1))
	step := eng.Compile(func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
		x := g.Normal(32, 1)
		opt.Minimize(nn.MSE(model.Forward(x), x.Mul(3).Add(2)))
		return nil
	})
	for range steps {
		if _, err := step.Run(context.Background()); err != nil {
			panic(err)
		}
	}
	for name, v := range kiln.Vars(model).All() {
		value, err := eng.Get(v)
		if err != nil {
			panic(err)
		}
		x, _ := value.Float()
		fmt.Printf("%s %.1f\n", name, x)
	}
	// Output:
	// weight 3.0
	// bias 2.0
}

// A checkpoint is one set of variables: the model's and the optimizer's.
func ExampleOptimizer_State() {
	model := nn.NewLinear(4, 2, nn.NoBias())
	opt := optim.NewSGD(kiln.Vars(model), 0.1, optim.Momentum(0.9))
	for name, v := range kiln.Vars(map[string]any{"model": model, "optim": opt.State()}).All() {
		fmt.Println(name, v.Shape())
	}
	// Output:
	// model.weight [2 4]
	// optim.rate []
	// optim.steps []
	// optim.weight.momentum_buffer [2 4]
}
