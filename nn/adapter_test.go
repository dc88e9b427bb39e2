package nn_test

import (
	"fmt"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

func TestAdapter(t *testing.T) {
	base := nn.NewLinear(6, 4, nn.WeightType(kiln.BFloat16))
	adapter, x := nn.NewAdapter(base, 2, nn.Scale(3), nn.DropoutRate(0.5)), enginetest.Random(1, 5, 6)
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		step := eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			low := in[0].MatMul(g.Read(adapter.A.Weight).T()).MatMul(g.Read(adapter.B.Weight).T())
			return []kiln.Tensor{
				adapter.Forward(in[0]), base.Forward(in[0]), base.Forward(in[0]).Add(low.Mul(3)),
				nn.Affine(in[0], adapter.Delta(g).Add(base.Weight), base.Bias),
			}
		})
		out := enginetest.Call(t, step, x)
		enginetest.Near(t, "a new adapter", out[0], out[1], enginetest.TolF32)
		if err := eng.Set(adapter.B.Weight, enginetest.Random(2, 4, 2)); err != nil {
			t.Fatal(err)
		}
		out = enginetest.Call(t, step, x)
		enginetest.Near(t, "a trained adapter", out[0], out[2], enginetest.TolF32)
		enginetest.Near(t, "the merged weight", out[3], out[2], enginetest.TolF32)
	})
}

func ExampleSequential_String() {
	half := nn.WeightType(kiln.BFloat16)
	model := nn.Sequential{
		nn.NewEmbedding(100, 8, half), nn.NewRMSNorm(8, half),
		nn.NewAdapter(nn.NewLinear(8, 4, half, nn.NoBias()), 2), nn.ReLU, nn.Dropout(0.1),
	}
	fmt.Println(model)
	fmt.Println(kiln.Vars(model))
	// Output:
	// Sequential(
	//   0: Embedding(weight bf16[100 8])
	//   1: RMSNorm(weight bf16[8])
	//   2: Adapter(weight bf16[4 8], lora_A.weight f32[2 8], lora_B.weight f32[4 2])
	//   3: ReLU
	//   4: Dropout(0.1)
	// )
	// 0.weight         bf16[100 8]
	// 1.weight         bf16[8]
	// 2.weight         bf16[4 8]
	// 2.lora_A.weight  f32[2 8]
	// 2.lora_B.weight  f32[4 2]
	// 864 parameters in 5 variables
}
