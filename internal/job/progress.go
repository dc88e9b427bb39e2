package job

import (
	"fmt"
	"io"
	"math"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/kiln/kiln/train"
)

// lineInterval is the time between lines of progress in a log.
const lineInterval = 30 * time.Second

// Progress shows a pass that is under way: as a bar on a terminal, and otherwise as a line now and then.
// A pass that ends before it first reports shows nothing.
type Progress struct {
	con               *Console
	unit              string // what an example is, in the plural
	training, scoring int64  // examples in each kind of pass

	printed time.Duration // into the pass
	bars    *mpb.Progress
	bar     *mpb.Bar
	stderr  io.Writer // where the console wrote before the bar
	figures atomic.Pointer[string]
}

// ScoringProgress returns the display for a pass that scores so many examples. It must be cleared.
func ScoringProgress(con *Console, unit string, examples int64) *Progress {
	return &Progress{con: con, unit: unit, scoring: examples}
}

// Show is a hook for [train.OnProgress].
func (p *Progress) Show(state train.Progress) {
	if state.Done {
		p.Clear()
		return
	}
	label, total, done := "scoring", p.scoring, state.Totals.Examples()
	if state.Training {
		label, total = fmt.Sprintf("epoch %2d", state.Epoch), p.training
	}
	left := time.Duration(float64(state.Elapsed) * float64(total-done) / float64(max(done, 1)))
	figures := fmt.Sprintf("%3d%%  loss %s  %s %s/s  %v left",
		100*done/total, lossText(state.Totals.Loss()), speedText(perSecond(state.Totals, state.Elapsed)), p.unit,
		left.Round(time.Second))
	if !p.con.terminal {
		if state.Elapsed >= p.printed+lineInterval {
			p.printed = state.Elapsed
			p.con.Printf("%s %s", label, figures)
		}
		return
	}
	p.figures.Store(&figures)
	if p.bar == nil {
		p.stderr = p.con.divert(io.Discard)
		p.bars = mpb.New(mpb.WithOutput(p.stderr), mpb.WithAutoRefresh())
		p.con.divert(p.bars) // so that warnings appear above the bar
		p.bar = p.bars.AddBar(total, mpb.BarRemoveOnComplete(),
			mpb.PrependDecorators(decor.Name(label)),
			mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return *p.figures.Load() })))
	}
	p.bar.SetCurrent(done)
}

// Clear ends the display of a pass.
func (p *Progress) Clear() {
	p.printed = 0
	if p.bar == nil {
		return
	}
	p.con.divert(p.stderr)
	p.bar.Abort(true)
	p.bars.Wait()
	p.bar = nil
}

// lossText keeps the loss of a run that diverges from filling the line.
func lossText(loss float64) string {
	if math.Abs(loss) >= 1e6 {
		return fmt.Sprintf("%.4g", loss)
	}
	return fmt.Sprintf("%.4f", loss)
}

func speedText(speed float64) string {
	if speed > 0 && speed <= 0.5 { // which would round to 0
		return fmt.Sprintf("%.2f", speed)
	}
	return fmt.Sprintf("%.0f", speed)
}

// Summary gives the loss of some totals, and their accuracy if they have one.
func Summary(t train.Totals) string {
	if accuracy(t) == nil {
		return "loss " + lossText(t.Loss())
	}
	return fmt.Sprintf("loss %s, accuracy %.2f%%", lossText(t.Loss()), 100**accuracy(t))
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
