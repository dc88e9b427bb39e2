package kiln

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/engine"
)

// DataError reports data that failed a check while a step ran.
type DataError struct {
	// Index is the position of the first element that failed. Index[0], if there is one, is its row.
	Index []int
	// Held is how many runs changed no variable because of it: the one that failed, and those queued behind it
	// before the error was noticed. It is 0 for a program that changes none.
	Held int

	text string
}

func (e *DataError) Error() string {
	switch e.Held {
	case 0:
		return e.text
	case 1:
		return e.text + "; that run changed no variable"
	}
	return fmt.Sprintf("%s; that run and the %d after it changed no variable", e.text, e.Held-1)
}

// check is a condition on a step's data.
type check struct {
	failed   *ir.Node // Bool
	value    *ir.Node // an integer to report from where it failed, or nil
	site     ir.Site
	describe func(value int64, where string) string
	order    int // among the checks; those of Checked go by when their ops were traced
}

// Check fails the run with a [*DataError] that gives the message, if any element of a Bool tensor is false.
func (g *Graph) Check(ok Tensor, message string) {
	g.checkLive()
	if ok.DType() != Bool {
		g.Fail("Check of %v: it takes a bool tensor", ok.n.Type)
	}
	describe := func(_ int64, where string) string { return message + where }
	g.checks = append(g.checks, check{failed: ok.node().Not(), site: g.b.Here(), describe: describe})
}

// checkIndex makes a run fail if an index lies outside an axis of the given length.
func (g *Graph) checkIndex(index *ir.Node, length int) {
	index = index.Cast(ir.Promote(index.DType, ir.I32))
	failed := index.Lt(index.Scalar(0)).Or(index.Scalar(float64(length - 1)).Lt(index))
	describe := func(value int64, where string) string {
		return fmt.Sprintf("index %d%s is outside 0 to %d", value, where, length-1)
	}
	g.checks = append(g.checks, check{failed: failed, value: index, site: g.b.Here(), describe: describe})
}

// outcome returns two int64 scalars: the number of the first check that failed, or engine.Passed; and a code that holds
// the position of its first bad element and, in the low 32 bits if the check has one, the value there.
func (g *Graph) outcome() (which, code *ir.Node) {
	none := g.b.Const(ir.I64, ir.Scalar{I: engine.Passed})
	which, code = none, none
	for i, c := range slices.Backward(g.checks) {
		g.b.At(c.site, func() {
			at := g.b.Iota(ir.I64, ir.Shape{c.failed.Size()}, 0).Reshape(c.failed.Shape...)
			if c.reportsValue() {
				value := c.value.Cast(ir.I64)
				value = value.Binary(ir.OpMax, at.Scalar(math.MinInt32)).Binary(ir.OpMin, at.Scalar(math.MaxInt32))
				at = at.Scale(1 << 32).Add(value.Shift(1 << 31))
			}
			first := c.failed.Select(at, none).All(ir.OpMin)
			fine := first.Eq(none)
			which, code = fine.Select(which, which.Scalar(float64(i))), fine.Select(code, first)
		})
	}
	return which, code
}

func (c check) reportsValue() bool { return c.value != nil && c.failed.Size() < 1<<31 }

// explain returns what turns a run's outcome into its error. That holds no node, so the trace can be collected.
func explain(checks []check) func(which, code int64, held int) error {
	var explainers []func(code int64) *DataError
	for _, c := range checks {
		explainers = append(explainers, c.explainer())
	}
	return func(which, code int64, held int) error {
		err := explainers[which](code)
		err.Held = held
		return err
	}
}

func (c check) explainer() func(code int64) *DataError {
	shape, hasValue, site, describe := c.failed.Shape, c.reportsValue(), c.site, c.describe
	return func(code int64) *DataError {
		value := int64(0)
		if hasValue {
			code, value = code>>32, code&math.MaxUint32-1<<31
		}
		index, where := shape.Unravel(int(code)), ""
		if len(index) > 0 {
			where = fmt.Sprintf(" in row %d", index[0])
			if shape[1:].Size() > 1 {
				where += fmt.Sprintf(", at %v,", index)
			}
		}
		text := (&ir.Error{Site: site, Text: describe(value, where)}).Error()
		return &DataError{Index: index, text: strings.TrimSuffix(text, ",")}
	}
}
