package nn_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

type newRecurrent = func(in, hidden int, opts ...nn.Option) *nn.Recurrent

var recurrentKinds = map[string]newRecurrent{"LSTM": nn.NewLSTM, "GRU": nn.NewGRU}

func stateParts(s nn.RecurrentState) tensors {
	return slices.DeleteFunc(tensors{s.H, s.C}, kiln.Tensor.IsZero)
}

func stateOf(parts tensors) nn.RecurrentState {
	parts = append(slices.Clip(parts), kiln.Tensor{})
	return nn.RecurrentState{H: parts[0], C: parts[1]}
}

// chained runs a stack's weights as single layers, each over the whole of its input.
func chained(stack *nn.Recurrent, newLayer newRecurrent, x kiln.Tensor, first tensors, lengths kiln.Tensor) tensors {
	last := make([]tensors, len(first))
	for layer := range first[0].Dim(0) {
		single := newLayer(x.Dim(2), first[0].Dim(2))
		for name := range single.Weights {
			single.Weights[name] = stack.Weights[strings.Replace(name, "_l0", fmt.Sprint("_l", layer), 1)]
		}
		var own tensors
		for _, part := range first {
			own = append(own, part.Slice(0, layer, layer+1))
		}
		var state nn.RecurrentState
		x, state = single.Run(x, stateOf(own), lengths)
		for i, part := range stateParts(state) {
			last[i] = append(last[i], part)
		}
	}
	out := tensors{x}
	for _, parts := range last {
		out = append(out, kiln.Concat(0, parts...))
	}
	return out
}

// A long sequence goes up a stack in pieces. The lengths end before, at and after the edge of a piece.
func TestLongStackIsItsLayersChained(t *testing.T) {
	for name, newLayer := range recurrentKinds {
		for _, steps := range []int{100, 43} {
			t.Run(fmt.Sprint(name, steps), func(t *testing.T) {
				t.Parallel()
				stack := newLayer(3, 5, nn.Layers(3))
				lengths := []int{19, steps, 0, 20, 21, 1, steps - 1}
				in := []*kiln.Array{
					enginetest.Random(1, steps, 7, 3), kiln.NewArray(lengths), enginetest.Random(2, 3, 7, 5),
				}
				if name == "LSTM" {
					in = append(in, enginetest.Random(3, 3, 7, 5))
				}
				enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
					agree(t, evaluate(t, eng, func(in ...kiln.Tensor) tensors {
						wrt := []any{kiln.Vars(stack), in[0], in[2], in[len(in)-1]}
						y, last := stack.Run(in[0], stateOf(in[2:]), in[1])
						whole := andGradients(append(tensors{y}, stateParts(last)...), wrt...)
						return append(whole, andGradients(chained(stack, newLayer, in[0], in[2:], in[1]), wrt...)...)
					}, in...))
				})
			})
		}
	}
}

func TestStateCarriedBetweenRuns(t *testing.T) {
	r := nn.NewLSTM(3, 5, nn.Layers(2), nn.Projection(4), nn.BatchFirst())
	h, c := kiln.NewBuffer(kiln.Float32, kiln.Init{}, 2, 1, 4), kiln.NewBuffer(kiln.Float32, kiln.Init{}, 2, 1, 5)
	x := enginetest.Floats(t, enginetest.Random(1, 48, 3))
	part := func(from, to int) *kiln.Array { return kiln.NewArray(x[3*from:3*to], 1, to-from, 3).Cast(kiln.Float32) }
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		stream := eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) tensors {
			y, last := r.Run(in[0], nn.RecurrentState{H: g.Read(h), C: g.Read(c)}, kiln.Tensor{})
			g.Assign(h, last.H)
			g.Assign(c, last.C)
			return tensors{y}
		})
		var pieces []float64
		for _, piece := range [][2]int{{0, 1}, {1, 24}, {24, 25}, {25, 48}} {
			pieces = append(pieces, enginetest.Floats(t, enginetest.Call(t, stream, part(piece[0], piece[1]))[0])...)
		}
		whole := evaluate(t, eng, func(in ...kiln.Tensor) tensors { return tensors{r.Forward(in[0])} }, part(0, 48))
		hasElements(t, "the output", whole[0], pieces...)
	})
}

func TestPaddingOfSequencesReachesNothing(t *testing.T) {
	r := nn.NewGRU(3, 4, nn.Bidirectional())
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		agree(t, evaluate(t, eng, func(in ...kiln.Tensor) tensors {
			short, end := r.Run(in[0], nn.RecurrentState{}, kiln.Tensor{})
			long, last := r.Run(in[0].Pad(0, 0, 3, math.NaN()), nn.RecurrentState{}, in[1])
			return append(andGradients(tensors{long, last.H}, in[0], kiln.Vars(r)),
				andGradients(tensors{short.Pad(0, 0, 3, 0), end.H}, in[0], kiln.Vars(r))...)
		}, enginetest.Random(1, 4, 2, 3), kiln.NewArray([]int32{4, 4})))
	})
}

func TestDropoutBetweenRecurrentLayers(t *testing.T) {
	r := nn.NewRNN(3, 8, nn.Layers(2), nn.DropoutRate(0.5))
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		out := enginetest.Run(t, eng, func(g *kiln.Graph, in ...kiln.Tensor) tensors {
			y, last := r.Run(in[0], nn.RecurrentState{}, kiln.Tensor{})
			var dropped nn.RecurrentState
			g.With(func() { y, dropped = r.Run(in[0], nn.RecurrentState{}, kiln.Tensor{}) }, kiln.Training())
			return tensors{dropped.H.Sub(last.H).Abs().Max(1, 2).Greater(1e-3), y.NotEqual(0).Min()}
		}, []*kiln.Array{enginetest.Random(1, 6, 2, 3)})
		hasElements(t, "whether each layer's state changed", out[0], 0, 1)
		hasElements(t, "whether the last layer's output is whole", out[1], 1)
	})
}
