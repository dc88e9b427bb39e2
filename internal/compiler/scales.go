package compiler

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// affine is a layer's result with each channel multiplied by a scale, and then shifted. Either may be nil.
type affine struct {
	layer        *ir.Node // of the old graph: a product, or a convolution's result
	scale, shift *ir.Node // of the new graph, with a length of 1 along all but axis 1
}

// foldScales moves a constant scale for each channel, after a convolution or product with a constant weight, into
// that weight. The shifts around it become one bias.
func foldScales(g *ir.Graph) *ir.Graph {
	fixed, users, chains := fixedNodes(g), g.Users(), map[*ir.Node]affine{}
	return g.Rewrite(func(r *ir.Rewriter, old *ir.Node, in []*ir.Node) *ir.Node {
		if weight := weightOf(old); weight != nil && fixed[weight] && !fixed[old] && old.DType.Covers(ir.F32) {
			chains[old] = affine{layer: old}
		}
		if old.Op != ir.OpAdd && old.Op != ir.OpSub && old.Op != ir.OpMul {
			return nil
		}
		side := 0
		if chains[old.In[0]].layer == nil && old.Op != ir.OpSub {
			side = 1
		}
		a, ok := chains[old.In[side]]
		if !ok || len(users[old.In[side]]) > 1 || !fixed[old.In[1-side]] {
			return nil
		}
		operand := perChannel(in[1-side])
		if operand == nil {
			return nil
		}
		chains[old] = a.then(old.Op, operand)
		if chains[old].scale == nil {
			return nil
		}
		return chains[old].build(r)
	})
}

// weightOf returns the weight of a layer whose channels are axis 1, or nil if n is not one.
func weightOf(n *ir.Node) *ir.Node {
	if n.Op == ir.OpMatMul && n.Rank() == 2 {
		return n.In[1]
	}
	if n.Op == ir.OpResult {
		if c, ok := n.In[0].Attr.(ir.Conv); ok && c.Result == ir.ConvOutput {
			return n.In[0].In[1]
		}
	}
	return nil
}

// perChannel returns what n repeats along every axis but 1, or nil if it does not. One number is not worth a copy of
// a weight.
func perChannel(n *ir.Node) *ir.Node {
	if n.Op == ir.OpConst || n.Size() == 0 {
		return nil
	}
	for axis, length := range n.Shape {
		if length > 1 && repeats(n, axis) == (axis == 1) {
			return nil
		}
	}
	if n.Op != ir.OpView {
		return n
	}
	return n.In[0].View(slices.Repeat(ir.Shape{1}, n.Rank()).With(1, n.Dim(1)), n.Attr.(ir.View))
}

func (a affine) then(op ir.Op, x *ir.Node) affine {
	if op == ir.OpSub {
		op, x = ir.OpAdd, x.Neg()
	}
	apply := func(to *ir.Node) *ir.Node {
		if to == nil {
			return x
		}
		return to.Binary(op, x)
	}
	if op == ir.OpMul {
		a.scale = apply(a.scale)
	}
	if op == ir.OpAdd || a.shift != nil {
		a.shift = apply(a.shift)
	}
	return a
}

func (a affine) build(r *ir.Rewriter) (y *ir.Node) {
	layer, weight := r.New(a.layer), r.New(weightOf(a.layer))
	r.At(layer.Site, func() {
		if layer.Op == ir.OpMatMul {
			y = r.Clone(layer, layer.In[0], weight.Mul(a.scale))
			return
		}
		scale := a.scale.Reshape(slices.Repeat(ir.Shape{1}, weight.Rank()).With(0, weight.Dim(0))...)
		y = r.Clone(layer.In[0], layer.In[0].In[0], weight.Mul(scale)).Result(0)
	})
	if a.shift == nil {
		return y
	}
	return y.Add(a.shift)
}
