package compiler

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// leastJoinedScores is how many scores it takes for a pass over them to cost more than a few small kernels.
const leastJoinedScores = 1 << 24

// joinLosses makes one call of a product that widens its rows and the cross-entropy of its scores, where the target has
// one. The gradient's products take over each row's normalising, so that no kernel reads the scores in between.
func joinLosses(g *ir.Graph, t *Target) *ir.Graph {
	for i := 0; i < len(g.Nodes); i++ {
		if n := g.Nodes[i]; n.Op == ir.OpSelect && n.Rank() == 2 && n.Size() >= leastJoinedScores {
			if joined := joinLoss(g, n, t); joined != nil {
				g, i = joined, 0
			}
		}
	}
	return g
}

// crossEntropy names the nodes of a loss on labels, and of its gradient.
type crossEntropy struct {
	product, bias            *ir.Node // the bias is a vector, or nil
	counted, labels, dLosses *ir.Node // each is repeated along the rows, but for dLosses
	hot, shifted, sum        *ir.Node
}

// input returns one of the inputs of a node that has some op. It returns nil for any other node, and for nil.
func input(n *ir.Node, op ir.Op, i int) *ir.Node {
	if n == nil || n.Op != op {
		return nil
	}
	return n.In[i]
}

// unmasked takes apart a value that is 0 outside a mask, or returns nils.
func unmasked(n *ir.Node) (x, mask *ir.Node) {
	if zero := input(n, ir.OpSelect, 2); zero == nil || !zero.IsConst(0) {
		return nil, nil
	}
	return n.In[1], n.In[0]
}

// column returns the [M, 1] that a matrix repeats along its rows, or nil.
func column(n *ir.Node) *ir.Node {
	x := input(n, ir.OpView, 0)
	if x == nil || !repeats(n, 1) || !x.Shape.Equal(n.Shape.With(1, 1)) || n.Attr.(ir.View).Walks[0].Step != 1 {
		return nil
	}
	return x
}

// ofRows returns what n reduces along its rows with an op, or nil.
func ofRows(n *ir.Node, op ir.Op) *ir.Node {
	x := input(n, ir.OpReduce, 0)
	if x == nil || n.Attr.(ir.Reduce).Op != op || !slices.Equal(n.Attr.(ir.Reduce).Axes, []int{1}) {
		return nil
	}
	return x
}

// underRounding returns what n is, but for reshapes and casts to bfloat16 or float32.
func underRounding(n *ir.Node) *ir.Node {
	for n.Op == ir.OpReshape || n.Op == ir.OpCast && (n.DType == ir.BF16 || n.DType == ir.F32) {
		n = n.In[0]
	}
	return n
}

// matchCrossEntropy recognises the gradient of the scores of nn.CrossEntropy, dLosses * (softmax - hot).
func matchCrossEntropy(gradient *ir.Node) (c crossEntropy, ok bool) {
	both, counted := unmasked(gradient)
	negated, hot := unmasked(input(both, ir.OpAdd, 0))
	spread := input(both, ir.OpAdd, 1)
	share, e := column(input(spread, ir.OpMul, 0)), input(spread, ir.OpMul, 1)
	c = crossEntropy{
		counted: counted, labels: input(hot, ir.OpEq, 1), dLosses: input(share, ir.OpDiv, 0),
		hot: hot, shifted: input(e, ir.OpExp, 0), sum: input(share, ir.OpDiv, 1),
	}
	masked := input(c.shifted, ir.OpSub, 0)
	scores, mask := unmasked(masked)
	if scores == nil || c.labels == nil || c.dLosses == nil || mask != counted || gradient.DType != ir.F32 ||
		!repeats(counted, 1) || !repeats(c.labels, 1) || c.labels.DType != ir.I32 ||
		hot.In[0].Op != ir.OpIota || hot.In[0].Attr != 1 || input(column(negated), ir.OpNeg, 0) != c.dLosses ||
		ofRows(c.sum, ir.OpAdd) != e || ofRows(column(c.shifted.In[1]), ir.OpMax) != masked {
		return c, false
	}
	c.product = underRounding(scores)
	if sum := c.product; sum.Op == ir.OpAdd && sum.Dim(-1) == scores.Dim(1) && repeatsRow(sum.In[1]) {
		c.product, c.bias = underRounding(sum.In[0]), sum.In[1].In[0]
	}
	return c, widens(c.product) && c.product.DType == ir.BF16 && c.product.Shape.Equal(scores.Shape)
}

