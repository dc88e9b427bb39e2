package emit

import (
	"bytes"
	"errors"
	"math"
	"math/bits"
	"reflect"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/onnx/wire"
	"github.com/kiln/kiln/internal/raw"
)

// The limits on dynamic axes. Each one doubles the number of traces.
const (
	MaxAxes   = 4
	LeastMost = 7 // of a limit on one's length, below which there are too few to try
)

// Axis is a dynamic axis.
type Axis struct {
	Name string
	Most int // its greatest length, or 0
}

// lengths returns three to trace with, for the axis at an index. They are far apart and, if there is room, unlike any
// common length and multiples of [ir.ScanAlignment], so that a loop pads nothing that grows with the axis.
func (a Axis) lengths(index int) [3]int {
	const unit = ir.ScanAlignment
	counts := [MaxAxes][3]int{{61, 131, 263}, {19, 43, 89}, {17, 37, 71}, {13, 29, 59}}[index]
	top, step := counts[2], unit
	switch {
	case a.Most == 0 || a.Most > unit*top:
		return [3]int{unit * counts[0], unit * counts[1], unit * top}
	case a.Most < 8*unit:
		step = 1
	}
	top = (a.Most - 1) / step
	return [3]int{top / 3 * step, 2 * top / 3 * step, top * step}
}

// Trials returns the lengths that the axes have in each trace. First come all the combinations of two for each axis,
// which fix a polynomial, and then two that test it. In the last no length is aligned.
func Trials(axes []Axis) [][]int {
	if len(axes) == 0 {
		return [][]int{nil}
	}
	corners := 1 << len(axes)
	trials := make([][]int, corners+2)
	for i, a := range axes {
		lengths := a.lengths(i)
		for corner := range corners {
			trials[corner] = append(trials[corner], lengths[corner>>i&1])
		}
		trials[corners] = append(trials[corners], lengths[2])
		trials[corners+1] = append(trials[corners+1], (lengths[1]-1)|1)
	}
	return trials
}

// merger writes, at the head of a graph, the numbers in which its drafts differ.
type merger struct {
	*scope
	axes    []Axis
	trials  [][]int
	product map[int]string // of the lengths of each set of axes, which has a bit for each
}

// Merge returns one graph for any lengths, given a draft for each of the [Trials]. It takes the first draft apart.
func Merge(axes []Axis, drafts []*Draft) (*wire.Graph, error) {
	first, g := drafts[0], drafts[0].Graph
	differs := func(d *Draft) bool { return !reflect.DeepEqual(g.Nodes, d.Graph.Nodes) }
	loops := slices.ContainsFunc(g.Nodes, func(n *wire.Node) bool { return n.Op == "Scan" })
	if loops && differs(drafts[len(drafts)-1]) { // as it does by padding alone
		drafts = drafts[:len(drafts)-1]
	}
	if slices.ContainsFunc(drafts[1:], differs) {
		return nil, errors.New("the function's ops depend on the size of a dynamic axis: export it for a fixed size")
	}
	m := &merger{&scope{Draft: first, graph: &wire.Graph{}}, axes, Trials(axes)[:len(drafts)], map[int]string{}}
	for i, v := range g.Inputs {
		for axis := range v.Dims {
			found := m.dim(drafts, func(g *wire.Graph) *wire.Dim { return &g.Inputs[i].Dims[axis] })
			if found >= 0 && m.product[1<<found] == "" {
				length := m.op("Shape", v.Name, intAttr("start", axis), intAttr("end", axis+1))
				m.product[1<<found] = m.op("Squeeze", length, m.inline(ir.Shape{1}, []int{0}))
			}
		}
	}
	for i, v := range g.Outputs {
		for axis := range v.Dims {
			m.dim(drafts, func(g *wire.Graph) *wire.Dim { return &g.Outputs[i].Dims[axis] })
		}
	}
	for i, c := range first.constants {
		var at []*wire.Tensor
		for _, d := range drafts {
			at = append(at, d.constants[i])
		}
		value := &wire.Attr{Name: "value", Kind: wire.KindTensor, Tensor: c}
		n := &wire.Node{Op: "Constant", Outputs: []string{c.Name}, Attrs: []*wire.Attr{value}}
		if slices.ContainsFunc(at, func(other *wire.Tensor) bool { return !bytes.Equal(c.Data, other.Data) }) {
			terms := m.fit(at)
			if terms == nil {
				return nil, &ir.Error{Site: first.sites[i], Text: "a constant or a length here is not a whole number " +
					"plus whole multiples of the dynamic axes and their products: export for a fixed size"}
			}
			n.Op, n.Inputs, n.Attrs[0] = "Cast", []string{m.polynomial(c.Shape, terms)}, intAttr("to", int(c.Element))
		}
		m.graph.Nodes = append(m.graph.Nodes, n)
	}
	g.Nodes = append(m.graph.Nodes, g.Nodes...)
	return g, nil
}

