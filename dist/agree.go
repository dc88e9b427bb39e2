package dist

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/comm"
	"github.com/kiln/kiln/internal/compiler/ir"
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
		if bytes.Equal(text, texts[0]) {
			continue
		}
		if path, got, want, found := difference("", decode(text), decode(texts[0])); found {
			field := strings.TrimPrefix(path+" = ", " = ")
			return comm.Failf("%s: rank %d has %s%s, but rank 0 has %s", what, rank, strings.TrimPrefix(field, "."), show(got), show(want))
		}
	}
	return nil
}

// decode keeps every digit of a number.
func decode(text []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&value) != nil {
		return string(text)
	}
	return value
}

// absent stands for a field that one side lacks.
type absent struct{}

// difference finds the first place where two decoded values differ.
func difference(path string, a, b any) (at string, got, want any, found bool) {
	fieldsA, fieldsB := fieldsOf(a), fieldsOf(b)
	if fieldsA == nil || reflect.TypeOf(a) != reflect.TypeOf(b) {
		return path, a, b, !reflect.DeepEqual(a, b)
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(fieldsA)), maps.Keys(fieldsB))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		field := func(fields map[string]any) any {
			if value, ok := fields[name]; ok {
				return value
			}
			return absent{}
		}
		if at, got, want, found = difference(path+name, field(fieldsA), field(fieldsB)); found {
			break
		}
	}
	return at, got, want, found
}

// fieldsOf returns the members of an object or a list, by what each adds to a path.
func fieldsOf(value any) map[string]any {
	fields := map[string]any{}
	switch value := value.(type) {
	case map[string]any:
		for name, member := range value {
			fields["."+name] = member
		}
	case []any:
		for i, member := range value {
			fields[fmt.Sprintf("[%d]", i)] = member
		}
	default:
		return nil
	}
	return fields
}

func show(value any) string {
	if value == (absent{}) {
		return "nothing"
	}
	text, _ := json.Marshal(value) // it came from JSON
	return fmt.Sprintf("%.200s", text)
}

// Share gives every rank's variables the values that rank 0's have. First it checks that all have the same names,
// types and shapes, in the same order; if not, every rank gets an error that names the rank and the variable.
func (g *Group) Share(ctx context.Context, vars *kiln.VarSet) error {
	if err := g.sameVars(ctx, vars); err != nil || g.Size() == 1 {
		return err
	}
	for name, v := range vars.All() {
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
