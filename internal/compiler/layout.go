package compiler

import (
	"cmp"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// layout is where a node's elements lie in the buffer of its base, if that is stored.
type layout struct {
	strides []int
	offset  int
	// exact is false behind a reshape that strides cannot express. They then only say what order would suit.
	exact bool
}

// layouts chooses the order of each node's axes in memory. Library calls fix those of their results, and every other
// node follows its inputs, so a network of convolutions stays channels-last from end to end.
type layouts struct {
	target *Target
	known  map[*ir.Node]layout
}

func newLayouts(t *Target) layouts { return layouts{t, map[*ir.Node]layout{}} }

// dense returns the layout with axes in the given order, outermost first; row-major if that is nil.
func dense(shape ir.Shape, order []int) layout {
	if order == nil {
		return layout{strides: shape.Strides(), exact: true}
	}
	strides, step := make([]int, len(shape)), 1
	for _, axis := range slices.Backward(order) {
		strides[axis], step = step, step*shape[axis]
	}
	return layout{strides: strides, exact: true}
}

// order sorts the axes from outermost to innermost. Those that tell nothing, being of length 1 or repeated, keep
// their places, but never behind an innermost axis that was moved there, as channels are.
func (l layout) order(shape ir.Shape) []int {
	var places []int
	for axis, length := range shape {
		if length > 1 && l.strides[axis] != 0 {
			places = append(places, axis)
		}
	}
	sorted := slices.Clone(places)
	slices.SortStableFunc(sorted, func(a, b int) int {
		return cmp.Compare(magnitude(l.strides[b]), magnitude(l.strides[a]))
	})
	order := ir.Range(len(shape))
	for i, place := range places {
		order[place] = sorted[i]
	}
	if last := len(places) - 1; last > 0 && sorted[last] != places[last] {
		return innermost(order, sorted[last])
	}
	return order
}

func innermost(order []int, axis int) []int {
	return append(slices.DeleteFunc(order, func(a int) bool { return a == axis }), axis)
}

func magnitude(x int) int { return max(x, -x) }

// is reports whether l is the dense layout in an order, from the start of its buffer.
func (l layout) is(shape ir.Shape, order []int) bool {
	want := dense(shape, order)
	for axis, length := range shape {
		if length > 1 && l.strides[axis] != want.strides[axis] {
			return false
		}
	}
	return l.exact && l.offset == 0
}

func (ls layouts) of(n *ir.Node) layout {
	l, ok := ls.known[n]
	if !ok {
		l = ls.choose(n)
		ls.known[n] = l
	}
	return l
}

func (ls layouts) choose(n *ir.Node) layout {
	switch {
	case n.Op == ir.OpView:
		from, v := ls.of(n.In[0]), n.Attr.(ir.View)
		l := layout{strides: make([]int, n.Rank()), offset: from.offset, exact: from.exact}
		for axis, start := range v.Start {
			l.offset += start * from.strides[axis]
		}
		for i, walk := range v.Walks {
			if walk.Step != 0 {
				l.strides[i] = walk.Step * from.strides[walk.Axis]
			}
		}
		return l
	case n.Op == ir.OpReshape:
		from := ls.of(n.In[0])
		if strides := reshapeStrides(n.In[0].Shape, from.strides, n.Shape); strides != nil {
			return layout{strides, from.offset, from.exact}
		}
		order := ir.Range(n.Rank())
		for _, r := range reshapeRuns(n.In[0].Shape, n.Shape) {
			if len(r.from) == 1 && len(r.to) == 1 && from.strides[r.from[0]] == 1 {
				order = innermost(order, r.to[0])
			}
		}
		return layout{strides: dense(n.Shape, order).strides}
	case n.Op == ir.OpCopy:
		return dense(n.Shape, n.Attr.([]int))
	case n.Op == ir.OpResult:
		claim, _ := ls.target.claim(n.In[0])
		return dense(n.Shape, at(claim.Out, n.Attr.(int)))
	case n.Op.Elementwise() || n.Op == ir.OpPad || n.Op == ir.OpConcat || n.Op == ir.OpReduce || n.Op == ir.OpGather:
		return dense(n.Shape, ls.followed(n))
	}
	return dense(n.Shape, nil)
}

func at(orders [][]int, i int) []int {
	if i < len(orders) {
		return orders[i]
	}
	return nil
}

// followed returns the order of n's largest input. Among equals it prefers one that is not row-major,
// since a library call chose that.
func (ls layouts) followed(n *ir.Node) []int {
	var best []int
	bestSize := 0
	for _, x := range n.In {
		if op := x.Base().Op; op == ir.OpConst || op == ir.OpIota || op == ir.OpRandom {
			continue
		}
		l, size := ls.of(x), 1
		for axis, length := range x.Shape {
			if l.strides[axis] != 0 {
				size *= length
			}
		}
		if size > bestSize || size == bestSize && slices.IsSorted(best) {
			best, bestSize = l.order(x.Shape), size
		}
	}
	return best
}

// run is a stretch of axes, longer than 1, that holds the same elements before and after a reshape.
type run struct{ from, to []int }

func reshapeRuns(from, to ir.Shape) []run {
	var runs []run
	var r run
	for i, j, sizeFrom, sizeTo := 0, 0, 1, 1; i < len(from) || j < len(to); {
		if i < len(from) && (sizeFrom <= sizeTo || j == len(to)) {
			if from[i] > 1 {
				r.from, sizeFrom = append(r.from, i), sizeFrom*from[i]
			}
			i++
		} else {
			if to[j] > 1 {
				r.to, sizeTo = append(r.to, j), sizeTo*to[j]
			}
			j++
		}
		if sizeFrom == sizeTo && sizeTo > 1 {
			runs, r, sizeFrom, sizeTo = append(runs, r), run{}, 1, 1
		}
	}
	return runs
}

// reshapeStrides returns the strides of the same memory under another shape, or nil if there are none.
func reshapeStrides(from ir.Shape, strides []int, to ir.Shape) []int {
	out := make([]int, len(to))
	for _, r := range reshapeRuns(from, to) {
		for i, axis := range r.from[1:] {
			if strides[r.from[i]] != strides[axis]*from[axis] {
				return nil
			}
		}
		step := strides[r.from[len(r.from)-1]]
		for _, axis := range slices.Backward(r.to) {
			out[axis], step = step, step*to[axis]
		}
	}
	return out
}

// satisfyLayouts puts a copy wherever a library call, an output or a variable could not use a value as it would lie.
// Most of these fuse with the op that makes the value, and cost nothing.
func satisfyLayouts(g *ir.Graph, t *Target) *ir.Graph {
	ls, copies := newLayouts(t), map[string]*ir.Node{}
	relaid := func(n *ir.Node, order []int) *ir.Node {
		c := n.Builder().Add(ir.OpCopy, n.Type, order, n)
		if key := c.Key(); copies[key] == nil {
			copies[key] = c
		}
		return copies[c.Key()]
	}
	whole := func(n *ir.Node) bool { return ls.of(n).is(n.Shape, nil) && n.Base().Size() == n.Size() }
	g = g.Rewrite(func(_ *ir.Rewriter, old *ir.Node, in []*ir.Node) *ir.Node {
		switch old.Op {
		case ir.OpMatMul:
			for i, x := range ir.ProductOf(old.Attr.(ir.MatMul), in).Matrices() {
				// Copying under the view lets the operand's transpose share the copy.
				if x.Op == ir.OpView && !ls.of(x).exact && x.Size() == x.In[0].Size() {
					x = x.Builder().Clone(x, relaid(x.In[0], ir.Range(x.In[0].Rank())))
					in[i] = x
				}
				if l := ls.of(x); !l.exact || !(Operand{Shape: x.Shape, Strides: l.strides}).IsMatrix() {
					order := ir.Range(x.Rank())
					if rows, cols := x.Rank()-2, x.Rank()-1; l.strides[rows] == 1 && magnitude(l.strides[cols]) > 1 {
						order[rows], order[cols] = cols, rows
					}
					in[i] = relaid(x, order)
				}
			}
		case ir.OpScatter:
			if base := in[0]; base.Op == ir.OpConst { // filling one of its own is faster than copying a shared one
				in[0] = base.Builder().Add(ir.OpCopy, base.Type, []int(nil), base)
			} else if !whole(base) {
				in[0] = relaid(base, nil)
			}
		case ir.OpComposite:
			claim, _ := t.claim(old)
			for i, x := range in {
				l, order := ls.of(x), at(claim.In, i)
				if !l.is(x.Shape, order) &&
					(!l.exact || claim.Accepts == nil || !claim.Accepts(i, l.strides, l.offset)) {
					in[i] = relaid(x, order)
				}
			}
		}
		return nil
	})

	// Each result is computed straight into its own memory, so it needs a node of its own.
	taken := map[*ir.Node]bool{}
	own := func(n *ir.Node) *ir.Node {
		if base := n.Base(); !whole(n) || taken[base] || base.Op == ir.OpInput || base.Op == ir.OpVar ||
			base.Op == ir.OpLiteral {
			n.Builder().Site = n.Site
			n = n.Builder().Add(ir.OpCopy, n.Type, []int(nil), n)
		}
		taken[n.Base()] = true
		return n
	}
	for i, u := range g.Updates {
		g.Updates[i].Value = own(u.Value)
	}
	for i, n := range g.Outputs {
		g.Outputs[i] = own(n)
	}
	return g.Collect()
}
