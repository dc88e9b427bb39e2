package compiler

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/testing/irtest"
)

// sketch builds a graph from literals and variables.
type sketch struct {
	*ir.Builder
	t      *testing.T
	r      *rand.Rand
	graph  ir.Graph
	values map[*ir.Var][]float64
}

func newSketch(t *testing.T, seed uint64) *sketch {
	return &sketch{Builder: &ir.Builder{}, t: t, r: rand.New(rand.NewPCG(seed, 0)), values: map[*ir.Var][]float64{}}
}

func (s *sketch) data(shape ...int) *ir.Node { return irtest.Random(s.Builder, s.r, ir.F32, shape...) }

func (s *sketch) variable(shape ...int) *ir.Node {
	first := s.data(shape...)
	v := &ir.Var{Name: fmt.Sprint("v", len(s.values)), Type: first.Type}
	s.values[v] = irtest.Value(s.t, first)
	return s.Read(v)
}

func (s *sketch) update(variable, value *ir.Node) {
	s.graph.Updates = append(s.graph.Updates, ir.Update{Var: variable.Attr.(*ir.Var), Value: value})
}

func (s *sketch) hold(held bool) {
	s.graph.Hold = s.Literal(ir.Type{DType: ir.Bool}, []byte{byte(btoi(held))})
}

func (s *sketch) finish(outputs ...*ir.Node) *ir.Graph {
	s.graph.Outputs = outputs
	return s.graph.Collect()
}

// run returns a graph's outputs, and then the next values of the variables that the sketch updates.
func (s *sketch) run(g *ir.Graph) [][]float64 {
	g = g.Rewrite(func(_ *ir.Rewriter, old *ir.Node, in []*ir.Node) *ir.Node {
		if old.Op != ir.OpMatMul || old.IsPlainProduct() { // the reference knows no other
			return nil
		}
		return old.Attr.(ir.MatMul).Expand(in)[0]
	})
	values := maps.Clone(s.values)
	results := irtest.Run(s.t, g, values)
	for _, u := range s.graph.Updates {
		results = append(results, values[u.Var])
	}
	return results
}

func count(g *ir.Graph, is func(*ir.Node) bool) int {
	return len(slices.DeleteFunc(slices.Clone(g.Nodes), func(n *ir.Node) bool { return !is(n) }))
}

func isOp(op ir.Op) func(*ir.Node) bool { return func(n *ir.Node) bool { return n.Op == op } }

func hasAttr(attr any) func(*ir.Node) bool {
	return func(n *ir.Node) bool { return n.Op == ir.OpMatMul && n.Attr == attr }
}

func claimAll(*ir.Node) (Claim, bool) { return Claim{}, true }

// scanWith returns the last state of a loop that multiplies by a matrix, and keeps its products.
func scanWith(s *sketch, w *ir.Node) *ir.Node {
	l := ir.NewLoop(s.Builder, 3)
	histories, _ := l.Finish([]*ir.Node{l.State(s.data(2, 4)).MatMul(w).Add(l.Slice(s.data(3, 2, 4)))}, nil, true)
	return l.Last(histories[0])
}

