package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
	"github.com/kiln/kiln/internal/raw"
)

// Group is the workers among which an engine's variables are sharded.
type Group interface {
	// Sharding returns this worker's place, with no shares.
	Sharding() compiler.Sharding
	// Whole returns a variable's elements, given this worker's share of them.
	Whole(v Var, share []byte) ([]byte, error)
}

// sharded is never changed once a store has it, so a compile can read it without the lock.
type sharded struct {
	compiler.Sharding
	group Group
}

// Shard has the store keep only its worker's share of some variables, with the values that they have.
func (s *Store) Shard(group Group, vars []Var, shares []compiler.Share) error {
	next := &sharded{group.Sharding(), group}
	next.Shares = map[*ir.Var]compiler.Share{}
	if old := s.sharded.Load(); old != nil && len(old.Shares) > 0 && old.group != group {
		return errors.New("the engine has variables that are sharded in another group")
	} else if old != nil {
		maps.Copy(next.Shares, old.Shares)
	}
	var held []Var
	for i, v := range vars {
		if next.Shares[v.Var].Var != nil || v.Shape.Size() < 2 {
			continue
		}
		flat := ir.Type{DType: v.DType, Shape: ir.Shape{next.Length(v.Shape.Size())}}
		shares[i].Var = &ir.Var{Name: v.Name, Type: flat}
		next.Shares[v.Var] = shares[i]
		if s.values[v.Var] != nil {
			held = append(held, v)
		}
	}
	s.sharded.Store(next)
	s.generation++
	for _, v := range held {
		data := raw.Make(v.Bytes())
		if err := errors.Join(s.Device.Read(data, s.values[v.Var].Buffer), s.Drop(v.Var)); err != nil {
			return err
		}
		if err := s.Write(v, data); err != nil {
			return err
		}
	}
	return nil
}

// IsSharded reports whether the engine holds only a share of a variable or, for nil, of any.
func (e *Engine) IsSharded(v *ir.Var) bool {
	if e == nil {
		return false
	}
	d := e.store.sharded.Load()
	return d != nil && (v == nil && len(d.Shares) > 0 || d.Shares[v].Var != nil)
}

// Cut returns what the engine would keep of a variable's elements.
func (e *Engine) Cut(v Var, data []byte) []byte { return e.store.cut(v, data) }

// ShareOf returns the variable that holds the engine's elements of another, and where those begin, in bytes.
func (e *Engine) ShareOf(v Var) (share Var, offset int) {
	share = e.store.local(v)
	if share.Var != v.Var {
		offset = e.store.sharded.Load().Rank * share.Bytes()
	}
	return share, offset
}

// local returns the variable that holds the store's elements of v: that itself, unless it is sharded.
func (s *Store) local(v Var) Var {
	d := s.sharded.Load()
	if d == nil || d.Shares[v.Var].Var == nil {
		return v
	}
	share := Var{Var: d.Shares[v.Var].Var, Label: v.Label, Random: v.Random, whole: &v}
	share.First = func(seed, ordinal uint64) (data []byte, _ bool, err error) {
		if v.First != nil {
			data, _, err = v.First(seed, ordinal)
		}
		return s.cut(v, data), false, err
	}
	return share
}

// cut returns the store's share of all of a variable's elements. Anything else it returns as it is.
func (s *Store) cut(v Var, data []byte) []byte {
	share := s.local(v)
	if share.Var == v.Var || len(data) != v.Bytes() {
		return data
	}
	own := raw.Make(share.Bytes())
	copy(own, data[min(s.sharded.Load().Rank*len(own), len(data)):])
	return own
}

// shard rewrites a step for the shares that the engine holds, if it uses any.
func (e *Engine) shard(c *Step, g *ir.Graph) *ir.Graph {
	c.Vars = slices.Clone(c.Vars)
	for i, v := range c.Vars {
		c.Vars[i] = e.store.local(v)
	}
	if !e.IsSharded(nil) || !slices.ContainsFunc(g.Vars(), e.IsSharded) {
		return g
	}
	d := e.store.sharded.Load()
	g.Updates = slices.DeleteFunc(g.Updates, func(u ir.Update) bool { return u.Var.Name == LastCollective })
	g, count, last := d.Shard(g)
	c.Peers = append(slices.Repeat([]backend.Peers{d.Peers}, count), c.Peers...)
	if last != nil {
		last = last.Reshape(last.Size()).Slice(0, 0, min(last.Size(), 1), 1)
		v := &ir.Var{Name: LastCollective, Type: last.Type}
		c.Vars, c.Own = append(c.Vars, Var{Var: v}), append(c.Own, v)
		g.Updates = append(g.Updates, ir.Update{Var: v, Value: last, Always: true})
	}
	return g.Collect()
}

// LastCollective names the variable that keeps a result of a step's last collective, and so all of them: the other
// workers count on each, whether or not this one uses it.
const LastCollective = "\x00"

func (s *Store) checkWhole(v Var) error {
	if s.local(v).Var != v.Var {
		return fmt.Errorf("%s is sharded, and was used as if it were whole, as by a program that has run before that",
			v.Label)
	}
	return nil
}

// ReadShare returns the elements that the engine holds of a variable.
func (e *Engine) ReadShare(ctx context.Context, v Var) (data []byte, err error) {
	err = e.Drained(ctx, func(s *Store) error {
		data, err = s.Read(s.local(v))
		return err
	})
	return data, err
}
