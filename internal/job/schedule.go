package job

import (
	"context"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/optim"
	"github.com/kiln/kiln/train"
)

// CosineSchedule returns a schedule that rises for a tenth of the updates and falls to nothing along a cosine, and the
// [Task.Rate] that gives its rate in the middle of an epoch.
func (r *Run) CosineSchedule(
	ctx context.Context, epochs, updates int,
) (optim.Option, func(train.Report) (float64, error)) {
	total := min(epochs, 1<<62/updates) * updates
	schedule := func(steps kiln.Tensor) kiln.Tensor {
		return optim.WarmUp(max(total/10, 1))(steps).Mul(optim.Cosine(total, 0)(steps))
	}
	factor := r.FirstEngine().Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		return []kiln.Tensor{schedule(in[0])}
	})
	return optim.WithSchedule(schedule), func(epoch train.Report) (float64, error) {
		out, err := factor.Run(context.WithoutCancel(ctx), kiln.Scalar(float64((epoch.Epoch-1)*updates+updates/2)))
		if err != nil {
			return 0, err
		}
		share, err := out[0].Float()
		return epoch.Rate * share, err
	}
}