func TestEachPassRewritesAndKeepsTheResult(t *testing.T) {
	target := Target{Claim: claimAll, VectorBytes: 16, Bias: true}
	for _, c := range []struct {
		pass          string
		build         func(s *sketch) *ir.Node
		counted       func(*ir.Node) bool
		before, after int
	}{
		{"trim loops", func(s *sketch) *ir.Node { return scanWith(s, s.data(4, 4)) },
			func(n *ir.Node) bool { return len(n.Results) == 2 }, 1, 0},
		{"expand", func(s *sketch) *ir.Node { return s.data(2, 0).MatMul(s.data(0, 3)).Detach().Exp() },
			func(n *ir.Node) bool { return n.Op == ir.OpMatMul || n.Op == ir.OpDetach }, 2, 0},
		{"spell out taps", func(s *sketch) *ir.Node {
			w := ir.Windows{
				In: []int{9}, Size: []int{3}, Stride: []int{2}, Dilation: []int{2}, Before: []int{1}, After: []int{1},
			}
			x := s.data(2, 2, 9)
			y := ir.Conv{Windows: w, Groups: 1, Result: ir.ConvOutput}.Of(x, s.data(4, 2, 3))
			return ir.Conv{Windows: w, Groups: 1, Result: ir.ConvWeight}.Of(x, y.Scale(0.1))
		}, isOp(ir.OpComposite), 2, 0},
		{"widen images", func(s *sketch) *ir.Node {
			pair := func(n int) []int { return []int{n, n} }
			w := ir.Windows{
				In: pair(7), Size: pair(3), Stride: pair(2), Dilation: pair(1), Before: pair(1), After: pair(1),
			}
			return ir.Conv{Windows: w, Groups: 1, Result: ir.ConvOutput}.Of(s.data(1, 3, 7, 7), s.data(4, 3, 3, 3))
		}, func(n *ir.Node) bool { return n.Op == ir.OpComposite && n.In[0].Dim(1)%4 == 0 }, 0, 1},
		{"simplify", func(s *sketch) *ir.Node {
			x := s.data(3)
			return x.Broadcast(ir.Shape{2, 3}).Exp().Scale(1).Add(x.Broadcast(ir.Shape{2, 3}).T().T().Exp())
		}, func(n *ir.Node) bool { return n.Op.Elementwise() && n.Size() == 6 || n.Op == ir.OpExp }, 4, 1},
		{"move views into loops", func(s *sketch) *ir.Node { return scanWith(s, s.data(4, 4).T()) },
			(*ir.Node).IsTranspose, 1, 0},
		{"pack attention", attentionGradients, isOp(ir.OpConcat), 1, 0},
		{"stage reductions", func(s *sketch) *ir.Node { return s.data(2100, 4, 4).Sum(0, 2) },
			isOp(ir.OpReduce), 1, 2},
		{"join products", func(s *sketch) *ir.Node {
			x := s.data(2, 4)
			return x.MatMul(s.variable(3, 4).T()).Mul(x.MatMul(s.variable(3, 4).T()))
		}, isOp(ir.OpMatMul), 2, 0},
		{"fold operands", func(s *sketch) *ir.Node {
			return s.data(2, 4).MatMul(s.data(4, 8)).Add(s.variable(8)).MatMul(s.data(8, 2))
		}, hasAttr(ir.MatMul{Bias: true}), 0, 1},
		{"fold operands", func(s *sketch) *ir.Node {
			v := s.variable(4, 4)
			s.update(v, v.Scale(0.5).Sub(s.data(4, 2).MatMul(s.data(2, 4)).Scale(2)))
			return v
		}, hasAttr(ir.MatMul{Accumulate: true}), 0, 1},
		{"layout", func(s *sketch) *ir.Node { return s.data(2, 4).Flip(1).MatMul(s.data(3, 4).T()) },
			isOp(ir.OpCopy), 0, 1},
	} {
		t.Run(c.pass, func(t *testing.T) {
			s, target := newSketch(t, 1), target
			if c.pass == "pack attention" {
				byToken := Claim{Out: slices.Repeat([][]int{{0, 2, 1, 3}}, 3)}
				target.Claim = func(*ir.Node) (Claim, bool) { return byToken, true }
			}
			g := s.finish(c.build(s))
			before, want := count(g, c.counted), s.run(g)
			g = passes[slices.IndexFunc(passes, func(p pass) bool { return p.name == c.pass })].run(g, &target)
			if after := count(g, c.counted); before != c.before || after != c.after {
				t.Errorf("the count went from %d to %d, want %d to %d:\n%v", before, after, c.before, c.after, g)
			}
			irtest.Near(t, "the results", slices.Concat(s.run(g)...), slices.Concat(want...), 1e-6)
		})
	}
}

// attentionGradients joins those of q, k and v token by token, as the gradient of one projection does.
func attentionGradients(s *sketch) *ir.Node {
	var in []*ir.Node
	for _, width := range []int{4, 4, 4, 4, 1, 4} {
		in = append(in, s.data(1, 2, 3, width))
	}
	grads := ir.Apply(ir.AttentionGrad{Forward: ir.Attention{Scale: 0.5}}, ir.Types(in[:3]), in...)
	for i, dx := range grads {
		grads[i] = dx.Swap(1, 2).Reshape(1, 3, 8)
	}
	return ir.Concat(2, grads...)
}

