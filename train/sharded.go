package train

import (
	"bytes"
	"context"
	"errors"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/data"
	"github.com/kiln/kiln/dist"
	"github.com/kiln/kiln/internal/bridge"
)

// shardModel shards what the option asks for. Rank 0's values go to the others a variable at a time, so that none holds
// them all.
func (f *fit) shardModel(ctx context.Context) error {
	if f.sharding == 0 || f.workers.size() == 1 {
		return nil
	}
	params, state := f.model.Params(), f.optimizerState()
	if opt, ok := f.task.Optimizer.(interface{ Params() *kiln.VarSet }); ok && f.sharding == dist.ShardState {
		params = opt.Params()
	}
	sharded := map[*kiln.Var]bool{}
	for _, v := range kiln.Vars([]any{params, state}).All() {
		sharded[v] = true
	}
	for _, v := range kiln.Vars([]any{f.model, state}).All() { // in the order that fixes their first values
		err := f.workers.group.Share(ctx, kiln.Vars(v))
		if err == nil && sharded[v] {
			err = f.workers.group.Shard(kiln.Vars(v), f.sharding)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// shardLike shards the copies of those variables that are.
func (f *fit) shardLike(b *backup) error {
	var copies []*kiln.Var
	for i := range b.live.Len() {
		if isSharded(f.eng, b.live.At(i)) {
			copies = append(copies, b.kept.At(i))
		}
	}
	if copies == nil {
		return nil
	}
	return f.workers.group.Shard(kiln.Vars(copies), dist.ShardState)
}

// withModel calls hooks, in which rank 0 can read a model that is sharded.
func (f *fit) withModel(ctx context.Context, hooks func() error) (err error) {
	if !hasShards(f.eng) {
		return hooks()
	}
	if f.workers.rank() > 0 {
		if err := hooks(); err != nil {
			return err
		}
	}
	failure := f.workers.group.Whole(ctx, func() error {
		err = hooks()
		return nil
	})
	return errors.Join(err, failure)
}

// shardedSharing workers each hold a share of the model, so all must run every step. One whose data has run out runs it
// on a batch that counts for nothing.
type shardedSharing struct {
	gradientSharing
	pass   *pass
	filler []*kiln.Array
}

func newShardedSharing(p *pass, task Task) *shardedSharing {
	s := &shardedSharing{pass: p}
	s.lockstepSharing = newLockstepSharing(p.eng, task, p.workers.group)
	carried := kiln.Vars([]any{s.buffers, task.State})
	s.empty = p.eng.Compile(func(g *kiln.Graph, in ...kiln.Tensor) []kiln.Tensor {
		var before []kiln.Tensor
		for _, v := range carried.All() {
			before = append(before, g.Read(v))
		}
		loss, _ := p.unused.measure(g, task, in)
		for i, value := range before {
			if bridge.Node(g.Read(carried.At(i))) != bridge.Node(value) {
				g.Assign(carried.At(i), value)
			}
		}
		if p.training {
			s.minimize(loss.Mul(0), g.Full(kiln.Int64, 0))
		}
		return nil
	}, p.compileOptions(p.training)...)
	return s
}

func (s *shardedSharing) stepping(ctx context.Context) error {
	_, err := s.count(ctx, 1)
	return err
}

func (s *shardedSharing) idle(ctx context.Context) (bool, error) {
	if working, _, err := s.countOthers(ctx); working == 0 {
		return false, err
	}
	if err := s.findFiller(ctx); err != nil {
		return false, err
	}
	var random bytes.Buffer // which a batch that does not count leaves as it was
	eng := s.pass.eng
	if err := eng.Save(&random, eng.RandomState()); err != nil {
		return false, err
	}
	if _, err := s.empty.Run(ctx, s.filler...); err != nil {
		return false, err
	}
	return true, eng.Load(&random, eng.RandomState())
}

// findFiller takes the first batch of the first shard that has one.
func (s *shardedSharing) findFiller(ctx context.Context) error {
	e := data.Epoch{Seed: s.pass.seed, Number: s.pass.epoch, Shards: s.group.Size()}
	for ; s.filler == nil && e.Shard < e.Shards; e.Shard++ {
		for batch, err := range s.pass.src.Open(ctx, e) {
			for _, a := range batch {
				s.filler = append(s.filler, a.Cast(a.DType()))
			}
			if err != nil {
				return err
			}
			break
		}
	}
	return nil
}

func (s *shardedSharing) end(ctx context.Context) error {
	if !s.pass.training {
		return nil
	}
	return s.lockstepSharing.end(ctx)
}
