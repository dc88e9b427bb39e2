package kiln_test

import (
	"math"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
)

// TestGAN teaches a generator a normal distribution in the plane. One step updates the critic, then the generator
// against the new critic, then the average of the generator's weights, which is the model that is judged.
func TestGAN(t *testing.T) {
	const batch, hidden, steps, keep = 32, 16, 600, 0.98
	means, deviations := []float32{2, -1}, []float32{1, 0.5}
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		generator := nn.Sequential{nn.NewLinear(4, hidden), nn.LeakyReLU(0.2), nn.NewLinear(hidden, 2)}
		critic := nn.Sequential{nn.NewLinear(2, hidden), nn.GELU, nn.NewLinear(hidden, 1)}
		averaged, err := kiln.Clone(generator)
		must(t, err)
		settings := []optim.Option{optim.Betas(0.5, 0.99), optim.WithSchedule(optim.Cosine(steps, 0.1))}
		generatorOpt := optim.NewAdam(kiln.Vars(generator), 0.005, settings...)
		criticOpt := optim.NewAdam(kiln.Vars(critic), 0.02, settings...)

		step := eng.Compile(func(g *kiln.Graph, _ ...kiln.Tensor) tensors {
			genuine := g.Normal(batch, 2).Mul(g.Const(vector(deviations...))).Add(g.Const(vector(means...)))
			fake := generator.Forward(g.Normal(batch, 4))
			surprise := func(x kiln.Tensor, label float64) kiln.Tensor {
				return nn.BinaryCrossEntropy(critic.Forward(x), g.Full(kiln.Float32, label, batch, 1))
			}
			between := genuine.Add(fake.Sub(genuine).Mul(g.Uniform(batch, 1))).Detach()
			slope := kiln.Grad(critic.Forward(between).Sum(), between)[0]
			penalty := slope.Square().Sum(1).Mean()
			criticOpt.Minimize(surprise(genuine, 1).Add(surprise(fake.Detach(), 0)).Add(penalty.Mul(0.1)))
			generatorOpt.Minimize(surprise(fake, 1))

			current := map[string]*kiln.Var{}
			for name, v := range kiln.Vars(generator).All() {
				current[name] = v
			}
			for name, v := range kiln.Vars(averaged).All() {
				g.Assign(v, g.Read(v).Mul(keep).Add(g.Read(current[name]).Mul(1-keep)))
			}
			return tensors{penalty}
		}, kiln.Training())

		moments := eng.Compile(unary(func(noise kiln.Tensor) kiln.Tensor {
			x := averaged.Forward(noise)
			return kiln.Concat(0, x.Mean(0), x.Variance(0).Sqrt())
		}))
		distance := func() (worst float64) {
			got := enginetest.Floats(t, enginetest.Call(t, moments, enginetest.Random(1, 1024, 4))[0])
			t.Logf("means and deviations: %.2f", got)
			for i, want := range append(means[:2:2], deviations...) {
				worst = max(worst, math.Abs(got[i]-float64(want)))
			}
			return worst
		}
		before := distance()
		for range steps {
			_, err := step.Run(t.Context())
			must(t, err)
		}
		if after := distance(); !(before > 1 && after < 0.25) {
			t.Errorf("the worst moment was %.2f from the data's, and is %.2f", before, after)
		}
	})
}
