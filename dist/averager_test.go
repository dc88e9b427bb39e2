package dist_test

import (
	"context"
	"math"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/dist"
	"github.com/kiln/kiln/internal/testing/enginetest"
)

// blocks compares an averager with the recurrences of block momentum as they are usually written.
func blocks(momentum float64, opts ...dist.Option) scenario {
	return func(ctx context.Context, g *dist.Group, eng *kiln.Engine) error {
		model := struct{ Weight, Mean, Count *kiln.Var }{
			kiln.NewParam(kiln.Float32, kiln.Constant(1)), kiln.NewBuffer(kiln.Float32, kiln.Init{}),
			kiln.NewBuffer(kiln.Int64, kiln.Constant(float64(g.Rank()))),
		}
		a := must(dist.NewAverager(g, kiln.Vars(model), opts...))
		expect := func(name string, v *kiln.Var, want float64) {
			enginetest.Near(rankT{}, name, must(eng.Get(v)), kiln.Scalar(want), tolRounding)
		}
		global, delta, start := 1.0, 0.0, 1.0
		block := func(weights []float64, end func(context.Context, float64) error) {
			change, total := 0.0, 0.0
			for rank, weight := range weights {
				change, total = change+weight*float64(rank+1), total+weight
			}
			own := start + float64(g.Rank()+1)
			if weights[g.Rank()] == 0 {
				own = math.NaN()
			}
			check(eng.Set(model.Weight, kiln.Scalar(own)))
			check(eng.Set(model.Mean, kiln.Scalar(own)))
			check(end(ctx, weights[g.Rank()]))
			expect("the buffer", model.Mean, start+change/total)
			delta = momentum*delta + change/total
			global += delta
			start = global + momentum*delta
			expect("the state", a.State().At(0), global)
		}
		for _, weights := range [][]float64{{1, 1}, {3, 1}, {0, 5}} {
			block(weights, a.Average)
			expect("the look ahead", model.Weight, start)
		}
		check(a.Average(ctx, 0))
		expect("after an empty block", model.Weight, start)
		check(a.Finish(ctx, 0))
		expect("finished after an empty block", model.Weight, global)

		global, delta, start = 7, 0, 7
		check(eng.Set(model.Weight, kiln.Scalar(start)))
		check(a.Reset())
		block([]float64{1, 2}, a.Average)
		expect("after a reset", model.Weight, start)
		block([]float64{2, 1}, a.Finish)
		expect("finished", model.Weight, global)
		expect("the integer", model.Count, float64(g.Rank()))
		if a.Average(ctx, -1) == nil || a.Average(ctx, math.NaN()) == nil {
			panic("a bad weight was accepted")
		}
		return a.Close()
	}
}

func TestAverager(t *testing.T) {
	onDevices(t, func(t *testing.T, device string) {
		for _, play := range []scenario{
			blocks(0.5), blocks(0, dist.BlockMomentum(0)), blocks(0.9, dist.BlockMomentum(0.9)),
		} {
			if err := together(t, device, 2, play); err != nil {
				t.Error(err)
			}
		}
	})
}
