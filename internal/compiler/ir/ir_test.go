package ir_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/testing/irtest"
)

func TestPromotion(t *testing.T) {
	types := []ir.DType{ir.Bool, ir.U8, ir.I32, ir.I64, ir.F16, ir.BF16, ir.F32, ir.F64}
	for i, want := range []string{ // torch.promote_types
		"bool u8 i32 i64 f16 bf16 f32 f64",
		"u8 u8 i32 i64 f16 bf16 f32 f64",
		"i32 i32 i32 i64 f16 bf16 f32 f64",
		"i64 i64 i64 i64 f16 bf16 f32 f64",
		"f16 f16 f16 f16 f16 f32 f32 f64",
		"bf16 bf16 bf16 bf16 f32 bf16 f32 f64",
		"f32 f32 f32 f32 f32 f32 f32 f64",
		"f64 f64 f64 f64 f64 f64 f64 f64",
	} {
		for j, name := range strings.Fields(want) {
			if got := ir.Promote(types[i], types[j]); got.String() != name {
				t.Errorf("%v and %v combine in %v, want %s", types[i], types[j], got, name)
			}
		}
	}
}

// randomViews returns a literal, a chain of views of it, and the one view that does the same.
func randomViews(r *rand.Rand) (x, chain *ir.Node, joined ir.View) {
	x = irtest.Random(&ir.Builder{}, r, ir.F64, 2+r.IntN(6), 1+r.IntN(6), 1+r.IntN(3))
	chain = x.Flip(0)
	joined = chain.Attr.(ir.View)
	for range r.IntN(5) {
		axis, next := r.IntN(chain.Rank()), chain
		switch length, step := chain.Dim(axis), 1+r.IntN(3); r.IntN(5) {
		case 0:
			next = chain.Permute(r.Perm(chain.Rank())...)
		case 1:
			next = chain.Flip(axis)
		case 2:
			start := r.IntN(length)
			next = chain.Slice(axis, start, 1+r.IntN((length-1-start)/step+1), step)
		case 3:
			next = chain.Broadcast(append(ir.Shape{2}, chain.Shape...))
		case 4:
			next = chain.Window(axis, 1+r.IntN((length-1)/step+1), 1+r.IntN(3), step)
		}
		if next != chain {
			chain, joined = next, joined.Then(next.Attr.(ir.View))
		}
	}
	return x, chain, joined
}

func TestViewsCompose(t *testing.T) {
	for seed := range uint64(500) {
		x, chain, joined := randomViews(rand.New(rand.NewPCG(seed, 0)))
		irtest.Near(t, fmt.Sprint("seed ", seed), irtest.Value(t, x.View(chain.Shape, joined)),
			irtest.Value(t, chain), 0)
	}
}

func TestUnviewIsTheAdjointOfAView(t *testing.T) {
	for seed := range uint64(500) {
		r := rand.New(rand.NewPCG(seed, 1))
		x, chain, joined := randomViews(r)
		dy, want := irtest.Random(x.Builder(), r, ir.F64, chain.Shape...), make([]float64, x.Size())
		positions := x.Builder().Iota(ir.I32, ir.Shape{x.Size()}, 0).Reshape(x.Shape...).View(chain.Shape, joined)
		terms := irtest.Value(t, dy)
		for i, position := range irtest.Value(t, positions) {
			want[int(position)] += terms[i]
		}
		dx := ir.Unview(dy, joined, x.Shape)
		irtest.Near(t, fmt.Sprintf("seed %d: %+v of %v", seed, joined, x.Type), irtest.Value(t, dx), want, 0)
		if slices.ContainsFunc(ir.Needed(dx), func(n *ir.Node) bool { return n.Op == ir.OpScatter }) {
			t.Fatalf("seed %d: the adjoint scatters", seed)
		}
	}
}

