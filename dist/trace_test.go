package dist_test

import (
	"context"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/dist"
	"github.com/kiln/kiln/internal/testing/enginetest"
)

const (
	tolRounding = 1e-5
	tolBF16     = 5e-3
)

func TestSharesOfABatchGiveOneWorkersWeights(t *testing.T) {
	onDevices(t, func(t *testing.T, device string) {
		for _, size := range []int{1, 2, 3} {
			if err := together(t, device, size, sharedBatches(tolRounding), dist.BucketBytes(600)); err != nil {
				t.Errorf("%d workers: %v", size, err)
			}
		}
		if err := together(t, device, 2, sharedBatches(tolBF16), dist.BF16Grads()); err != nil {
			t.Errorf("in bf16: %v", err)
		}
	})
}

// gradients has each rank but the last contribute x to the gradient of three variables. The last has a constant loss.
func gradients(x float32, dump *strings.Builder, want float32) scenario {
	return func(ctx context.Context, g *dist.Group, eng *kiln.Engine) error {
		var vars []*kiln.Var
		for range 3 {
			vars = append(vars, kiln.NewParam(kiln.Float32, kiln.Init{}, 2))
		}
		opts := []kiln.CompileOption{g.SumGrads()}
		if g.Rank() == 0 {
			opts = append(opts, kiln.Dump(dump))
		}
		grads := enginetest.Run(rankT{}, eng, func(graph *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			loss := graph.Full(kiln.Float32, 0)
			if g.Rank() < max(g.Size()-1, 1) {
				loss = in[0].Mul(graph.Read(vars[0]).Add(vars[1]).Add(vars[2])).Sum()
			}
			return kiln.Grad(loss, kiln.Vars(vars))
		}, []*kiln.Array{kiln.Scalar(x)}, opts...)
		for _, grad := range grads {
			enginetest.Near(rankT{}, "a gradient", grad, kiln.NewArray([]float32{want, want}), 0)
		}
		return nil
	}
}

func TestGradientOptions(t *testing.T) {
	const x = 1 + 1.0/1024 // which bfloat16 rounds to 1
	for name, c := range map[string]struct {
		size, sums int
		want       float32
		opts       []dist.Option
	}{
		"alone":          {1, 0, x, []dist.Option{dist.BF16Grads()}},
		"one bucket":     {3, 1, 2 * x, nil},
		"two buckets":    {3, 2, 2 * x, []dist.Option{dist.BucketBytes(16)}},
		"a bucket each":  {3, 3, 2 * x, []dist.Option{dist.BucketBytes(1)}},
		"half the bytes": {3, 1, 2, []dist.Option{dist.BF16Grads(), dist.BucketBytes(12)}},
	} {
		var dump strings.Builder
		if err := together(t, "cpu", c.size, gradients(x, &dump, c.want), c.opts...); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		_, plan, _ := strings.Cut(dump.String(), "== schedule")
		plan, _, _ = strings.Cut(plan, "\n== ")
		if got := strings.Count(plan, "all-reduce"); got != c.sums {
			t.Errorf("%s: the plan has %d sums, want %d:\n%s", name, got, c.sums, plan)
		}
	}
}
