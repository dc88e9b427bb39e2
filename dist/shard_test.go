package dist_test

import (
	"bytes"
	"context"
	"fmt"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/dist"
	"github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/optim"
)

// mixedModel has a weight that is stored channels-last, one that is used twice, one that is frozen, and sizes that no
// number of ranks divides.
type mixedModel struct {
	Conv                *nn.Conv
	Twice, Frozen, Last *nn.Linear
}

func (m *mixedModel) loss(x, labels kiln.Tensor) kiln.Tensor {
	x = m.Twice.Forward(m.Conv.Forward(x).Tanh().Flatten(1, 3))
	x.Graph().Recompute(func() { x = m.Twice.Forward(m.Frozen.Forward(x.Tanh()).Tanh()) })
	return nn.CrossEntropy(m.Last.Forward(x), labels)
}

var shardedOptimizers = []func(*kiln.VarSet) *optim.Optimizer{
	func(v *kiln.VarSet) *optim.Optimizer { return optim.NewSGD(v, 0.1, optim.Momentum(0.9)) },
	func(v *kiln.VarSet) *optim.Optimizer {
		return optim.NewAdamW(v, 0.01, optim.Epsilon(1e-3), optim.ClipNorm(0.1),
			optim.Accumulate(2), optim.LossScaling())
	},
}

// sharded trains for 20 steps with each rank on its share of a batch and of the model, and compares that with one
// worker on all of both.
func sharded(how dist.Sharding, optimizer int, precision kiln.Precision, tolerance float64) scenario {
	return func(ctx context.Context, g *dist.Group, eng *kiln.Engine) error {
		const rows = 12
		model := &mixedModel{nn.NewConv2d(2, 5, 3), nn.NewLinear(35, 35), nn.NewLinear(35, 35), nn.NewLinear(35, 7)}
		whole, weights := must(kiln.Clone(model)), kiln.Vars(model)
		check(g.Share(ctx, weights))
		check(eng.Copy(kiln.Vars(whole), eng, weights))
		compile := func(m *mixedModel, opts ...kiln.CompileOption) (*kiln.Program, *optim.Optimizer) {
			opt := shardedOptimizers[optimizer](kiln.Vars([]any{m.Conv, m.Twice, m.Last}))
			return eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
				opt.Minimize(m.loss(in[0], in[1]))
				return nil
			}, append(opts, kiln.Training(), kiln.WithPrecision(precision))...), opt
		}
		alone, _ := compile(whole)
		shared, opt := compile(model, g.MeanGrads())
		check(g.Shard(kiln.Vars([]any{weights, opt.State()}), how))
		for step, own := 0, rows/g.Size(); step < 20; step++ {
			x, y := enginetest.Random(step, rows, 2, 3, 9), enginetest.Indexes(step, 7, rows)
			must(alone.Run(ctx, x, y))
			ownX := must(kiln.Data[float32](x))[g.Rank()*own*54:][:own*54]
			ownY := must(kiln.Data[int32](y))[g.Rank()*own:][:own]
			must(shared.Run(ctx, kiln.NewArray(ownX, own, 2, 3, 9), kiln.NewArray(ownY)))
		}
		if _, err := eng.Get(model.Last.Weight); err == nil {
			return fmt.Errorf("a sharded weight was read outside Whole")
		}
		return g.Whole(ctx, func() error {
			var file bytes.Buffer
			saved := kiln.Vars(must(kiln.Clone(whole)))
			check(eng.Save(&file, weights))
			check(eng.Load(&file, saved))
			for i := range saved.Len() {
				enginetest.Near(rankT{}, fmt.Sprint("weight ", i), must(eng.Get(saved.At(i))),
					must(eng.Get(kiln.Vars(whole).At(i))), tolerance)
			}
			return nil
		})
	}
}

var bothShardings = sequence(
	sharded(dist.ShardState, 1, kiln.FP32, tolRounding), sharded(dist.ShardWeights, 0, kiln.FP32, tolRounding),
	sharded(dist.ShardWeights, 1, kiln.BF16, tolBF16),
)

func TestShardsGiveOneWorkersWeights(t *testing.T) {
	onDevices(t, func(t *testing.T, device string) {
		if err := together(t, device, 2, bothShardings); err != nil {
			t.Error(err)
		}
	})
	for size := 3; size <= 4; size++ {
		play := sequence(sharded(dist.ShardState, 0, kiln.FP32, tolRounding),
			sharded(dist.ShardWeights, 1, kiln.FP32, tolRounding))
		if err := together(t, "cpu", size, play); err != nil {
			t.Errorf("%d workers: %v", size, err)
		}
	}
}

// The peak counts all that a rank works in too.
func TestARankHoldsItsShareOfTheModel(t *testing.T) {
	for _, weights := range []kiln.DType{kiln.Float32, kiln.BFloat16} {
		if one, four := peakOfARank(t, 1, weights), peakOfARank(t, 4, weights); float64(four) > 0.35*float64(one) {
			t.Errorf("%v: each of four ranks takes %d bytes, and one rank %d", weights, four, one)
		}
	}
}

// peakOfARank trains a deep model or, if that is of 16 bits, only its first bias.
func peakOfARank(t *testing.T, ranks int, weights kiln.DType) (peak int64) {
	check(together(t, "cpu", ranks, func(ctx context.Context, g *dist.Group, eng *kiln.Engine) error {
		var model nn.Sequential
		width, depth := 128, 32
		if weights != kiln.Float32 {
			width, depth = 512, 128
		}
		for range depth {
			model = append(model, nn.NewLinear(width, width, nn.WeightType(weights)), nn.Tanh)
		}
		trained := kiln.Vars(model)
		if weights != kiln.Float32 {
			trained = kiln.Vars(model[0].(*nn.Linear).Bias)
		}
		opt := optim.NewAdamW(trained, 0.01)
		check(g.Shard(kiln.Vars([]any{model, opt.State()}), dist.ShardWeights))
		_, err := eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			opt.Minimize(model.Forward(in[0]).Sum())
			return nil
		}, kiln.Training(), g.MeanGrads()).Run(ctx, enginetest.Random(1, 2, width))
		if g.Rank() == 0 {
			_, peak = eng.Memory()
		}
		return err
	}))
	return peak
}
