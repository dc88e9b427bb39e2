package imagejob

import (
	"context"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/internal/job/report"
	"github.com/kiln/kiln/train"
)

// evaluate scores images in one pass, which also notes the class that each is taken for.
func (c *Classifier) evaluate(
	ctx context.Context, eng *kiln.Engine, images *data.Images, opts ...train.Option,
) (train.Totals, *report.Confusion, error) {
	guesses, seen := kiln.NewBuffer(kiln.Int64, kiln.Init{}, images.Len()), kiln.NewBuffer(kiln.Int32, kiln.Init{})
	totals, err := train.Evaluate(ctx, eng, func(m *train.Meter, in ...kiln.Tensor) kiln.Tensor {
		g, logits, rows := m.Graph(), c.logits(in[0], Settings{}), in[0].Dim(0)
		places := g.Arange(kiln.Int32, rows).Add(g.Read(seen))
		g.Assign(guesses, g.Read(guesses).ScatterAdd(0, places, logits.ArgMax(1)))
		g.Assign(seen, g.Read(seen).Add(rows))
		return scoredLoss(m, logits, in[1])
	}, batches(images, scoringBatch), opts...)
	if err != nil {
		return totals, nil, err
	}
	all, err := eng.Get(guesses)
	if err != nil {
		return totals, nil, err
	}
	predicted, err := appendClasses(nil, all)
	if err != nil {
		return totals, nil, err
	}
	return totals, report.NewConfusion(c.Classes, images.Labels(), predicted), nil
}

// confusion returns a [job.Task.Confusion], which compiles only once however many epochs it is called for. A sharded
// model is copied to an engine of its own each time.
func (t *training) confusion(ctx context.Context, c *Classifier) func() (*report.Confusion, error) {
	ctx = context.WithoutCancel(ctx) // an epoch that has ended is recorded whole
	compile := func(eng *kiln.Engine) *kiln.Program {
		return eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			return []kiln.Tensor{c.logits(in[0], Settings{}).ArgMax(1)}
		}, t.run.Engine.Compile()...)
	}
	guess := compile(t.run.FirstEngine())
	return func() (*report.Confusion, error) {
		if t.run.Workers.Sharding() != 0 {
			eng, err := t.run.Unshard(kiln.Vars(c.model))
			if err != nil {
				return nil, err
			}
			defer eng.Close()
			guess = compile(eng)
		}
		var predicted []int
		for batch, err := range batches(t.held, scoringBatch).Open(ctx, data.Epoch{}) {
			if err != nil {
				return nil, err
			}
			out, err := guess.Run(ctx, batch[0])
			if err != nil {
				return nil, err
			}
			predicted, err = appendClasses(predicted, out[0])
			if err != nil {
				return nil, err
			}
		}
		return report.NewConfusion(c.Classes, t.held.Labels(), predicted), nil
	}
}

func appendClasses(classes []int, guesses *kiln.Array) ([]int, error) {
	values, err := kiln.Data[int64](guesses)
	for _, class := range values {
		classes = append(classes, int(class))
	}
	return classes, err
}
