package grad_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/compiler/grad"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/raw"
	"github.com/kiln/kiln/internal/testing/irtest"
)

// ofSum returns the gradients of the sum of y's elements.
func ofSum(y *ir.Node, xs ...*ir.Node) []*ir.Node {
	return grad.Of([]*ir.Node{y}, []*ir.Node{y.Like(1)}, xs)
}

// count returns how many nodes of an op, and of at least a size, n needs.
func count(n *ir.Node, op ir.Op, size int) int {
	return len(slices.DeleteFunc(ir.Needed(n), func(x *ir.Node) bool { return x.Op != op || x.Size() < size }))
}

func TestNothingFlowsThroughDetachOrIntegers(t *testing.T) {
	x := irtest.Random(&ir.Builder{}, rand.New(rand.NewPCG(1, 0)), ir.F64, 3)
	for i, y := range []*ir.Node{x.Detach(), x.Cast(ir.I32).Cast(ir.F64), x.Unary(ir.OpFloor), x.Like(2)} {
		if ofSum(y.Exp(), x)[0] != nil {
			t.Errorf("case %d has a gradient", i)
		}
	}
}

func TestTermsOf16BitsAreAddedInFloat32(t *testing.T) {
	x := irtest.Random(&ir.Builder{}, rand.New(rand.NewPCG(1, 0)), ir.BF16, 2)
	dx := grad.Of([]*ir.Node{x, x, x}, []*ir.Node{x.Like(256), x.Like(1), x.Like(1)}, []*ir.Node{x})[0]
	if dx.DType != ir.BF16 || dx.In[0].DType != ir.F32 {
		t.Errorf("the gradient is %v, from %v; want bf16, rounded once from f32", dx.Type, dx.In[0].Type)
	}
	irtest.Near(t, "256 + 1 + 1", irtest.Value(t, dx), []float64{258, 258}, 0)
}

// Slices along either axis, gathers and the whole table all add to one gradient, however many there are of each.
func TestTermsAddUp(t *testing.T) {
	for seed := range uint64(300) {
		b, r := &ir.Builder{}, rand.New(rand.NewPCG(seed, 1))
		table := irtest.Random(b, r, []ir.DType{ir.F64, ir.F32, ir.BF16}[seed%3], 6, 4)
		positions, want := b.Iota(ir.I32, ir.Shape{24}, 0).Reshape(6, 4), make([]float64, 24)
		var ys, dys []*ir.Node
		for range 1 + r.IntN(30) {
			axis, kind := r.IntN(2), r.IntN(8)
			start, rows := r.IntN(3), []int32{r.Int32N(4), r.Int32N(4)}[:1+r.IntN(2)]
			length := 1 + r.IntN(2)
			read := func(x *ir.Node) *ir.Node {
				switch kind {
				case 0:
					return x.T()
				case 1, 2:
					shape := ir.Shape{1, 1}.With(axis, len(rows))
					return x.Gather(axis, b.Literal(ir.Type{DType: ir.I32, Shape: shape}, raw.Bytes(rows)))
				}
				return x.Slice(axis, start, length, 1)
			}
			y := read(table)
			ys, dys = append(ys, y), append(dys, irtest.Random(b, r, y.DType, y.Shape...))
			terms := irtest.Value(t, dys[len(dys)-1])
			for i, position := range irtest.Value(t, read(positions)) {
				want[int(position)] += terms[i]
			}
		}
		irtest.Near(t, fmt.Sprint("seed ", seed), irtest.Value(t, grad.Of(ys, dys, []*ir.Node{table})[0]), want, 0)
	}
}

func TestManyRowsMakeOneTable(t *testing.T) {
	const rows = 40
	b := &ir.Builder{}
	table := b.Input(0, ir.Type{DType: ir.F32, Shape: ir.Shape{rows, 4}})
	var sliced, gathered []*ir.Node
	for i := range rows {
		sliced = append(sliced, table.Slice(0, i, 1, 1).Exp())
		gathered = append(gathered, table.Gather(0, b.Input(1+i, ir.Type{DType: ir.I32, Shape: ir.Shape{1, 1}})))
	}
	if dx := ofSum(ir.Concat(0, sliced...), table)[0]; dx.Op != ir.OpConcat || count(dx, ir.OpPad, 0) > 0 {
		t.Errorf("the slices' gradient is a %v with %d pads, want one Concat", dx.Op, count(dx, ir.OpPad, 0))
	}
	dx := ofSum(ir.Concat(0, gathered...), table)[0]
	if count(dx, ir.OpScatter, 0) != rows || count(dx, ir.OpAdd, table.Size()) > 0 {
		t.Errorf("the gathers' gradient adds %d tables, want a chain of scatters", count(dx, ir.OpAdd, table.Size()))
	}
}

func TestALoopHasTheGradientsOfItsUnrolling(t *testing.T) {
	const steps = 4
	for _, reverse := range []bool{false, true} {
		b, r := &ir.Builder{}, rand.New(rand.NewPCG(2, 2))
		first, xs := irtest.Random(b, r, ir.F64, 2, 3), irtest.Random(b, r, ir.F64, steps, 2, 3)
		w, bias, constant := irtest.Random(b, r, ir.F64, 3, 3), irtest.Random(b, r, ir.F64, 3), b.Full(ir.F64, 2, 2, 3)
		view := w.T()
		l := ir.NewLoop(b, steps)
		l.Reverse = reverse
		state, x := l.State(first), l.Slice(xs)
		next := state.MatMul(view).Add(x.Mul(constant)).Add(bias).Unary(ir.OpTanh)
		histories, ys := l.Finish([]*ir.Node{next}, []*ir.Node{next.Mul(x)}, true)
		wrt := []*ir.Node{first, xs, w, view, bias, constant}
		got := ofSum(ys[0].Add(l.Last(histories[0]).Square()), wrt...)

		state, sum := first, first.Like(0)
		for i := range steps {
			position, _, _ := l.Slices(i)
			x := xs.Slice(0, position, 1, 1).Squeeze(0)
			state = state.MatMul(view).Add(x.Mul(constant)).Add(bias).Unary(ir.OpTanh)
			sum = sum.Add(state.Mul(x))
		}
		for i, want := range ofSum(sum.Add(state.Square().Scale(steps)), wrt...) {
			irtest.Near(t, fmt.Sprint("gradient ", i), irtest.Value(t, got[i]), irtest.Value(t, want), 1e-12)
		}
		if count(got[2], ir.OpMatMul, 0) != 1 {
			t.Errorf("the weight's gradient has %d products outside the loops, want 1", count(got[2], ir.OpMatMul, 0))
		}
	}
}
