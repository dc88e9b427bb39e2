package compiler

import (
	"slices"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// Variables are gathered in buckets, in the order of their use, each while the one before is used. A bucket is this
// share of them all, up to a size beyond which a collective gains nothing.
const bucketShare, bucketBytes = 64, 64 << 20

// gathered is one copy of a whole variable.
type gathered struct {
	v     *ir.Var
	wide  bool // something reads it that would not round it to bfloat16
	whole *ir.Node
	views map[*ir.Node]*ir.Node // the new nodes for those of the variable
}

type use struct {
	reader *ir.Node // nil for a result of the graph
	v      *ir.Var
}

// gatherer gives each reader of a whole variable a gathered copy, and puts all the collectives in one order.
type gatherer struct {
	*Sharding
	*ir.Builder
	copies  map[use]*gathered
	buckets [][]*gathered
	needs   map[*ir.Node]int // how many buckets a node waits for
	pending []*ir.Node       // reduce-scatters, one for each gradient
	made    map[*ir.Node]*ir.Node

	opened, collectives int
	last                *ir.Node
}

// viewed returns the sharded variable that n only shows, or nil.
func (s *Sharding) viewed(n *ir.Node) *ir.Var {
	for n = n.Base(); n.Op == ir.OpDetach || n.Op == ir.OpCopy && n.Attr == nil || recasts(n); {
		n = n.In[0].Base()
	}
	if v, ok := n.Attr.(*ir.Var); ok && s.Shares[v].Var != nil {
		return v
	}
	return nil
}

// recasts reports whether a node converts floats as a product does its weights. Shared by the two passes, it would keep
// the first one's copy.
func recasts(n *ir.Node) bool {
	return n.Op == ir.OpCast &&
		(n.In[0].DType.IsHalf() && n.DType == ir.F32 || n.In[0].DType == ir.F32 && n.DType == ir.BF16)
}

func isScatter(n *ir.Node) bool {
	c := sumOverWorkers(n)
	return c != nil && c.Kind == backend.ReduceScatter
}

func (s *Sharding) gather(g *ir.Graph, collectives []*ir.Node) (_ *ir.Graph, count int, last *ir.Node) {
	t := &gatherer{
		Sharding: s, Builder: &ir.Builder{}, copies: map[use]*gathered{}, needs: map[*ir.Node]int{},
		made: map[*ir.Node]*ir.Node{},
	}
	nodes := slices.DeleteFunc(ir.Needed(append(g.Roots(), collectives...)...), func(n *ir.Node) bool {
		return s.viewed(n) != nil
	})
	t.plan(nodes, g.Roots())
	for _, n := range nodes { // first the scalars, such as an optimizer's rate, so that no update waits for them
		missing := func(x *ir.Node) bool { return t.made[x] == nil }
		if n.Size() == 1 && n.Op != ir.OpComposite && !slices.ContainsFunc(n.In, missing) {
			t.node(n)
		}
	}
	reached := 0
	for _, n := range nodes {
		if t.needs[n] > reached {
			reached = t.needs[n]
			t.open(reached + 1)
			t.scatter(reached - 1)
		}
		t.node(n)
	}
	t.open(len(t.buckets))
	out := &ir.Graph{Inputs: g.Inputs, Updates: g.Updates, Hold: t.made[g.Hold]}
	for _, n := range g.Outputs {
		out.Outputs = append(out.Outputs, t.input(nil, n))
	}
	for i, u := range out.Updates {
		out.Updates[i].Value = t.input(nil, u.Value)
	}
	return out.Collect(), t.collectives, t.last
}

// plan fills the buckets. A variable is read from the latest two, or else it starts anew.
func (t *gatherer) plan(nodes, roots []*ir.Node) {
	total, filled := 0, 0
	for v, share := range t.Shares {
		total += v.Bytes() * btoi(share.Param)
	}
	latest, bucketOf := map[*ir.Var]*gathered{}, map[*ir.Var]int{}
	note := func(reader, x *ir.Node) {
		v := t.viewed(x)
		if v == nil {
			t.needs[reader] = max(t.needs[reader], t.needs[x])
			return
		}
		if latest[v] == nil || bucketOf[v] < len(t.buckets)-1 {
			if len(t.buckets) == 0 || filled >= min(total/bucketShare, bucketBytes) {
				t.buckets, filled = append(t.buckets, nil), 0
			}
			filled, bucketOf[v] = filled+v.Bytes(), len(t.buckets)
			if end := len(t.buckets) - 1; latest[v] == nil || t.Shares[v].Transient {
				latest[v] = &gathered{v: v, views: map[*ir.Node]*ir.Node{}}
				t.buckets[end] = append(t.buckets[end], latest[v])
			}
		}
		latest[v].wide = latest[v].wide || v.DType != ir.F32 || !roundsOperands(reader)
		t.copies[use{reader, v}], t.needs[reader] = latest[v], max(t.needs[reader], bucketOf[v])
	}
	for _, n := range nodes {
		for _, x := range n.In {
			note(n, x)
		}
		if isScatter(n) {
			t.pending = append(t.pending, n)
		}
	}
	for _, n := range roots {
		note(nil, n)
	}
}

func roundsOperands(n *ir.Node) bool {
	if n == nil || n.Precision != ir.PrecisionBF16 {
		return false
	}
	_, conv := n.Attr.(ir.Conv)
	return conv || n.Op == ir.OpMatMul
}

func (t *gatherer) exchange(kind backend.Exchange, peers backend.Peers, in []*ir.Node) []*ir.Node {
	out := t.apply(t.Builder, kind, peers, in, t.last)
	t.last = slices.MinFunc(out, func(a, b *ir.Node) int { return a.Size() - b.Size() })
	t.collectives++
	return out
}

// open gathers the buckets up to a number.
func (t *gatherer) open(count int) {
	t.Site.Again = false
	for ; t.opened < min(count, len(t.buckets)); t.opened++ {
		var in []*ir.Node
		for _, c := range t.buckets[t.opened] {
			share := t.Read(t.Shares[c.v].Var)
			if !c.wide {
				share = share.Cast(ir.BF16)
			}
			in = append(in, share)
		}
		if in == nil {
			continue
		}
		for i, all := range t.exchange(backend.AllGather, t.Peers, in) {
			c := t.buckets[t.opened][i]
			c.whole = all.Cast(c.v.DType).Slice(0, 0, c.v.Shape.Size(), 1).Reshape(c.v.Shape...)
		}
	}
}

// scatter makes one collective of the pending gradients that wait for no more than some buckets.
func (t *gatherer) scatter(buckets int) {
	var ready, in []*ir.Node
	t.pending = slices.DeleteFunc(t.pending, func(n *ir.Node) bool {
		if t.needs[n] <= buckets {
			ready = append(ready, n)
		}
		return t.needs[n] <= buckets
	})
	for _, n := range ready {
		t.input(n, n.In[0])
	}
	ready = slices.DeleteFunc(ready, func(n *ir.Node) bool { return t.made[n] != nil }) // for another's input
	for _, n := range ready {
		in = append(in, t.input(n, n.In[0]))
	}
	if in == nil {
		return
	}
	t.Site = ready[0].Site
	for i, share := range t.exchange(backend.ReduceScatter, sumOverWorkers(ready[0]).Peers, in) {
		t.made[ready[i]] = t.Tuple(share)
	}
}

func (t *gatherer) node(n *ir.Node) *ir.Node {
	if isScatter(n) && slices.Contains(t.pending, n) {
		t.scatter(max(t.needs[n], t.opened))
	}
	if t.made[n] != nil {
		return t.made[n]
	}
	t.open(t.needs[n])
	in := make([]*ir.Node, len(n.In))
	for i, x := range n.In {
		in[i] = t.input(n, x)
	}
	t.Site = n.Site
	if c := sumOverWorkers(n); c != nil {
		t.made[n] = t.Tuple(t.exchange(c.Kind, c.Peers, in)...)
	} else {
		t.made[n] = t.Clone(n, in...)
	}
	return t.made[n]
}

// input returns what a reader gets for one of its inputs.
func (t *gatherer) input(reader, x *ir.Node) *ir.Node {
	v := t.viewed(x)
	if v == nil {
		return t.node(x)
	}
	t.open(t.needs[reader])
	c := t.copies[use{reader, v}]
	if x.Op == ir.OpVar {
		return c.whole
	}
	if c.views[x] == nil {
		base := t.input(reader, x.In[0])
		t.Site = x.Site
		c.views[x] = t.Clone(x, base)
	}
	return c.views[x]
}
