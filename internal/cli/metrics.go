package cli

import (
	"math"
	"time"

	"github.com/kiln/kiln/internal/job/report"
	"github.com/kiln/kiln/train"
)

// history is a run's metrics and report. Their files are replaced whole after each epoch.
type history struct {
	dir string
	run report.Run
	// waiting keeps the files as they are until an epoch is accepted, because they describe an earlier model.
	waiting bool
	// acceptsAll says that no epoch is thrown away, even one whose model is not the best.
	acceptsAll bool
	kept       int // the epoch in the model's file
}

func (h *history) add(r train.Report) {
	if r.Best {
		h.kept = r.Epoch
	}
	h.run.Epochs = append(h.run.Epochs, report.Epoch{
		Version: report.MetricsVersion, Epoch: r.Epoch, LearnRate: r.Rate, TrainLoss: r.Training.Loss(),
		CVLoss: r.Validation.Loss(), CVAccuracy: accuracy(r.Validation),
		FramesPerSecond: perSecond(r.Training, r.Elapsed), Accepted: r.Best || h.acceptsAll, Kept: h.kept,
	})
}

// write takes the table of a profile, or "".
func (h *history) write(profile string) error {
	if profile != "" {
		h.run.Profile = profile
	}
	if h.waiting && h.kept == 0 {
		return nil
	}
	if err := report.SaveMetrics(h.dir, h.run.Epochs); err != nil {
		return err
	}
	return report.Save(h.dir, h.run)
}

// accuracy returns nil if the objective has none.
func accuracy(t train.Totals) *float64 {
	if share := t.Mean("accuracy"); !math.IsNaN(share) {
		return &share
	}
	return nil
}

func perSecond(t train.Totals, elapsed time.Duration) float64 {
	return float64(t.Examples()) / max(elapsed, time.Microsecond).Seconds() // a coarse clock may measure nothing
}
