package compiler

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// Limits on chunks of rows, which keep their products near full speed.
const (
	minChunkRows, minChunkSize = 2048, 1 << 24
	maxChunks                  = 16
	largeChunkBytes            = 1 << 30
	minWidening                = 8 // of a product's rows, for its result to be worth chunks
)

// chunkScores saves memory on the largest product that widens its rows, such as a language model's scores. It takes
// that product, its loss and their gradients through a chunk of rows at a time: small chunks if it is asked to save
// memory, and otherwise only very large ones, which cost next to nothing.
func chunkScores(g *ir.Graph, t *Target) *ir.Graph {
	asked := t.saving != nil && t.saving.Bytes > 0
	largest, saved := 0, 0
	for _, n := range g.Nodes {
		largest = max(largest, n.Size()*btoi(widens(n) || isErrors(n)))
	}
	for i := 0; i < len(g.Nodes); i++ {
		n := g.Nodes[i]
		if !widens(n) && !isErrors(n) || n.Size() != largest {
			continue
		}
		most := min(n.Dim(0)/minChunkRows, largest/minChunkSize, maxChunks)
		unasked := max(min(most, n.Bytes()/largeChunkBytes), 1)
		count := unasked
		if asked {
			count = most
		}
		if count < 2 {
			continue
		}
		const tile = 128
		if chunked := inChunks(g, n, (n.Dim(0)/count+tile-1)/tile*tile); chunked != nil {
			g, i, saved = chunked, 0, max(saved, n.Bytes()/unasked-n.Bytes()/count)
		}
	}
	if asked {
		t.saving.Bytes, t.saving.Saved = t.saving.Bytes-int64(saved), int64(saved)
	}
	return g
}

func widens(n *ir.Node) bool {
	return n.IsPlainProduct() && n.Rank() == 2 && n.Dim(1) >= minWidening*n.In[0].Dim(1)
}

// isErrors reports whether n is the wide result of a product that is joined to its loss.
func isErrors(n *ir.Node) bool {
	if n.Op != ir.OpResult {
		return false
	}
	_, joined := n.In[0].Attr.(ir.ProductLoss)
	return joined && n.Attr == 1
}

// role is how a node follows from a product that is taken in chunks.
type role uint8

const (
	independent role = iota
	rowwise          // each chunk gives some of its rows
	transposed       // each gives some of its columns
	narrowed         // each gives some rows of a product, where the chunks end
	summed           // each adds to it
	later            // it waits for all chunks
)

// chunker follows the rows of a product.
type chunker struct {
	rows, wide int // wide is the size from which a value must not be whole
	roles      map[*ir.Node]role
}

// inChunks returns the graph with a product, and what follows from it row by row, done in chunks of so many rows. It
// returns nil if a result as large as the product's would still be needed whole.
func inChunks(g *ir.Graph, product *ir.Node, size int) *ir.Graph {
	c := chunker{rows: product.Dim(0), wide: product.Size() / 2, roles: map[*ir.Node]role{}}
	if isErrors(product) {
		product = product.In[0]
	}
	c.roles[product] = rowwise
	members := []*ir.Node{product}
	for _, n := range g.Nodes[slices.Index(g.Nodes, product)+1:] {
		c.roles[n] = c.roleOf(n)
		switch {
		case c.roles[n] == later && slices.ContainsFunc(n.In, c.staysInChunks):
			return nil
		case c.roles[n] != later && c.roles[n] != independent:
			members = append(members, n)
		}
	}
	if slices.ContainsFunc(g.Roots(), c.staysInChunks) {
		return nil
	}
	// What the chunks read comes before them, and nothing else moves forward.
	place := map[*ir.Node]int{}
	for _, n := range g.Nodes[slices.Index(g.Nodes, product):] {
		place[n] = 2
	}
	for _, n := range ir.Needed(members...) {
		place[n] = btoi(c.roles[n] != independent)
	}
	reordered := *g
	reordered.Nodes = slices.Clone(g.Nodes)
	slices.SortStableFunc(reordered.Nodes, func(a, b *ir.Node) int { return place[a] - place[b] })
	parts := map[*ir.Node][]*ir.Node{}
	return reordered.Rewrite(func(r *ir.Rewriter, old *ir.Node, _ []*ir.Node) *ir.Node {
		for first := 0; old == product && first < c.rows; first += size {
			c.addChunk(r, members, parts, first, min(size, c.rows-first))
		}
		r.Site = old.Site
		switch all, role := parts[old], c.roles[old]; {
		case old.Op == ir.OpComposite:
		case role == rowwise || role == narrowed:
			return ir.Concat(0, all...).Reshape(old.Shape...)
		case role == summed && old.Op == ir.OpReduce: // a running sum would be fused with a chunk, and hold that up
			return ir.Concat(0, all...).Sum(0).Cast(old.DType).Reshape(old.Shape...)
		case role == summed:
			return all[len(all)-1].Cast(old.DType)
		}
		return nil
	})
}

func (c chunker) staysInChunks(n *ir.Node) bool {
	return (c.roles[n] == transposed || c.roles[n] == rowwise) && n.Size() >= c.wide
}

// lead returns how many of a node's first axes count the rows, or 0 if none do.
func (c chunker) lead(n *ir.Node) int {
	for axes := 1; axes <= n.Rank(); axes++ {
		if n.Shape[:axes].Size() == c.rows {
			return axes
		}
	}
	return 0
}

