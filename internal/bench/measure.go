package bench

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/kiln/kiln"
)

// Result is what was measured of one case.
type Result struct {
	MS         float64 `json:"ms"` // a step, in the median block
	Min        float64 `json:"min"`
	Max        float64 `json:"max"`
	PeakMiB    int64   `json:"peak_mib"`
	Params     int     `json:"params"`
	FirstStepS float64 `json:"first_step_s"` // from opening the engine to the first loss
	FirstLoss  float64 `json:"first_loss"`
	LastLoss   float64 `json:"last_loss"`
}

const (
	blocks      = 7
	blockLength = 150 * time.Millisecond
	warmUpSteps = 20
)

// Measure times a case on an engine that was opened at the given moment, and has done nothing since. It takes the
// median of seven blocks of steps, each of which ends by reading the loss. It also returns the trial, to go on with.
func (c Case) Measure(
	ctx context.Context, eng *kiln.Engine, opened time.Time, opts ...kiln.CompileOption,
) (r Result, t *Trial, err error) {
	t, err = c.Start(eng, opts...)
	if err != nil {
		return r, nil, err
	}
	r.FirstLoss, err = t.Steps(ctx, 1)
	if err != nil {
		return r, nil, err
	}
	r.Params, r.FirstStepS = t.Params, time.Since(opened).Seconds()
	block := func(count int) time.Duration {
		start := time.Now()
		if err == nil {
			r.LastLoss, err = t.Steps(ctx, count)
		}
		if err == nil && (math.IsNaN(r.LastLoss) || math.IsInf(r.LastLoss, 0)) {
			err = errors.New("the loss is not finite")
		}
		return max(time.Since(start)/time.Duration(count), time.Microsecond)
	}
	if block(3) < blockLength/4 {
		block(warmUpSteps)
	}
	count, times := max(2, int(blockLength/block(3))), make([]float64, blocks)
	for i := range times {
		times[i] = block(count).Seconds() * 1e3
	}
	slices.Sort(times)
	_, peak := eng.Memory()
	r.MS, r.Min, r.Max, r.PeakMiB = times[blocks/2], times[0], times[blocks-1], (peak+1<<20-1)>>20
	return r, t, err
}
