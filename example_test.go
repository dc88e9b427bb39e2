package kiln_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
)

// Train a network on exclusive or, and use it.
func Example() {
	ctx := context.Background()
	eng, err := kiln.Open("auto")
	if err != nil {
		panic(err)
	}
	defer eng.Close()

	model := nn.Sequential{nn.NewLinear(2, 8), nn.Tanh, nn.NewLinear(8, 2)}
	opt := optim.NewSGD(kiln.Vars(model), 0.2, optim.Momentum(0.9))
	step := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		loss := nn.CrossEntropy(model.Forward(in[0]), in[1])
		opt.Minimize(loss)
		return []kiln.Tensor{loss}
	}, kiln.Training())
	x := kiln.NewArray([]float32{0, 0, 0, 1, 1, 0, 1, 1}, 4, 2)
	for range 200 {
		if _, err := step.Run(ctx, x, kiln.NewArray([]int32{0, 1, 1, 0})); err != nil {
			panic(err)
		}
	}

	predict := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		return []kiln.Tensor{model.Forward(in[0]).ArgMax(1)}
	})
	out, err := predict.Run(ctx, x)
	if err != nil {
		panic(err)
	}
	fmt.Println(kiln.Data[int](out[0]))
	// Output: [0 1 1 0] <nil>
}

func ExampleGrad() {
	eng, err := kiln.Open("cpu")
	if err != nil {
		panic(err)
	}
	defer eng.Close()

	fmt.Println(eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		x := in[0]
		slope := kiln.Grad(x.Pow(3).Sum(), x)[0]
		return []kiln.Tensor{slope, kiln.Grad(slope.Sum(), x)[0]}
	}).Run(context.Background(), kiln.NewArray([]float32{1, 2})))
	// Output: [f32[2]{3 12} f32[2]{6 12}] <nil>
}

func ExampleEager() {
	eng, err := kiln.Open("cpu")
	if err != nil {
		panic(err)
	}
	defer eng.Close()

	_, err = eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		centred := in[0].Sub(in[0].Mean())
		fmt.Println(centred)
		return []kiln.Tensor{centred.Square()}
	}, kiln.Eager()).Run(context.Background(), kiln.NewArray([]float32{1, 2, 6}))
	if err != nil {
		panic(err)
	}
	// Output: f32[3]{-2 -1 3}
}

func ExampleDataError() {
	eng, err := kiln.Open("cpu")
	if err != nil {
		panic(err)
	}
	defer eng.Close()

	table := nn.NewEmbedding(10, 4)
	_, err = eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		return []kiln.Tensor{table.Forward(in[0])}
	}).Run(context.Background(), kiln.NewArray([]int32{3, 9, 10}))
	if bad, ok := errors.AsType[*kiln.DataError](err); ok {
		fmt.Println("drop row", bad.Index[0])
	}
	// Output: drop row 2
}

//nolint:lll // A line of output cannot be wrapped.
func ExampleEngine_Load() {
	eng, err := kiln.Open("cpu")
	if err != nil {
		panic(err)
	}
	defer eng.Close()

	type Model struct{ Body, Head *nn.Linear }
	var file bytes.Buffer
	if err := eng.Save(&file, kiln.Vars(Model{nn.NewLinear(4, 8), nn.NewLinear(8, 10, nn.NoBias())})); err != nil {
		panic(err)
	}

	model := Model{nn.NewLinear(4, 8), nn.NewLinear(8, 2)} // a new head on the old body
	fmt.Println(eng.Load(bytes.NewReader(file.Bytes()), kiln.Vars(model)))
	fmt.Println(eng.Load(&file, kiln.Vars(Model{Body: model.Body}), kiln.AllowExtra()))
	// Output:
	// the weights do not fit the model; missing: head.bias; misshapen: head.weight is f32[10 8] in the file but f32[2 8] in the model
	// <nil>
}
