package dist

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/comm"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/raw"
)

// Sharding is a way for ranks to split weights and their optimizer's state between them. Either way a rank keeps only
// its share between steps. [ShardState] is the faster, and [ShardWeights] takes less memory during a step.
type Sharding uint8

// The ways of sharding.
const (
	// ShardState gathers each weight once in a step, in bfloat16 if only products of that precision read it.
	ShardState Sharding = iota + 1
	// ShardWeights gathers each layer's weights just before their use, and again in the backward pass.
	ShardWeights
)

// Shard has each rank keep only its share of some variables, such as a model's parameters and its optimizer's state.
// Every rank calls it alike, before any program that uses them has run. Loading or setting one then keeps a share of
// it, and [Group.Whole] reads them.
//
// A step that uses them is a collective. Every rank must run it, with the same ops, though on inputs of any shapes.
// Under [Group.MeanGrads] or [Group.SumGrads] each rank updates its own share.
func (g *Group) Shard(vars *kiln.VarSet, how Sharding) error {
	if how != ShardState && how != ShardWeights {
		return fmt.Errorf("Shard: %d is neither ShardState nor ShardWeights", how)
	}
	if err := vars.Err(); err != nil || g.Size() == 1 {
		return err
	}
	var inner []engine.Var
	var shares []compiler.Share
	for _, v := range vars.All() {
		inner = append(inner, bridge.Var(v))
		shares = append(shares, compiler.Share{Param: v.IsParam(), Transient: how == ShardWeights})
	}
	return bridge.Engine(g.eng).Drained(context.Background(), func(s *engine.Store) error {
		g.shards.vars = append(g.shards.vars, inner...)
		return s.Shard(g.shards, inner, shares)
	})
}

// shards is a group's [engine.Group].
type shards struct {
	worker *comm.Worker
	vars   []engine.Var    // in the same order on every rank
	ctx    context.Context // of [Group.Whole], on rank 0
}

// Sharding implements [engine.Group].
func (s *shards) Sharding() compiler.Sharding {
	return compiler.Sharding{Peers: s.worker.Peers(), Rank: s.worker.Rank, Size: s.worker.Size}
}

// What rank 0 asks for, besides a variable by its place.
const (
	readAll = -1 - iota
	readFailed
)

// request gives every rank the number that rank 0 has.
func (s *shards) request(ctx context.Context, number int) (int, error) {
	data := binary.LittleEndian.AppendUint64(raw.Make(8)[:0], uint64(number))
	err := s.worker.Broadcast(ctx, "Whole", 0, data)
	return int(binary.LittleEndian.Uint64(data)), err
}

// Whole implements [engine.Group].
func (s *shards) Whole(v engine.Var, share []byte) ([]byte, error) {
	if s.ctx == nil {
		return nil, fmt.Errorf("%s is sharded, so only rank 0 can read it, inside Group.Whole", v.Label)
	}
	_, err := s.request(s.ctx, slices.IndexFunc(s.vars, func(other engine.Var) bool { return other.Var == v.Var }))
	if err != nil {
		return nil, err
	}
	each, err := s.worker.AllGather(s.ctx, "Whole", share)
	whole := raw.Make(v.Bytes())
	for rank, part := range each {
		copy(whole[min(rank*len(share), len(whole)):], part)
	}
	return whole, err
}

// Whole calls read on rank 0, where the engine can then get, save or copy sharded variables. The other ranks send their
// shares of each as it is asked for, so a file is saved a variable at a time. It must run no step that uses them.
func (g *Group) Whole(ctx context.Context, read func() error) error {
	s := g.shards
	switch {
	case read == nil:
		return errors.New("Whole needs a function")
	case g.Size() == 1:
		return read()
	case g.Rank() == 0:
		s.ctx = ctx
		defer func() { s.ctx = nil }()
		failure := read()
		_, err := s.request(ctx, map[bool]int{true: readAll, false: readFailed}[failure == nil])
		return cmp.Or(failure, err)
	}
	for {
		number, err := s.request(ctx, 0)
		switch {
		case err != nil || number == readAll:
			return err
		case number == readFailed:
			return errors.New("rank 0 has failed to read the sharded variables")
		case number >= len(s.vars):
			err = errors.New("rank 0 has sharded other variables")
		default:
			err = g.sendShare(ctx, s.vars[number])
		}
		if err != nil {
			g.Abort(err)
			return g.Err()
		}
	}
}

func (g *Group) sendShare(ctx context.Context, v engine.Var) error {
	share, err := bridge.Engine(g.eng).ReadShare(ctx, v)
	if err == nil {
		_, err = g.worker.AllGather(ctx, "Whole", share)
	}
	return err
}
