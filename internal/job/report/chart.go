package report

import (
	"math"
	"slices"
	"strconv"
	"strings"
)

// The edges of a chart's plot, in the units of its picture, which page.html makes 560 by 270.
const plotLeft, plotRight, plotTop, plotBottom = 58, 546, 12, 240

// The marks of a rejected epoch, as paths from its point. An arrow says that it is above the plot.
const cross, arrow = "m-3-3l6 6m0-6l-6 6", "m0 4v-9m-3.5 3.5l3.5-3.5l3.5 3.5"

// maxDots is the most epochs that each get a dot.
const maxDots = 40

// A measure is a number that each epoch has. It is NaN where that is missing.
type measure struct {
	label  string
	of     func(Epoch) float64
	format func(float64) string
}

var (
	trainLoss = measure{"train", func(e Epoch) float64 { return e.TrainLoss }, formatLoss}
	cvLoss    = measure{"cv", func(e Epoch) float64 { return e.CVLoss }, formatLoss}
	accuracy  = measure{
		"cv", percentCorrect, func(v float64) string { return strconv.FormatFloat(v, 'f', 2, 64) + "%" },
	}
	learnRate = measure{
		"", func(e Epoch) float64 { return e.LearnRate }, func(v float64) string { return significant(v, 4) },
	}
	speed = measure{"", func(e Epoch) float64 { return e.FramesPerSecond }, formatSpeed}
)

func percentCorrect(e Epoch) float64 {
	if e.CVAccuracy == nil {
		return math.NaN()
	}
	return 100 * *e.CVAccuracy
}

func (m measure) text(e Epoch) string {
	if v := m.of(e); !math.IsNaN(v) {
		return m.format(v)
	}
	return missing
}

const missing = "–"

func formatLoss(v float64) string {
	if size := math.Abs(v); size >= 1e4 || size < 1e-2 {
		return significant(v, 4)
	}
	return strconv.FormatFloat(v, 'f', 4, 64)
}

func formatSpeed(v float64) string {
	if !(v >= 100 && v < 1e12) {
		return significant(v, 3)
	}
	digits := strconv.Itoa(int(math.Round(v)))
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// A topic says what a chart shows.
type topic struct {
	title, note string
	measures    []measure // the last is the main one
	percent     bool
	fromZero    bool // unless the scale is logarithmic
	ofModel     bool // a rejected epoch's model was thrown away, so the line does not go through it
}

type chart struct {
	Title, Note     string
	XTicks, YTicks  []tick
	Series          []series
	Rejected, Above bool    // it has crosses or arrows; it has arrows
	First, Last     float64 // the epochs at the plot's edges
}

type tick struct {
	At    string
	Label string
}

type series struct {
	Label, Final        string
	Colour              int
	Dashed              bool
	Line, Dots, Crosses string // SVG paths
	Readings            string // each epoch and its value, with spaces between all
}

// draw returns false if no run has a value to show.
func (t topic) draw(runs []Run) (chart, bool) {
	low, high, last := t.extent(runs)
	if low > high {
		return chart{}, false
	}
	x, y := epochAxis(last), t.axis(low, high)
	c := chart{Title: t.title, Note: t.note, First: x.low, Last: x.high}
	if y.log {
		c.Note = strings.TrimPrefix(c.Note+", log scale", ", ")
	}
	for _, v := range x.ticks {
		c.XTicks = append(c.XTicks, tick{string(appendX(nil, x, v)), tickLabel(v)})
	}
	for _, v := range y.ticks {
		label := tickLabel(v)
		if t.percent {
			label += "%"
		}
		c.YTicks = append(c.YTicks, tick{string(appendY(nil, y, v)), label})
	}
	for i, run := range runs {
		for j, m := range slices.Backward(t.measures) {
			s := t.trace(run.Epochs, m, x, y, last <= maxDots)
			if s.Readings == "" {
				continue
			}
			s.Label, s.Colour, s.Dashed = m.label, i%colours, j < len(t.measures)-1
			if len(runs) > 1 {
				s.Label = run.Name
				if s.Dashed {
					s.Label = m.label
				}
			}
			c.Series, c.Rejected = append(c.Series, s), c.Rejected || s.Crosses != ""
			c.Above = c.Above || strings.Contains(s.Crosses, arrow)
		}
	}
	return c, true
}

// extent leaves out the rejected epochs that diverged, which would flatten the others.
func (t topic) extent(runs []Run) (low, high float64, lastEpoch int) {
	low, high = math.Inf(1), math.Inf(-1)
	var rejected []float64
	for _, run := range runs {
		for _, e := range run.Epochs {
			lastEpoch = max(lastEpoch, e.Epoch)
			for _, m := range t.measures {
				switch v := m.of(e); {
				case !plottable(v):
				case t.ofModel && !e.Accepted:
					rejected = append(rejected, v)
				default:
					low, high = min(low, v), max(high, v)
				}
			}
		}
	}
	limit := 3 * math.Abs(high) // infinite if no epoch was accepted
	for _, v := range rejected {
		if v <= limit {
			low, high = min(low, v), max(high, v)
		}
	}
	return low, high, lastEpoch
}

// axis is logarithmic if the values are far apart.
func (t topic) axis(low, high float64) axis {
	switch {
	case t.percent:
		low = min(low, max(high-1, 0)) // a flat line gets its room below, and so never above 100
	case low > 1e-100 && high > 30*low:
		return logAxis(low, high)
	case t.fromZero:
		low = min(low, 0)
	}
	return linearAxis(low, high)
}

func (t topic) trace(epochs []Epoch, m measure, x, y axis, dotted bool) series {
	var line, dots, crosses, readings []byte
	points, final := 0, missing
	for _, e := range epochs {
		v := m.of(e)
		if !plottable(v) {
			continue
		}
		text := m.format(v)
		readings = append(append(append(strconv.AppendInt(readings, int64(e.Epoch), 10), ' '), text...), ' ')
		var room [24]byte
		point := appendY(append(appendX(room[:0], x, float64(e.Epoch)), ' '), y, min(v, y.high))
		if t.ofModel && !e.Accepted {
			shape := cross
			if v > y.high {
				shape = arrow
			}
			crosses = append(append(append(crosses, 'M'), point...), shape...)
			continue
		}
		line = append(append(line, "ML"[min(points, 1)]), point...)
		if !dotted {
			dots = dots[:0] // only the last has one
		}
		dots = append(append(append(dots, 'M'), point...), "h0"...)
		points, final = points+1, text
	}
	return series{
		Final: final, Line: string(line), Dots: string(dots), Crosses: string(crosses), Readings: string(readings),
	}
}

func appendX(b []byte, x axis, v float64) []byte {
	return appendTenths(b, plotLeft+(plotRight-plotLeft)*x.place(v))
}

func appendY(b []byte, y axis, v float64) []byte {
	return appendTenths(b, plotBottom-(plotBottom-plotTop)*y.place(v))
}

// appendTenths writes a positive coordinate, several times faster than strconv.AppendFloat would.
func appendTenths(b []byte, v float64) []byte {
	n := int64(v*10 + 0.5)
	return append(strconv.AppendInt(b, n/10, 10), '.', byte('0'+n%10))
}
