// Package compiler turns a traced graph into a plan: library calls and fused kernels in a fixed order, with a place
// in memory for every value.
//
// First, passes rewrite the graph, each a pure function, with the verifier run after each. Then the graph is lowered
// to steps, and further stages fuse, order and place those. Turning an optional pass or stage off costs speed, never
// correctness.
package compiler

import (
	"cmp"
	"context"
	"fmt"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// Target is what the compiler must know of a back end.
type Target struct {
	// Claim says whether the back end has a kernel for a composite, and how that wants its operands laid out.
	Claim func(n *ir.Node) (Claim, bool)
	// BF16 and F16 are set if it multiplies such matrices itself. Otherwise it gets float32 ones, rounded.
	BF16, F16 bool
	// Bias is set if its matrix product can add a row to each of its result's.
	Bias bool
	// VectorBytes, if above 0, is the size that pixels must reach, and rows be a multiple of, for its libraries to be fast.
	VectorBytes int
	// Lanes is the number of steps that it can run side by side.
	Lanes int
	// Bundles is set if it can launch several small kernels as one.
	Bundles bool
	// Prepare, if set, gets the steps once their code is final, and sets the Scratch of those that need it.
	Prepare func(steps []*Step) error
}

// Claim describes a back end's kernel for a composite.
type Claim struct {
	// In and Out give the order of each operand's axes in memory, outermost first. A missing one is row-major.
	In, Out [][]int
	// Accepts, if set, may let an input through that is laid out otherwise.
	Accepts func(input int, strides []int, offset int) bool
	// Narrow lists the inputs that the bf16 precision casts, and NarrowOut the results that then come in bfloat16.
	Narrow, NarrowOut []int
	// Flops is the arithmetic in it, if that outweighs its use of memory.
	Flops float64
	// Sparse is set if it leaves most of the processor idle, however long it takes.
	Sparse bool
}

// claim returns the kernel for a composite. An empty operand is left to the expansion.
func (t *Target) claim(n *ir.Node) (Claim, bool) {
	if _, native := n.Attr.(ir.Native); !native {
		for _, typ := range append(ir.Types(n.In), n.Results...) {
			if typ.Shape.Size() == 0 {
				return Claim{}, false
			}
		}
	}
	return t.Claim(n)
}

type pass struct {
	name     string
	run      func(*ir.Graph, *Target) *ir.Graph
	optional bool
}

var passes = []pass{
	{name: "trim loops", run: trimLoops, optional: true},
	{name: "expand", run: expand},
	{name: "widen images", run: widenImages, optional: true},
	{name: "simplify", run: simplify, optional: true},
	{name: "move views into loops", run: moveViewsIntoLoops, optional: true},
	{name: "pack attention", run: packAttention, optional: true},
	{name: "precision", run: applyPrecision},
	{name: "align products", run: alignProducts, optional: true},
	{name: "simplify again", run: simplify, optional: true},
	{name: "stage reductions", run: stageReductions, optional: true},
	{name: "fold operands", run: foldOperands, optional: true},
	{name: "hold", run: applyHold},
	{name: "cache casts", run: cacheCasts, optional: true}, // after hold, so that a cache follows its variable
	{name: "layout", run: satisfyLayouts},
}

type stage struct {
	name     string
	run      func(*planner) error
	optional bool
}

var stages = []stage{
	{name: "lower", run: (*planner).lower},
	{name: "fuse", run: (*planner).fuse, optional: true},
	{name: "place", run: (*planner).place},
	{name: "schedule", run: (*planner).schedule},
	{name: "plan memory", run: (*planner).planMemory}, // last: lifetimes depend on the final order
}

// Compile plans a graph for a target.
func Compile(ctx context.Context, g *ir.Graph, target Target, opts backend.Options) (*Plan, error) {
	dump := func(name string, text fmt.Stringer) {
		if opts.Dump != nil {
			fmt.Fprintf(opts.Dump, "== %s\n%v\n", name, text)
		}
	}
	dump("trace", g)
	for _, p := range passes {
		if p.optional && opts.Unfused {
			continue
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		g = p.run(g, &target)
		dump(p.name, g)
		if err := g.Verify(); err != nil {
			return nil, fmt.Errorf("a fault in kiln: after the pass %q, %w", p.name, err)
		}
	}
	p := &planner{ctx: ctx, graph: g, target: &target, fused: !opts.Unfused, Plan: &Plan{Vars: backend.Uses(g), Lanes: 1}}
	for _, s := range stages {
		if s.optional && opts.Unfused {
			continue
		}
		if err := cmp.Or(s.run(p), ctx.Err()); err != nil {
			return nil, err
		}
		dump(s.name, p.Plan)
	}
	return p.Plan, nil
}
