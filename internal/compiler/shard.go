package compiler

import (
	"cmp"
	"slices"

	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// Sharding says which variables a worker holds only a share of.
type Sharding struct {
	Peers      backend.Peers
	Rank, Size int
	Shares     map[*ir.Var]Share
}

// Share is the variable that holds a worker's slice of another, which is flattened and padded to divide evenly.
type Share struct {
	Var *ir.Var
	// Param tells a weight from an optimizer's state. Transient has it gathered again for each of its uses that are far
	// apart, and not kept for the whole step.
	Param, Transient bool
}

// Length returns how many of some elements each worker has.
func (s *Sharding) Length(elements int) int { return (elements + s.Size - 1) / s.Size }

// Shard rewrites a traced graph for a worker that holds shares. Updates that go element by element are made on those,
// from shares of the gradients' sums, and whatever else reads a variable gets it gathered. The collectives depend on
// the order of the trace's ops and not on their shapes, so all workers have the same.
//
// It returns the graph, the number of its collectives, and a result of the last, which the caller must keep.
func (s *Sharding) Shard(g *ir.Graph) (_ *ir.Graph, collectives int, last *ir.Node) {
	d := &divider{
		Sharding: s, Builder: &ir.Builder{}, order: map[*ir.Node][]int{}, level: map[*ir.Node]int{},
		split: map[*ir.Node]bool{}, whole: map[*ir.Node]*ir.Node{}, part: map[*ir.Node]*ir.Node{},
		wantsWhole: map[*ir.Node]bool{}, wantsPart: map[*ir.Node]bool{},
	}
	return s.gather(d.divide(g), d.collectives)
}

// divider moves work from whole tensors to shares. What it leaves whole still reads the whole variables.
type divider struct {
	*Sharding
	*ir.Builder

	// order is set for each node that can be computed a share at a time. It gives the order of its axes in which those
	// are cut.
	order map[*ir.Node][]int
	// split holds the reductions that each worker does on its share. A node's level is how many it waits for in turn.
	split map[*ir.Node]bool
	level map[*ir.Node]int

	wantsWhole, wantsPart map[*ir.Node]bool
	whole, part           map[*ir.Node]*ir.Node
	collectives           []*ir.Node
}

func sumOverWorkers(n *ir.Node) *backend.Collective {
	c, _ := n.Attr.(*backend.Collective)
	return c
}

// operands returns a node's inputs, without the one that only keeps collectives in order.
func operands(n *ir.Node) []*ir.Node {
	if c := sumOverWorkers(n); c != nil {
		return n.In[:len(c.Types)]
	}
	return n.In
}

// divides reports whether the share of an input comes from the work on shares, and is not cut from its whole.
func (d *divider) divides(x *ir.Node, order []int) bool {
	return d.order[x] != nil && slices.Equal(d.order[x], order)
}

// inputOrder returns the order in which a node's inputs must be cut.
func (d *divider) inputOrder(n *ir.Node) []int {
	if n.Op == ir.OpView || n.Op == ir.OpReshape || n.Op == ir.OpReduce {
		return d.order[n.In[0]]
	}
	return d.order[n]
}

func (d *divider) findOrder(n *ir.Node) []int {
	v, _ := n.Attr.(*ir.Var)
	switch {
	case n.Op == ir.OpComposite || n.Size() < 2:
	case d.Shares[v].Var != nil, n.Op == ir.OpResult && sumOverWorkers(n.In[0]) != nil:
		return ir.Range(n.Rank())
	case n.Op == ir.OpView && d.order[n.In[0]] != nil:
		return permuted(n, d.order[n.In[0]])
	case n.Op == ir.OpReshape && n.Shape.Equal(n.In[0].Shape):
		return d.order[n.In[0]]
	case n.Op == ir.OpReshape && d.order[n.In[0]] != nil && slices.IsSorted(d.order[n.In[0]]):
		return ir.Range(n.Rank())
	case n.Op.Elementwise() || n.Op == ir.OpDetach:
		if i := slices.IndexFunc(n.In, func(x *ir.Node) bool { return d.order[x] != nil }); i >= 0 {
			return d.order[n.In[i]]
		}
	}
	return nil
}

// permuted returns where some axes of a view's input are in the view, if that only permutes them.
func permuted(n *ir.Node, axes []int) (places []int) {
	for _, axis := range axes {
		place := slices.Index(n.Attr.(ir.View).Walks, ir.Walk{Axis: axis, Step: 1})
		if place < 0 || n.Rank() != len(axes) || n.Shape[place] != n.In[0].Shape[axis] {
			return nil
		}
		places = append(places, place)
	}
	return places
}

// want notes, from the last node to the first, what each is needed as.
func (d *divider) want(g *ir.Graph) {
	clear(d.wantsWhole)
	wantPart := func(x *ir.Node, order []int) {
		if d.divides(x, order) {
			d.wantsPart[x] = true
		} else {
			d.wantsWhole[x] = true
		}
	}
	for _, n := range append(slices.Clip(g.Outputs), g.Hold) {
		d.wantsWhole[n] = true
	}
	for _, u := range g.Updates {
		if d.Shares[u.Var].Var != nil {
			wantPart(u.Value, ir.Range(u.Value.Rank()))
		} else {
			d.wantsWhole[u.Value] = true
		}
	}
	for _, n := range slices.Backward(g.Nodes) {
		for _, x := range operands(n) {
			if d.wantsPart[n] && n.Op != ir.OpResult || d.wantsWhole[n] && d.split[n] {
				wantPart(x, d.inputOrder(n))
			}
			if d.wantsWhole[n] && !d.split[n] || sumOverWorkers(n) != nil {
				d.wantsWhole[x] = true
			}
		}
	}
}

// findSplits finds the reductions over gradients and an optimizer's state, such as a norm for clipping. Any other may
// mix a weight with what only this worker has.
func (d *divider) findSplits(g *ir.Graph) {
	inUpdate, updated := map[*ir.Node]bool{}, map[any]bool{}
	for _, u := range g.Updates {
		updated[u.Var] = !d.Shares[u.Var].Param
	}
	for _, n := range g.Nodes {
		follows := slices.ContainsFunc(n.In, func(x *ir.Node) bool { return inUpdate[x] })
		source := n.Op == ir.OpResult && d.wantsPart[n] || n.Op == ir.OpVar && updated[n.Attr]
		inUpdate[n] = d.order[n] != nil && (source || follows)
		d.split[n] = n.Op == ir.OpReduce && n.Size() == 1 && follows
		for _, x := range operands(n) {
			d.level[n] = max(d.level[n], d.level[x]+btoi(d.split[n]))
		}
	}
}

func (d *divider) divide(g *ir.Graph) *ir.Graph {
	for _, n := range g.Nodes {
		d.order[n] = d.findOrder(n)
	}
	d.want(g)
	d.findSplits(g)
	d.want(g)
	levels := map[int][]*ir.Node{}
	for _, n := range g.Nodes {
		levels[d.level[n]] = append(levels[d.level[n]], n)
	}
	for level := 0; levels[level] != nil; level++ {
		d.reduce(slices.DeleteFunc(slices.Clone(levels[level]), func(n *ir.Node) bool {
			return !d.split[n] || !d.wantsWhole[n]
		}))
		for _, n := range levels[level] {
			d.Site = n.Site
			d.emit(n, g)
		}
	}
	out := &ir.Graph{Inputs: g.Inputs, Hold: d.whole[g.Hold]}
	for _, n := range g.Outputs {
		out.Outputs = append(out.Outputs, d.whole[n])
	}
	for _, u := range g.Updates {
		d.Site = u.Value.Site
		if share := d.Shares[u.Var].Var; share != nil {
			u.Var, u.Value = share, d.shareOf(u.Value, ir.Range(u.Value.Rank()))
		} else {
			u.Value = d.whole[u.Value]
		}
		out.Updates = append(out.Updates, u)
	}
	return out
}

func (d *divider) emit(n *ir.Node, g *ir.Graph) {
	if c := sumOverWorkers(n); c != nil {
		d.sum(n, c, g)
		return
	} else if n.Op == ir.OpResult && sumOverWorkers(n.In[0]) != nil {
		return
	}
	in := make([]*ir.Node, len(n.In))
	if d.wantsWhole[n] && !d.split[n] {
		for i, x := range n.In {
			in[i] = d.whole[x]
		}
		d.whole[n] = d.Clone(n, in...)
	}
	for i := 0; d.wantsPart[n] && i < len(in); i++ {
		in[i] = d.shareOf(n.In[i], d.inputOrder(n))
	}
	switch {
	case !d.wantsPart[n]:
	case n.Op == ir.OpVar:
		d.part[n] = d.Read(d.Shares[n.Attr.(*ir.Var)].Var)
	case n.Op == ir.OpView || n.Op == ir.OpReshape:
		d.part[n] = in[0]
	default:
		d.part[n] = d.Add(n.Op, ir.Type{DType: n.DType, Shape: in[0].Shape}, n.Attr, in...)
	}
}

// shareOf returns this worker's share of a node.
func (d *divider) shareOf(x *ir.Node, order []int) *ir.Node {
	length, whole := d.Length(x.Size()), d.whole[x]
	switch {
	case d.divides(x, order) && d.part[x] != nil:
		return d.part[x]
	case whole.Base().Size() == 1:
		return whole.Base().Reshape().Broadcast(ir.Shape{length})
	}
	return d.padded(whole.Permute(order...)).Slice(0, d.Rank*length, length, 1)
}

func (d *divider) padded(x *ir.Node) *ir.Node {
	return x.Reshape(x.Size()).Pad(0, 0, d.Length(x.Size())*d.Size-x.Size(), 0)
}

func (d *divider) exchange(kind backend.Exchange, peers backend.Peers, in ...*ir.Node) []*ir.Node {
	out := d.apply(d.Builder, kind, peers, in, nil)
	d.collectives = append(d.collectives, out[0].In[0])
	return out
}

// apply makes a collective that follows the one of which after, if not nil, is a result.
func (s *Sharding) apply(
	b *ir.Builder, kind backend.Exchange, peers backend.Peers, in []*ir.Node, after *ir.Node,
) []*ir.Node {
	c, results := &backend.Collective{Peers: peers, Kind: kind, Rank: s.Rank, Types: ir.Types(in)}, ir.Types(in)
	for i, x := range in {
		switch kind {
		case backend.AllGather:
			results[i].Shape = ir.Shape{x.Size() * s.Size}
		case backend.ReduceScatter:
			results[i].Shape = ir.Shape{x.Size() / s.Size}
		}
	}
	if after != nil {
		in = append(slices.Clip(in), after)
	}
	return b.Apply(c, results, in...)
}

// sum takes apart a sum over the workers: each of its results that is needed only as a share is scattered by itself.
func (d *divider) sum(n *ir.Node, c *backend.Collective, g *ir.Graph) {
	first, _ := slices.BinarySearchFunc(g.Nodes, n.ID+1, func(x *ir.Node, id int) int { return cmp.Compare(x.ID, id) })
	results := make([]*ir.Node, len(c.Types))
	for _, r := range g.Nodes[first:] {
		if r.Op != ir.OpResult || r.In[0] != n {
			break
		}
		results[r.Attr.(int)] = r
	}
	var in, summed []*ir.Node
	for i, r := range results {
		if d.wantsPart[r] && !d.wantsWhole[r] {
			d.part[r] = d.exchange(backend.ReduceScatter, c.Peers, d.padded(d.whole[n.In[i]]))[0]
		} else {
			in, summed = append(in, d.whole[n.In[i]]), append(summed, r)
		}
	}
	if in == nil {
		return
	}
	for i, sum := range d.exchange(backend.AllReduce, c.Peers, in...) {
		if summed[i] != nil {
			d.whole[summed[i]] = sum
		}
	}
}

// reduce computes reductions from each worker's over its own share, with one collective.
func (d *divider) reduce(reductions []*ir.Node) {
	var types []ir.DType
	partials, places := map[ir.DType][]*ir.Node{}, make([]int, len(reductions))
	for i, n := range reductions {
		d.Site = n.Site
		x, op := d.shareOf(n.In[0], d.inputOrder(n)), n.Attr.(ir.Reduce).Op
		if own := n.In[0].Size() - d.Rank*x.Size(); own < x.Size() {
			x = x.Iota(0).Lt(d.Full(ir.I64, float64(own))).Select(x, d.Const(x.DType, op.Identity(x.DType)))
		}
		if partials[n.DType] == nil {
			types = append(types, n.DType)
		}
		places[i], partials[n.DType] = len(partials[n.DType]), append(partials[n.DType], x.Reduce(op, 0))
	}
	var in []*ir.Node
	for _, t := range types {
		in = append(in, ir.Concat(0, partials[t]...))
	}
	if in == nil {
		return
	}
	all := d.exchange(backend.AllGather, d.Peers, in...)
	for i, n := range reductions {
		d.Site = n.Site
		each := all[slices.Index(types, n.DType)].Reshape(d.Size, -1).Slice(1, places[i], 1, 1)
		d.whole[n] = each.Reduce(n.Attr.(ir.Reduce).Op, 0).Reshape(n.Shape...)
	}
}
