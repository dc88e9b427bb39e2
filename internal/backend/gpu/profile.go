package gpu

import (
	"context"
	"errors"
	"time"

	"github.com/kiln/kiln/cuda"
	"github.com/kiln/kiln/internal/format/profile"
)

// pause keeps the GPU busy while the host queues what follows, so that no step's time includes a wait for the host.
var pause = cuda.NewKernel("pause", `
extern "C" __global__ void pause(long long cycles) {
#ifdef __CUDA_ARCH__
  for (long long start = clock64(); clock64() - start < cycles;) {}
#endif
}`)

const cyclesPerLaunch = 50_000

var origin = time.Now()

// profile runs the steps one after another, and times each.
func (q *queue) profile() (err error) {
	d, steps := q.executable.device, q.executable.plan.Steps
	var events []*cuda.Event
	defer func() {
		for _, event := range events {
			err = errors.Join(err, event.Close())
		}
	}()
	for range len(steps) + 1 {
		event, err := d.ctx.NewEvent(cuda.Timing())
		if err != nil {
			return err
		}
		events = append(events, event)
	}
	one := cuda.Dim{X: 1}
	if err := d.main.Launch(pause, cuda.Config{Grid: one, Block: one},
		cyclesPerLaunch*min(len(events), 400)); err != nil {
		return err
	}
	start := time.Since(origin)
	for i, event := range events {
		if err := d.main.Record(event); err != nil {
			return err
		}
		if i < len(steps) {
			if err := q.launch(d.main, steps[i]); err != nil {
				return err
			}
		}
	}
	if err := d.main.Wait(context.Background()); err != nil {
		return err
	}
	for i, s := range steps {
		took, err := events[i+1].Since(events[i])
		if err != nil {
			return err
		}
		d.recorder.Add(profile.Span{Name: s.Name(), Pos: s.Pos(), Track: d.info.ID(), Start: start, Duration: took})
		start += took
	}
	return nil
}