// isLosses reports whether n is the loss of each row. That of an ignored row is masked after it.
func (c crossEntropy) isLosses(n *ir.Node) bool {
	picked, hot := unmasked(ofRows(input(n, ir.OpSub, 1), ir.OpAdd))
	return picked == c.shifted && hot == c.hot && input(n.In[0], ir.OpLog, 0) == c.sum
}

// apply makes the call, in a new graph. Its columns are whole vectors.
func (c crossEntropy) apply(r *ir.Rewriter, padding int) (losses, errors, factors *ir.Node) {
	first := func(n *ir.Node) *ir.Node { return r.New(n).Slice(1, 0, 1, 1) }
	labels := first(c.counted).Select(first(c.labels), r.Full(ir.I32, -1))
	rows, weights := r.New(c.product.In[0]), r.New(c.product.In[1])
	// The floor is the label's score, less what summing it in another order could take off.
	least := func(x *ir.Node) *ir.Node { return x.Sub(x.Abs().Scale(0x1p-12)) }
	floor := least(rows.Wide().Mul(weights.T().Gather(0, labels))).Sum(1)
	in := []*ir.Node{rows, labels, floor, padMatrix(weights, 0, padding)}
	if c.bias != nil {
		bias := r.New(c.bias).Wide()
		in = append(in, bias.Pad(0, 0, padding, 0))
		in[2] = floor.Add(least(bias.Unsqueeze(1).Gather(0, labels)))
	}
	return ir.ProductLoss{Classes: c.product.Dim(1)}.Of(in...)
}

// joinLoss returns the graph with one loss joined to its product, given the gradient of its scores. It returns nil if
// that is no such gradient, if the target has no call for it, or if anything else needs the scores.
func joinLoss(g *ir.Graph, gradient *ir.Node, t *Target) *ir.Graph {
	c, ok := matchCrossEntropy(gradient)
	if !ok {
		return nil
	}
	classes := gradient.Dim(1)
	padding := -classes & 7
	isGradient := func(n *ir.Node) bool { return n.Shape.Equal(gradient.Shape) && underRounding(n) == gradient }
	var losses, errors, factors, product *ir.Node
	out := g.Rewrite(func(r *ir.Rewriter, old *ir.Node, in []*ir.Node) *ir.Node {
		if losses == nil && (old == gradient || c.isLosses(old)) {
			product = r.New(c.product)
			r.At(c.product.Site, func() { losses, errors, factors = c.apply(r, padding) })
		}
		scaled := func(x *ir.Node) *ir.Node { return x.Wide().Mul(factors).Cast(x.DType) }
		multiply := func(a, b *ir.Node) *ir.Node {
			return r.Add(ir.OpMatMul, ir.Type{DType: old.DType, Shape: ir.Shape{a.Dim(0), b.Dim(1)}}, old.Attr, a, b)
		}
		switch {
		case c.isLosses(old):
			return losses
		case old == gradient:
			factors = factors.Mul(r.New(c.dLosses))
			return scaled(errors.Slice(1, 0, classes, 1).Wide())
		case !old.IsPlainProduct() || old.Rank() != 2 || old.In[0].DType != ir.BF16:
		case isGradient(old.In[0]):
			return scaled(multiply(errors, padMatrix(in[1], padding, 0)))
		case old.In[0].IsTranspose() && isGradient(old.In[0].In[0]):
			return multiply(errors.T(), scaled(in[1])).Slice(0, 0, classes, 1)
		case old.In[0].IsTranspose() && isGradient(old.In[1]):
			return multiply(scaled(in[0].In[0]).T(), errors).Slice(1, 0, classes, 1)
		}
		return nil
	})
	if _, claimed := t.claim(losses.In[0]); !claimed || slices.Contains(out.Nodes, product) {
		return nil
	}
	return out
}
