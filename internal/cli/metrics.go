package cli

import (
	"bytes"
	"encoding/json"
	"io"
	"math"
	"time"

	"github.com/kiln/kiln/internal/atomicfile"
	"github.com/kiln/kiln/train"
)

// metricsFile is a run's metrics.jsonl. It is replaced whole after each epoch, so it never ends in half a line.
type metricsFile struct {
	path  string
	lines bytes.Buffer
	// waiting keeps the file as it is until an epoch is accepted, because it describes an earlier model.
	waiting bool
}

type metricsLine struct {
	Epoch           int      `json:"epoch"`
	LearnRate       float64  `json:"learn_rate"`
	TrainLoss       float64  `json:"train_loss"`
	CVLoss          float64  `json:"cv_loss"`
	CVAccuracy      *float64 `json:"cv_accuracy,omitempty"`
	FramesPerSecond float64  `json:"frames_per_s"`
	Accepted        bool     `json:"accepted"`
}

func (f *metricsFile) add(r train.Report) error {
	err := json.NewEncoder(&f.lines).Encode(metricsLine{
		Epoch: r.Epoch, LearnRate: r.Rate, TrainLoss: r.Training.Loss(),
		CVLoss: r.Validation.Loss(), CVAccuracy: accuracy(r.Validation),
		FramesPerSecond: perSecond(r.Training, r.Elapsed), Accepted: r.Best,
	})
	if f.waiting = f.waiting && !r.Best; err != nil || f.waiting {
		return err
	}
	return atomicfile.Write(f.path, func(w io.Writer) error {
		_, err := w.Write(f.lines.Bytes())
		return err
	})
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
