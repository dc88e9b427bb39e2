package train

import (
	"iter"
	"math"
	"slices"

	"github.com/kiln/kiln"
)

// Totals is what a pass has added up.
type Totals struct {
	examples int64
	names    []string
	sums     []float64
}

// Examples returns the number of examples, as [Meter.Count] has them.
func (t Totals) Examples() int64 { return t.examples }

// Loss returns the mean loss of an example.
func (t Totals) Loss() float64 { return t.Mean(lossName) }

// Mean returns a metric's sum divided by the number of examples, or NaN if there is no such metric.
func (t Totals) Mean(name string) float64 {
	if i := slices.Index(t.names, name); i >= 0 {
		return t.sums[i] / float64(t.examples)
	}
	return math.NaN()
}

// All yields the name and the mean of each metric, "loss" among them, in the order in which they were first added.
func (t Totals) All() iter.Seq2[string, float64] {
	return func(yield func(string, float64) bool) {
		for _, name := range t.names {
			if !yield(name, t.Mean(name)) {
				return
			}
		}
	}
}

// addTotals adds in the order given, so that every worker gets the same bits.
func addTotals(parts ...storedTotals) (t Totals) {
	for _, part := range parts {
		t.examples += part.Examples
		for _, m := range part.Metrics {
			if i := slices.Index(t.names, m.Name); i >= 0 {
				t.sums[i] += float64(m.Sum)
			} else {
				t.names, t.sums = append(t.names, m.Name), append(t.sums, float64(m.Sum))
			}
		}
	}
	return t
}

// diverged reports whether the loss has stopped being finite.
func (t Totals) diverged() bool {
	i := slices.Index(t.names, lossName)
	return i >= 0 && (math.IsNaN(t.sums[i]) || math.IsInf(t.sums[i], 0))
}

// tally holds the totals of a pass on the device.
type tally struct {
	examples sum
	metrics  []*sum
}

// sum is one total. It has a lane for each element of the first values that it met, so that adding a batch of that
// size is elementwise and fuses with what computed it; the host adds up the lanes.
type sum struct {
	name  string
	lanes *kiln.Var
}

const maxLanes = 1 << 14

func (s *sum) add(g *kiln.Graph, values kiln.Tensor) {
	d := kiln.Int64
	if values.DType().IsFloat() {
		d = kiln.Float64
	}
	if s.lanes == nil {
		n := values.Size()
		if n == 0 || n > maxLanes {
			n = 1
		}
		s.lanes = kiln.NewBuffer(d, kiln.Init{}, n)
	}
	if s.lanes.DType() != d {
		g.Fail("the metric %q was given both integers and floats", s.name)
	}
	values = values.Detach().Cast(d)
	if n := s.lanes.Shape()[0]; values.Size() == n {
		values = values.Reshape(n)
	} else {
		values = values.Sum().Reshape(1).Pad(0, 0, n-1, 0)
	}
	g.Assign(s.lanes, g.Read(s.lanes).Add(values))
}

// valuesOf returns a variable's elements, once the queued steps are done. A nil variable has none.
func valuesOf[T int64 | float64](eng *kiln.Engine, v *kiln.Var) ([]T, error) {
	if v == nil {
		return nil, nil
	}
	a, err := eng.Get(v)
	if err != nil {
		return nil, err
	}
	return kiln.Data[T](a)
}

func total[T int64 | float64](eng *kiln.Engine, s *sum) (result T, err error) {
	lanes, err := valuesOf[T](eng, s.lanes)
	for _, x := range lanes {
		result += x
	}
	return result, err
}

func (t *tally) read(eng *kiln.Engine) (totals Totals, err error) {
	totals.examples, err = total[int64](eng, &t.examples)
	if err != nil {
		return Totals{}, err
	}
	for _, s := range t.metrics {
		x, err := total[float64](eng, s)
		if err != nil {
			return Totals{}, err
		}
		totals.names, totals.sums = append(totals.names, s.name), append(totals.sums, x)
	}
	return totals, nil
}

// sums returns those that have lanes, the examples first.
func (t *tally) sums() []*sum {
	return slices.DeleteFunc(append([]*sum{&t.examples}, t.metrics...), func(s *sum) bool { return s.lanes == nil })
}

func (t *tally) stored(eng *kiln.Engine, withValues bool) (all []storedSum, err error) {
	for _, s := range t.sums() {
		stored := storedSum{Name: s.name, Float: s.lanes.DType().IsFloat(), Lanes: s.lanes.Shape()[0]}
		if withValues {
			values, err := valuesOf[float64](eng, s.lanes)
			if err != nil {
				return nil, err
			}
			for _, x := range values {
				stored.Values = append(stored.Values, number(x))
			}
		}
		all = append(all, stored)
	}
	return all, nil
}

// restore fills a tally that has not been used.
func (t *tally) restore(all []storedSum) error {
	for i, stored := range all {
		if err := stored.check(); err != nil {
			return err
		}
		d, values := kiln.Int64, make([]float64, stored.Lanes)
		if stored.Float {
			d = kiln.Float64
		}
		for lane, x := range stored.Values {
			values[lane] = float64(x)
		}
		s := sum{stored.Name, kiln.NewBuffer(d, kiln.Values(kiln.NewArray(values)), stored.Lanes)}
		if i == 0 {
			t.examples = s
		} else {
			t.metrics = append(t.metrics, &s)
		}
	}
	return nil
}

func (t *tally) clear(eng *kiln.Engine) error {
	for _, s := range t.sums() {
		if err := eng.Set(s.lanes, kiln.NewArray(make([]int64, s.lanes.Shape()[0]))); err != nil {
			return err
		}
	}
	return nil
}