func (c chunker) roleOf(n *ir.Node) role {
	most := independent
	for _, x := range n.In {
		most = max(most, c.roles[x])
	}
	switch {
	case most == independent:
		return independent
	case most >= narrowed:
	case n.Op == ir.OpResult:
		return rowwise
	case n.IsPlainProduct() && n.Rank() == 2:
		left, right := c.roles[n.In[0]], c.roles[n.In[1]]
		if left == rowwise && right == independent {
			return narrowed
		}
		if left != rowwise && right != transposed {
			return summed
		}
	case most == transposed:
	case n.Rank() == 2 && n.IsTranspose() && c.lead(n.In[0]) == 1:
		return transposed
	case c.sumsRows(n):
		return summed
	case c.lead(n) > 0:
		if _, ok := c.attrOnRows(n); ok {
			return rowwise
		}
	}
	return later
}

// sumsRows reports whether n adds up all the rows of a wide value, as the gradient of a bias does.
func (c chunker) sumsRows(n *ir.Node) bool {
	reduce, ok := n.Attr.(ir.Reduce)
	if !ok || reduce.Op != ir.OpAdd || !n.DType.IsFloat() || !c.staysInChunks(n.In[0]) {
		return false
	}
	lead := c.lead(n.In[0])
	return n.Shape[:lead].Size() == 1 && slices.Max(reduce.Axes) < lead
}

// attrOnRows returns a node's Attr for when the axes that count the rows are one, or false if the node mixes rows.
func (c chunker) attrOnRows(n *ir.Node) (attr any, ok bool) {
	lead := c.lead(n.In[0])
	if n.Op.Elementwise() || n.Op == ir.OpReshape {
		return n.Attr, true
	}
	if n.Op != ir.OpView && (lead == 0 || c.lead(n) != lead) {
		return nil, false
	}
	switch attr := n.Attr.(type) {
	case ir.View:
		return c.viewOnRows(n, attr)
	case ir.Reduce:
		axes := slices.Clone(attr.Axes)
		for i := range axes {
			axes[i] -= lead - 1
		}
		return ir.Reduce{Op: attr.Op, Axes: axes}, slices.Min(axes) > 0
	case ir.Pad:
		before := slices.Concat([]int{0}, attr.Before[lead:])
		return ir.Pad{Before: before, Fill: attr.Fill}, n.Shape[:lead].Equal(n.In[0].Shape[:lead])
	case int:
		return attr - lead + 1, attr >= lead && (n.Op == ir.OpGather || n.Op == ir.OpConcat)
	}
	return nil, false
}

func (c chunker) viewOnRows(n *ir.Node, v ir.View) (_ ir.View, ok bool) {
	x := n.In[0]
	from, to := c.lead(x), c.lead(n)
	for axis, walk := range v.Walks[:to] {
		if n.Shape[axis] > 1 && (walk.Step != 1 || walk.Axis >= from ||
			x.Shape[walk.Axis+1:from].Size() != n.Shape[axis+1:to].Size()) {
			return v, false
		}
	}
	out := ir.View{Start: slices.Concat([]int{0}, v.Start[from:]), Walks: []ir.Walk{{Axis: 0, Step: 1}}}
	for i, walk := range v.Walks[to:] {
		switch {
		case walk.Step == 0 || n.Shape[to+i] == 1:
			out.Walks = append(out.Walks, ir.Walk{})
		case walk.Axis < from:
			return v, false
		default:
			out.Walks = append(out.Walks, ir.Walk{Axis: walk.Axis - from + 1, Step: walk.Step})
		}
	}
	return out, true
}

// addChunk adds each member's part for some rows. That of a summed product includes the chunks before.
func (c chunker) addChunk(r *ir.Rewriter, members []*ir.Node, parts map[*ir.Node][]*ir.Node, first, rows int) {
	shape := func(n *ir.Node, rows int) ir.Shape { return slices.Concat(ir.Shape{rows}, n.Shape[c.lead(n):]) }
	last := func(n *ir.Node) *ir.Node { return parts[n][len(parts[n])-1] }
	rowsOf := func(x *ir.Node) *ir.Node {
		if c.roles[x] != independent {
			return last(x)
		}
		return r.New(x).Reshape(shape(x, c.rows)...).Slice(0, first, rows, 1)
	}
	for _, n := range members {
		r.Site = n.Site
		var part *ir.Node
		switch role := c.roles[n]; {
		case role == transposed:
			part = last(n.In[0]).T()
		case role == summed && n.Op == ir.OpReduce:
			part = last(n.In[0]).Wide().Sum(0)
		case role == summed:
			left := r.New(n.In[0])
			if c.roles[n.In[0]] == transposed {
				left = last(n.In[0])
			} else {
				left = left.Slice(1, first, rows, 1)
			}
			wide := ir.Type{DType: ir.Promote(n.DType, ir.F32), Shape: n.Shape}
			part = r.Add(ir.OpMatMul, wide, n.Attr, left, rowsOf(n.In[1]))
			if first > 0 {
				part = last(n).Add(part)
			}
		case n.Op == ir.OpComposite:
			in := []*ir.Node{rowsOf(n.In[0]), rowsOf(n.In[1]), rowsOf(n.In[2])}
			for _, x := range n.In[len(in):] {
				in = append(in, r.New(x))
			}
			losses, _, _ := n.Attr.(ir.ProductLoss).Of(in...)
			part = losses.In[0]
		case n.Op == ir.OpResult:
			part = last(n.In[0]).Result(n.Attr.(int))
		case n.Op == ir.OpMatMul:
			part = r.Add(n.Op, ir.Type{DType: n.DType, Shape: shape(n, rows)}, n.Attr, rowsOf(n.In[0]), r.New(n.In[1]))
		default:
			var in []*ir.Node
			for _, x := range n.In {
				in = append(in, rowsOf(x))
			}
			attr, _ := c.attrOnRows(n)
			part = r.Add(n.Op, ir.Type{DType: n.DType, Shape: shape(n, rows)}, attr, in...)
		}
		parts[n] = append(parts[n], part)
	}
}
