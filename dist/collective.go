package dist

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/comm"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/raw"
)

// Op is how [Group.AllReduce] combines elements.
type Op uint8

// The ops. Max and Min give NaN if any rank has it.
const (
	Sum = Op(comm.Sum)
	Max = Op(comm.Max)
	Min = Op(comm.Min)
)

var opNames = map[Op]string{Sum: "Sum", Max: "Max", Min: "Min"}

// Barrier returns when every rank has called it. Here and in the other collectives, a context that ends part way
// fails the group.
func (g *Group) Barrier(ctx context.Context) error { return g.worker.Barrier(ctx) }

// AllReduce combines each element of an array with those of the other ranks, whose arrays have the same type and
// shape. Integers are exact, and every rank gets the same bits.
func (g *Group) AllReduce(ctx context.Context, a *kiln.Array, op Op) (*kiln.Array, error) {
	b, err := blockOf(ctx, a)
	switch {
	case err != nil:
		return nil, fmt.Errorf("AllReduce: %w", err)
	case opNames[op] == "":
		return nil, fmt.Errorf("AllReduce: %d is not Sum, Max or Min", op)
	case op == Sum && a.DType() == kiln.Bool:
		return nil, fmt.Errorf("AllReduce: Sum of %v: cast it to a number first", b.Type)
	}
	call := fmt.Sprintf("AllReduce (%s) of %v", opNames[op], b.Type)
	if err := g.worker.AllReduce(ctx, call, comm.Op(op), backend.Part{DType: b.DType, Data: b.data}); err != nil {
		return nil, err
	}
	return b.array(), nil
}

// Broadcast returns the root's array on every rank. The other ranks' arrays are not read, and may be nil.
func (g *Group) Broadcast(ctx context.Context, a *kiln.Array, root int) (*kiln.Array, error) {
	if root < 0 || root >= g.Size() {
		return nil, fmt.Errorf("dist: Broadcast from rank %d, in a group of %d", root, g.Size())
	}
	var b block
	if g.Rank() == root {
		var err error
		b, err = blockOf(ctx, a)
		if err != nil {
			return nil, fmt.Errorf("dist: Broadcast: %w", err)
		}
	}
	call := fmt.Sprint("Broadcast from rank ", root)
	types, err := gatherJSON(ctx, g, call, b.Type)
	if err != nil {
		return nil, err
	}
	if g.Rank() != root {
		b = block{types[root], raw.Make(types[root].Bytes())}
	}
	if err := g.worker.Broadcast(ctx, call, root, b.data); err != nil {
		return nil, err
	}
	return b.array(), nil
}

// AllGather returns every rank's array, by rank. Their shapes and types may differ.
func (g *Group) AllGather(ctx context.Context, a *kiln.Array) ([]*kiln.Array, error) {
	b, err := blockOf(ctx, a)
	if err != nil {
		return nil, fmt.Errorf("AllGather: %w", err)
	}
	types, err := gatherJSON(ctx, g, "AllGather", b.Type)
	if err != nil {
		return nil, err
	}
	data, err := g.worker.AllGather(ctx, "AllGather", b.data)
	if err != nil {
		return nil, err
	}
	arrays := make([]*kiln.Array, g.Size())
	for rank := range arrays {
		arrays[rank] = block{types[rank], data[rank]}.array()
	}
	return arrays, nil
}

// gatherJSON returns every rank's value.
func gatherJSON[T any](ctx context.Context, g *Group, call string, value T) ([]T, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", call, err)
	}
	texts, err := g.worker.AllGather(ctx, call, text)
	if err != nil {
		return nil, err
	}
	values := make([]T, len(texts))
	for rank, text := range texts {
		if err := json.Unmarshal(text, &values[rank]); err != nil {
			return nil, comm.Failf("%s: rank %d: %w", call, rank, err)
		}
	}
	return values, nil
}

// block is a copy of an array's elements.
type block struct {
	ir.Type
	data []byte
}

func blockOf(ctx context.Context, a *kiln.Array) (block, error) {
	if err := a.Wait(ctx); err != nil {
		return block{}, err
	}
	data, err := bridge.ArrayData(a)
	t := ir.Type{DType: ir.DType(a.DType()), Shape: a.Shape()}
	return block{t, append(raw.Make(len(data))[:0], data...)}, err
}

func (b block) array() *kiln.Array { return bridge.Array(b.Type, b.data).(*kiln.Array) }
