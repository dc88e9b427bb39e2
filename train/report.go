package train

import (
	"context"
	"log/slog"
	"time"
)

// Report describes a finished epoch.
type Report struct {
	// Epoch counts from 1.
	Epoch int
	// Rate is the value of the optimizer's rate at the start of the epoch. An optimizer's schedule multiplies that.
	Rate float64
	// Training adds up each batch before its update. Validation is zero without [Validate].
	Training, Validation Totals
	// Elapsed is the time of the training pass, reading included.
	Elapsed time.Duration
	// Best says that the validation loss is the lowest so far. Under [Halving], any other epoch was thrown away.
	Best bool
	// Last says that no epoch follows. A hook does not see it if it, or a later one, is what stops the run.
	Last bool
}

func (r Report) log(ctx context.Context, l *slog.Logger) {
	attrs := []slog.Attr{
		slog.Int("number", r.Epoch), slog.Float64("rate", r.Rate), slog.Duration("elapsed", r.Elapsed),
		r.Training.group("training"),
	}
	if r.Validation.examples != 0 {
		attrs = append(attrs, r.Validation.group("validation"), slog.Bool("best", r.Best))
	}
	l.LogAttrs(ctx, slog.LevelInfo, "epoch", attrs...)
}

func (t Totals) group(key string) slog.Attr {
	attrs := []slog.Attr{slog.Int64("examples", t.examples)}
	for name, mean := range t.All() {
		attrs = append(attrs, slog.Float64(name, mean))
	}
	return slog.GroupAttrs(key, attrs...)
}