func TestLargeProductsAreAligned(t *testing.T) {
	s := newSketch(t, 1)
	g := s.finish(s.Full(ir.F32, 1, 512, 513).MatMul(s.Full(ir.F32, 1, 513, 515)))
	g = alignProducts(g, &Target{VectorBytes: 16})
	product := g.Outputs[0].Base()
	if got := fmt.Sprint(ir.Types(product.In), g.Outputs[0].Type); got != "[f32[512 516] f32[516 516]] f32[512 515]" {
		t.Errorf("the operands and the result are %s", got)
	}
}

func TestBF16ReadsACachedWeightThatFollowsItsUpdate(t *testing.T) {
	s, target := newSketch(t, 1), &Target{Claim: ProductClaim, BF16: true}
	s.Site.Precision = ir.PrecisionBF16
	w := s.variable(3, 4)
	s.update(w, w.Scale(0.5))
	g := cacheCasts(applyPrecision(s.finish(s.data(2, 4).MatMul(w.T())), target), target)
	product := g.Nodes[slices.IndexFunc(g.Nodes, isOp(ir.OpMatMul))]
	cache, _ := product.In[1].Base().Attr.(*ir.Var)
	if g.Outputs[0].DType != ir.F32 || product.In[0].DType != ir.BF16 || cache == nil || cache.Source != w.Attr {
		t.Fatalf("the product does not read a bf16 cache:\n%v", g)
	}
	irtest.Run(t, g, s.values)
	irtest.Near(t, "the cache", s.values[cache], s.values[cache.Source], 0)
}

func TestAHeldStepChangesNoBit(t *testing.T) {
	for _, held := range []bool{false, true} {
		s, poison := newSketch(t, 1), 1.0
		if held {
			poison = math.Inf(1)
		}
		x := s.data(4, 4).Scale(poison)
		plain, summed, scattered, always := s.variable(4, 4), s.variable(4, 4), s.variable(4, 4), s.variable(4, 4)
		s.values[summed.Attr.(*ir.Var)][0] = math.Copysign(0, -1)
		s.update(plain, plain.Sub(x))
		s.update(summed, summed.Scale(0.5).Add(x.Neg().MatMul(s.data(4, 4))))
		s.update(scattered, scattered.Scatter(0, s.Full(ir.I32, 1, 1, 1), x.Sum(0), true))
		s.update(always, always.Shift(1))
		s.graph.Updates[3].Always = true
		s.hold(held)
		g := s.finish()
		want := slices.Concat(s.run(g)...)
		g = applyHold(foldOperands(g, &Target{}), nil)
		if g.Hold != nil || count(g, hasAttr(ir.MatMul{Accumulate: true})) != 1 {
			t.Fatalf("want no Hold, and a product that accumulates:\n%v", g)
		}
		p := compile(t, s.finish(), Target{Claim: ProductClaim}, false)
		got := slices.Concat(s.runPlan(p, p.Steps)...)
		same := func(a, b float64) bool { return a == b && (!held || math.Signbit(a) == math.Signbit(b)) }
		if !slices.EqualFunc(got, want, same) {
			t.Errorf("held %v:\ngot  %v\nwant %v", held, got, want)
		}
	}
}

func TestConstantsAreSplitOffWithTheirScalesFolded(t *testing.T) {
	s := newSketch(t, 1)
	x, w := s.variable(2, 4), s.variable(4, 3)
	s.update(x, x.Neg()) // so it is no constant
	g := s.finish(x.MatMul(w).Sub(s.variable(3)).Mul(s.variable(3).Exp()))
	want := s.run(g)
	rest, constants := SplitConstants(g)
	if constants == nil || count(rest, isOp(ir.OpMul))+count(rest, isOp(ir.OpExp)) > 0 {
		t.Fatalf("the step still scales:\n%v", rest)
	}
	irtest.Run(t, constants.Graph, s.values)
	irtest.Near(t, "the results", slices.Concat(s.run(rest)...), slices.Concat(want...), 1e-6)
}