// dim makes a length of the first draft dynamic if it differs in the others. It returns the axis that it is, or -1.
func (m *merger) dim(drafts []*Draft, pick func(*wire.Graph) *wire.Dim) int {
	var lengths []int
	for _, d := range drafts {
		lengths = append(lengths, pick(d.Graph).Length)
	}
	if slices.Min(lengths) == slices.Max(lengths) {
		return -1
	}
	d := pick(drafts[0].Graph)
	d.Length = -1
	for i, a := range m.axes {
		if slices.EqualFunc(lengths, m.trials, func(length int, trial []int) bool { return length == trial[i] }) {
			d.Name = a.Name
			return i
		}
	}
	return -1
}

// inline writes integers as a node.
func (s *scope) inline(shape ir.Shape, values []int) string {
	t := newTensor(ir.Type{DType: ir.I64, Shape: shape}, raw.Bytes(values))
	return s.op("Constant", &wire.Attr{Name: "value", Kind: wire.KindTensor, Tensor: t})
}

// fit returns, for each set of axes and each element of a constant, the whole number by which it multiplies the product
// of their lengths. If no such sum gives the constant in every trial, it returns nil.
func (m *merger) fit(at []*wire.Tensor) [][]int {
	var values [][]float64
	for _, c := range at {
		if !c.Same(at[0].Type) {
			return nil
		}
		values = append(values, raw.As[float64](ir.ConvertData(c.Data, c.DType, ir.F64)))
	}
	terms := make([][]int, 1<<len(m.axes))
	factors := make([]float64, len(terms))
	for i := range values[0] {
		for set := range factors {
			factors[set] = values[set][i]
		}
		for axis := range m.axes { // each pair of values along it becomes an offset and a slope
			low, high := float64(m.trials[0][axis]), float64(m.trials[1<<axis][axis])
			for set := range factors {
				if with := set | 1<<axis; with != set {
					factors[with] = (factors[with] - factors[set]) / (high - low)
					factors[set] -= factors[with] * low
				}
			}
		}
		for trial, lengths := range m.trials {
			if evaluate(factors, lengths) != values[trial][i] {
				return nil
			}
		}
		for set, factor := range factors {
			terms[set] = append(terms[set], int(factor))
		}
	}
	return terms
}

// evaluate returns the value of a polynomial, with its factors cut to whole numbers.
func evaluate(factors []float64, lengths []int) (sum float64) {
	for set, factor := range factors {
		term := math.Trunc(factor)
		for axis, length := range lengths {
			if set>>axis&1 == 1 {
				term *= float64(length)
			}
		}
		sum += term
	}
	return sum
}

func (m *merger) polynomial(shape ir.Shape, terms [][]int) string {
	sum := m.inline(shape, terms[0])
	for set := 1; set < len(terms); set++ {
		if slices.ContainsFunc(terms[set], func(factor int) bool { return factor != 0 }) {
			sum = m.op("Add", sum, m.op("Mul", m.productOf(set), m.inline(shape, terms[set])))
		}
	}
	return sum
}

func (m *merger) productOf(set int) string {
	if m.product[set] == "" {
		lowest := 1 << bits.TrailingZeros(uint(set))
		m.product[set] = m.op("Mul", m.product[lowest], m.productOf(set-lowest))
	}
	return m.product[set]
}
