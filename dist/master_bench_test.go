package dist_test

import (
	"context"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/dist"
	et "github.com/kiln/kiln/internal/testing/enginetest"
	"github.com/kiln/kiln/nn"
	"github.com/kiln/kiln/nn/models"
	"github.com/kiln/kiln/optim"
)

const (
	speechBatch = 256
	speechSteps = 320 // of each worker, in one block
)

// speechWorker trains the 440, 6 x 2048, 3000 network on a batch that is already on its device.
type speechWorker struct {
	member
	step *kiln.Program
	in   []*kiln.Array
}

func speechWorkers(b *testing.B, precision kiln.Precision) []speechWorker {
	device := et.Open(b, "cuda").Device()
	model := models.NewMLP(nn.Sigmoid, 440, 2048, 2048, 2048, 2048, 2048, 2048, 3000)
	opt := optim.NewSGD(kiln.Vars(model), 0.01, optim.Momentum(0.9))
	m, err := dist.NewMaster(kiln.Vars(model))
	succeed(b, err)
	b.Cleanup(func() { succeed(b, m.Close()) })
	workers := make([]speechWorker, 2)
	for i := range workers {
		w := &workers[i]
		w.eng = et.Open(b, device)
		w.Worker, err = m.Join(b.Context(), w.eng)
		succeed(b, err)
		for _, a := range []*kiln.Array{et.Random(i, speechBatch, 440), et.Indexes(i, 3000, speechBatch)} {
			uploaded, err := w.eng.Upload(a)
			succeed(b, err)
			w.in = append(w.in, uploaded)
		}
		w.step = w.eng.Compile(func(_ *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
			loss := nn.CrossEntropy(model.Forward(in[0]), in[1])
			opt.Minimize(loss)
			return []kiln.Tensor{loss}
		}, kiln.Training(), kiln.WithPrecision(precision))
		succeed(b, w.train(b.Context(), 0)) // alone, so that nothing disturbs its choice of algorithms
	}
	return workers
}

// train runs one block, with an exchange every few steps or, for 0, none.
func (w speechWorker) train(ctx context.Context, every int) (err error) {
	for i := 1; i <= speechSteps && err == nil; i++ {
		_, err = w.step.Run(ctx, w.in...)
		if err == nil && every > 0 && i%every == 0 {
			err = w.Exchange(ctx)
		}
	}
	if err != nil {
		return err
	}
	return w.eng.Wait(ctx)
}

// BenchmarkMaster compares two workers that share a GPU with one engine that never exchanges. The cases take turns.
func BenchmarkMaster(b *testing.B) {
	for _, precision := range []kiln.Precision{kiln.TF32, kiln.BF16} {
		b.Run(precision.String(), func(b *testing.B) {
			workers := speechWorkers(b, precision)
			cases := []struct {
				name           string
				workers, every int
				took           time.Duration
			}{{"one", 1, 0, 0}, {"one-every8", 1, 8, 0}, {"two-every8", 2, 8, 0}, {"two-every16", 2, 16, 0}}
			for b.Loop() {
				for i, c := range cases {
					var group errgroup.Group
					start := time.Now()
					for _, w := range workers[:c.workers] {
						group.Go(func() error { return w.train(b.Context(), c.every) })
					}
					succeed(b, group.Wait())
					cases[i].took += time.Since(start)
				}
			}
			var rates []float64
			for i, c := range cases {
				rates = append(rates, float64(b.N*c.workers*speechSteps*speechBatch)/c.took.Seconds())
				b.ReportMetric(rates[i], c.name+"-frames/s")
				if c.workers > 1 {
					b.ReportMetric(rates[i]/rates[0], c.name+"/one")
				}
			}
			b.ReportMetric((cases[1].took-cases[0].took).Seconds()*1e3/float64(b.N*speechSteps/8), "ms/exchange")
		})
	}
}
