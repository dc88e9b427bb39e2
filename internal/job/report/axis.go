package report

import (
	"math"
	"strconv"
	"strings"
)

// An axis maps values from low to high onto 0 to 1.
type axis struct {
	low, high float64
	log       bool
	ticks     []float64
}

func (a axis) place(v float64) float64 {
	if a.log {
		return math.Log(v/a.low) / math.Log(a.high/a.low)
	}
	return (v - a.low) / (a.high - a.low)
}

// plottable keeps out the values that no axis could hold without overflowing. NaN is one.
func plottable(v float64) bool { return math.Abs(v) < 1e100 }

// linearAxis covers low to high, and ends on ticks. So does logAxis.
func linearAxis(low, high float64) axis {
	if size := max(math.Abs(low), math.Abs(high)); size < 1e-100 {
		low, high = 0, 1
	} else if high-low < size*1e-4 {
		low, high = low-math.Abs(low)/20, high+math.Abs(high)/20
	}
	step := roundStep((high - low) / 5)
	first, last := math.Floor(low/step+1e-9), math.Ceil(high/step-1e-9)
	a := axis{low: first * step, high: last * step}
	for i := first; i <= last; i++ {
		a.ticks = append(a.ticks, i*step+0) // adding 0 turns -0 into 0
	}
	return a
}

func logAxis(low, high float64) axis {
	first, last := int(math.Floor(math.Log10(low))), int(math.Ceil(math.Log10(high)))
	factors, stride := []float64{1}, (last-first+5)/6
	if last-first <= 3 {
		factors = []float64{1, 3}
	}
	var ticks []float64
	for power := first; ; power += stride {
		for _, factor := range factors {
			tick := factor * math.Pow10(power)
			if tick <= low {
				ticks = ticks[:0]
			}
			ticks = append(ticks, tick)
			if tick >= high {
				return axis{low: ticks[0], high: tick, log: true, ticks: ticks}
			}
		}
	}
}

// epochAxis covers the epochs up to last, with ticks at whole numbers.
func epochAxis(last int) axis {
	if last <= 1 {
		return axis{low: 0, high: 2, ticks: []float64{1}}
	}
	a := axis{low: 1, high: float64(last)}
	step := max(1, roundStep(a.high/8))
	if step > 2 {
		a.ticks = []float64{1}
	}
	for tick := step; tick <= a.high; tick += step {
		a.ticks = append(a.ticks, tick)
	}
	return a
}

// roundStep returns the least of 1, 2 and 5 times a power of ten that is at least size.
func roundStep(size float64) float64 {
	power := math.Pow10(int(math.Floor(math.Log10(size))))
	for _, factor := range []float64{1, 2, 5} {
		if size <= factor*power*(1+1e-9) {
			return factor * power
		}
	}
	return 10 * power
}

// tickLabel writes a round number briefly.
func tickLabel(v float64) string {
	switch size := math.Abs(v); {
	case size >= 1e9:
	case size >= 1e6:
		return tickLabel(v/1e6) + "M"
	case size >= 1e4:
		return tickLabel(v/1e3) + "k"
	}
	return significant(v, 6)
}

func significant(v float64, digits int) string {
	return shortExponent.Replace(strconv.FormatFloat(v, 'g', digits, 64))
}

var shortExponent = strings.NewReplacer("e-0", "e-", "e+0", "e", "e+", "e")
