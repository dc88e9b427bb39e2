// Package irtest evaluates graphs and kernels in the plainest way, for the compiler's own tests.
package irtest

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/backend/ref"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
	"github.com/kiln/kiln/internal/raw"
)

// Random returns a literal whose elements are multiples of 1/8 from -1 to 1, which every float type holds exactly.
func Random(b *ir.Builder, r *rand.Rand, d ir.DType, shape ...int) *ir.Node {
	values := make([]float64, ir.Shape(shape).Size())
	for i := range values {
		values[i] = float64(r.IntN(17)-8) / 8
	}
	return b.Literal(ir.Type{DType: d, Shape: shape}, ir.ConvertData(raw.Bytes(values), ir.F64, d))
}

// Floats converts elements.
func Floats(data []byte, d ir.DType) []float64 {
	return raw.As[float64](ir.ConvertData(data, d, ir.F64))
}

// Value computes a node that needs no input and no variable.
func Value(tb testing.TB, n *ir.Node) []float64 {
	tb.Helper()
	return Run(tb, (&ir.Graph{Outputs: []*ir.Node{n}}).Collect(), nil)[0]
}

// Run runs a graph that has no inputs on the reference back end, and updates vars.
func Run(tb testing.TB, g *ir.Graph, vars map[*ir.Var][]float64) (outputs [][]float64) {
	tb.Helper()
	exe, err := ref.Open().Compile(tb.Context(), g, backend.Options{})
	if err != nil {
		tb.Fatal(err)
	}
	var buffers []backend.Buffer
	for _, use := range exe.Vars() {
		data := raw.Make(use.Var.Bytes())
		ir.ConvertInto(data, raw.Bytes(vars[use.Var]), ir.F64, use.Var.DType)
		buffers = append(buffers, &backend.HostBuffer{Data: data})
	}
	var out []backend.Value
	for _, n := range g.Outputs {
		out = append(out, backend.Value{Host: raw.Make(n.Bytes())})
	}
	if _, err := exe.Run(tb.Context(), buffers, nil, out); err != nil {
		tb.Fatal(err)
	}
	for i, use := range exe.Vars() {
		vars[use.Var] = Floats(buffers[i].(*backend.HostBuffer).Data, use.Var.DType)
	}
	for i, n := range g.Outputs {
		outputs = append(outputs, Floats(out[i].Host, n.DType))
	}
	return outputs
}

// Near stops the test unless each element is within tolerance times 1+|want|. A NaN is near nothing.
func Near(tb testing.TB, what string, got, want []float64, tolerance float64) {
	tb.Helper()
	if !slices.EqualFunc(got, want, func(g, w float64) bool { return math.Abs(g-w) <= tolerance*(1+math.Abs(w)) }) {
		tb.Fatalf("%s\ngot  %v\nwant %v", what, got, want)
	}
}

// RunKernel interprets a kernel that draws no random numbers, with every value as a float64. At gives an element's
// place in memory.
func RunKernel(k *loop.Kernel, at func(b *loop.Buffer, index int) *float64) {
	kept, reduced := k.Select(false), k.Select(true)
	for _, i := range k.PartialSums() { // all of which go to the first part
		for index := range k.Code[i].Buffer.Len {
			*at(k.Code[i].Buffer, index) = 0
		}
	}
	for outer := range k.Extent(kept) {
		r := &row{Kernel: k, at: at, totals: map[int]float64{}}
		for inner := range k.Extent(reduced) {
			counters := make([]int, len(k.Dims))
			setCounters(k, counters, kept, outer)
			setCounters(k, counters, reduced, inner)
			r.points = append(r.points, &point{r, counters, map[int]float64{}})
		}
		var stores []func()
		for _, p := range r.points {
			for _, in := range k.Code {
				if in.Kind != loop.Store || len(in.Args) > 1 && p.value(in.Args[1]) == 0 {
					continue
				}
				to, value := at(in.Buffer, p.index(in.Index)), p.value(in.Args[0])
				stores = append(stores, func() {
					if in.Op == ir.OpAdd || in.Parts > 0 {
						value += *to
					}
					*to = value
				})
			}
		}
		for _, store := range stores {
			store()
		}
	}
}

func setCounters(k *loop.Kernel, counters, dims []int, flat int) {
	for _, d := range slices.Backward(dims) {
		counters[d], flat = flat%k.Dims[d], flat/k.Dims[d]
	}
}

// row is the points of a kernel that are reduced together.
type row struct {
	*loop.Kernel
	at     func(*loop.Buffer, int) *float64
	points []*point
	totals map[int]float64
}

type point struct {
	*row
	counters []int
	values   map[int]float64
}

func (p *point) index(x loop.Index) int {
	index := x.Base
	for d, counter := range p.counters {
		index += x.Step(d) * counter
	}
	for _, t := range x.Terms {
		index += t.Scale * int(p.value(t.Value))
	}
	return index
}

func (p *point) value(i int) float64 {
	known := p.values
	if p.Code[i].Kind == loop.Reduce {
		known = p.totals
	}
	if _, ok := known[i]; !ok {
		known[i] = p.compute(p.Code[i])
	}
	return known[i]
}

func (p *point) compute(in loop.Instr) float64 {
	arg := func(i int) float64 { return p.value(in.Args[min(i, len(in.Args)-1)]) }
	switch {
	case in.Kind == loop.Const && in.DType.IsFloat():
		return in.Const.F
	case in.Kind == loop.Const:
		return float64(in.Const.I)
	case in.Kind == loop.Position:
		return float64(p.index(in.Index))
	case in.Kind == loop.Load && len(in.Args) > 0 && arg(0) == 0:
		return 0
	case in.Kind == loop.Load:
		return *p.at(in.Buffer, p.index(in.Index))
	case in.Kind == loop.Reduce:
		total := in.Op.Identity(ir.F64).F
		for _, other := range p.points {
			total = in.Op.Info().Float(total, other.value(in.Args[0]))
		}
		return total
	case in.Op == ir.OpCast:
		return arg(0)
	case in.Op == ir.OpSelect:
		return arg(2 - int(arg(0)))
	case in.Op == ir.OpMulAdd:
		return arg(0)*arg(1) + arg(2)
	case in.DType.IsInt():
		return float64(in.Op.Info().Int(int64(arg(0)), int64(arg(1))))
	}
	return in.Op.Info().Float(arg(0), arg(1))
}
