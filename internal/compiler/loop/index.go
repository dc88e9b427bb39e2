package loop

import (
	"slices"
	"strconv"
)

// Index is Base, plus each loop counter times its step, plus terms that are computed.
type Index struct {
	Base  int
	Steps []int // nil if all are 0
	Terms []Term
}

// Term is the value of an integer instruction, times Scale.
type Term struct{ Value, Scale int }

// Step returns how much the index grows along a dimension, leaving out its terms.
func (x Index) Step(dim int) int {
	if x.Steps == nil {
		return 0
	}
	return x.Steps[dim]
}

// Plus returns x + scale*y.
func (x Index) Plus(y Index, scale int) Index {
	if scale == 0 {
		return x
	}
	x.Base += scale * y.Base
	if y.Steps != nil {
		steps := make([]int, len(y.Steps))
		for d := range steps {
			steps[d] = x.Step(d) + scale*y.Steps[d]
		}
		x.Steps = steps
	}
	for _, t := range y.Terms {
		x.Terms = append(slices.Clip(x.Terms), Term{t.Value, scale * t.Scale})
	}
	return x
}

// Equal reports whether two indexes are the same, term for term.
func (x Index) Equal(y Index) bool {
	for d := range max(len(x.Steps), len(y.Steps)) {
		if x.Step(d) != y.Step(d) {
			return false
		}
	}
	return x.Base == y.Base && slices.Equal(x.Terms, y.Terms)
}

// Range returns the least and greatest value of the index without its terms.
func (x Index) Range(dims []int) (least, most int) {
	least, most = x.Base, x.Base
	for d, step := range x.Steps {
		reach := step * (dims[d] - 1)
		least, most = least+min(reach, 0), most+max(reach, 0)
	}
	return least, most
}

// Append writes the index as text, the same for equal ones.
func (x Index) Append(text []byte) []byte {
	text = strconv.AppendInt(text, int64(x.Base), 10)
	product := func(scale int, name byte, n int) {
		text = strconv.AppendInt(append(text, '+'), int64(scale), 10)
		text = strconv.AppendInt(append(text, '*', name), int64(n), 10)
	}
	for d, step := range x.Steps {
		if step != 0 {
			product(step, 'i', d)
		}
	}
	for _, t := range x.Terms {
		product(t.Scale, 'v', t.Value)
	}
	return text
}
