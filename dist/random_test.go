package dist_test

import (
	"context"
	"slices"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/dist"
	"github.com/kiln/kiln/internal/testing/enginetest"
)

func TestRanksWithOneSeedDrawApart(t *testing.T) {
	onDevices(t, func(t *testing.T, device string) {
		weight := kiln.NewParam(kiln.Float32, kiln.Normal(0, 1), 8)
		draw := func(eng *kiln.Engine) (noise, weights []float64) {
			out := enginetest.Run(rankT{}, eng, func(g *kiln.Graph, _ ...kiln.Tensor) []kiln.Tensor {
				return []kiln.Tensor{g.Uniform(8), g.Read(weight)}
			}, nil)
			return enginetest.Floats(rankT{}, out[0]), enginetest.Floats(rankT{}, out[1])
		}
		engines := []*kiln.Engine{enginetest.Open(t, device), enginetest.Open(t, device), enginetest.Open(t, device)}
		var noise, weights [3][]float64
		err := dist.Run(t.Context(), engines, func(_ context.Context, g *dist.Group) error {
			noise[g.Rank()], weights[g.Rank()] = draw(engines[g.Rank()])
			return nil
		}, dist.Logger(nil))
		if err != nil {
			t.Fatal(err)
		}
		for rank := range 3 {
			if other := (rank + 1) % 3; slices.Equal(noise[rank], noise[other]) ||
				!slices.Equal(weights[rank], weights[other]) {
				t.Errorf("ranks %d and %d drew %v, and have the weights %v", rank, other, noise, weights)
			}
		}
	})
}