func TestALoopCapturesEachOuterValueAsItIs(t *testing.T) {
	for _, reverse := range []bool{false, true} {
		b, r := &ir.Builder{}, rand.New(rand.NewPCG(1, 2))
		first, xs := irtest.Random(b, r, ir.F64, 3, 3), irtest.Random(b, r, ir.F64, 4, 3, 3)
		w := irtest.Random(b, r, ir.F64, 3, 3)
		view, constant := w.T(), b.Full(ir.F64, 0.5, 3, 3)
		l := ir.NewLoop(b, 4)
		l.Reverse = reverse
		invariant := w.Exp() // made inside the body, but the same at every step
		step := func(state, x *ir.Node) *ir.Node { return state.Mul(view).Add(x.Mul(constant)).Sub(invariant) }
		histories, _ := l.Finish([]*ir.Node{step(l.State(first), l.Slice(xs))}, nil, false)

		scan := histories[0].Base().In[0]
		if whole := scan.In[2:]; !slices.Equal(whole, []*ir.Node{view, constant, invariant}) {
			t.Errorf("the loop takes %v whole, want the view, the constant and the invariant", ir.Types(whole))
		}
		if err := scan.Attr.(*ir.Scan).Body.Verify(); err != nil {
			t.Error(err)
		}
		want := first
		for i := range 4 {
			if reverse {
				i = 3 - i
			}
			want = step(want, xs.Slice(0, i, 1, 1).Squeeze(0))
		}
		irtest.Near(t, "the last state", irtest.Value(t, l.Last(histories[0])), irtest.Value(t, want), 0)
	}
}

func TestVerifyFindsBrokenGraphs(t *testing.T) {
	matrix := ir.Type{DType: ir.F32, Shape: ir.Shape{2, 3}}
	output := func(g *ir.Graph, n *ir.Node) { g.Outputs = []*ir.Node{n}; g.Collect() }
	add := func(op ir.Op, attr any, in func(x *ir.Node) []*ir.Node) func(*ir.Graph, *ir.Node) {
		return func(g *ir.Graph, x *ir.Node) { output(g, x.Builder().Add(op, matrix, attr, in(x)...)) }
	}
	const unfit = "the types do not fit"
	pastEnd := ir.View{Start: []int{0, 1}, Walks: []ir.Walk{{Axis: 0, Step: 1}, {Axis: 1, Step: 1}}}
	for i, c := range []struct {
		want   string
		damage func(g *ir.Graph, x *ir.Node)
	}{
		{"before its input", func(g *ir.Graph, _ *ir.Node) { slices.Reverse(g.Nodes) }},
		{"not among the nodes", func(g *ir.Graph, x *ir.Node) { g.Outputs[0] = x.Neg() }},
		{"used outside it", func(g *ir.Graph, x *ir.Node) { output(g, ir.NewLoop(x.Builder(), 2).Slice(x)) }},
		{"a tuple", func(g *ir.Graph, x *ir.Node) { output(g, x.Builder().Tuple(x)) }},
		{"updated twice", func(g *ir.Graph, x *ir.Node) {
			g.Updates = slices.Repeat([]ir.Update{{Var: &ir.Var{Type: matrix}, Value: x}}, 2)
		}},
		{unfit, func(g *ir.Graph, x *ir.Node) { g.Inputs[0] = x.T().Type }},
		{unfit, add(ir.OpAdd, nil, func(x *ir.Node) []*ir.Node { return []*ir.Node{x, x.T()} })},
		{unfit, add(ir.OpAdd, nil, func(x *ir.Node) []*ir.Node { return []*ir.Node{x, x.Cast(ir.F64)} })},
		{unfit, add(ir.OpAdd, nil, func(x *ir.Node) []*ir.Node { return []*ir.Node{x} })},
		{unfit, add(ir.OpView, pastEnd, func(x *ir.Node) []*ir.Node { return []*ir.Node{x} })},
		{unfit, add(ir.OpReshape, nil, func(x *ir.Node) []*ir.Node { return []*ir.Node{x.Sum(0)} })},
		{unfit, add(ir.OpMatMul, ir.MatMul{}, func(x *ir.Node) []*ir.Node { return []*ir.Node{x, x} })},
	} {
		g, x := &ir.Graph{Inputs: []ir.Type{matrix}}, new(ir.Builder).Input(0, matrix)
		output(g, x.Exp())
		if err := g.Verify(); err != nil {
			t.Fatal(err)
		}
		c.damage(g, x)
		if err := g.Verify(); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("case %d: got %v, want %q", i, err, c.want)
		}
	}
}
