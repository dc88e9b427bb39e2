package nn_test

import (
	"context"
	"fmt"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/nn"
)

// Gated is a model as a plain struct. Its Forward takes whatever it needs.
type Gated struct {
	Tokens     *nn.Embedding
	Gate, Head *nn.Linear
}

func (m *Gated) Forward(tokens, mask kiln.Tensor) kiln.Tensor {
	x := m.Tokens.Forward(tokens)
	x = x.Mul(m.Gate.Forward(x).Sigmoid()).Mul(mask.Unsqueeze(-1))
	return m.Head.Forward(x.Sum(1))
}

func Example() {
	eng, err := kiln.Open("cpu")
	if err != nil {
		panic(err)
	}
	defer eng.Close()

	model := &Gated{nn.NewEmbedding(100, 8), nn.NewLinear(8, 8, nn.NoBias()), nn.NewLinear(8, 5)}
	for name, v := range kiln.Vars(model).All() {
		fmt.Println(name, v.Shape())
	}
	out, err := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		return []kiln.Tensor{model.Forward(in[0], in[0].NotEqual(0))}
	}).Run(context.Background(), kiln.NewArray([]int32{7, 12, 0, 99, 3, 41}, 2, 3))
	if err != nil {
		panic(err)
	}
	fmt.Println("scores", out[0].Shape())
	// Output:
	// tokens.weight [100 8]
	// gate.weight [8 8]
	// head.weight [5 8]
	// head.bias [5]
	// scores [2 5]
}

func ExampleCrossEntropy() {
	eng, err := kiln.Open("cpu")
	if err != nil {
		panic(err)
	}
	defer eng.Close()

	losses := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		return []kiln.Tensor{nn.CrossEntropy(in[0], in[1], nn.IgnoreIndex(-1), nn.ReduceNone())}
	})
	logits := kiln.NewArray([]float32{0, 0, 0, 3, 5, 1}, 3, 2)
	out, err := losses.Run(context.Background(), logits, kiln.NewArray([]int32{0, 0, -1}))
	if err != nil {
		panic(err)
	}
	values, err := kiln.Data[float32](out[0])
	fmt.Printf("%.2f %v\n", values, err)
	// Output: [0.69 3.05 0.00] <nil>
}
