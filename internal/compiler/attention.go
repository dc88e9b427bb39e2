package compiler

import (
	"slices"

	"github.com/kiln/kiln/internal/compiler/ir"
)

// packAttention has attention's gradient write those of q, k and v side by side, where they would only be copied to
// lie so, as when one product made all three.
func packAttention(g *ir.Graph, t *Target) *ir.Graph {
	ls, calls := newLayouts(t), map[*ir.Node]*ir.Node{} // for such a concatenation, the call
	packed := map[*ir.Node]*ir.Node{}                   // for such a call, its one result
	for _, n := range g.Nodes {
		if call := joinedGradients(n, ls); call != nil {
			calls[n], packed[call] = call, nil
		}
	}
	return g.Rewrite(func(r *ir.Rewriter, old *ir.Node, in []*ir.Node) *ir.Node {
		if call := calls[old]; call != nil {
			return packed[call].Swap(1, 2).Reshape(old.Shape...)
		}
		if _, chosen := packed[old]; !chosen {
			return nil
		}
		grad, part := old.Attr.(ir.AttentionGrad), old.Results[0]
		heads := part.Shape[1]
		grad.Packed = true
		all := ir.Apply(grad, []ir.Type{{DType: part.DType, Shape: part.Shape.With(1, 3*heads)}}, in...)[0]
		packed[old] = all
		return r.Tuple(all.Slice(1, 0, heads, 1), all.Slice(1, heads, heads, 1), all.Slice(1, 2*heads, heads, 1))
	})
}

// joinedGradients returns the call whose three results n joins token by token, or nil if n does no such thing.
func joinedGradients(n *ir.Node, ls layouts) *ir.Node {
	if n.Op != ir.OpConcat || len(n.In) != 3 || n.In[0].Base().Op != ir.OpResult {
		return nil
	}
	call := n.In[0].Base().In[0]
	if _, ok := call.Attr.(ir.AttentionGrad); !ok {
		return nil
	}
	shape := call.Results[0].Shape
	for i, part := range n.In {
		result := part.Base()
		if result.Op != ir.OpResult || result.In[0] != call || result.Attr.(int) != i ||
			!slices.Equal(result.Shape, shape) || !ls.of(result).is(shape, []int{0, 2, 1, 3}) ||
			!ls.of(part).is(part.Shape, nil) || part.Size() != result.Size() {
			return nil
		}
	}
	if n.Shape[:n.Attr.(int)].Size() != shape[0]*shape[2] {
		return nil
	}
	return call
}
