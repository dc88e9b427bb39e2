package compiler

import (
	"reflect"
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// Products are stacked if there are three or more, since a pair is usually a gate, which does better as an epilogue.
// With fewer rows they share a call as they are, and with more weights each fills a GPU alone.
const (
	leastStacked, leastStackedRows = 3, 256
	mostStackedWeights             = 1 << 21
)

// linear is a product by a constant weight, and any constant bias that is added to it.
type linear struct {
	product, bias, result *ir.Node // the bias is a vector, or nil
}

// StackWeights makes one product of the small ones that have the same rows and constant weights, such as attention's
// three. [SplitConstants] then keeps the weights side by side.
func StackWeights(g *ir.Graph) *ir.Graph {
	type key struct {
		rows      *ir.Node
		inner     int
		bias      ir.DType
		precision ir.Precision
	}
	fixed, users, groups := fixedNodes(g), g.Users(), map[key][]linear{}
	for _, n := range g.Nodes {
		if !n.IsPlainProduct() || n.Rank() != 2 || n.Dim(0) < leastStackedRows || fixed[n] || !fixed[n.In[1]] {
			continue
		}
		l, k := linearOf(n, fixed, users), key{rows: n.In[0], inner: n.In[0].Dim(1), precision: n.Precision}
		for k.rows.Op == ir.OpReshape {
			k.rows = k.rows.In[0]
		}
		if l.bias != nil {
			k.bias = l.bias.DType
		}
		groups[k] = append(groups[k], l)
	}
	groupOf := map[*ir.Node][]linear{}
	for _, group := range groups {
		weights := 0
		for _, l := range group {
			weights += l.product.In[1].Size()
		}
		if len(group) >= leastStacked && weights <= mostStackedWeights {
			groupOf[group[0].product] = group
		}
	}
	if len(groupOf) == 0 {
		return g
	}
	// With the constants first, all are at hand where the first product is.
	reordered, parts := *g, map[*ir.Node]*ir.Node{}
	reordered.Nodes = slices.Clone(g.Nodes)
	slices.SortStableFunc(reordered.Nodes, func(a, b *ir.Node) int { return btoi(fixed[b]) - btoi(fixed[a]) })
	return reordered.Rewrite(func(r *ir.Rewriter, old *ir.Node, in []*ir.Node) *ir.Node {
		if group := groupOf[old]; group != nil {
			all, start := stack(r, group, in[0]), 0
			for _, l := range group {
				last := l.result.Rank() - 1
				parts[l.result] = all.Reshape(l.result.Shape.With(last, all.Dim(1))...).Slice(last, start,
					l.product.Dim(1), 1)
				start += l.product.Dim(1)
			}
		}
		return parts[old]
	})
}

func linearOf(product *ir.Node, fixed map[*ir.Node]bool, users map[*ir.Node][]*ir.Node) linear {
	next := func(n *ir.Node, op ir.Op) *ir.Node {
		if all := users[n]; len(all) == 1 && all[0] != nil && all[0].Op == op && all[0].In[0] == n {
			return all[0]
		}
		return nil
	}
	l, y := linear{product: product, result: product}, product
	if shaped := next(y, ir.OpReshape); shaped != nil && shaped.Dim(-1) == product.Dim(1) {
		y = shaped
	}
	sum := next(y, ir.OpAdd)
	if sum == nil || !fixed[sum.In[1]] || sum.In[1].Op != ir.OpView {
		return l
	}
	// It is a bias if the vector's own broadcast is that same view.
	vector := sum.In[1].In[0]
	if vector.Shape.Equal(ir.Shape{product.Dim(1)}) &&
		reflect.DeepEqual(vector.Broadcast(sum.Shape).Attr, sum.In[1].Attr) {
		l.bias, l.result = vector, sum
	}
	return l
}

func stack(r *ir.Rewriter, group []linear, rows *ir.Node) *ir.Node {
	var weights, biases []*ir.Node
	for _, l := range group {
		weights, biases = append(weights, r.New(l.product.In[1])), append(biases, r.New(l.bias))
	}
	all := rows.MatMul(ir.Concat(1, weights...))
	if group[0].bias != nil {
		all = all.Add(ir.Concat(0, biases...))
	}
	return all
}
