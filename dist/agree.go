package dist

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/comm"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/format/jsondiff"
	"github.com/kiln/kiln/internal/raw"
)

// Agree checks that a value, as JSON, is the same on every rank. If not, every rank gets an error that starts with
// what, such as "options", and names the first rank and field that differ from rank 0's.
func (g *Group) Agree(ctx context.Context, what string, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	texts, err := g.worker.AllGather(ctx, "Agree on "+what, text)
	if err != nil {
		return err
	}
	for rank, text := range texts {
		if changes := jsondiff.Changes(texts[0], text); changes != nil {
			c := changes[0]
			return comm.Failf("%s: rank %d has %s%.200s, but rank 0 has %.200s",
				what, rank, strings.TrimPrefix(c.Path+" = ", " = "), cmp.Or(c.Now, "nothing"), cmp.Or(c.Was, "nothing"))
		}
	}
	return nil
}

// Share gives every rank's variables the values that rank 0's have. First it checks that all have the same names,
// types and shapes, in the same order; if not, every rank gets an error that names the rank and the variable.
// Sharded variables are left as they are.
func (g *Group) Share(ctx context.Context, vars *kiln.VarSet) error {
	if err := g.sameVars(ctx, vars); err != nil || g.Size() == 1 {
		return err
	}
	for name, v := range vars.All() {
		if bridge.Engine(g.eng).IsSharded(bridge.Var(v).Var) {
			continue
		}
		if err := g.share(ctx, name, v); err != nil {
			g.Abort(fmt.Errorf("sharing %s: %w", name, err))
			return g.Err()
		}
	}
	return nil
}

func typeOf(v *kiln.Var) ir.Type { return ir.Type{DType: ir.DType(v.DType()), Shape: v.Shape()} }

func (g *Group) share(ctx context.Context, name string, v *kiln.Var) error {
	call := "Share of " + name
	if g.Rank() != 0 {
		b := block{typeOf(v), raw.Make(typeOf(v).Bytes())}
		if err := g.worker.Broadcast(ctx, call, 0, b.data); err != nil {
			return err
		}
		return g.eng.Set(v, b.array())
	}
	a, err := g.eng.Get(v)
	if err != nil {
		return err
	}
	b, err := blockOf(ctx, a)
	if err != nil {
		return err
	}
	return g.worker.Broadcast(ctx, call, 0, b.data)
}

func (g *Group) sameVars(ctx context.Context, vars *kiln.VarSet) error {
	if err := vars.Err(); err != nil {
		return err
	}
	var own []string
	for name, v := range vars.All() {
		kind := "buffer"
		if v.IsParam() {
			kind = "parameter"
		}
		own = append(own, fmt.Sprintf("the %s %s %v", kind, name, typeOf(v)))
	}
	lists, err := gatherJSON(ctx, g, "Share", append(own, "no more variables"))
	if err != nil {
		return err
	}
	for rank, list := range lists {
		for i := range min(len(list), len(lists[0])) {
			if list[i] != lists[0][i] {
				return comm.Failf("rank %d has a different model: %s, where rank 0 has %s", rank, list[i], lists[0][i])
			}
		}
	}
	return nil
}
