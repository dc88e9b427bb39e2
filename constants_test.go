package kiln_test

import (
	"strings"
	"testing"

	"github.com/kiln/kiln"
	et "github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
)

func normalisedModel() (nn.Sequential, kiln.Step) {
	model := nn.Sequential{
		nn.NewConv2d(3, 8, 3), nn.NewBatchNorm(8), nn.ReLU, nn.NewConv2d(8, 4, 2, nn.NoBias(), nn.Groups(2)),
		nn.NewBatchNorm(4),
		nn.Flatten{}, nn.NewLinear(16, 6), nn.NewBatchNorm(6), nn.Tanh,
	}
	return model, func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor { return []kiln.Tensor{model.Forward(in[0])} }
}

func TestFoldedWeightsFollowEveryChange(t *testing.T) {
	et.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		model, forward := normalisedModel()
		x, dump := et.Random(1, 4, 3, 5, 5), &strings.Builder{}
		folded, plain := eng.Compile(forward, kiln.Dump(dump)), eng.Compile(forward, kiln.Plain())
		agree := func(when string) {
			t.Helper()
			et.Near(t, when, et.Call(t, folded, x)[0], et.Call(t, plain, x)[0], et.TolF32)
		}
		agree("at first")
		if step := dump.String()[strings.LastIndex(dump.String(), "== trace"):]; strings.Contains(step, "Rsqrt") {
			t.Errorf("a batch norm is still computed at every run:\n%s", step)
		}

		opt := optim.NewSGD(kiln.Vars(model), 0.3)
		et.Run(t, eng, func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			opt.Minimize(forward(g, in...)[0].Sub(1).Square().Mean())
			return nil
		}, []*kiln.Array{x}, kiln.Training())
		agree("after training")
		mean := model[1].(*nn.BatchNorm).RunningMean
		must(t, eng.Set(mean, et.Random(2, 8)))
		agree("after Set")

		state, err := eng.NewState(kiln.Vars(mean))
		must(t, err)
		defer state.Close()
		for _, own := range state.Vars().All() {
			must(t, eng.Set(own, et.Random(3, 8)))
		}
		got, err := folded.RunWith(t.Context(), state, x)
		must(t, err)
		want, err := plain.RunWith(t.Context(), state, x)
		must(t, err)
		et.Near(t, "with a state", got[0], want[0], et.TolF32)
		agree("after a state")
		must(t, eng.Release(kiln.Vars(mean)))
		agree("after Release")
	})
}

func TestProgramsShareFoldedWeightsAndFreeThem(t *testing.T) {
	eng := et.Open(t, "cpu")
	model := nn.Sequential{nn.NewLinear(512, 512), nn.NewBatchNorm(512)}
	p := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		return []kiln.Tensor{model.Forward(in[0])}
	})
	for rows := 1; rows <= 5; rows++ {
		et.Call(t, p, et.Random(1, rows, 512))
	}
	if inUse, _ := eng.Memory(); inUse>>20 != 2 {
		t.Errorf("five shapes hold %d bytes, want a weight of 1 MiB and one folded copy", inUse)
	}
	p.Close()
	if inUse, _ := eng.Memory(); inUse>>20 != 1 {
		t.Errorf("%d bytes are left, want the weight alone", inUse)
	}
}

func TestModelThatCannotFitIsRefusedWithItsNeeds(t *testing.T) {
	et.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		var model nn.Sequential
		for range 40 {
			model = append(model, nn.NewLinear(1<<17, 1<<17, nn.NoBias()))
		}
		before, _ := eng.Memory()
		_, err := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			return []kiln.Tensor{model.Forward(in[0])}
		}, kiln.Heuristic).Run(t.Context(), et.Random(1, 1, 1<<17))
		fails(t, err, "out of memory", "2621440 MiB for its weights", "smaller model")
		if _, peak := eng.Memory(); peak > before {
			t.Errorf("%d bytes were taken first", peak-before)
		}
	})
}
