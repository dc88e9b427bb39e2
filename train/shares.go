package train

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/bridge"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/format/checkpoint"
	"github.com/kiln/kiln/internal/raw"
)

// Sharded variables are in files of their own, beside a checkpoint, which each rank writes and reads for itself.

func isSharded(eng *kiln.Engine, v *kiln.Var) bool {
	return bridge.Engine(eng).IsSharded(bridge.Var(v).Var)
}

func hasShards(eng *kiln.Engine) bool { return bridge.Engine(eng).IsSharded(nil) }

// checkShared refuses a folder that is not the same one on every rank.
func (c *Checkpoints) checkShared(ctx context.Context) error {
	path := filepath.Join(c.dir, "shared")
	token, err := c.workers.onRankZero(ctx, func() ([]byte, error) {
		if c.folder.Check() != nil { // then nothing will be saved
			return nil, nil
		}
		token := []byte(rand.Text())
		return token, os.WriteFile(path, token, 0o666)
	})
	if err != nil || len(token) == 0 {
		return err
	}
	if c.folder != nil {
		defer func() { _ = os.Remove(path) }() // it means nothing from now on
	}
	if found, _ := os.ReadFile(path); !slices.Equal(found, token) {
		err = fmt.Errorf("sharding needs a folder that all ranks share, and its %q is not rank 0's", c.dir)
	}
	return c.workers.firstError(ctx, err)
}

// saveShares has every rank write its file. It returns nil if none of the variables is sharded.
func (c *Checkpoints) saveShares(ctx context.Context, eng *kiln.Engine, vars *kiln.VarSet) (*checkpoint.Shares, error) {
	vars = vars.Filter(func(_ string, v *kiln.Var) bool { return isSharded(eng, v) })
	if vars.Len() == 0 {
		return nil, nil
	}
	shares, core := &checkpoint.Shares{}, bridge.Engine(eng)
	for name, v := range vars.All() {
		share, _ := core.ShareOf(bridge.Var(v))
		shares.Vars = append(shares.Vars,
			checkpoint.Shared{Name: name, Type: fmt.Sprint(bridge.Var(v).Type), Bytes: int64(share.Bytes())})
	}
	var err error
	if c.folder != nil {
		err = cmp.Or(c.writer.Wait(), c.folder.Check())
		shares.Number = c.folder.Next()
	}
	if err := c.workers.firstError(ctx, err); err != nil {
		return nil, err
	}
	numbers, err := gather(ctx, c.workers, shares.Number)
	if err != nil {
		return nil, err
	}
	shares.Number = numbers[0]
	sum, err := shares.Write(c.dir, c.workers.rank(), func(i int) ([]byte, error) {
		return core.ReadShare(ctx, bridge.Var(vars.At(i)))
	})
	if err := c.workers.firstError(ctx, err); err != nil {
		return nil, err
	}
	shares.Sums, err = gather(ctx, c.workers, sum)
	return shares, err
}

// checkShares has the ranks that will read a checkpoint's files check some each.
func (c *Checkpoints) checkShares(ctx context.Context, eng *kiln.Engine, shares *checkpoint.Shares) (err error) {
	readers := 1
	if hasShards(eng) {
		readers = c.workers.size()
	}
	for rank := c.workers.rank(); err == nil && c.workers.rank() < readers && rank < len(shares.Sums); rank += readers {
		err = shares.Check(c.dir, rank)
	}
	return c.workers.firstError(ctx, err)
}

// inShares returns a variable's place among those of the ranks' files, or -1.
func (l *loaded) inShares(name string) int {
	if l.shares == nil {
		return -1
	}
	return slices.IndexFunc(l.shares.Vars, func(v checkpoint.Shared) bool { return v.Name == name })
}

// restoreShares sets the variables that are in the ranks' files. Workers that shard nothing need no folder, and get
// rank 0's.
func (l *loaded) restoreShares(eng *kiln.Engine, vars *kiln.VarSet) (err error) {
	vars = vars.Filter(func(name string, _ *kiln.Var) bool { return l.inShares(name) >= 0 })
	if vars.Len() == 0 {
		return nil
	}
	ctx, workers := context.Background(), l.from.workers
	for name, v := range vars.All() {
		if err == nil && (hasShards(eng) || workers.rank() == 0) {
			err = l.restoreShare(bridge.Engine(eng), name, bridge.Var(v))
		}
	}
	if err := workers.firstError(ctx, err); err != nil || hasShards(eng) || workers.size() == 1 {
		return err
	}
	return workers.group.Share(ctx, vars)
}

func (l *loaded) restoreShare(core *engine.Engine, name string, v engine.Var) error {
	place := l.inShares(name)
	if stored := l.shares.Vars[place].Type; stored != fmt.Sprint(v.Type) {
		return fmt.Errorf("%s is %s in the checkpoint but %v in the model", name, stored, v.Type)
	}
	share, offset := core.ShareOf(v)
	data := raw.Make(share.Bytes())
	if err := l.shares.Read(l.from.dir, place, int64(offset), data); err != nil {
		return err
	}
	return core.Do(context.Background(), func(s *engine.Store) error {
		return s.Take([]engine.Var{share}, [][]byte{data})
	})
}

// firstError gives every worker the error of the first that has one.
func (t workerGroup) firstError(ctx context.Context, own error) error {
	if t.size() == 1 {
		return own
	}
	message := ""
	if own != nil {
		message = own.Error()
	}
	messages, err := gather(ctx, t, message)
	rank := slices.IndexFunc(messages, func(m string) bool { return m != "" })
	switch {
	case own != nil && rank == t.rank():
		return onAllWorkers(fmt.Errorf("rank %d: %w", rank, own))
	case err != nil || rank < 0:
		return errors.Join(own, err)
	}
	return onAllWorkers(fmt.Errorf("rank %d: %s", rank, messages[rank]))
}
