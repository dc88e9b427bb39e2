package kaldi

import (
	"math"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/train"
)

const (
	unclipped = " <InputDim> 2 <OutputDim> 2 <CellDim> 3 <ParamRange> 0.8 <DiffClip> 0\n"
	softmax2  = "<Softmax> <InputDim> 2 <OutputDim> 2\n"
)

var recurrentProtos = map[string]string{
	"lstm":      "<LstmProjected>" + unclipped,
	"blstm":     "<BlstmProjected>" + unclipped,
	"recurrent": "<RecurrentComponent> <InputDim> 2 <OutputDim> 2 <ParamScale> 0.8\n",
}

func TestRecurrentGradientsAreDerivatives(t *testing.T) {
	for name, proto := range recurrentProtos {
		t.Run(name, func(t *testing.T) {
			eng, net, x := enginetest.Open(t, "ref"), networkOf(t, proto), enginetest.Random(1, 5, 2)
			vars := kiln.Vars(net)
			program := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
				loss := net.Forward(in[0]).Mul(in[0]).Sum()
				return append(kiln.Grad(loss, vars), loss)
			})
			grads := enginetest.Call(t, program, x)
			for name, v := range vars.All() {
				values, grad := enginetest.Floats(t, must(eng.Get(v))(t)), enginetest.Floats(t, grads[0])
				grads = grads[1:]
				for i, value := range values {
					const h = 1.0 / 256
					var losses []float64
					for _, step := range []float64{h, -h, 0} {
						values[i] = value + step
						if err := eng.Set(v, kiln.NewArray(values, v.Shape()...)); err != nil {
							t.Fatal(err)
						}
						losses = append(losses, must(enginetest.Call(t, program, x)[vars.Len()].Float())(t))
					}
					slope := (losses[0] - losses[1]) / (2 * h)
					if !(math.Abs(slope-grad[i]) < 2e-4*(1+math.Abs(slope))) {
						t.Errorf("%s[%d] has the gradient %v, but the slope %v", name, i, grad[i], slope)
					}
				}
			}
		})
	}
}

func TestStreamsDoNotMixUtterances(t *testing.T) {
	corpus := separable(t, 1, 9, 70, 1, 14, 30, 3, 8)
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		for name, proto := range recurrentProtos {
			net := networkOf(t, proto+softmax2)
			alone := must(Evaluate(t.Context(), eng, net, corpus, Streams(1)))(t)
			packed := must(Evaluate(t.Context(), eng, net, corpus, Streams(3)))(t)
			asTransform := must(Evaluate(t.Context(), eng, networkOf(t, softmax2), corpus,
				Transform(networkOf(t, proto)), BatchSize(8), BufferSize(16)))(t)
			for _, got := range []train.Totals{packed, asTransform} {
				wantNear(t, name, []float64{float64(got.Examples()), got.Loss()}, []float64{135, alone.Loss()})
			}
		}
	})
}

func TestTruncationCarriesTheStateAndCountsEveryFrame(t *testing.T) {
	corpus := separable(t, 1, 9, 23, 1, 14, 5)
	enginetest.Compiled(t, func(t *testing.T, eng *kiln.Engine) {
		net := networkOf(t, recurrentProtos["lstm"]+softmax2)
		r := must(Train(t.Context(), eng, net, corpus, corpus,
			Streams(2), Truncate(4), LearnRate(1e-12), Loop(train.Epochs(1))))(t)[0]
		wantNear(t, "frames and loss", []float64{float64(r.Training.Examples()), r.Training.Loss()},
			[]float64{52, r.Validation.Loss()})
	})
}

func TestAnLSTMLearnsToRemember(t *testing.T) {
	value := func(frame int) int { return frame * frame / 7 % 2 }
	corpus := generated(t, []int{40, 50, 30, 60}, func(frame int) (string, int) {
		return []string{"-1 1", "1 -1"}[value(frame+1)], value(frame)
	})
	eng := enginetest.Open(t, "cpu")
	net := networkOf(t, "<LstmProjected> <InputDim> 2 <OutputDim> 2 <CellDim> 12 <ParamRange> 0.8\n"+softmax2)
	must(Train(t.Context(), eng, net, corpus, corpus, Streams(2), Truncate(10), LearnRate(0.02), Momentum(0.5)))(t)
	if accuracy := must(Evaluate(t.Context(), eng, net, corpus))(t).Mean("accuracy"); !(accuracy > 0.95) {
		t.Errorf("the accuracy on the frame before is %v", accuracy)
	}
}
