package conformance

import (
	"fmt"
	"testing"

	"github.com/kiln/kiln"
	et "github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
)

// Ten fused, tuned steps give the losses and weights of the reference, in every precision.
func TestTraining(t *testing.T) {
	optimizers := map[string]func(*kiln.VarSet) *optim.Optimizer{
		"plain":    func(v *kiln.VarSet) *optim.Optimizer { return optim.NewSGD(v, 0.1) },
		"momentum": func(v *kiln.VarSet) *optim.Optimizer { return optim.NewSGD(v, 0.1, optim.Momentum(0.9)) },
		"adamw": func(v *kiln.VarSet) *optim.Optimizer {
			return optim.NewAdamW(v, 0.003, optim.Epsilon(1e-3), optim.ClipNorm(0.5))
		},
	}
	for precision, tolerance := range map[kiln.Precision]float64{
		kiln.FP32: et.TolF32, kiln.TF32: et.TolTF32, kiln.BF16: et.TolBF16,
	} {
		for name, optimizer := range optimizers {
			t.Run(fmt.Sprint(name, "-", precision), func(t *testing.T) {
				t.Parallel()
				model := nn.Sequential{
					nn.NewLinear(24, 200), nn.Sigmoid, nn.NewLinear(200, 200), nn.GELUTanh, nn.Dropout(0.1),
					nn.NewLinear(200, 64), nn.NewLinear(64, 64), nn.Tanh, nn.NewLinear(64, 11),
				}
				opt := optimizer(kiln.Vars(model))
				train := func(t *testing.T, eng *kiln.Engine) (results arrays) {
					step := eng.Compile(func(_ *kiln.Graph, in ...tensor) tensors {
						loss := nn.CrossEntropy(model.Forward(in[0]), in[1])
						opt.Minimize(loss)
						return tensors{loss}
					}, kiln.Training(), kiln.WithPrecision(precision))
					for i := range 10 { // nothing is read meanwhile, so that runs queue up
						out, err := step.Run(t.Context(), et.Random(i%3, 32, 24), et.Indexes(i%3, 5, 32))
						if err != nil {
							t.Fatal(err)
						}
						results = append(results, out...)
					}
					for _, v := range kiln.Vars(model).All() {
						value, err := eng.Get(v)
						if err != nil {
							t.Fatal(err)
						}
						results = append(results, value)
					}
					return results
				}
				want := train(t, et.Open(t, "ref"))
				if first, last := et.Floats(t, want[0])[0], et.Floats(t, want[9])[0]; !(last < first-0.05) {
					t.Fatalf("the loss went from %v to %v", first, last)
				}
				et.Compiled(t, func(t *testing.T, eng *kiln.Engine) { compare(t, train(t, eng), want, tolerance) })
			})
		}
	}
}
