package compiler

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/compiler/loop"
	"github.com/kiln/kiln/internal/testing/irtest"
)

func compile(t *testing.T, g *ir.Graph, target Target, unfused bool) *Plan {
	t.Helper()
	p, err := Compile(t.Context(), g, target, backend.Options{Unfused: unfused})
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func acceptAll(fusions []Fusion) ([]bool, error) {
	return slices.Repeat([]bool{true}, len(fusions)), nil
}

// runPlan is a back end for plans of kernels and products of matrices. It takes the steps in the order given, on one
// arena that starts as NaN, and returns what [sketch.run] does.
func (s *sketch) runPlan(p *Plan, order []*Step) (results [][]float64) {
	memory := map[loop.Place][][]float64{loop.Arena: {slices.Repeat([]float64{math.NaN()}, p.Arena)}}
	for _, n := range s.graph.Outputs {
		memory[loop.Output] = append(memory[loop.Output], make([]float64, n.Size()))
	}
	for _, use := range p.Vars {
		memory[loop.Variable] = append(memory[loop.Variable], slices.Clone(s.values[use.Var]))
	}
	for _, step := range order {
		registers := map[*loop.Buffer][]float64{}
		if step.Prologue != nil {
			registers[step.In[0].Buffer] = make([]float64, step.In[0].Buffer.Len)
		}
		if step.ResultInRegisters {
			registers[step.Out[0].Buffer] = make([]float64, step.Out[0].Buffer.Len)
		}
		at := func(b *loop.Buffer, index int) *float64 {
			switch {
			case registers[b] != nil:
				return &registers[b][index]
			case b.Storage.Place == loop.Arena:
				return &memory[loop.Arena][0][b.Storage.Index:][:b.Storage.Bytes][index*b.DType.Size()]
			case b.Storage.Place == loop.Literal:
				return &irtest.Floats(p.Literals[b.Storage.Index][index*b.DType.Size():][:b.DType.Size()], b.DType)[0]
			}
			return &memory[b.Storage.Place][b.Storage.Index][index]
		}
		for _, k := range step.code() {
			if k != step.Epilogue {
				irtest.RunKernel(k, at)
			}
		}
		if step.Call != nil {
			multiply(step, at)
		}
		if step.Epilogue != nil {
			irtest.RunKernel(step.Epilogue, at)
		}
	}
	results = memory[loop.Output]
	for _, u := range s.graph.Updates {
		i := slices.IndexFunc(p.Vars, func(use backend.VarUse) bool { return use.Var == u.Var })
		results = append(results, memory[loop.Variable][i])
	}
	return results
}

func multiply(s *Step, at func(*loop.Buffer, int) *float64) {
	element := func(o Operand, coordinates ...int) *float64 {
		index := o.Offset
		for axis, c := range coordinates {
			index += c * o.Strides[axis]
		}
		return at(o.Buffer, index)
	}
	p, out := s.Product(), s.Out[0]
	for i := range out.Shape[0] {
		for j := range out.Shape[1] {
			sum := 0.0
			for k := range p.A.Shape[1] {
				sum += *element(p.A, i, k) * *element(p.B, k, j)
			}
			if p.C.Buffer != nil {
				sum = *element(p.Alpha)*sum + *element(p.Beta)**element(out, i, j)
			}
			if p.Bias.Buffer != nil {
				sum += *element(p.Bias, j)
			}
			*element(out, i, j) = sum
		}
	}
}

// randomStep makes a graph of square matrices, with outputs and updates that read each other's variables.
func randomStep(s *sketch) *ir.Graph {
	const n = 8
	variables := []*ir.Node{s.variable(n, n), s.variable(n, n), s.variable(n, n)}
	nodes := append([]*ir.Node{s.data(n, n)}, variables...)
	pick := func() *ir.Node { return nodes[len(nodes)-1-s.r.IntN(1+s.r.IntN(len(nodes)))] }
	rows := s.Iota(ir.I32, ir.Shape{n, 1}, 0).Div(s.Full(ir.I32, 2))
	ops := []func(x, y *ir.Node, axis int) *ir.Node{
		func(x, y *ir.Node, _ int) *ir.Node { return x.Add(y) },
		func(x, y *ir.Node, _ int) *ir.Node { return x.Mul(y).Unary(ir.OpTanh) },
		func(x, y *ir.Node, _ int) *ir.Node { return x.MatMul(y.Unary(ir.OpSin)) },
		func(x, y *ir.Node, _ int) *ir.Node { return x.Unary(ir.OpTanh).MatMul(y.T()).Scale(0.25) },
		func(x, y *ir.Node, _ int) *ir.Node { return x.MatMul(y).Add(y.MatMul(x)).Unary(ir.OpTanh) },
		func(x, _ *ir.Node, _ int) *ir.Node { return x.T() },
		func(x, _ *ir.Node, axis int) *ir.Node { return x.Flip(axis) },
		func(x, y *ir.Node, axis int) *ir.Node { return x.Sub(y.Mean(axis)) },
		func(x, _ *ir.Node, axis int) *ir.Node { return x.Softmax(axis, false) },
		func(x, _ *ir.Node, axis int) *ir.Node { return x.Pad(axis, 3, -3, 1) },
		func(x, y *ir.Node, axis int) *ir.Node { return ir.Concat(axis, x, y).Slice(axis, 3, n, 1) },
		func(x, _ *ir.Node, _ int) *ir.Node { return x.Reshape(4, 16).T().Reshape(n, n) },
		func(x, _ *ir.Node, _ int) *ir.Node { return x.Gather(0, rows) },
		func(x, y *ir.Node, _ int) *ir.Node { return x.Scatter(0, rows, y, true) },
	}
	for range 4 + s.r.IntN(20) {
		nodes = append(nodes, ops[s.r.IntN(len(ops))](pick(), pick(), s.r.IntN(2)))
	}
	for _, v := range variables {
		s.update(v, []*ir.Node{
			pick(), v.Sub(pick()), v.Scale(0.5).Add(pick().MatMul(pick())), v.Scatter(0, rows, pick(), true),
		}[s.r.IntN(4)])
	}
	if s.r.IntN(2) == 0 {
		s.hold(false)
	}
	return s.finish(pick(), pick())
}

// randomPlans calls check with plans for targets of many kinds.
func randomPlans(t *testing.T, check func(s *sketch, p *Plan, what string)) {
	for seed := range uint64(200) {
		s := newSketch(t, seed)
		target := Target{
			Claim: ProductClaim, Lanes: 1 + s.r.IntN(4), Bundles: s.r.IntN(2) == 0, InRegisters: s.r.IntN(2) == 0,
		}
		if s.r.IntN(2) == 0 {
			target.Accept = acceptAll
		}
		p := compile(t, randomStep(s), target, seed%8 == 0)
		check(s, p, fmt.Sprintf("seed %d:\n%v", seed, p))
	}
}

// waitsFor returns, for each step, all that are sure to have ended before it starts.
func waitsFor(p *Plan) map[*Step]map[*Step]bool {
	all, last := map[*Step]map[*Step]bool{}, map[int][]*Step{}
	for _, s := range p.Steps {
		all[s] = map[*Step]bool{}
		for _, earlier := range slices.Concat(s.After, last[s.Lane]) {
			all[s][earlier] = true
			for other := range all[earlier] {
				all[s][other] = true
			}
		}
		last[s.Lane] = []*Step{s}
	}
	return all
}

// A wrong fusion, a block that overlaps a live one and a missing wait all change the numbers.
func TestPlansGiveTheGraphsResultsInAnyOrderOfLanes(t *testing.T) {
	randomPlans(t, func(s *sketch, p *Plan, what string) {
		waits, left := waitsFor(p), slices.Clone(p.Steps)
		var shuffled []*Step
		for len(left) > 0 {
			i := s.r.IntN(len(left))
			if !slices.ContainsFunc(left, func(other *Step) bool { return waits[left[i]][other] }) {
				shuffled = append(shuffled, left[i])
				left = slices.Delete(left, i, i+1)
			}
		}
		want := slices.Concat(s.run(&s.graph)...)
		irtest.Near(t, "in order, "+what, slices.Concat(s.runPlan(p, p.Steps)...), want, 1e-5)
		irtest.Near(t, "shuffled, "+what, slices.Concat(s.runPlan(p, shuffled)...), want, 1e-5)
	})
}

func overlap(a, b *loop.Storage) bool {
	return a == b || a.Place == loop.Arena && b.Place == loop.Arena && a.Index < b.Index+b.Bytes &&
		b.Index < a.Index+a.Bytes
}

func TestLiveBlocksNeverOverlap(t *testing.T) {
	reused := 0
	randomPlans(t, func(_ *sketch, p *Plan, what string) {
		first, last := map[*loop.Storage]int{}, map[*loop.Storage]int{}
		for i, s := range p.Steps {
			for _, storage := range s.Storages() {
				if _, seen := first[storage]; !seen {
					first[storage] = i
				}
				last[storage] = i
			}
		}
		for a := range first {
			if a.Place == loop.Arena && (a.Index%Alignment != 0 || a.Index+a.Bytes > p.Arena) {
				t.Fatalf("%v is misaligned or outside the arena, in %s", a, what)
			}
			for b := range first {
				if a == b || !overlap(a, b) {
					continue
				}
				reused++
				if first[a] <= last[b] && first[b] <= last[a] {
					t.Fatalf("%v and %v overlap while both are live, in %s", a, b, what)
				}
			}
		}
	})
	if reused == 0 {
		t.Error("no memory was reused")
	}
}

func TestLanesWaitWhereTheyMustAndNoMore(t *testing.T) {
	total := 0
	randomPlans(t, func(_ *sketch, p *Plan, what string) {
		writesTo := func(writer, other *Step) bool {
			return slices.ContainsFunc(writer.writes, func(b *loop.Buffer) bool {
				return slices.ContainsFunc(other.Storages(), func(s *loop.Storage) bool {
					return overlap(b.Storage, s)
				})
			})
		}
		waits := waitsFor(p)
		for i, s := range p.Steps {
			for j, earlier := range p.Steps[:i] {
				if (writesTo(s, earlier) || writesTo(earlier, s)) && !waits[s][earlier] {
					t.Fatalf("step %d does not wait for step %d, in %s", i, j, what)
				}
				implies := func(other *Step) bool { return waits[other][earlier] }
				if slices.Contains(s.After, earlier) &&
					(earlier.Lane == s.Lane || slices.ContainsFunc(s.After, implies)) {
					t.Fatalf("step %d has a needless wait for step %d, in %s", i, j, what)
				}
			}
			total += len(s.After)
		}
	})
	if total == 0 {
		t.Error("no step waited for another lane")
	}
}

func TestCallsTakeTheKernelsThatTheTargetAccepts(t *testing.T) {
	refuseAll := func(fusions []Fusion) ([]bool, error) { return make([]bool, len(fusions)), nil }
	s := newSketch(t, 1)
	layer := func() *ir.Graph { return s.finish(s.data(8, 8).Exp().MatMul(s.data(8, 8)).Unary(ir.OpTanh)) }
	for name, c := range map[string]struct {
		target       Target
		steps, arena int
	}{
		"refused":      {Target{Accept: refuseAll, InRegisters: true}, 3, 512},
		"in memory":    {Target{Accept: acceptAll}, 2, 512},
		"in registers": {Target{Accept: acceptAll, InRegisters: true}, 1, 0},
	} {
		c.target.Claim = ProductClaim
		p := compile(t, layer(), c.target, false)
		if len(p.Steps) != c.steps || p.Arena != c.arena {
			t.Errorf("%s: want %d steps and an arena of %d bytes:\n%v", name, c.steps, c.arena, p)
		}
		irtest.Near(t, name, s.runPlan(p, p.Steps)[0], s.run(&s.graph)[0], 1e-6)
	}
	failure := errors.New("the tuner failed")
	failing := Target{Claim: ProductClaim, Accept: func([]Fusion) ([]bool, error) { return nil, failure }}
	if _, err := Compile(t.Context(), layer(), failing, backend.Options{}); !errors.Is(err, failure) {
		t.Errorf("got %v, want the target's error", err)
	}
}

func TestOnlyLoopsThatOverlapReserveMemoryForAWave(t *testing.T) {
	target := Target{Lanes: 4, Claim: func(n *ir.Node) (Claim, bool) {
		if isLoop(n) {
			return Claim{Flops: 1e12, LowOccupancy: true}, true
		}
		return ProductClaim(n)
	}}
	arena := func(overlapping bool) int {
		s := newSketch(t, 1)
		x := s.data(64, 64)
		for range 30 {
			x = x.MatMul(x)
		}
		w := x.Slice(0, 0, 4, 1).Slice(1, 0, 4, 1)
		first := scanWith(s, w)
		if !overlapping {
			w = w.Add(first.Sum(0))
		}
		return compile(t, s.finish(first, scanWith(s, w)), target, false).Arena
	}
	const product = 64 * 64 * 4
	if wave, chain := arena(true), arena(false); chain > 4*product || wave <= chain {
		t.Errorf("the arena holds %d products for a chain of loops, and %d for a wave", chain/product, wave/product)
	}
}
