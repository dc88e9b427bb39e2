package train

import (
	"slices"

	"github.com/kiln/kiln"
)

// Loss is traced to give the scalar to minimise, from a tensor for each array of a batch. Unless it adds a metric
// named "loss" itself, what it returns is reported as the mean over the batch's examples, or under [Task.Summed] their
// sum.
type Loss func(m *Meter, in ...kiln.Tensor) kiln.Tensor

const lossName = "loss"

// Meter lets a [Loss] add to the totals of a pass. It is valid only until that function returns.
type Meter struct {
	g       *kiln.Graph
	tally   *tally
	counted bool
	hasLoss bool
	count   kiln.Tensor
}

// Graph returns the step that is being traced.
func (m *Meter) Graph() *kiln.Graph { return m.g }

// Add adds every element of values to a metric, which is reported divided by the number of examples. For an
// accuracy, pass a Bool for each example. No gradient flows through it.
func (m *Meter) Add(name string, values kiln.Tensor) {
	if name == "" {
		m.g.Fail("a metric needs a name")
	}
	m.hasLoss = m.hasLoss || name == lossName
	i := slices.IndexFunc(m.tally.metrics, func(s *sum) bool { return s.name == name })
	if i < 0 {
		i, m.tally.metrics = len(m.tally.metrics), append(m.tally.metrics, &sum{name: name})
	}
	m.tally.metrics[i].add(m.g, values)
}

// Count says how many examples the batch holds: the sum of n's elements, which are integers or bools. The default is
// the length of the first input's first axis, or 1 if there is none.
func (m *Meter) Count(n kiln.Tensor) {
	switch {
	case m.counted:
		m.g.Fail("Count was called twice for one batch")
	case n.DType().IsFloat():
		m.g.Fail("Count of %v%v: it takes integers or bools", n.DType(), n.Shape())
	}
	m.count, m.counted = n, true
}

// measure traces a loss, adds the batch to the tally, and returns the scalar to minimise and the number of examples.
func (t *tally) measure(g *kiln.Graph, task Task, in []kiln.Tensor) (value, examples kiln.Tensor) {
	m := &Meter{g: g, tally: t}
	value = task.Loss(m, in...)
	switch {
	case value.IsZero():
		g.Fail("the loss function returned no tensor")
	case value.Size() != 1:
		g.Fail("the loss has shape %v, and must be a scalar", value.Shape())
	}
	if !m.counted {
		rows := 1
		if len(in) > 0 && in[0].Rank() > 0 {
			rows = in[0].Dim(0)
		}
		m.count = g.Full(kiln.Int64, float64(rows))
	}
	t.examples.add(g, m.count)
	examples = m.count.Sum().Cast(kiln.Int64)
	if !m.hasLoss && task.Summed {
		m.Add(lossName, value)
	} else if !m.hasLoss {
		m.Add(lossName, value.Cast(kiln.Float64).Mul(examples))
	}
	return value, examples
}
