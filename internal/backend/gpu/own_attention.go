package gpu

import (
	"github.com/kiln/kiln/internal/backend"
	"github.com/kiln/kiln/internal/backend/gpu/codegen"
	"github.com/kiln/kiln/internal/compiler"
	"github.com/kiln/kiln/internal/compiler/ir"
)

// describeOwnAttention returns attention's sizes, or false if it is not of a kind that our kernel takes.
func (b *builder) describeOwnAttention(n *ir.Node) (d codegen.Attention, biased, ok bool) {
	switch a := n.Attr.(type) {
	case ir.Attention:
		d.Scale, d.Keys, d.Place, biased, ok = a.Scale, n.In[1].Shape[2], ir.I32, a.Biased, !a.Causal && a.Dropout == 0
	case ir.PagedAttention:
		d.Scale, d.Keys, d.Place, d.Capacity = a.Scale, n.In[4].Shape[1], n.In[4].DType, n.In[1].Shape[2]
		biased, ok = true, true
	}
	if !ok {
		return d, false, false
	}
	q := n.In[0].Shape
	d.Batch, d.Heads, d.Queries, d.Width = q[0], q[1], q[2], q[3]
	d.Groups, d.Element = n.In[1].Shape[1], b.computedIn(n)
	return d, biased, b.device.sm() >= 80 && !b.opts.Unfused && d.Element.IsHalf() && d.Fits() &&
		n.In[2].Shape[3] == d.Width && (!biased || n.In[3].Shape[3] == d.Keys)
}

// claimDecode takes a few queries, for which a trial could not tell how much of a cache will be hidden.
func (b *builder) claimDecode(n *ir.Node) (compiler.Claim, bool) {
	d, biased, ok := b.describeOwnAttention(n)
	if !ok || !d.Decodes() {
		return compiler.Claim{}, false
	}
	return attentionClaim(n, biased, false), true
}

// claimShortAttention takes any number of queries, on few keys.
func (b *builder) claimShortAttention(n *ir.Node) (compiler.Claim, bool) {
	_, biased, ok := b.describeOwnAttention(n)
	if !ok || b.opts.Tuning != backend.Measured {
		return compiler.Claim{}, false
	}
	return attentionClaim(n, biased, false), true
}

func (b *builder) ownAttention(s *compiler.Step, _ []byte) ([]*candidate, error) {
	d, biased, _ := b.describeOwnAttention(s.Call)
	strides := func(i int) []int {
		along := attentionStrides(s.In[i].Shape, s.In[i].Strides)
		return []int{int(along.Batch), int(along.Head), int(along.Row)}
	}
	d.Q, d.K, d.V = strides(0), strides(1), strides(2)
	if biased {
		d.Bias = strides(3)
	}
	operands := make([]compiler.Operand, 7)
	copy(operands, s.In)
	copy(operands[5:], s.Out)
	c := b.generated(d.Generate(b.codeTarget()), addresses(operands...))
	if !d.Decodes() {
		c.saved = func() []byte { return nil }
	}
	return []*candidate{c}, nil
}
