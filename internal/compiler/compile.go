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

type pass struct {
	name     string
	run      func(*ir.Graph, *Target) *ir.Graph
	optional bool
}

var passes = []pass{
	{name: "trim loops", run: trimLoops, optional: true},
	{name: "expand", run: expand},
	{name: "spell out taps", run: spellOutTaps, optional: true},
	{name: "widen images", run: widenImages, optional: true},
	{name: "simplify", run: simplify, optional: true},
	{name: "move views into loops", run: moveViewsIntoLoops, optional: true},
	{name: "pack attention", run: packAttention, optional: true},
	{name: "move factors", run: moveFactors, optional: true},
	{name: "precision", run: applyPrecision},
	{name: "join losses", run: joinLosses, optional: true},
	{name: "align products", run: alignProducts, optional: true},
	{name: "chunk scores", run: chunkScores, optional: true},
	{name: "simplify again", run: simplify, optional: true},
	{name: "stage reductions", run: stageReductions, optional: true},
	{name: "join products", run: joinProducts, optional: true},
	{name: "join sums", run: joinSums, optional: true},
	{name: "fold operands", run: foldOperands, optional: true},
	{name: "hold", run: applyHold},
	{name: "cache casts", run: cacheCasts, optional: true}, // after hold, so that a cache follows its variable
	{name: "save memory cheaply", run: saveCheaply, optional: true},
	{name: "save memory", run: saveMemory, optional: true},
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
	{name: "recompute", run: (*planner).recompute, optional: true},
	{name: "epilogues", run: (*planner).fuseEpilogues, optional: true},
	{name: "prologues", run: (*planner).fusePrologues, optional: true},
	{name: "sum columns in rows", run: (*planner).sumColumnsInRows, optional: true},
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
	target.saving = opts.Saving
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
	p := &planner{
		ctx: ctx, graph: g, target: &target, fused: !opts.Unfused, Plan: &Plan{Vars: backend.Uses(g), Lanes: 1},
	}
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
