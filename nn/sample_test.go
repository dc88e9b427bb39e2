package nn_test

import (
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
)

// Evenly spaced draws, from 0 to the last float under 1, must land on each class in proportion to its probability.
func TestSampleShares(t *testing.T) {
	const n = 500
	draws := make([]float32, n)
	for i := range draws {
		draws[i] = min(float32(i)/(n-1), math.Nextafter32(1, 0))
	}
	probabilities := kiln.NewArray([]float32{0, 0.1, 0.4, 0.2, 0.3, 0})
	cases := []struct {
		name    string
		opts    []nn.Option
		weights [6]float64
	}{
		{"plain", nil, [6]float64{0, 1, 4, 2, 3, 0}},
		{"cooler", []nn.Option{nn.Temperature(0.5)}, [6]float64{0, 1, 16, 4, 9, 0}},
		{"greedy", []nn.Option{nn.Temperature(0)}, [6]float64{2: 1}},
		{"nearly greedy", []nn.Option{nn.Temperature(1e-40)}, [6]float64{2: 1}},
		{"top 2", []nn.Option{nn.TopK(2)}, [6]float64{2: 4, 4: 3}},
		{"top 99", []nn.Option{nn.TopK(99)}, [6]float64{0, 1, 4, 2, 3, 0}},
		{"top 75%", []nn.Option{nn.TopP(0.75)}, [6]float64{2: 4, 3: 2, 4: 3}},
		{"top 75% of the top 3", []nn.Option{nn.TopK(3), nn.TopP(0.75)}, [6]float64{2: 4, 4: 3}},
		{"top next to nothing", []nn.Option{nn.TopP(1e-60)}, [6]float64{2: 1}},
	}
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		out := enginetest.Run(t, eng, func(_ *kiln.Graph, in ...kiln.Tensor) (classes []kiln.Tensor) {
			for _, c := range cases {
				classes = append(classes, nn.Sample(in[0].Log().Add(200).Broadcast(n, 6),
					append(c.opts, nn.Draws(in[1]))...))
			}
			return classes
		}, []*kiln.Array{probabilities, kiln.NewArray(draws)})
		for i, c := range cases {
			var counts [6]float64
			for _, class := range enginetest.Floats(t, out[i]) {
				counts[int(class)]++
			}
			total := 0.0
			for _, w := range c.weights {
				total += w
			}
			for class, w := range c.weights {
				if math.Abs(counts[class]-n*w/total) > 1.5 || w == 0 && counts[class] > 0 {
					t.Errorf("%s: class %d was drawn %v times, want %.1f", c.name, class, counts[class], n*w/total)
				}
			}
		}
	})
}

func TestSampleDrawsAnewAndMarksBadScores(t *testing.T) {
	enginetest.Each(t, func(t *testing.T, eng *kiln.Engine) {
		sample := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			return []kiln.Tensor{nn.Sample(in[0].Broadcast(40, 100, 2))}
		})
		scores := kiln.NewArray([]float64{0, math.Log(3)})
		first := enginetest.Floats(t, enginetest.Call(t, sample, scores)[0])
		second := enginetest.Floats(t, enginetest.Call(t, sample, scores)[0])
		both := 0.0
		for i := range first {
			both += first[i] * second[i] / 4000
		}
		if math.Abs(both-0.75*0.75) > 0.04 {
			t.Errorf("two runs both drew the likelier class for a share of %v, want 9/16", both)
		}
		for _, bad := range [][]float64{{0, math.NaN()}, {math.Inf(1), 0}, {math.Inf(-1), math.Inf(-1)}} {
			if got := enginetest.Floats(t, enginetest.Call(t, sample, kiln.NewArray(bad))[0]); slices.Max(got) != -1 {
				t.Errorf("%v: got class %v, want -1", bad, slices.Max(got))
			}
		}
	})
}
